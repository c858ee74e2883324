"""The step that adds recalled passages to a fitted prompt, and the search that owners can run themselves."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from foldline.context.cuts import newest_step
from foldline.context.fitting import Addition, Fit, Frame
from foldline.context.names import names_in
from foldline.context.plan import Plan
from foldline.context.prompt import size_of
from foldline.context.recall.cues import Cues, cues_in
from foldline.context.recall.spending import Purse
from foldline.errors import StoreError
from foldline.history.conversations import Conversations
from foldline.history.describing import Found
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Recall
from foldline.history.tree import Tree
from foldline.settings import RecallMode

T = TypeVar("T")


class Recaller:
    def __init__(self, mode: RecallMode, conversations: Conversations) -> None:
        self._mode, self._conversations = mode, conversations

    async def add(self, frame: Frame, plan: Plan, fit: Fit, mode: RecallMode | None) -> Fit:
        """`fit` with this turn's passages, if it gets any, and with the debt that they leave."""
        mode, base, path = mode or self._mode, fit.checkpoint, plan.path
        if base is None or mode == "off":
            return fit
        last = frame.tree.last_answer_on(path)
        purse = Purse(frame.room, path.tokens + frame.overhead - fit.tokens, last.recall_debt if last else 0)
        addition = None
        try:
            if path[newest_step(path)].role == "user":
                addition = await self._for_request(frame, plan, base, None if mode == "always" else purse)
            elif last and last.recalled_for:
                addition = await self._for_step(frame, plan, base, last.recalled_for)
        except StoreError:  # The folded messages are out of reach, and the turn can do without them.
            pass
        tokens = frame.overhead + size_of(path, addition.checkpoint) if addition else fit.tokens
        return replace(
            fit, tokens=tokens, addition=addition, recall_debt=purse.debt_after(addition.cost if addition else 0)
        )

    async def search(self, frame: Frame, path: Path, text: str, limit: int) -> list[Found]:
        def work(whole: Path) -> list[Found]:
            from foldline.context.recall.gathering import search

            return search(frame, whole, text, limit)

        return await self._with_index(frame, path, work) or []

    async def _for_request(self, frame: Frame, plan: Plan, base: Checkpoint, purse: Purse | None) -> Addition | None:
        """With no `purse`, it spends all that it can."""
        path, request = plan.path, newest_step(plan.path)
        if base.recalled_at == request:
            return None
        said = (frame.patron.dialect.view(node.message.raw).text for node in path.nodes[request - path.start :])
        cues = cues_in("\n".join(said))
        looks_back = purse is None or purse.may_spend_on(cues) or names_in(cues.about)
        if not (looks_back or (cues.says_something and _may_touch(frame.tree, cues, base))):
            return None

        def work(whole: Path) -> Addition | None:
            from foldline.context.recall.gathering import gather

            return gather(frame, plan, base, whole, cues, purse)

        return await self._with_index(frame, path, work)

    async def _for_step(self, frame: Frame, plan: Plan, base: Checkpoint, anchor: bytes) -> Addition | None:
        """A tool step keeps its turn's passages, in the same place, for as long as they fit."""
        if anchor not in frame.tree.recalls or anchor not in frame.tree.nodes:
            await self._conversations.load_whole(frame.conversation)
        recall, node = frame.tree.recalls.get(anchor), frame.tree.nodes.get(anchor)
        if not recall or not node or base.recalled_at == node.position:
            return None

        def work(whole: Path) -> Addition | None:
            from foldline.context.recall.gathering import place

            return place(frame, plan, base, whole, node.position, recall.cut, list(recall.spans))

        return _kept(frame, plan, base, node.position, recall) or await self._with_index(frame, plan.path, work)

    async def _with_index(self, frame: Frame, path: Path, work: Callable[[Path], T]) -> T | None:
        """Run `work` on a thread, which also bears the import of numpy. None if the conversation has gone meanwhile."""
        tree = frame.tree
        if path.start:
            await self._conversations.load_whole(frame.conversation)
        if frame.conversation.tree is not tree:
            return None
        before = tree.size_bytes
        done = await asyncio.to_thread(lambda: work(tree.widened(path)))
        if tree.size_bytes != before and frame.conversation.tree is tree:
            self._conversations.keep(frame.conversation)
        return done


def _may_touch(tree: Tree, cues: Cues, base: Checkpoint) -> bool:
    """Whether a remark may share a rare word with what is folded. An index that reaches that far tells at a glance."""
    if tree.derived is None or tree.derived.reach < max(base.edits, default=base.fold.at):
        return True
    from foldline.context.recall.gathering import query_from

    return bool(tree.derived.knows_rare(query_from(cues)))


def _kept(frame: Frame, plan: Plan, base: Checkpoint, request: int, recall: Recall) -> Addition | None:
    checkpoint = plan.with_addition(base, request, recall)
    return Addition(recall, checkpoint, 0) if size_of(plan.path, checkpoint) <= frame.room else None
