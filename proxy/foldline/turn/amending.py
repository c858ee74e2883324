"""What an owner can change about a conversation's prompts: compact now, switch, pin, correct the summary."""

from msgspec.structs import replace

from foldline.context.fitting import Fitter
from foldline.errors import CallerError, UpstreamError, malformed, no_such_conversation
from foldline.history.conversations import Conversation, Conversations
from foldline.history.recording import record_edit
from foldline.history.records import Change, Mark, Pin, Summary
from foldline.history.tree import Tree
from foldline.store.interface import now_ms
from foldline.turn.inspecting import Inspector
from foldline.upstream.calls import Sender

_BY_OWNER = "owner"  # In place of a model's name.


class Amender:
    def __init__(self, conversations: Conversations, inspector: Inspector, fitter: Fitter) -> None:
        self._conversations, self._inspector, self._fitter = conversations, inspector, fitter

    async def compact(self, conversation: Conversation, sender: Sender, model: str | None) -> None:
        frame, plan = self._inspector.planned(conversation, sender, model)
        if not frame.patron.route.model and not self._fitter.has_own_model:
            raise CallerError("This conversation names no model. Add ?model=NAME.", code="invalid_value", param="model")
        if not await self._fitter.summarise_now(frame, plan):
            message = "The summary failed or is still being written; the log says which. Try again in a minute."
            raise UpstreamError(message, code="summary_failed")
        checkpoint = await self._fitter.deepest_checkpoint(frame, plan)
        if checkpoint and (forced := replace(checkpoint, forced=True)) not in frame.tree.checkpoints:
            await self._conversations.append(conversation, frame.tree, forced)

    async def switch(self, conversation: Conversation, tip: bytes) -> None:
        """Make this branch the head, once any turn under way has ended."""

        def decide(tree: Tree) -> Change:
            return record_edit(tree, tree.state, tree.path_to(tip), now_ms())

        tree = conversation.tree
        async with self._conversations.between_turns(conversation):
            if not await self._conversations.write(conversation, tree, decide):
                raise no_such_conversation()

    async def set_pin(self, conversation: Conversation, number: int, pinned: bool) -> None:
        def decide(tree: Tree) -> Change | None:
            (frame, plan), state = self._inspector.planned(conversation), tree.state
            if number > plan.path.end:
                message = f"This conversation has {plan.path.end} messages."
                raise CallerError(message, code="not_found", status=404, param="number")
            pin = Pin(plan.path.id_after(number), number - 1)
            if (pin in state.pins) == pinned:
                return None
            if pinned and (tokens := plan.pinned_tokens + plan.path[number - 1].tokens) > frame.room // 2:
                message = (
                    f"The pins would take {tokens} tokens, and may take {frame.room // 2}: half of the prompt's room."
                )
                raise CallerError(
                    f"{message} Unpin another, or raise the budget.", code="pins_too_large", param="number"
                )
            pins = (*state.pins, pin) if pinned else tuple(other for other in state.pins if other != pin)
            return Change([Mark()], replace(state, pins=pins, edition=state.edition + 1))

        if not await self._conversations.write(conversation, conversation.tree, decide):
            raise no_such_conversation()

    async def correct(self, conversation: Conversation, text: str, covers: int | None) -> None:
        """Every other summary is dropped, as each holds or builds on what was wrong."""
        frame, plan = self._inspector.planned(conversation)
        reaches = [summary.covers for summary in frame.tree.summaries_on(plan.path)]
        if not reaches:
            message = "This conversation has no summary yet. POST to its /compact to have one written."
            raise CallerError(message, code="no_summary", status=409)
        if covers is not None and covers not in reaches:
            raise malformed("covers", f"must be that of a summary, such as {reaches[-1]}")
        covers = covers or (await self._inspector.fold_of(conversation)).summarised or reaches[-1]
        tokens, most = plan.meter.count(text[: 2**20]), 2 * plan.limits.notes_tokens
        if not text or tokens > most:
            raise malformed("text", f"must take 1 to {most} tokens at this budget, and takes {tokens}")
        lasting = text if tokens <= plan.limits.notes_tokens // 2 else ""  # A longer one would crowd out what follows.
        summary = Summary(plan.path.id_after(covers), covers, text, tokens, now_ms(), _BY_OWNER, correction=lasting)

        def decide(tree: Tree) -> Change:
            state = replace(tree.state, edition=tree.state.edition + 1, summary_edition=tree.state.summary_edition + 1)
            return Change([replace(summary, edition=state.summary_edition)], state)

        if not await self._conversations.write(conversation, frame.tree, decide):
            raise no_such_conversation()
