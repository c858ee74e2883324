"""Decides what a prompt keeps: which checkpoint to use, how to make the next one, and when to prepare its summary.

Every new checkpoint makes the provider read the prompt afresh, so they are made seldom, and deep.
"""

from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from foldline.context import standing
from foldline.context.checkpoints import CheckpointWriter
from foldline.context.cuts import cut_at_or_before, is_cut, newest_step, request_before
from foldline.context.folds import Folder
from foldline.context.lead import USUAL_LEAD_TURNS, lead_tokens
from foldline.context.masks import lean_tokens
from foldline.context.prompt import size_of
from foldline.context.tokens import Meter
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold, Recall, State, Summary
from foldline.history.tree import STALE, Tree
from foldline.wire.dialect import Dialect

# Shares of the room.
_NOTES = 0.15
_NAMES = 0.06
_KEEP = 0.2  # What stays after the summary.
_UNMASKED = 0.05  # Beside the newest step, which always is.
_DEEP_ENOUGH = 0.88  # Masks alone will do if they bring the prompt down to this.
_LEAST_LEAD, _MOST_LEAD = 0.12, 0.6
_LEAST_GAIN = 0.1

_MOST_NOTES_TOKENS, _LEAST_NOTES_TOKENS = 4000, 60
_LABEL_TOKENS = 40


class Limits(Struct, frozen=True):
    room: int  # For the messages, by our count, once the instructions and schemas have theirs.
    max_messages: int | None = None
    keep_messages: int = 0
    basis: int = 0  # See Tree.last_signed_on.

    @property
    def notes_tokens(self) -> int:
        return max(_LEAST_NOTES_TOKENS, min(int(self.room * _NOTES), _MOST_NOTES_TOKENS))

    @property
    def names_tokens(self) -> int:
        return min(int(self.room * _NAMES), _MOST_NOTES_TOKENS // 2)


def is_far_from(room: int, path: Path) -> bool:
    """Whether no lead could make a summary due, which takes no plan to tell."""
    return path.tokens < room * (1 - _MOST_LEAD)


class Plan:
    """For one path under one set of limits. Only `next_checkpoint`, `with_summary` and `stopgap` parse or count."""

    def __init__(self, path: Path, limits: Limits, tree: Tree, state: State, meter: Meter, dialect: Dialect) -> None:
        """`state` is the tree's as the turn found it."""
        self.path, self.limits = path, limits
        self._tree, self._state, self.meter, self._dialect = tree, state, meter, dialect
        checkpoints = tree.checkpoints_on(path)
        self._floor = max([checkpoint.fold.at for checkpoint in checkpoints if checkpoint.forced], default=0)
        checkpoints = [c for c in checkpoints if c.fold.at >= self._floor and c.edition == state.edition]
        self.has_checkpoint = bool(checkpoints)
        # Signed thinking is valid only in the prompt that it was written for. Later checkpoints have removed it.
        signed_at, signed_under = tree.last_signed_on(path, limits.basis) or (-1, 0)
        self._is_stale = signed_under == STALE
        self.fits_whole = (
            not (path.start or self._floor or signed_under) and path.tokens <= limits.room and self._few_enough(0)
        )
        valid = [] if self.fits_whole else [c for c in checkpoints if c.covers > signed_at or c.id == signed_under]
        fitting = [c for c in valid if self._fits(c) and (c.recalled_at < 0 or c.covers <= signed_at)]
        # The one that keeps the most; a stopgap only while nothing has replaced it.
        self.fitting = max(fitting, key=lambda c: (not c.fold.is_stopgap, size_of(path, c)), default=None)
        latest = self.fitting or max(checkpoints, key=lambda c: (c.fold.at, c.fold.summarised), default=None)
        self.latest = None if self.fits_whole else latest
        self.fold = self.latest.fold if self.latest else Fold()

    @cached_property
    def pins(self) -> frozenset[int]:
        """The positions of the pinned messages that are at hand."""
        on_path = (pin.position for pin in self._state.pins if self.path.passes(pin.id, pin.position + 1))
        return frozenset(position for position in on_path if position >= self.path.start)

    @cached_property
    def pinned_tokens(self) -> int:
        return self._pinned_before(self.path.end)

    @cached_property
    def writer(self) -> CheckpointWriter:
        return CheckpointWriter(self.path, self.pins, self._state.edition, self.limits.room, self.meter, self._dialect)

    @cached_property
    def folder(self) -> Folder:
        return Folder(self.path, self.fold, self.pins, self.meter, self._dialect)

    @cached_property
    def request_tokens(self) -> int:
        """The user's live request, which is never folded, masked or clipped."""
        return sum(message.tokens for message in request_before(self.path, self.path.end, self.fold))

    def next_checkpoint(self, summaries: list[Summary]) -> Checkpoint | None:
        """One that fits, from masks and the summaries at hand. None if that takes a deeper summary, or cannot be."""
        room, usable = self.limits.room, self._usable(summaries)
        if self._is_stale and self.fold.at >= self._floor:  # The same prompt, without its signed thinking, may do.
            masked = [at for at in (self.latest.edits if self.latest else ()) if self.path[at].role == "tool"]
            if self._fits(checkpoint := self.writer.write(self.fold, max(masked, default=-1) + 1)):
                return checkpoint
        present = self._fold_from(usable[0]) if usable and usable[0].covers == self.fold.at else self.fold
        deep_enough = self._lean_size(present.at, self._notes_size) <= room * _DEEP_ENOUGH
        deep_enough = deep_enough and self._few_enough(present.at) and present.at >= self._floor
        fold = present if deep_enough or not usable else self._fold_from(self._best(usable))
        for mask_before in (self._verbatim_from, self._step):
            if self._fits(checkpoint := self.writer.write(fold, mask_before)):
                return checkpoint
        if usable and usable[-1].covers > fold.at:
            fold = self._fold_from(usable[-1])
            if self._fits(checkpoint := self.writer.write(fold, self._step)):
                return checkpoint
        # A result that must be clipped anyway is not worth a wait, as long as it keeps half the room.
        newest = self.path.tokens_from(self._step)
        hopeless = newest + self.request_tokens > room and size_of(self.path, checkpoint) - newest <= room / 2
        if fold.at >= self._last_cut or (hopeless and self._few_enough(fold.at) and self.path[self._step].calls):
            return self.writer.squeeze(fold)
        return None

    def with_summary(self, summaries: list[Summary], deepest: bool = False) -> Checkpoint | None:
        """A checkpoint on the best summary at hand, if there is one and it fits."""
        usable = self._usable(summaries)[-1 if deepest else 0 :]
        checkpoint = self.writer.write(self._fold_from(self._best(usable)), self._verbatim_from) if usable else None
        return checkpoint if checkpoint and self._fits(checkpoint) else None

    def stopgap(self, summaries: list[Summary]) -> Checkpoint | None:
        """Fold with excerpts where a summary is missing. None if nothing can make the prompt fit."""
        usable = self._usable(summaries)
        fold = self._fold_from(usable[-1]) if usable else self.fold
        for cut in (self.cut_now(summaries) or fold.at, self._last_cut):
            fold = self.folder.with_excerpts(fold, cut, self.limits.notes_tokens, self.limits.names_tokens)
            if self._fits(checkpoint := self.writer.write(fold, self._verbatim_from)):
                return checkpoint
        return self.writer.squeeze(fold)

    def with_addition(self, base: Checkpoint, request: int, recall: Recall) -> Checkpoint:
        """`base` for one turn, with recalled passages in front of the request at that position."""
        fold = self.folder.moved(base.fold, recall.cut) if recall.cut > base.fold.at else base.fold
        return self.writer.with_addition(base, fold, request, recall.text, recall.tokens)

    def cut_now(self, summaries: list[Summary], keep: float | None = None) -> int | None:
        """How far the next summary must reach for this very prompt. None if it can reach no further."""
        after = max([self.fold.at, *(summary.covers for summary in self._usable(summaries))])
        if after >= self._last_cut:
            return None
        cut = after
        if keep is not None or self._lean_size(after, self._notes_size) > self.limits.room * _DEEP_ENOUGH:
            cut = self._cut_keeping(self._keep if keep is None else keep, after)
        if not self._few_enough(cut):
            cut = cut_at_or_before(self.path, min(self.path.end - self.limits.keep_messages, self._last_cut))
        return cut if cut > after else self._cut_keeping(self._keep, after)

    def cut_ahead(self, summaries: list[Summary]) -> int | None:
        """How far a summary should reach so that it is ready in time, if one is due. The path ends with a reply."""
        path, room = self.path, self.limits.room
        ready = [summary for summary in summaries if summary.covers >= self.fold.at]
        if self.fold.is_stopgap and not ready:
            return self.fold.at
        after, notes = (ready[-1].covers, ready[-1].tokens) if ready else (self.fold.at, self._notes_size)
        if by_count := self._cut_ahead_by_count(after):
            return by_count
        if not self._is_due:
            return None
        size, lead = self._size, self._lead
        lean_share = self._lean_sums[-1] / max(path.tokens_from(path.start), 1)
        expected = self._lean_size(after, notes) + lead * min(lean_share, 1)
        if expected <= room * (_DEEP_ENOUGH if after == self.fold.at else 1):
            return None
        if path.tokens_from(self._step) > room / 2 and path[self._step].role == "user" and not path[path.end - 1].calls:
            return path.end if after < path.end else None  # The last turn is too large to stay beside the next.
        cut = self._cut_keeping(self._keep - max(room - size, 0), after) if after < self._last_cut else after
        return cut if self._lean_from(after) - self._lean_from(cut) >= room * _LEAST_GAIN else None

    @property
    def is_near(self) -> bool:
        """Whether a compaction has happened, or may within a few turns."""
        most = self.limits.max_messages
        near_by_count = most is not None and self.path.end + 2 * USUAL_LEAD_TURNS > most
        return not self.fits_whole or near_by_count or self._is_due

    @property
    def _is_due(self) -> bool:
        spare = self.limits.room - self._size
        return spare < self.limits.room * _MOST_LEAD and spare < self._lead

    @cached_property
    def _step(self) -> int:
        return max(newest_step(self.path), self.fold.at)

    @cached_property
    def _last_cut(self) -> int:
        return cut_at_or_before(self.path, newest_step(self.path))

    @property
    def _keep(self) -> float:
        return self.limits.room * _KEEP

    @property
    def _size(self) -> int:
        return size_of(self.path, self.fitting) if self.fitting or self.fits_whole else self.limits.room

    @cached_property
    def _notes_size(self) -> int:
        return (len(self.fold.notes.encode()) + len(self.fold.excerpts.encode())) // 4

    @cached_property
    def _lead(self) -> float:
        room = self.limits.room
        return min(max(lead_tokens(self._tree, self.path), room * _LEAST_LEAD), room * _MOST_LEAD)

    @cached_property
    def _verbatim_from(self) -> int:
        position = self._step
        while position > self.path.start and self.path.tokens_from(position - 1) <= self.limits.room * _UNMASKED:
            position -= 1
        return position

    @cached_property
    def _lean_sums(self) -> list[int]:
        pins, nodes = self.pins, self.path.nodes
        return list(accumulate([n.tokens if n.position in pins else lean_tokens(n.message) for n in nodes], initial=0))

    def _lean_from(self, position: int) -> int:
        """About what the messages from `position` on take, with the older ones masked."""
        start, verbatim = self.path.start, max(position, self._verbatim_from)
        return self._lean_sums[verbatim - start] - self._lean_sums[position - start] + self.path.tokens_from(verbatim)

    def _lean_size(self, cut: int, notes_tokens: int) -> int:
        in_loop = 0 < cut < self.path.end and self.path[cut].role != "user"
        opening = notes_tokens + _LABEL_TOKENS + self._carried_size + self._pinned_before(cut) if cut else 0
        return self._lean_from(cut) + opening + in_loop * self.request_tokens

    @cached_property
    def _carried_size(self) -> int:
        """Of the names and an app's standing blocks."""
        uses_tools = self.fold.names or any(node.message.calls for node in self.path.nodes)
        blocks = standing.within(self.limits.room, self.folder.standing, self.meter)
        return (self.limits.names_tokens if uses_tools else 0) + sum(map(self.meter.count, blocks))

    def _pinned_before(self, cut: int) -> int:
        if not (self._state.pins or self.fold.pinned):
            return 0
        later = [self.path[position] for position in self.pins if self.fold.at <= position < cut]
        return sum(message.tokens + _LABEL_TOKENS for message in [*(pin.message for pin in self.fold.pinned), *later])

    def _cut_keeping(self, keep: float, after: int) -> int:
        """The first cut past `after` that leaves at most `keep`, beside the live request."""
        path, request = self.path, sum(m.tokens for m in request_before(self.path, after + 1, self.fold))
        for cut in range(after + 1, self._last_cut):
            if path[cut].role == "user":
                request = path[cut].tokens + (request if path[cut - 1].role == "user" else 0)
            repeated = max(request - self.request_tokens, 0) if path[cut].role != "user" else 0
            if is_cut(path, cut) and self._lean_from(cut) + repeated <= keep:
                return cut
        return self._last_cut

    def _cut_ahead_by_count(self, after: int) -> int | None:
        most = self.limits.max_messages
        if most is None or after != self.fold.at or self.path.end + 2 * USUAL_LEAD_TURNS <= after + most:
            return None
        wanted = max(after + most, self.path.end) + 1 - self.limits.keep_messages
        cut = cut_at_or_before(self.path, min(wanted, self._last_cut))
        return cut if cut > after and wanted <= self._last_cut + 1 else None

    def _few_enough(self, cut: int) -> bool:
        most = self.limits.max_messages
        return most is None or self.path.end - cut <= most or cut >= self._last_cut

    def _fits(self, checkpoint: Checkpoint) -> bool:
        room = self.limits.room
        is_small_enough = size_of(self.path, checkpoint) <= room and self._few_enough(checkpoint.fold.at)
        return is_small_enough and not standing.is_too_lean(checkpoint, room)

    def _usable(self, summaries: list[Summary]) -> list[Summary]:
        """Those that could open this prompt, shallowest first; of two on the same messages, the later."""
        least = max(self.fold.at, self._floor)
        by_reach = {summary.covers: summary for summary in summaries if least <= summary.covers <= self._last_cut}
        return [summary for summary in by_reach.values() if is_cut(self.path, summary.covers)]

    def _best(self, usable: list[Summary]) -> Summary:
        """The shallowest that frees half the room, or else the deepest."""
        for summary in usable:
            frees = self._lean_size(summary.covers, summary.tokens) <= self.limits.room / 2
            if frees and self._few_enough(summary.covers) and (summary.covers > self.fold.at or self.fold.is_stopgap):
                return summary
        return usable[-1]

    def _fold_from(self, summary: Summary) -> Fold:
        return self.folder.from_summary(summary, self.limits.notes_tokens, self.limits.names_tokens)
