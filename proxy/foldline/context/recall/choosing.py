"""Chooses the passages for one turn, and how much of the verbatim tail makes way for them."""

import functools
from collections.abc import Set

import numpy as np

from foldline.context.prompt import size_of
from foldline.context.recall import passages
from foldline.context.recall.index import Index, Match, Query, Scores
from foldline.context.recall.passages import FRAME_TOKENS, LABEL_TOKENS
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Node, Span
from foldline.wire.dialect import Dialect

_KEEP = 0.08  # Of the room: the latest turns that stay, beyond the last one.
_ENOUGH = 0.6  # Spare room that holds this share of the allowance is not worth breaking the cache for.
_SURE_HITS = 2  # The best matches go in however long they are, if need be in part.
_CANDIDATES = 400


class Search:
    """One query over the messages `nodes`, with their index. Hold the index's lock while it lives."""

    def __init__(self, index: Index, nodes: list[Node], dialect: Dialect) -> None:
        self.index, self._nodes = index, nodes
        self.said = functools.lru_cache(256)(lambda position: dialect.view(nodes[position].message.raw).said)
        index.follow(nodes, self.said)
        self.positions = index.column("position")

    def hidden_by(self, checkpoint: Checkpoint, before: int) -> Scores:
        """By passage: whether a prompt that is verbatim only from position `before` would lack it."""
        hidden = np.arange(len(self._nodes) + 1) < before
        hidden[[at for at in checkpoint.edits if at < len(self._nodes) and self._nodes[at].message.role == "tool"]] = 1
        hidden[[pin.position for pin in checkpoint.fold.pinned if pin.position < len(self._nodes)]] = 0
        return hidden[self.positions]

    def best(self, query: Query, match: Match, among: Scores, tokens: int) -> dict[Span, int]:
        """The passages that are worth the most within `tokens`, the best first, each with about its tokens."""
        ranking, sizes = self.index.rank(query, match), self.index.column("tokens")
        worth, direct = ranking.worth * among, (ranking.relevance + match.exact + match.rare) * among
        hits = [at for at in np.argsort(-direct)[:_SURE_HITS].tolist() if direct[at] > 0.7 * direct.max()]
        rest = np.argsort(-worth)[:_CANDIDATES]
        chosen, left = dict[Span, int](), tokens - FRAME_TOKENS
        for passage in dict.fromkeys([*hits, *rest[worth[rest] > 0].tolist()]):
            size = int(sizes[passage])
            if passage in hits and size > (most := max(left // (4 if chosen else 2), min(left - LABEL_TOKENS, 60))) > 0:
                chosen[self._narrowed(passage, match, most / size)] = size = most + LABEL_TOKENS
                left -= size
            elif size + LABEL_TOKENS <= left:
                chosen[self.index.span(passage)] = size + LABEL_TOKENS
                left -= size + LABEL_TOKENS
        return chosen

    def _narrowed(self, passage: int, match: Match, share: float) -> Span:
        def weight(terms: Set[str]) -> float:
            return sum(match.weights.get(term, 0) for term in terms)

        span = self.index.span(passage)
        return passages.narrowed(span, self.said(span.position), weight, max(int((span.stop - span.start) * share), 1))


def cuts_to_borrow(path: Path, base: Checkpoint, request: int, room: int, tokens: int) -> dict[int, int]:
    """Each position where the verbatim tail could start, with the room that is then spare. The first borrows none."""
    spare = room - size_of(path, base)
    cuts = {base.fold.at: spare}
    if spare >= tokens * _ENOUGH:
        return cuts
    turns = [at for at in range(base.start + 1, request + 1) if path[at].role == "user" != path[at - 1].role]
    sizes = [base.edits.get(at, path[at]).tokens for at in range(base.start, request)]
    last, left, at = turns[-2] if len(turns) > 1 else 0, sum(sizes), base.start
    for cut in turns:
        if left <= (room * _KEEP if at < last else room / 2):
            break
        freed = sum(sizes[at - base.start : cut - base.start])
        at, left, spare = cut, left - freed, spare + freed
        cuts[cut] = spare
    return cuts


def choose(
    search: Search, query: Query, match: Match, base: Checkpoint, cuts: dict[int, int], tokens: int
) -> tuple[int, list[Span]]:
    """Where the verbatim tail is to start, and the passages, the best first."""
    deepest = next((cut for cut, spare in cuts.items() if spare >= tokens), max(cuts))
    chosen = search.best(query, match, search.hidden_by(base, deepest), min(tokens, cuts[deepest]))
    for cut, spare in cuts.items():  # A passage that stays in the tail need not be recalled.
        needed = [span for span in chosen if span.position < cut or span.position in base.edits]
        if FRAME_TOKENS + sum(chosen[span] for span in needed) <= spare:
            return cut, needed
    return base.fold.at, []
