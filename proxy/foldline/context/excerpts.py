"""Picks the sentences most worth keeping, with no model: the stopgap while a summary is missing."""

import re
from collections.abc import Iterable, Iterator

from foldline.context.tokens import Meter
from foldline.wire.inserts import own_words
from foldline.wire.message import View

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_EXACT_VALUE = re.compile(r"\d+|\w[_/@]\w|(?<=[a-z,] )[A-Z]\w")
_STANDING = re.compile(r"\b(?:always|never|must|remember|my|don't|do not|decided|prefer|important)\b", re.IGNORECASE)
_LONGEST_CHARS = 300


def lines_of(view: View) -> Iterator[str]:
    """Each sentence behind its speaker. A tool's result gives only its first."""
    for call in view.calls:
        yield f"assistant called {call.name} {' '.join(call.arguments[:_LONGEST_CHARS].split())}"
    text = view.text[:2000] if view.role == "tool" else own_words(view.text) if view.role == "user" else view.text
    for sentence in filter(str.strip, _SENTENCE_END.split(text)):
        yield f"{view.role}: {sentence.strip()[:_LONGEST_CHARS]}"
        if view.role == "tool":
            return


def pick(lines: Iterable[str], tokens: int, meter: Meter) -> str:
    """The best lines that fit in `tokens`, in their order."""
    distinct = list(dict.fromkeys(filter(str.strip, lines)))
    ranked = sorted(range(len(distinct)), key=lambda index: -_worth(distinct[index], index, len(distinct)))
    chosen, left = [], tokens
    for index in ranked[: max(tokens, 0)]:
        if (cost := meter.count(distinct[index]) + 1) <= left:
            chosen.append(index)
            left -= cost
    if not chosen and ranked:
        return meter.start_of(distinct[ranked[0]], tokens)
    return "\n".join(distinct[index] for index in sorted(chosen))


def _worth(line: str, index: int, count: int) -> float:
    values = min(len(_EXACT_VALUE.findall(line, 0, _LONGEST_CHARS)), 3)
    standing = 2 * bool(_STANDING.search(line, 0, _LONGEST_CHARS))
    by_user = line.startswith("user:")
    opening = 3 * (by_user and index < 3)  # How a conversation opens tends to say what it is for.
    return (1 + values + standing + opening) * (2 if by_user else 1) + index / count
