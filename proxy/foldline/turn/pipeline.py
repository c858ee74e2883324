"""A turn, from request to reply."""

import time
from dataclasses import dataclass

from msgspec.structs import asdict

from foldline.context.fitting import Fit, Fitter
from foldline.context.prompt import size_of
from foldline.context.recall.recaller import Recaller
from foldline.errors import CallerError
from foldline.turn.budgets import Budgets
from foldline.turn.charging import Cashier
from foldline.turn.forwarding import Forwarder
from foldline.turn.hooks import Context, Gate
from foldline.turn.loading import Loader
from foldline.turn.prefacing import Prefacer
from foldline.turn.relaying import relay, relay_count, replay
from foldline.turn.saving import Saver
from foldline.turn.turn import Ask, Sink, Turn
from foldline.upstream.routes import Routes


@dataclass(frozen=True, slots=True)
class Pipeline:
    routes: Routes
    budgets: Budgets
    loader: Loader
    prefacer: Prefacer
    fitter: Fitter
    recaller: Recaller
    forwarder: Forwarder
    saver: Saver
    cashier: Cashier
    context: Context | None
    gate: Gate | None

    async def run(self, ask: Ask, sink: Sink) -> None:
        """Raises RequestError, unless the reply has begun: then the error is an event in it."""
        turn = Turn(ask, self.routes.for_model(ask.request.model))
        try:
            await self.budgets.set_for(turn)
            await self.loader.load(turn)
            sink.note(conversation=turn.ask.conversation_id)
            if turn.replay:
                replay(turn, sink)
                return
            if self.context or turn.frame.state.has_prefaces:
                self.prefacer.place(turn, await self.context.before(turn) if self.context else [])
            turn.deadline = None if turn.store_error else time.monotonic() + self.fitter.deadline_s
            fit = await self.fitter.fit(turn.frame, turn.plan, turn.deadline)
            turn.fit = await self.recaller.add(turn.frame, turn.plan, fit, ask.recall)
            if turn.repeats_head and ask.attempt is not None:
                await self.saver.spend_retry(turn)  # Now, in case we die before the attempt ends.
            response = await (self.gate or self.forwarder).forward(turn)
            _note(turn, sink)
            await relay(turn, response, self.saver, self.cashier, sink)
        finally:
            self.cashier.charge(turn)
            self.saver.finish(turn)

    async def count(self, ask: Ask, sink: Sink, endpoint: str) -> None:
        """Answer with the size of the prompt that `ask` would get now. No model is called, and nothing is stored."""
        turn = Turn(ask, self.routes.for_model(ask.request.model))
        turn.deadline = None
        await self.budgets.set_for(turn)
        await self.loader.load(turn)
        self.prefacer.place(turn, [])
        try:
            fit = await self.fitter.fit(turn.frame, turn.plan, turn.deadline)
        except CallerError:  # It cannot fit, which is just what its client wants to find out.
            fit = Fit(turn.plan.latest, turn.frame.overhead + size_of(turn.plan.path, turn.plan.latest))
        turn.fit = await self.recaller.add(turn.frame, turn.plan, fit, ask.recall)
        await relay_count(turn, await self.forwarder.count(turn, endpoint), sink)


def _note(turn: Turn, sink: Sink) -> None:
    sink.note(**asdict(turn.report))
    if turn.fit.is_new:
        sink.note(compacted=True)
    if turn.preface:
        sink.note(added_tokens=turn.preface.tokens)
    if turn.fit.waited:
        sink.note(waited_for_summary=True)
