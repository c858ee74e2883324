"""Fits a stored conversation outside any turn: to show its prompt, or to compact it on request."""

from msgspec import Raw, Struct
from msgspec.structs import replace

from foldline.context.budget import corrected
from foldline.context.fitting import Fitter, Frame
from foldline.context.prompt import lay_out
from foldline.context.summariser import Patron
from foldline.context.tokens import PRIMER_TOKENS
from foldline.errors import CallerError, UpstreamError
from foldline.history.conversations import Conversation, Conversations
from foldline.history.path import Path
from foldline.history.records import Change, Compaction
from foldline.turn.budgets import Budgets
from foldline.upstream.calls import Sender
from foldline.upstream.routes import Routes
from foldline.wire.dialect import Dialect


class Context(Struct):
    """The prompt, with the instructions. `folded` messages have left it; `tokens` include the last turn's tools."""

    messages: list[Raw]
    tokens: int
    history_tokens: int
    budget: int | None
    compaction: Compaction
    folded: int


class Inspector:
    def __init__(
        self,
        conversations: Conversations,
        routes: Routes,
        budgets: Budgets,
        fitter: Fitter,
        dialects: dict[str, Dialect],
    ) -> None:
        self._conversations, self._routes, self._budgets, self._fitter = conversations, routes, budgets, fitter
        self._dialects = dialects

    async def context(self, conversation: Conversation, team_budget: int | None) -> Context:
        frame, path = self._frame(conversation, team_budget, Sender(), None)
        fit = await self._fitter.fit(frame, self._fitter.plan(frame, path), deadline=None)
        messages = [*frame.tree.instructions.messages, *lay_out(path, fit.checkpoint, frame.patron.dialect)]
        return Context(
            list(map(Raw, messages)),
            corrected(fit.tokens, frame.correction),
            corrected(frame.overhead + path.tokens, frame.correction),
            frame.patron.budget,
            fit.checkpoint.compaction if fit.checkpoint else "none",
            fit.checkpoint.fold.at if fit.checkpoint else 0,
        )

    async def compact(
        self, conversation: Conversation, team_budget: int | None, sender: Sender, model: str | None
    ) -> None:
        frame, path = self._frame(conversation, team_budget, sender, model)
        plan = self._fitter.plan(frame, path)
        if not frame.patron.route.model and not self._fitter.has_own_model:
            raise CallerError("This conversation names no model. Add ?model=NAME.", code="invalid_value", param="model")
        if not await self._fitter.summarise_now(frame, plan):
            message = "The summary failed or is still being written; the log says which. Try again in a minute."
            raise UpstreamError(message, code="summary_failed")
        if checkpoint := await self._fitter.deepest_checkpoint(frame, plan):
            forced = replace(checkpoint, forced=True)
            await self._conversations.write(
                conversation,
                frame.tree,
                lambda tree: None if forced in tree.checkpoints else Change([forced], tree.state),
            )

    def _frame(
        self, conversation: Conversation, team_budget: int | None, sender: Sender, model: str | None
    ) -> tuple[Frame, Path]:
        """As for the last turn; an imported conversation has had none."""
        tree, state = conversation.tree, conversation.tree.state
        route = self._routes.for_model(model or state.model)
        budget = state.budget or self._budgets.configured(route, team_budget)
        patron = Patron(conversation.key.owner, route, sender, self._dialects[state.api], budget)
        overhead = PRIMER_TOKENS + tree.instructions.tokens + state.schema_tokens
        return Frame(conversation, tree, patron, overhead, state.correction), tree.path_to(state.head)
