"""Has a model write notes on a stretch of conversation, in pieces that fit its window."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from msgspec import Struct

from foldline import log
from foldline.context import briefs, excerpts
from foldline.context.budget import window_budget
from foldline.context.prompt import lay_out, size_of
from foldline.context.tokens import Meter
from foldline.context.transcript import Transcript
from foldline.errors import CallerError, RequestError
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold, Instructions, Summary
from foldline.settings import SummarySettings
from foldline.spend.orders import Order, Payer
from foldline.spend.till import Till
from foldline.store.interface import now_ms
from foldline.upstream.calls import Sender, never_arrived, read_all
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.client import Upstreams
from foldline.upstream.routes import Route, Routes
from foldline.upstream.table import Window
from foldline.wire.dialect import Dialect, Prompt, Reply, Usage
from foldline.wire.dialects import DIALECTS
from foldline.wire.meaning import without_inline_thinking
from foldline.wire.overflow import read_overflow

_FRAME_TOKENS = 60  # What stands around the brief.
_CACHED_TOKENS = 1024  # Providers cache no shorter prefix.
_SLACK = 1.25  # Notes may outgrow their share this much before they cost a call of their own.
_LEAST_PROMPT_TOKENS, _USUAL_PROMPT_TOKENS = 1024, 32_000
_LEAST_PIECE_TOKENS = 100
_REASONING_TOKENS = 8000
_TOKENIZER_MARGIN = 0.8
_SHORTEST_TIMEOUT_S = 120
_MOST_OVERFLOWS = 5
_REFUSAL = re.compile(r"\W*(?:I'm |I am )?(?:sorry|I (?:can't|cannot|can only|am unable|apologi[sz]e))", re.IGNORECASE)


class Patron(Struct, frozen=True):
    """The request on whose behalf we call a model. It holds the caller's key, so it lives in memory only."""

    payer: Payer
    route: Route
    sender: Sender
    dialect: Dialect
    budget: int | None
    instructions: Instructions | None = None  # None: its prompts open with tools, which our calls leave out.
    unnamed: bool = False  # Its client gave no conversation id.


class Stretch(Struct, frozen=True):
    """A summary is to reach `cut` on `path`, in `share` tokens. Its prompts have used `checkpoint`, within `room`."""

    path: Path
    cut: int
    share: int
    checkpoint: Checkpoint | None
    room: int


@dataclass(slots=True)
class _Spent:
    """The calls behind one summary."""

    usages: list[Usage] = field(default_factory=list)
    seconds: float = 0


class SummaryError(Exception):
    """Its text is a reason that is safe to log."""


class _OverflowError(SummaryError):
    pass


class Summariser:
    def __init__(
        self,
        settings: SummarySettings,
        routes: Routes,
        catalogue: Catalogue,
        upstreams: Upstreams,
        till: Till,
        meter: Meter,
    ) -> None:
        self._settings, self._routes, self._catalogue = settings, routes, catalogue
        self._upstreams, self._till, self._meter = upstreams, till, meter
        self._fixed_tokens = meter.count(briefs.as_aside(self._brief("add", 0))) + _FRAME_TOKENS
        self._refuse_limits: set[str] = set()

    async def extend(self, patron: Patron, stretch: Stretch, base: Summary | None) -> AsyncIterator[Summary]:
        """Summaries that reach ever further from `base`, the last to the stretch's cut."""
        path, cut = stretch.path, stretch.cut
        left = Transcript(path, base.covers if base else 0, cut, self._meter, patron.dialect)
        notes, spent, overflows = base.text if base else "", _Spent(), 0
        while left.start < cut:
            try:
                if not overflows and (whole := await self._continue(patron, stretch, left.start, notes, spent)):
                    notes, left = whole, Transcript(path, cut, cut, self._meter, patron.dialect)
                else:
                    notes, left = await self._add_piece(patron, notes, left, stretch.share, spent)
            except _OverflowError:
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
                    self._route(patron)[0].model,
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
                spent = _Spent()

    async def _continue(self, patron: Patron, stretch: Stretch, start: int, notes: str, spent: _Spent) -> str | None:
        """Notes from one call that repeats the start of the last prompt, which is cached. None if that won't do."""
        checkpoint, instructions = stretch.checkpoint, patron.instructions
        fold = checkpoint.fold if checkpoint else Fold()
        same_notes = (fold.at, fold.summarised, fold.notes) == (start, start, notes) and start >= stretch.path.start
        same_model = self._route(patron)[0] is patron.route and self._dialect(patron) is patron.dialect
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
        self, patron: Patron, notes: str, left: Transcript, share: int, spent: _Spent
    ) -> tuple[str, Transcript]:
        room = await self._prompt_tokens(patron) - self._fixed_tokens
        if room < 2 * _LEAST_PIECE_TOKENS:
            raise SummaryError("the summary model's window is too small")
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

    async def _within(self, patron: Patron, notes: str, share: int, room: int, spent: _Spent) -> str:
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

    def _route(self, patron: Patron) -> tuple[Route, Sender]:
        route = self._routes.for_model(self._settings.model) if self._settings.model else patron.route
        return route, patron.sender if route.base == patron.route.base else Sender()

    def _dialect(self, patron: Patron) -> Dialect:
        """One that the route speaks, so that nothing is translated."""
        api = self._route(patron)[0].api_for(patron.dialect.name)
        return patron.dialect if api == patron.dialect.name else DIALECTS[api]

    async def _window(self, patron: Patron) -> Window | None:
        return await self._catalogue.window(*self._route(patron), patron.payer.owner)

    async def _prompt_tokens(self, patron: Patron) -> int:
        """The budget shows what the model can take; a known window allows more, and fewer calls."""
        window = await self._window(patron)
        if window is None:
            return max(patron.budget or _USUAL_PROMPT_TOKENS, _LEAST_PROMPT_TOKENS)
        return min(int(window_budget(window, None) * _TOKENIZER_MARGIN), max(patron.budget or 0, _USUAL_PROMPT_TOKENS))

    async def _ask(
        self,
        patron: Patron,
        text: str,
        text_tokens: int,
        wanted: int,
        spent: _Spent,
        earlier: Prompt | None = None,
    ) -> str:
        (route, sender), dialect, window = self._route(patron), self._dialect(patron), await self._window(patron)
        sender = sender if dialect is patron.dialect else sender.for_another_api()
        tokens = text_tokens + self._fixed_tokens
        limit: int | None = 2 * wanted + _REASONING_TOKENS
        if limit and window and window.shared:
            limit = min(limit, max(window.tokens - int(tokens / _TOKENIZER_MARGIN), wanted))
        if route.model in self._refuse_limits:
            limit = None
        body = dialect.plain_request(route.model, earlier or Prompt([], []), text, limit, self._settings.params)
        request = dialect.split_request(body)
        media = any(dialect.view(each).attachments for each in earlier.messages) if earlier else False
        order = Order(
            patron.payer, "summary", route, dialect, request, body, tokens, window.tokens if window else None, media
        )
        began = time.monotonic()
        status, answer, reply, usage = await self._call(order, sender, wanted)
        spent.seconds += time.monotonic() - began
        if overflow := read_overflow(status, answer):
            stated = overflow.window
            if stated and (not window or stated < window.tokens):
                self._catalogue.learn(route, patron.payer.owner, Window(stated))
            elif tokens > _LEAST_PROMPT_TOKENS // 2:
                self._catalogue.learn(route, patron.payer.owner, Window(tokens))
            raise _OverflowError("the model's window overflowed")
        if status in (400, 422) and limit and (dialect.refused_addition(answer) or b"max_tokens" in answer):
            self._refuse_limits.add(route.model)
            return await self._ask(patron, text, text_tokens, wanted, spent, earlier)
        if status != 200:
            raise SummaryError(f"the upstream answered {status}")
        spent.usages.append(usage)
        log.info(
            "summary_call",
            owner=patron.payer.owner,
            model=route.model,
            prompt_tokens=usage.prompt_tokens,
            reply_tokens=usage.reply_tokens,
        )
        if reply is None or reply.cut_off:
            raise SummaryError("the reply was cut off" if reply else "the reply could not be read")
        views = [dialect.view(message) for message in reply.messages]
        notes = without_inline_thinking("\n".join(view.text for view in views)).strip()
        if not notes or any(view.calls for view in views):
            raise SummaryError("the reply was empty or called a tool")
        return notes

    async def _call(self, order: Order, sender: Sender, wanted: int) -> tuple[int, bytes, Reply | None, Usage]:
        """One call, admitted and charged."""
        try:
            tab = await self._till.admit(order)
        except CallerError as error:
            raise SummaryError(error.code) from None
        paid: Usage | None = tab.unanswered
        try:
            async with asyncio.timeout(max(_SHORTEST_TIMEOUT_S, 6 * self._settings.deadline)):
                response = await self._upstreams.call(order.route, sender, order.dialect, tab.body, purpose="summary")
                answer = await read_all(response)
            reply = order.dialect.read_reply(answer) if response.status == 200 else None
            usage = (
                reply.usage
                if reply and reply.usage and reply.usage.prompt_tokens
                else Usage(order.prompt_tokens, wanted)
            )
            paid = usage if response.status == 200 else None
            return response.status, answer, reply, usage
        except TimeoutError:
            raise SummaryError("the model did not answer in time") from None
        except RequestError as error:
            paid = None if never_arrived(error) else paid
            raise SummaryError(error.code) from None
        finally:
            self._till.close(tab, paid, unproxied=0)


def _joined(task: briefs.Task, notes: str, written: str) -> str:
    return f"{notes}\n{written}" if task == "add" else written
