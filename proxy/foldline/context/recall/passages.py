"""Cuts a message into passages, and writes chosen passages out for a prompt."""

import re
import time
from collections.abc import Callable, Iterator, Set
from datetime import UTC, datetime

from foldline.context.recall.terms import term_of, words_in
from foldline.context.tokens import Meter
from foldline.history.records import Node, Span
from foldline.wire.inserts import stretches

LABEL_TOKENS = 5  # Around each passage.
FRAME_TOKENS = 50  # Around them all.

_WHOLE_CHARS, _PIECE_CHARS = 4500, 1000
_BREAKS = ("\n\n", "\n", ". ", "。", ", ", " ")
_SENTENCE = re.compile(r".+?(?:[.!?]\s|[。！？\n]|$)", re.DOTALL)
_OPENING = "[Recalled word for word from earlier in this conversation. It is background, not a new request.]"
_CLOSING = "[End of recalled passages.]"
_CORRECTED = "[End of recalled passages. The summary has since been corrected: where they disagree, it is right.]"


def split(text: str, role: str) -> Iterator[tuple[int, int]]:
    """What someone said stays whole unless it is long, and apart from an app's blocks. A result comes in pieces."""
    for start, end in stretches(text) if role == "user" and "</" in text else [(0, len(text))]:
        whole = role != "tool" and end - start <= _WHOLE_CHARS
        while start < end:
            stop = end
            if not whole and stop - start > _PIECE_CHARS * 1.2:
                least, most = start + _PIECE_CHARS // 2, start + _PIECE_CHARS
                stop = next((at + len(mark) for mark in _BREAKS if (at := text.rfind(mark, least, most)) >= 0), most)
            yield start, stop
            start = stop


def narrowed(span: Span, text: str, weights: Callable[[Set[str]], float], chars: int) -> Span:
    """At most `chars` of a passage, around the sentence whose terms weigh the most."""
    pieces = [
        (at, min(at + chars, found.end()))
        for found in _SENTENCE.finditer(text, span.start, span.stop)
        for at in range(found.start(), found.end(), max(chars // 2, 1))
    ]
    start, stop = max(pieces, key=lambda piece: weights(set(map(term_of, words_in(text[piece[0] : piece[1]])))))
    start = max(span.start, start - (chars - (stop - start)) // 2)
    return Span(span.position, start, min(start + chars, span.stop))


def written(
    spans: list[Span], nodes: list[Node], said: Callable[[int], str], meter: Meter, corrected: bool
) -> tuple[str, int]:
    """In the order in which they were said, each run behind its date and its message's number; and their tokens.

    A passage starts a line, so it counts as it did alone, and the meter remembers that.
    """
    pieces, day = [_OPENING], ""
    last = -2
    for span in _joined(spans):
        node, text = nodes[span.position], said(span.position)
        recorded = datetime.fromtimestamp(node.at_ms / 1000 or time.time(), UTC).date().isoformat()
        date = "" if recorded == day else f"[Recorded on {recorded}]\n"
        number = "" if span.position == last + 1 else f"#{span.position + 1} "
        whole = span.stop - span.start == len(text)
        pieces += [
            f"\n{date}{number}{node.message.role}{'' if whole else ', in part'}:\n",
            text[span.start : span.stop],
        ]
        day, last = recorded, span.position
    pieces.append(f"\n{_CORRECTED if corrected else _CLOSING}")
    return "".join(pieces), sum(map(meter.count, pieces)) + sum(not words[0].isalnum() for words in pieces[2::2])


def _joined(spans: list[Span]) -> list[Span]:
    """In order, with those that touch made one."""
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.position, span.start)):
        if joined and (joined[-1].position, joined[-1].stop) == (span.position, span.start):
            span = Span(span.position, joined.pop().start, span.stop)
        joined.append(span)
    return joined
