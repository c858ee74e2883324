"""A turn, from request to reply."""

import time

from msgspec.structs import asdict

from foldline.context.fitting import Fit, Fitter
from foldline.context.prompt import size_of
from foldline.context.recall.recaller import Recaller
from foldline.errors import CallerError
from foldline.turn.budgets import Budgets
from foldline.turn.charging import Cashier
from foldline.turn.forwarding import Forwarder
from foldline.turn.loading import Loader
from foldline.turn.relaying import relay, relay_count, replay
from foldline.turn.saving import Saver
from foldline.turn.turn import Ask, Sink, Turn
from foldline.upstream.routes import Routes


class Pipeline:
    def __init__(
        self,
        routes: Routes,
        budgets: Budgets,
        loader: Loader,
        fitter: Fitter,
        recaller: Recaller,
        forwarder: Forwarder,
        saver: Saver,
        cashier: Cashier,
    ) -> None:
        self._cashier = cashier
        self._routes, self._budgets, self._loader = routes, budgets, loader
        self._fitter, self._recaller, self._forwarder, self._saver = fitter, recaller, forwarder, saver

    async def run(self, ask: Ask, sink: Sink) -> None:
        """Raises RequestError, unless the reply has begun: then the error is an event in it."""
        turn = Turn(ask, self._routes.for_model(ask.request.model))
        try:
            await self._budgets.set_for(turn)
            await self._loader.load(turn)
            sink.note(conversation=turn.ask.conversation_id)
            if turn.replay:
                replay(turn, sink)
                return
            turn.deadline = None if turn.store_error else time.monotonic() + self._fitter.deadline_s
            fit = await self._fitter.fit(turn.frame, turn.plan, turn.deadline)
            turn.fit = await self._recaller.add(turn.frame, turn.plan, fit, ask.recall)
            if turn.repeats_head and ask.attempt is not None:
                await self._saver.spend_retry(turn)  # Now, in case we die before the attempt ends.
            response = await self._forwarder.forward(turn)
            _note(turn, sink)
            await relay(turn, response, self._saver, self._cashier, sink)
        finally:
            self._cashier.charge(turn)
            self._saver.finish(turn)

    async def count(self, ask: Ask, sink: Sink, endpoint: str) -> None:
        """Answer with the size of the prompt that `ask` would get now. No model is called, and nothing is stored."""
        turn = Turn(ask, self._routes.for_model(ask.request.model))
        turn.deadline = None
        await self._budgets.set_for(turn)
        await self._loader.load(turn)
        try:
            fit = await self._fitter.fit(turn.frame, turn.plan, turn.deadline)
        except CallerError:  # It cannot fit, which is just what its client wants to find out.
            fit = Fit(turn.plan.latest, turn.frame.overhead + size_of(turn.plan.path, turn.plan.latest))
        turn.fit = await self._recaller.add(turn.frame, turn.plan, fit, ask.recall)
        await relay_count(turn, await self._forwarder.count(turn, endpoint), sink)


def _note(turn: Turn, sink: Sink) -> None:
    sink.note(**asdict(turn.report))
    if turn.fit.is_new:
        sink.note(compacted=True)
    if turn.fit.waited:
        sink.note(waited_for_summary=True)
