"""Brings folded messages back, word for word, when a new turn asks about them.

cues        what a turn's wording says of its need for the past, with no index
index       the passages of one path, and how well each matches; it alone needs numpy
spending    how many tokens a match is worth
choosing    which passages to take, and how much of the verbatim tail they may displace
recaller    the step of the pipeline that joins these
"""
