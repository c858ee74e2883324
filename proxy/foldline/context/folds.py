"""Makes what stands in for the start of a path: notes or excerpts, what stays verbatim, and names from tool steps."""

from collections.abc import Set
from functools import cached_property

from msgspec.structs import replace

from foldline.context import excerpts, names
from foldline.context.cuts import request_before
from foldline.context.standing import blocks_of
from foldline.context.tokens import Meter
from foldline.history.path import Path
from foldline.history.records import Fold, Pinned, Summary
from foldline.wire.dialect import Dialect
from foldline.wire.message import Lasting

_OPENING_READ_TOKENS, _LATEST_READ_TOKENS = 50_000, 100_000


class Folder:
    """Every fold that it makes reaches at least as far as `present`, which speaks for the messages before it."""

    def __init__(self, path: Path, present: Fold, pins: Set[int], meter: Meter, dialect: Dialect) -> None:
        self._path, self._present, self._pins = path, present, pins
        self._meter, self._dialect = meter, dialect

    @cached_property
    def standing(self) -> tuple[str, ...]:
        return blocks_of(self._path, self._present, self._dialect)

    def from_summary(self, summary: Summary, notes_tokens: int, names_tokens: int) -> Fold:
        notes = summary.text
        if summary.tokens > 2 * notes_tokens:  # It was written for a larger budget.
            notes = excerpts.pick(notes.splitlines(), notes_tokens, self._meter)
        fold = self.moved(self._present, summary.covers, names_tokens)
        return replace(fold, summarised=summary.covers, notes=notes, excerpts="")

    def with_excerpts(self, fold: Fold, cut: int, notes_tokens: int, names_tokens: int) -> Fold:
        if cut <= fold.at:
            return fold
        lines = fold.excerpts.splitlines()
        for position in self._excerpted(fold.at, cut):
            lines += excerpts.lines_of(self._dialect.view(self._path[position].raw))
        picked = excerpts.pick(lines, max(notes_tokens - self._meter.count(fold.notes), notes_tokens // 2), self._meter)
        return replace(self.moved(fold, cut, names_tokens), excerpts=picked)

    def moved(self, fold: Fold, cut: int, names_tokens: int | None = None) -> Fold:
        """`fold` at a later cut, with nothing said of the messages between. With no `names_tokens`, not even names."""
        path = self._path
        request = () if path[cut].role == "user" else request_before(path, cut, self._present)
        more = [Pinned(at, path[at]) for at in range(fold.at, cut) if at in self._pins or path[at].lasting]
        pinned = _still_lasting([*fold.pinned, *more], names_tokens)
        fold, start = replace(fold, at=cut, request=request, pinned=pinned, standing=self.standing), fold.at
        steps = [path[at] for at in range(start, cut) if path[at].calls or path[at].role == "tool"]
        if names_tokens is None or not steps:
            return fold
        views = (self._dialect.view(step.raw) for step in reversed(steps))
        return replace(fold, names=names.still_useful(views, fold.names, names_tokens, self._meter))

    def _excerpted(self, start: int, stop: int) -> list[int]:
        """Excerpts are few and a turn waits for them, so of a very long stretch only the two ends are read."""
        left = self._path.tokens_from
        opening_until, latest_from = left(start) - _OPENING_READ_TOKENS, left(stop) + _LATEST_READ_TOKENS
        return [at for at in range(start, stop) if left(at) > opening_until or left(at + 1) < latest_from]


def _still_lasting(pinned: list[Pinned], spare_tokens: int | None) -> tuple[Pinned, ...]:
    """Without compactions that a later one replaces, or the oldest unknown items that `spare_tokens` cannot hold."""
    kept, spent, compacted = [], 0, False
    for pin in reversed(pinned):
        if pin.message.lasting is Lasting.ALWAYS:
            stays, compacted = not compacted, True
        else:
            spent += pin.message.tokens * bool(pin.message.lasting)
            stays = not pin.message.lasting or spare_tokens is None or spent <= 2 * spare_tokens
        kept += [pin] * stays
    return tuple(reversed(kept))
