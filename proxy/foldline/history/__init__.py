"""The conversation tree: its records, reading a request against it, and keeping it in the store.

Only `conversations` and `lease` do I/O.
"""
