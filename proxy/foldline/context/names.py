"""Paths, identifiers and ids: what an agent cannot guess again once the text that held them has gone."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from foldline.context.tokens import Meter
from foldline.wire.message import View

_SCANNED_CHARS = 200_000
_SCANNED_STEPS = 400
_WORD = re.compile(r"[\w/][\w./:@-]{4,200}\w")
_NAMELIKE = re.compile(r"[^\W\d].*[_./\d]|\d.*[^\W\d]|[a-z][A-Z]|^\d{6,}$")
_ESCAPED_BREAK = re.compile(r"\\[nrt]")


def names_in(text: str) -> Counter[str]:
    """In the order in which they first appear."""
    found = Counter(
        [word for word in _WORD.findall(text, 0, _SCANNED_CHARS) if not (word.isalpha() and word.islower())]
    )
    return Counter({word: times for word, times in found.items() if _NAMELIKE.search(word)})


def listed(ranked: Iterable[str], tokens: int, meter: Meter, beside: str = "") -> str:
    """As many as fit, the best first, without those that `beside` or a longer one already shows."""
    kept: list[str] = []
    for name in islice(ranked, tokens):
        if name not in beside:
            beside += f" {name}"
            kept = [*(other for other in kept if other not in name), name]
    text = " ".join(kept)
    fitting = meter.start_of(text, tokens)
    return text if fitting == text else fitting.rpartition(" ")[0]


def still_useful(latest_first: Iterable[View], earlier: str, tokens: int, meter: Meter) -> str:
    """The names from these steps and from the list that went before them. One that the agent has used ranks highest."""
    worth: Counter[str] = Counter()
    for view in islice(latest_first, _SCANNED_STEPS):
        for call in view.calls:
            worth.update(dict.fromkeys(names_in(_ESCAPED_BREAK.sub(" ", call.arguments)), 4))
        worth.update(dict.fromkeys(names_in(view.text), 1 if view.role == "tool" else 3))
    before = earlier.split()
    worth.update({name: 1 + 3 * (index < len(before) // 2) for index, name in enumerate(before)})
    return listed((name for name, _ in worth.most_common()), tokens, meter)
