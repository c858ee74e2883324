"""Has a model write notes on a stretch of conversation, in pieces that fit its window."""

import asyncio
import re
from collections.abc import AsyncIterator

from msgspec import Struct

from foldline.context import briefs, excerpts
from foldline.context.budget import window_budget
from foldline.context.errands import (
    LEAST_PROMPT_TOKENS,
    TOKENIZER_MARGIN,
    ErrandError,
    Errands,
    Patron,
    Purpose,
    Spent,
    WindowError,
)
from foldline.context.prompt import lay_out, size_of
from foldline.context.tokens import Meter
from foldline.context.transcript import Transcript
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold, Summary
from foldline.settings import SummarySettings
from foldline.store.interface import now_ms
from foldline.wire.dialect import Prompt, Usage

_FRAME_TOKENS = 60  # What stands around the brief.
_CACHED_TOKENS = 1024  # Providers cache no shorter prefix.
_SLACK = 1.25  # Notes may outgrow their share this much before they cost a call of their own.
_USUAL_PROMPT_TOKENS = 32_000
_LEAST_PIECE_TOKENS = 100
_SHORTEST_TIMEOUT_S = 120
_MOST_OVERFLOWS = 5
_REFUSAL = re.compile(r"\W*(?:I'm |I am )?(?:sorry|I (?:can't|cannot|can only|am unable|apologi[sz]e))", re.IGNORECASE)


class Stretch(Struct, frozen=True):
    """A summary is to reach `cut` on `path`, in `share` tokens. Its prompts have used `checkpoint`, within `room`."""

    path: Path
    cut: int
    share: int
    checkpoint: Checkpoint | None
    room: int


def purpose_of(settings: SummarySettings) -> Purpose:
    return Purpose("summary", settings.model, settings.params, max(_SHORTEST_TIMEOUT_S, 6 * settings.deadline))


class Summariser:
    def __init__(self, settings: SummarySettings, errands: Errands, meter: Meter) -> None:
        self._settings, self._errands, self._meter = settings, errands, meter
        self._fixed_tokens = meter.count(briefs.as_aside(self._brief("add", 0))) + _FRAME_TOKENS

    async def extend(self, patron: Patron, stretch: Stretch, base: Summary | None) -> AsyncIterator[Summary]:
        """Summaries that reach ever further from `base`, the last to the stretch's cut."""
        path, cut = stretch.path, stretch.cut
        left = Transcript(path, base.covers if base else 0, cut, self._meter, patron.dialect)
        notes, spent, overflows = base.text if base else "", Spent(), 0
        while left.start < cut:
            try:
                if not overflows and (whole := await self._continue(patron, stretch, left.start, notes, spent)):
                    notes, left = whole, Transcript(path, cut, cut, self._meter, patron.dialect)
                else:
                    notes, left = await self._add_piece(patron, notes, left, stretch.share, spent)
            except WindowError:
                overflows += 1
                if overflows > _MOST_OVERFLOWS:
                    raise
                continue
            if not left.begun:
                correction = base.correction if base else ""
                notes = notes if correction in notes else f"{correction}\n{notes}"
                usage = Usage(*(sum(getattr(used, name) for used in spent.usages) for name in Usage.__struct_fields__))
                anchor, model, took_ms = (
                    path.id_after(left.start),
                    self._errands.route(patron)[0].model,
                    int(spent.seconds * 1000),
                )
                yield Summary(
                    anchor,
                    left.start,
                    notes,
                    self._meter.count(notes),
                    now_ms(),
                    model,
                    usage,
                    took_ms=took_ms,
                    correction=correction,
                )
                spent = Spent()

    async def _continue(self, patron: Patron, stretch: Stretch, start: int, notes: str, spent: Spent) -> str | None:
        """Notes from one call that repeats the start of the last prompt, which is cached. None if that won't do."""
        checkpoint, instructions = stretch.checkpoint, patron.instructions
        fold = checkpoint.fold if checkpoint else Fold()
        same_notes = (fold.at, fold.summarised, fold.notes) == (start, start, notes) and start >= stretch.path.start
        same_model = self._errands.route(patron)[0] is patron.route and self._errands.dialect(patron) is patron.dialect
        if not instructions or not same_notes or not same_model or spent.usages:
            return None
        path = stretch.path.up_to(stretch.cut)
        plain = not any(n.message.calls or n.message.signed for n in path.nodes[start - path.start :])
        if not plain or path[path.end - 1].role != "assistant" or (checkpoint and checkpoint.edits):
            return None
        size, new = size_of(path, checkpoint), path.tokens_from(start)
        tokens = instructions.tokens + size
        if size + self._fixed_tokens > stretch.room or tokens < _CACHED_TOKENS or instructions.tokens > new:
            return None
        task, wanted = self._task(notes, new, stretch.share)
        earlier = Prompt([*instructions.messages], lay_out(path, checkpoint, patron.dialect))
        written = await self._ask(patron, briefs.as_aside(self._brief(task, wanted)), tokens, wanted, spent, earlier)
        if instructions.messages and _REFUSAL.match(written):  # The client's instructions forbid the task.
            return None
        return await self._within(patron, _joined(task, notes, written), stretch.share, stretch.room, spent)

    async def _add_piece(
        self, patron: Patron, notes: str, left: Transcript, share: int, spent: Spent
    ) -> tuple[str, Transcript]:
        room = await self._prompt_tokens(patron) - self._fixed_tokens
        if room < 2 * _LEAST_PIECE_TOKENS:
            raise ErrandError("the summary model's window is too small")
        share = min(share, room // 3)
        notes = await self._within(patron, notes, share, room, spent)
        held = self._meter.count(notes)
        piece, piece_tokens, left = await asyncio.to_thread(left.take, room - held)
        task, wanted = self._task(notes, piece_tokens, share)
        text = briefs.with_material(notes, piece, self._brief(task, wanted))
        written = await self._ask(patron, text, piece_tokens + held, wanted, spent)
        return await self._within(patron, _joined(task, notes, written), share, room, spent), left

    def _task(self, notes: str, new_tokens: int, share: int) -> tuple[briefs.Task, int]:
        """What to ask for, and how many tokens of it. Merging takes one call, where adding and condensing take two."""
        wanted = max(40, min(new_tokens // 8, share // 3))
        if notes and self._meter.count(notes) + wanted > share:
            return "merge", share // 2
        return "add" if notes else "begin", wanted

    def _brief(self, task: briefs.Task, wanted: int) -> str:
        return briefs.brief(task, wanted, self._settings.instructions)

    async def _within(self, patron: Patron, notes: str, share: int, room: int, spent: Spent) -> str:
        """`notes`, condensed if they have outgrown their share."""
        if self._meter.count(notes) <= share * _SLACK:
            return notes
        notes = await self._trimmed(notes, room - self._fixed_tokens)
        text = briefs.with_material(notes, "", self._brief("condense", share // 2))
        return await self._trimmed(await self._ask(patron, text, self._meter.count(notes), share // 2, spent), share)

    async def _trimmed(self, notes: str, tokens: int) -> str:
        if self._meter.count(notes) <= tokens:
            return notes
        return await asyncio.to_thread(excerpts.pick, notes.splitlines(), tokens, self._meter)

    async def _prompt_tokens(self, patron: Patron) -> int:
        """The budget shows what the model can take; a known window allows more, and fewer calls."""
        window = await self._errands.window(patron)
        if window is None:
            return max(patron.budget or _USUAL_PROMPT_TOKENS, LEAST_PROMPT_TOKENS)
        return min(int(window_budget(window, None) * TOKENIZER_MARGIN), max(patron.budget or 0, _USUAL_PROMPT_TOKENS))

    async def _ask(
        self, patron: Patron, text: str, text_tokens: int, wanted: int, spent: Spent, earlier: Prompt | None = None
    ) -> str:
        return await self._errands.ask(patron, text, text_tokens + self._fixed_tokens, wanted, spent, earlier)


def _joined(task: briefs.Task, notes: str, written: str) -> str:
    return f"{notes}\n{written}" if task == "add" else written
