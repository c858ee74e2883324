"""Tells the model that a person has rejected its call, and takes the text that it offers instead."""

import copy
import time
from contextlib import suppress

from msgspec.structs import replace

from foldline.agents.records import Approval
from foldline.context.fitting import Fitter
from foldline.context.tokens import Meter
from foldline.errors import RequestError
from foldline.history.reading import Reading
from foldline.history.tree import STALE
from foldline.turn.charging import Cashier
from foldline.turn.forwarding import Forwarder
from foldline.turn.turn import Turn
from foldline.upstream.calls import read_all
from foldline.wire.dialect import Reply
from foldline.wire.jsontext import JsonError
from foldline.wire.meaning import without_inline_thinking

_NEXT = "No call was run. Call no tool now: tell the user, and offer what could be done instead."
_NOT_RUN = "Not run, as another call was rejected."


class Decliner:
    def __init__(self, forwarder: Forwarder, fitter: Fitter, cashier: Cashier, meter: Meter) -> None:
        self._forwarder, self._fitter, self._cashier, self._meter = forwarder, fitter, cashier, meter

    async def text(self, turn: Turn, reply: Reply, refused: list[Approval]) -> str:
        """If the model gives none, the rejection itself ends the reply."""
        told = " ".join(map(_rejection, refused))
        with suppress(RequestError, JsonError):
            return await self._ask(await self._next_step(turn, reply, f"{told} {_NEXT}")) or told
        return told

    async def _next_step(self, turn: Turn, reply: Reply, told: str) -> Turn:
        """The turn as it would go on if `told` were its calls' result. It is fitted, and never stored."""
        ask, path, step = turn.ask, turn.reading.path, copy.copy(turn)
        said = [self._meter.measure(ask.dialect, message) for message in reply.messages]
        calls = [call for message in said for call in message.calls]
        results = [ask.dialect.result_message(call, _NOT_RUN if at else told) for at, call in enumerate(calls)]
        said += [self._meter.measure(ask.dialect, raw) for raw in results or [ask.dialect.user_message(told, [])]]
        longer = path.up_to(path.end - bool(turn.reading.prefill)).extended(said, closing=True)
        fields = ask.dialect.with_tools_off(ask.request.fields)
        step.ask = replace(ask, request=replace(ask.request, fields=fields, stream=False, choices=1))
        step.reading, step.deadline = Reading("new", longer), time.monotonic() + self._fitter.deadline_s
        step.fit = replace(turn.fit, tokens=turn.fit.tokens + longer.tokens - path.tokens)
        if step.fit.tokens > turn.frame.room + turn.frame.overhead or turn.reading.prefill:
            step.frame = replace(turn.frame, basis=STALE)
            step.fit = await self._fitter.fit(step.frame, self._fitter.plan(step.frame, longer), step.deadline)
        return step

    async def _ask(self, step: Turn) -> str:
        dialect = step.ask.dialect
        try:
            response = await self._forwarder.forward(step)
            reply = dialect.read_reply(await read_all(response))
            if reply:
                self._cashier.charge(step, reply.usage, reply)
        finally:
            self._cashier.charge(step)
        said = [dialect.view(message).text for message in reply.messages] if reply else []
        return without_inline_thinking("\n".join(said)).strip()


def _rejection(approval: Approval) -> str:
    reason = approval.decision.reason.strip() if approval.decision else "Nobody decided in time."
    return f"A person rejected the call to {approval.subject}." + (f" Their reason: {reason}" if reason else "")
