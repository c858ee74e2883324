"""Sends a fitted prompt upstream, and tries once more when the refusal says how to do better."""

from msgspec.structs import replace

from foldline.context.budget import allowance, corrected, window_budget
from foldline.context.fitting import Fitter
from foldline.context.prompt import lay_out
from foldline.context.recall.recaller import Recaller
from foldline.errors import CallerError, RequestError
from foldline.history.records import Correction
from foldline.history.tree import STALE
from foldline.turn.budgets import smallest
from foldline.turn.charging import Cashier
from foldline.turn.prefacing import prefaces_of
from foldline.turn.turn import Turn
from foldline.upstream.calls import ReadResponse, Response, never_arrived, read_all
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.client import Upstreams
from foldline.upstream.table import Window
from foldline.wire.dialect import Prompt
from foldline.wire.overflow import Overflow, read_overflow, refuses_signature


class Forwarder:
    def __init__(
        self, upstreams: Upstreams, catalogue: Catalogue, fitter: Fitter, recaller: Recaller, cashier: Cashier
    ) -> None:
        self._cashier = cashier
        self._upstreams, self._catalogue, self._fitter, self._recaller = upstreams, catalogue, fitter, recaller
        self._refuse_usage: set[str] = set()  # Models whose servers do not know stream_options.

    async def forward(self, turn: Turn) -> Response:
        request, model = turn.ask.request, turn.route.model
        ask_usage = request.stream and not request.wants_usage and model not in self._refuse_usage
        usage_refused = overflowed = False
        while True:
            turn.asked_usage = ask_usage and not usage_refused
            response = await self._call(turn)
            if response.status < 400:
                if usage_refused:
                    self._refuse_usage.add(model)
                return response
            self._cashier.cancel(turn)
            error = await read_all(response)
            overflow = None if overflowed else read_overflow(response.status, error)
            if overflow and await self._fit_again(turn, overflow):
                overflowed = True
            elif turn.asked_usage and response.status in (400, 422) and turn.ask.dialect.refused_addition(error):
                usage_refused = True
            elif not (refuses_signature(response.status, error) and await self._drop_thinking(turn)):
                return ReadResponse(response.status, response.headers, error)

    async def count(self, turn: Turn, endpoint: str) -> Response | None:
        """The upstream's own count of the prompt, if it gives such counts."""
        return await self._upstreams.count(turn.route, turn.ask.sender, turn.ask.dialect, endpoint, _body(turn))

    async def _call(self, turn: Turn) -> Response:
        body = await self._cashier.admit(turn, _body(turn))
        try:
            return await self._upstreams.call(turn.route, turn.ask.sender, turn.ask.dialect, body)
        except RequestError as error:
            if never_arrived(error):
                self._cashier.cancel(turn)
            raise

    async def _drop_thinking(self, turn: Turn) -> bool:
        """After a refusal of signed thinking. False if it is the client's own doing, or there is none to drop."""
        frame, path = replace(turn.frame, basis=STALE), turn.reading.path
        ours = turn.reading.history == "new" or turn.fit.checkpoint or frame.tree.checkpoints or turn.has_context
        if turn.frame.basis == STALE or not (ours and frame.tree.last_signed_on(path, STALE)):
            return False
        plan = self._fitter.plan(frame, path)
        fit = await self._fitter.fit(frame, plan, turn.deadline)
        turn.frame, turn.fit = frame, await self._recaller.add(frame, plan, fit, turn.ask.recall)
        return True

    async def _fit_again(self, turn: Turn, overflow: Overflow) -> bool:
        """Learn from an overflow error. False if no smaller prompt would help."""
        limit, sent, correction = turn.ask.request.reply_limit, turn.fit.tokens, turn.frame.correction
        if overflow.prompt_tokens and overflow.prompt_tokens > corrected(sent, correction):
            correction = Correction(correction.model, sent, overflow.prompt_tokens)
        window = Window(overflow.window) if overflow.window else None
        if window:
            self._catalogue.learn(turn.route, turn.ask.owner, window)
            if limit and limit >= window.tokens >= corrected(sent, correction):
                return False
        budget = smallest(turn.budget, window and window_budget(window, limit))
        guessing = allowance(budget, correction) >= sent
        if guessing:  # The error's numbers do not explain it.
            budget = _guess(turn, corrected(sent, correction), had_budget=budget is not None)
        frame = replace(turn.frame, patron=replace(turn.frame.patron, budget=budget), correction=correction)
        plan = self._fitter.plan(frame, turn.reading.path)
        try:
            fit = await self._fitter.fit(frame, plan, turn.deadline)
        except CallerError:
            if guessing:
                return False
            raise
        if guessing and budget:
            self._catalogue.learn(turn.route, turn.ask.owner, Window(budget + (limit or 0), shared=bool(limit)))
        turn.budget, turn.frame, turn.fit = budget, frame, await self._recaller.add(frame, plan, fit, turn.ask.recall)
        return True


def _body(turn: Turn) -> bytes:
    ask, checkpoint, prompt = turn.ask, turn.fit.sent, None
    prefaces = prefaces_of(turn, checkpoint)
    if checkpoint or prefaces or turn.reading.history == "new":
        prompt = Prompt([*turn.instructions.messages], lay_out(turn.reading.path, checkpoint, ask.dialect, prefaces))
    return ask.dialect.join_request(ask.request, prompt, turn.asked_usage)


def _guess(turn: Turn, refused_tokens: int, had_budget: bool) -> int:
    """The last prompt that worked, within reason."""
    tree = turn.frame.tree
    last = tree.answers.get(tree.state.head)
    worked = last.report.prompt_tokens if last and tree.state.model == turn.route.model else 0
    near_miss = had_budget and refused_tokens > (turn.budget or 0) * 0.7
    return max(worked if worked < refused_tokens else 0, int(refused_tokens * (0.7 if near_miss else 0.5)), 1)
