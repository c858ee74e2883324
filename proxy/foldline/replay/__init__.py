"""Plays recorded conversations through the real pipeline, against a stand-in model, and measures cost and memory."""
