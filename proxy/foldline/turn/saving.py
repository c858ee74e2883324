"""The last step: commits a turn with its reply, and begins the summary that later turns will need."""

import asyncio

from msgspec.structs import replace

from foldline.context.budget import corrected, observed
from foldline.context.fitting import Fitter
from foldline.context.summaries import Summaries
from foldline.context.tokens import Meter
from foldline.errors import StoreError
from foldline.history.conversations import Conversations
from foldline.history.describing import title_of
from foldline.history.path import Path
from foldline.history.recording import Answered, record_turn
from foldline.history.records import Answer, Change, Checkpoint, Correction, Mark, Opening
from foldline.history.tree import Tree
from foldline.store.interface import now_ms
from foldline.tasks import Background, off_loop
from foldline.turn.hooks import Context
from foldline.turn.locating import resend_alias
from foldline.turn.turn import Turn
from foldline.wire.dialect import Reply, Usage
from foldline.wire.jsontext import JsonError
from foldline.wire.responses.requests import opening_in


class Saver:
    def __init__(
        self,
        conversations: Conversations,
        fitter: Fitter,
        summaries: Summaries,
        meter: Meter,
        background: Background,
        context: Context | None,
    ) -> None:
        self._conversations, self._fitter, self._summaries = conversations, fitter, summaries
        self._meter, self._background, self._context = meter, background, context

    async def save(self, turn: Turn, reply: Reply | None) -> bool:
        """False if a turn that was to be stored was not. Raises where the client depends on our history."""
        if not turn.to_store:
            self.correct(turn, reply.usage if reply else None)
        if reply is None or not (turn.to_store or turn.has_context):
            return not (turn.to_store or turn.store_error)
        try:
            if not (turn.ask.request.stream or turn.has_context):  # None of it was delivered, so it may be cancelled.
                return await self._commit(turn, reply, interrupted=False)
            turn.saving = saving = self._background.start(self._keep(turn, reply, interrupted=False))
            return await asyncio.shield(saving)
        except StoreError:
            if turn.reading.history == "new":
                raise
            return False

    def save_interrupted(self, turn: Turn, reply: Reply | None) -> None:
        if reply and turn.to_store and not (turn.saving or turn.is_held):
            turn.saving = self._background.start(self._keep(turn, reply, interrupted=True))

    def correct(self, turn: Turn, usage: Usage | None) -> None:
        """Take in usage that did not come with a commit. It is written only if it changes the count."""
        tree, tokens, correction = turn.frame.tree, turn.fit.tokens, _correction(turn, usage)
        if not tree.cursor.length:
            tree.state = replace(tree.state, correction=correction)
        elif abs(corrected(tokens, correction) - corrected(tokens, turn.frame.correction)) > tokens / 100:
            self._background.start(self._amend(turn, correction=correction))

    async def spend_retry(self, turn: Turn) -> None:
        """Record that the head turn's request has been sent again as a new turn, so that a retry is of the new one."""
        turn.repeats_head = False
        await self._amend(turn, retry=0)

    def finish(self, turn: Turn) -> None:
        """Release the lease once all is written. Safe to call while being cancelled."""
        if turn.repeats_head and not (turn.saving or turn.saved_tip):
            turn.saving = self._background.start(self.spend_retry(turn))
        if lease := turn.lease:
            if turn.saving and not turn.saving.done():
                turn.saving.add_done_callback(lambda _: lease.release())
            else:
                lease.release()

    async def _amend(self, turn: Turn, **changes: object) -> None:
        await self._conversations.write(
            turn.conversation, turn.frame.tree, lambda tree: Change([Mark()], replace(tree.state, **changes))
        )

    async def _keep(self, turn: Turn, reply: Reply, interrupted: bool) -> bool:
        context = self._context if turn.has_context and not turn.saved_tip else None
        if context and not interrupted:
            await context.after(turn, reply.messages)
        stored = await self._commit(turn, reply, interrupted) if turn.to_store else not turn.store_error
        if context and stored:
            await context.saved(turn)
        return stored

    async def _commit(self, turn: Turn, reply: Reply, interrupted: bool) -> bool:
        ask, frame, asked = turn.ask, turn.frame, turn.reading.path
        try:
            messages = await off_loop(
                sum(map(len, reply.messages)), lambda: [self._meter.measure(ask.dialect, m) for m in reply.messages]
            )
        except JsonError:
            return False
        # Signed thinking binds later prompts to this very one, recalled passages included.
        signed, addition = any(message.signed for message in messages), turn.fit.addition
        checkpoint = turn.fit.sent if signed else turn.fit.checkpoint
        if turn.reading.prefill:  # The reply holds it.
            asked = asked.up_to(asked.end - 1)
            checkpoint = _without_prefill(checkpoint, asked)
        path = asked.extended(messages, closing=turn.reading.history == "new")
        report, correction = turn.report, _correction(turn, reply.usage)
        ids = _ids(turn, reply, path)
        opening = Opening.of(map(bytes, opening_in(turn.instructions.messages))) if ids else None
        answered = Answered(
            api=ask.dialect.name,
            user=ask.user,
            reading=turn.reading,
            digests=turn.digests,
            instructions=turn.own_instructions,
            path=path,
            reply=reply.messages,
            opening=opening,
            answer=Answer(
                asked.tip,
                path.tip,
                turn.request_digest,
                ask.idempotency_key,
                reply.envelope,
                report,
                now_ms(),
                interrupted,
                turn.replaces,
                signed_under=checkpoint.id if signed and checkpoint else 0,
                recalled_for=addition.recall.anchor if addition else b"",
                recall_debt=turn.fit.recall_debt,
                signed_basis=turn.basis if signed else 0,
                ids=ids,
                opening=opening.digest if opening else 0,
                preface=turn.preface,
            ),
            checkpoint=checkpoint,
            recall=addition.recall if addition else None,
            excess=turn.reading.path.tokens - frame.room,
            model=turn.route.model,
            schema_tokens=turn.schema_tokens,
            correction=correction,
            provided=turn.provided,
            title=title_of(asked, ask.dialect) if frame.state.wants_title_from(asked.root) else frame.state.title,
        )

        def decide(tree: Tree) -> Change | None:
            turn.first_new = tree.stored_count(asked)
            return record_turn(tree, answered)

        if not await self._conversations.write(
            turn.conversation, frame.tree, decide, turn.lease, path.end - frame.state.messages
        ):
            if turn.conversation.tree.cursor.length:
                raise StoreError(
                    "The stored conversation was replaced during this turn. Send it again.", code="conversation_changed"
                )
            return False  # It was deleted meanwhile, and stays deleted.
        turn.saved_tip = path.tip
        if frame.patron.unnamed and report.turn == 2:
            self._summaries.reused(ask.owner)
        self._fitter.prepare(replace(frame, correction=correction, basis=0), path)
        return True


def _ids(turn: Turn, reply: Reply, path: Path) -> tuple[str, ...]:
    """The names by which later requests will look for this reply."""
    ask = turn.ask
    if not (ask.request.stateful and ask.request.stateful.stores):
        return ()
    if not ask.unnamed:
        return reply.ids
    said = next((node.message for node in reversed(path.nodes) if node.message.role == "assistant"), None)
    is_first = not any(node.message.role == "assistant" for node in turn.reading.path.nodes)
    meanings = [said.meaning if said else b"", *[b""] * is_first]
    return (*reply.ids, *(resend_alias(ask.user, path.root, meaning) for meaning in meanings))


def _correction(turn: Turn, usage: Usage | None) -> Correction:
    return observed(turn.frame.correction, turn.fit.tokens, usage.prompt_tokens if usage else 0)


def _without_prefill(checkpoint: Checkpoint | None, asked: Path) -> Checkpoint | None:
    """A checkpoint made for this request ends at its prefill, which no stored path passes through."""
    if checkpoint is None or checkpoint.covers <= asked.end:
        return checkpoint
    edits = {position: edit for position, edit in checkpoint.edits.items() if position < asked.end}
    return replace(checkpoint, anchor=asked.tip, covers=asked.end, edits=edits)
