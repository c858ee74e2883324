"""Fits a stored conversation outside any turn: to show its prompt, or to search it."""

from msgspec import Raw, Struct
from msgspec.structs import replace

from foldline.context.budget import corrected
from foldline.context.errands import Patron
from foldline.context.fitting import Fitter, Frame
from foldline.context.plan import Plan
from foldline.context.prompt import lay_out
from foldline.context.recall.recaller import Recaller
from foldline.context.tokens import PRIMER_TOKENS
from foldline.history.conversations import Conversation
from foldline.history.describing import Found
from foldline.history.records import Compaction, Fold
from foldline.owners import Owners
from foldline.spend.orders import Payer
from foldline.turn.budgets import Budgets
from foldline.turn.prefacing import briefing_for
from foldline.upstream.calls import Sender
from foldline.upstream.routes import Routes
from foldline.wire.dialects import DIALECTS


class Context(Struct):
    """The prompt, with the instructions. `folded` messages have left it; `tokens` include the last turn's tools."""

    messages: list[Raw]
    tokens: int
    history_tokens: int
    budget: int | None
    compaction: Compaction
    folded: int
    summary: str | None


class Inspector:
    def __init__(
        self,
        owners: Owners,
        routes: Routes,
        budgets: Budgets,
        fitter: Fitter,
        recaller: Recaller,
    ) -> None:
        self._owners, self._routes, self._budgets = owners, routes, budgets
        self._fitter, self._recaller = fitter, recaller

    async def context(self, conversation: Conversation) -> Context:
        frame, plan = self.planned(conversation)
        if briefing := briefing_for(frame, plan):
            plan = self._fitter.plan(frame := replace(frame, overhead=frame.overhead + briefing.tokens), plan.path)
        fit = await self._fitter.fit(frame, plan, deadline=None)
        laid_out = lay_out(plan.path, fit.checkpoint, frame.patron.dialect, [briefing] if briefing else [])
        messages = [*frame.tree.instructions.messages, *laid_out]
        fold = fit.checkpoint.fold if fit.checkpoint else Fold()
        return Context(
            list(map(Raw, messages)),
            corrected(fit.tokens, frame.correction),
            corrected(frame.overhead + plan.path.tokens, frame.correction),
            frame.patron.budget,
            fit.checkpoint.compaction if fit.checkpoint else "none",
            fold.at,
            fold.notes or None,
        )

    async def fold_of(self, conversation: Conversation) -> Fold:
        checkpoint = (await self._fitter.fit(*self.planned(conversation), deadline=None)).checkpoint
        return checkpoint.fold if checkpoint else Fold()

    async def search(self, conversation: Conversation, text: str, limit: int) -> list[Found]:
        frame, plan = self.planned(conversation)
        return await self._recaller.search(frame, plan.path, text, limit)

    def planned(
        self, conversation: Conversation, sender: Sender | None = None, model: str | None = None
    ) -> tuple[Frame, Plan]:
        """The head's path, framed as for the last turn; an imported conversation has had none."""
        tree, state, team = conversation.tree, conversation.tree.state, self._owners.teams.get(conversation.key.owner)
        route = self._routes.for_model(model or state.model)
        budget = state.budget or self._budgets.configured(route, team.budget if team else None)
        patron = Patron(
            Payer(conversation.key.owner, state.user, conversation.key.name),
            route,
            sender or Sender(),
            DIALECTS[state.api],
            budget,
        )
        overhead = PRIMER_TOKENS + tree.instructions.tokens + state.schema_tokens
        frame = Frame(conversation, tree, state, patron, overhead, state.correction)
        return frame, self._fitter.plan(frame, tree.path_to(state.head))
