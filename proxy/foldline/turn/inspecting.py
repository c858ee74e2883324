"""Fits a stored conversation outside any turn: to show its prompt, or to search it."""

import functools

from msgspec import Raw, Struct
from msgspec.structs import replace

from foldline.context.budget import corrected
from foldline.context.errands import Patron
from foldline.context.fitting import Fit, Fitter, Frame
from foldline.context.plan import Plan
from foldline.context.prompt import lay_out
from foldline.context.recall.recaller import Recaller
from foldline.context.standing import shown_by
from foldline.context.tokens import PRIMER_TOKENS
from foldline.history.conversations import Conversation
from foldline.history.describing import Found
from foldline.history.readable import Line, line_of
from foldline.history.records import Compaction, Fold, Preface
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


class Passage(Struct):
    number: int
    text: str


class Outline(Struct):
    """The prompt by its parts. `lines` are the latest of those that follow the `folded` ones, as the model gets them.

    `recalled` and `added` stood in front of message `request`, for the last turn only.
    """

    tokens: int
    history_tokens: int
    budget: int | None
    compaction: Compaction
    folded: int
    instructions: list[str]
    briefing: str | None
    standing: str | None
    pinned: list[Line]
    summary: str | None
    summarised: int
    excerpts: str | None
    names: str | None
    masked: list[int]
    lines: list[Line]
    has_more: bool
    request: int | None
    recalled: list[Passage]
    added: str | None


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
        frame, plan, fit, briefing = await self._fitted(conversation)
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

    async def outline(self, conversation: Conversation, before: int | None, limit: int, chars: int) -> Outline:
        frame, plan, fit, briefing = await self._fitted(conversation)
        tree, path, checkpoint, view = frame.tree, plan.path, fit.checkpoint, frame.patron.dialect.view
        fold, edits = (checkpoint.fold, checkpoint.edits) if checkpoint else (Fold(), {})
        masked = {
            at for at, edit in edits.items() if edit.tokens < path[at].tokens and edit.meaning != path[at].meaning
        }
        stop = min(path.end, before - 1) if before else path.end
        nodes = [
            replace(n, message=edits[n.position]) if n.position in masked else n
            for n in path.nodes[max(fold.at, stop - limit) : stop]
        ]
        last = tree.answers.get(path.tip)
        recall, preface = (tree.recalls.get(last.recalled_for), last.preface) if last else (None, None)
        spans = sorted(recall.spans, key=lambda span: (span.position, span.start)) if recall else []
        said = functools.cache(lambda position: view(path[position].raw).said)
        request = tree.nodes[recall.anchor].position if recall else preface.position if preface else None
        return Outline(
            corrected(fit.tokens, frame.correction),
            corrected(frame.overhead + path.tokens, frame.correction),
            frame.patron.budget,
            checkpoint.compaction if checkpoint else "none",
            fold.at,
            [view(message).text for message in tree.instructions.messages],
            briefing.text if briefing else None,
            "\n".join(shown_by(checkpoint, frame.patron.dialect)) or None,
            [line_of(tree, path.node(pin.position), chars) for pin in fold.pinned],
            fold.notes or None,
            fold.summarised,
            fold.excerpts or None,
            fold.names or None,
            sorted(at + 1 for at in masked),
            [line_of(tree, node, chars, node.position in masked) for node in nodes],
            stop - limit > fold.at,
            None if request is None else request + 1,
            [Passage(span.position + 1, said(span.position)[span.start : span.stop]) for span in spans],
            preface.text if preface else None,
        )

    async def _fitted(self, conversation: Conversation) -> tuple[Frame, Plan, Fit, Preface | None]:
        frame, plan = self.planned(conversation)
        if briefing := briefing_for(frame, plan):
            plan = self._fitter.plan(frame := replace(frame, overhead=frame.overhead + briefing.tokens), plan.path)
        return frame, plan, await self._fitter.fit(frame, plan, deadline=None), briefing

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
        return frame, self._fitter.plan(frame, tree.whole_head())
