"""How many tokens a prompt may take, and how our count relates to the upstream's."""

import math

from foldline.history.records import Correction
from foldline.upstream.table import Window

UNLIMITED = 2**48

_LARGEST_REPLY_ROOM = 8192
_SMALL_PROMPT = 256  # Below this, a difference is the template's fixed cost rather than the tokenizer's.
_LARGEST_RATIO = 4
_MARGIN = 0.1  # Of the difference, as one text's ratio is not quite the next one's.


def window_budget(window: Window, reply_limit: int | None) -> int:
    if not window.shared:
        return window.tokens
    if reply_limit and reply_limit < window.tokens:
        return window.tokens - reply_limit
    return window.tokens - min(window.tokens // 4, _LARGEST_REPLY_ROOM)


def corrected(tokens: int, correction: Correction) -> int:
    """What the upstream will count for a prompt that we count as `tokens`."""
    ratio, extra = _terms(correction)
    return math.ceil(tokens * ratio) + extra


def allowance(budget: int | None, correction: Correction) -> int:
    """The most that we may count in a prompt whose corrected size is to fit `budget`."""
    ratio, extra = _terms(correction)
    return UNLIMITED if budget is None else int((budget - extra) / ratio)


def observed(correction: Correction, counted: int, reported: int) -> Correction:
    """The correction after an upstream's report.

    A lower ratio counts only from a prompt about as large as the last. Otherwise the small prompt after a compaction
    could make the large one before it seem to fit again.
    """
    if not reported or (reported <= counted and not correction.reported):
        return correction
    latest = Correction(correction.model, counted, min(reported, counted * _LARGEST_RATIO + _SMALL_PROMPT))
    if correction.counted < _SMALL_PROMPT or counted >= 0.9 * correction.counted:
        return latest
    if counted < _SMALL_PROMPT or corrected(counted, latest) <= corrected(counted, correction):
        return correction
    return Correction(correction.model, correction.counted, math.ceil(correction.counted * latest.reported / counted))


def _terms(correction: Correction) -> tuple[float, int]:
    more = max(0, correction.reported - correction.counted)
    if correction.counted < _SMALL_PROMPT:
        return 1, more
    return 1 + (1 + _MARGIN) * more / correction.counted, 0
