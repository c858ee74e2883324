"""The first step: finds a request's conversation, reads the request against it, and recognises retries."""

import hashlib
from array import array
from functools import partial

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from foldline.context.errands import Patron
from foldline.context.fitting import Fitter, Frame
from foldline.context.tokens import PRIMER_TOKENS, Meter
from foldline.errors import CallerError, StoreError
from foldline.history.conversations import NAMED, UNNAMED, Conversation, Conversations
from foldline.history.reading import Reader, digest_of
from foldline.history.recording import check_api, check_user
from foldline.history.records import Answer, Correction
from foldline.history.tree import NotLoadedError, Tree
from foldline.spend.orders import Payer
from foldline.store.interface import Key
from foldline.tasks import off_loop
from foldline.turn.locating import inherited, previous_tip
from foldline.turn.overhead import Overheads
from foldline.turn.turn import Turn
from foldline.wire.dialect import Stateful

_OPENING_BYTES = 4000  # About 1,000 tokens.


class Loader:
    def __init__(self, conversations: Conversations, fitter: Fitter, meter: Meter, max_messages: int | None) -> None:
        self._conversations, self._fitter, self._meter = conversations, fitter, meter
        self._overheads = Overheads(meter)
        self._opening_messages = max(1, max_messages // 2) if max_messages else None

    async def load(self, turn: Turn) -> None:
        await self._measure(turn)
        await (self._load_unnamed(turn) if turn.ask.conversation_id is None else self._load_named(turn))

    async def _measure(self, turn: Turn) -> None:
        turn.digests = list(map(xxh3_64_intdigest, turn.ask.request.messages))
        turn.own_instructions, turn.schema_tokens = await self._overheads.of(turn.ask)

    async def _load_named(self, turn: Turn) -> None:
        ask, told = turn.ask, turn.ask.request.stateful
        turn.conversation = conversation = self._conversations.at(Key(NAMED, ask.owner, ask.conversation_id or ""))
        turn.lease = lease = self._conversations.lease_on(conversation)
        follows_head = not (ask.is_trial or (told and told.previous_id))
        await self._open(turn, with_lease=follows_head and _looks_like_new_turns(turn))
        state = conversation.tree.state
        if ask.from_app and state.is_for_another(ask.dialect.name):  # Its user has switched providers.
            turn.ask = replace(ask, conversation_id=f"{ask.conversation_id}/{ask.dialect.name}"[-256:], from_app=False)
            await self._load_named(turn)
            return
        if told and told.goes_on:
            await self._inherit(turn, told)
        await self._read(turn)
        if turn.store_error:
            if not _is_whole_in_itself(turn):
                raise turn.store_error
            return
        if turn.reading.history == "full":
            lease.release()
        elif follows_head and not lease.held:
            await self._conversations.wait_for_lease(conversation, lease)
            await self._read(turn)
        turn.to_store = turn.to_store and ask.keeps
        if not ask.is_trial:
            await self._recognise_retry(turn)

    async def _inherit(self, turn: Turn, told: Stateful) -> None:
        if turn.store_error:
            raise turn.store_error
        ask = turn.ask
        if request := await inherited(self._conversations, turn.conversation, ask, told):
            turn.ask = replace(ask, request=request)
            await self._measure(turn)

    async def _load_unnamed(self, turn: Turn) -> None:
        """A request with no id costs the store nothing until it nears its budget."""
        turn.conversation = self._conversations.at(Key(UNNAMED, turn.ask.owner, self._derived_id(turn)))
        surely_near = turn.budget is not None and len(turn.ask.request.body) > 8 * turn.budget
        opened = surely_near or bool(turn.conversation.tree.cursor.length)
        if opened:
            await self._open(turn)
        await self._read(turn)
        if not turn.plan.is_near:
            turn.to_store = False
            self._conversations.keep(turn.conversation)
        elif not opened:
            await self._open(turn)
            await self._read(turn)

    def _derived_id(self, turn: Turn) -> str:
        """From the user and the opening messages, which are settled well before the budget is near."""
        wanted, count = min(_OPENING_BYTES, turn.budget or _OPENING_BYTES), 0
        for message in turn.ask.request.messages[: self._opening_messages or _OPENING_BYTES]:
            wanted, count = wanted - len(message), count + 1
            if wanted <= 0:
                break
        opening = array("Q", turn.digests[:count]).tobytes()
        return hashlib.blake2b(
            f"{turn.ask.dialect.name} {turn.ask.user!r}".encode() + opening, digest_size=16
        ).hexdigest()

    async def _open(self, turn: Turn, with_lease: bool = False) -> None:
        try:
            await self._conversations.refresh(turn.conversation, turn.lease if with_lease else None, slide=True)
            turn.to_store = True
        except StoreError as error:
            turn.store_error = error

    async def _read(self, turn: Turn) -> None:
        """From the head's latest checkpoint if that is enough, and from the whole log otherwise."""
        narrow = True
        while True:
            try:
                await self._read_once(turn, narrow)
                if not _needs_earlier_messages(turn):
                    return
            except NotLoadedError:
                if not narrow and turn.conversation.tree.is_whole:
                    raise
            narrow = False
            await self._load_whole(turn)

    async def _read_once(self, turn: Turn, narrow: bool) -> None:
        ask = turn.ask
        async with turn.conversation.lock:
            tree = turn.conversation.tree
            check_user(tree.state, ask.user)
            check_api(tree.state, ask.dialect.name)
            told = ask.history if ask.conversation_id else "full"
            reader = Reader(tree, ask.request, turn.digests, told, narrow, previous_tip(tree, ask))
            turn.reading = await off_loop(
                reader.work_bytes, partial(reader.read, partial(self._meter.measure, ask.dialect))
            )
            self._frame(turn, tree)

    async def _load_whole(self, turn: Turn) -> None:
        if not turn.store_error:
            try:
                await self._conversations.load_whole(turn.conversation)
            except StoreError as error:
                turn.store_error, turn.to_store = error, False
        if turn.store_error and not turn.conversation.tree.is_whole:
            if turn.ask.history != "full" and turn.conversation.tree.state.history == "new":
                raise turn.store_error
            turn.conversation = Conversation(turn.conversation.key)

    async def _recognise_retry(self, turn: Turn) -> None:
        ask = turn.ask
        settings = b"".join([name.encode() + text for name, text in ask.request.options.items()])
        turn.request_digest = digest_of(
            [xxh3_64_intdigest(b"".join([settings, *ask.request.instructions])), *turn.digests]
        )
        if ask.idempotency_key and ask.idempotency_key not in turn.frame.tree.keyed_answers:
            await self._conversations.load_whole(turn.conversation)
        tree = turn.frame.tree
        earlier = tree.keyed_answers.get(ask.idempotency_key)
        if earlier and earlier.request != turn.request_digest:
            message = "This Idempotency-Key was used for a different request. Send a new key with each new turn."
            raise CallerError(message, code="idempotency_key_reused", status=422)
        if not earlier and turn.request_digest == tree.state.retry:
            head = tree.answers.get(tree.state.head)
            earlier = head if head and ask.attempt and head.idempotency_key == ask.idempotency_key else None
            turn.repeats_head = not earlier
        if earlier and earlier.interrupted and earlier.tip == tree.state.head:
            self._start_over(turn, earlier)
        elif earlier:
            if earlier.asked and earlier.asked not in tree.nodes:
                await self._conversations.load_whole(turn.conversation)
            turn.replay = earlier

    def _start_over(self, turn: Turn, interrupted: Answer) -> None:
        turn.replaces = interrupted.tip
        if turn.reading.history == "new":
            tree, path = turn.frame.tree, turn.reading.path
            prefill = [turn.reading.prefill] if turn.reading.prefill else []
            turn.reading = replace(
                turn.reading, path=tree.path_to(interrupted.asked, path.base).extended(prefill, closing=True)
            )
            self._frame(turn, tree)

    def _frame(self, turn: Turn, tree: Tree) -> None:
        ask, own = turn.ask, turn.own_instructions
        complete = turn.reading.history == "full" or (ask.request.stateful and ask.request.stateful.goes_on)
        turn.instructions = own if own.messages or complete else tree.instructions
        correction = (
            tree.state.correction if tree.state.correction.model == turn.route.model else Correction(turn.route.model)
        )
        prefix, unnamed = None if turn.schema_tokens else turn.instructions, ask.unnamed or not ask.conversation_id
        payer = Payer(ask.owner, ask.user or tree.state.user, ask.conversation_id, not ask.unnamed)
        patron = Patron(payer, turn.route, ask.sender, ask.dialect, turn.budget, prefix, unnamed)
        overhead = PRIMER_TOKENS + turn.instructions.tokens + turn.schema_tokens
        # A client that resends its history answers for its own changes of instructions and tools.
        basis = turn.basis if tree.state.signed and turn.reading.history == "new" else 0
        turn.frame = Frame(turn.conversation, tree, tree.state, patron, overhead, correction, basis)
        turn.plan = self._fitter.plan(turn.frame, turn.reading.path)


def _looks_like_new_turns(turn: Turn) -> bool:
    """A guess that saves a round trip: if it is right, the lease comes with the conversation."""
    tree, told = turn.conversation.tree, turn.ask.history
    if told == "full" or turn.conversation.queue.locked() or (tree.state.resends and not told):
        return False
    if told == "new" or len(turn.digests) <= 1:
        return True
    first = tree.known.get(turn.digests[0])
    return tree.state.history == "new" and not (first and first.role == "user")


def _needs_earlier_messages(turn: Turn) -> bool:
    """Whether a checkpoint before the path's start, or the whole path, might be the one to use."""
    path = turn.reading.path
    return bool(path.start) and (not turn.plan.has_checkpoint or path.tokens - turn.frame.room < path.base.excess)


def _is_whole_in_itself(turn: Turn) -> bool:
    path = turn.reading.path
    if turn.reading.history == "new":
        return False
    return (
        turn.ask.history == "full"
        or bool(path.start)
        or not path.end
        or path[0].role == "user"
        or turn.reading.spans_turns
    )
