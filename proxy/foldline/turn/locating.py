"""Finds the conversation that a Responses request belongs to, and fills in the items that it gives by id alone.

A stored response with no conversation id begins a conversation of its own. Later requests find it by a response's id,
by an item's, or by the reply that they resend: each is an alias of its log.
"""

import hashlib
from contextlib import suppress

from cachetools import LRUCache
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest

from foldline.errors import CallerError, StoreError, malformed
from foldline.history import responses
from foldline.history.conversations import NAMED, Conversation, Conversations, minted_id
from foldline.history.path import id_after_meaning
from foldline.history.recording import check_api, is_for
from foldline.history.records import Answer
from foldline.history.tree import Tree
from foldline.store.interface import Key
from foldline.tasks import off_loop
from foldline.turn.turn import Ask
from foldline.wire.dialect import Request, Stateful
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.message import Role
from foldline.wire.responses.requests import expanded, inheriting, opening_in

OWN_PREFIX = "responses"  # Of the ids of those conversations.

_SEARCHED_MESSAGES = 64


def no_such_response(name: str) -> CallerError:
    message = f"Previous response with id {name!r} not found."
    return CallerError(message, code="previous_response_not_found", param="previous_response_id")


def not_held(kind: str, name: str, param: str | None = None) -> CallerError:
    return CallerError(f"{kind} with id {name[:256]!r} not found.", code="not_found", status=404, param=param)


def resend_alias(user: str | None, root: bytes, reply_meaning: bytes) -> str:
    """Two conversations that share one are only stored together, as branches."""
    return f"resend:{hashlib.blake2b(root + reply_meaning + repr(user).encode(), digest_size=16).hexdigest()}"


def previous_tip(tree: Tree, ask: Ask) -> bytes | None:
    """Where the request's previous response ends, if it names one. Raises NotLoadedError."""
    name = ask.request.stateful.previous_id if ask.request.stateful else None
    return _previous(tree, name, ask.user).tip if name else None


async def inherited(
    conversations: Conversations, conversation: Conversation, ask: Ask, told: Stateful
) -> Request | None:
    """A request that goes on from stored state, with that state's system items. None if there is none yet."""
    if not told.previous_id:
        tree = conversation.tree
        if not tree.state.exists or not is_for(tree.state, ask.user):
            raise not_held("Conversation", told.conversation or "", "conversation")
        check_api(tree.state, ask.dialect.name)
        opening = list(map(bytes, opening_in(tree.instructions.messages)))
        return inheriting(ask.request, opening) if opening or tree.state.head else None
    known = conversation.tree.named_answers.get(told.previous_id)
    if not (known and known.opening in conversation.tree.openings):
        await conversations.load_whole(conversation)
    tree = conversation.tree
    return inheriting(ask.request, tree.openings[_previous(tree, told.previous_id, ask.user).opening])


def _previous(tree: Tree, name: str, user: str | None) -> Answer:
    answer = responses.response_named(tree, name)
    if not (answer and is_for(tree.state, user)):
        raise no_such_response(name)
    return answer


class Locator:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._gists: LRUCache[int, tuple[Role, bytes]] = LRUCache(10_000)

    async def locate(self, ask: Ask) -> Ask:
        told = ask.request.stateful
        if told is None:
            return ask
        name, keeps = ask.conversation_id, told.stores or bool(ask.conversation_id or told.conversation)
        if told.references:
            ask, holder = await self._expanded(ask, told)
            name = name or (holder if told.stores else None)
        if told.previous_id:
            name = await self._conversations.holder_of(ask.owner, told.previous_id, ask.conversation_id)
            if name is None:
                raise no_such_response(told.previous_id)
        if told.goes_on:
            return replace(ask, conversation_id=told.conversation or name, history="new", keeps=keeps, from_app=False)
        if ask.conversation_id or not told.stores:
            return ask
        with suppress(StoreError):  # The request is whole in itself.
            name = name or await self._resent_to(ask)
        name = name or minted_id(OWN_PREFIX, ask.owner, ask.idempotency_key)
        return replace(ask, conversation_id=name, history="full", unnamed=True)

    async def _expanded(self, ask: Ask, told: Stateful) -> tuple[Ask, str | None]:
        """The request with whole items, and the conversation of the last of them."""
        held: dict[str, Conversation] = {}
        found: dict[int, Json] = {}
        for at, name in reversed(told.references.items()):
            item = next(filter(None, (responses.item_named(each.tree, name) for each in held.values())), None)
            if not item:
                holder = await self._conversations.holder_of(ask.owner, name, ask.conversation_id)
                if holder and holder not in held:
                    with suppress(CallerError):
                        held[holder] = await self._conversations.whole(Key(NAMED, ask.owner, holder), ask.user)
                        item = responses.item_named(held[holder].tree, name)
            if not item:
                raise not_held("Item", name, "input")
            found[at] = item
        return replace(ask, request=expanded(ask.request, found)), next(iter(held))

    async def _resent_to(self, ask: Ask) -> str | None:
        """By its last reply or, if that has been edited, its first. A retried first turn has none."""
        messages = ask.request.messages
        if not messages:
            return None
        root = id_after_meaning(b"", (await self._gist(ask, messages[0]))[1])
        for order in (messages[-2::-1], messages[:-1]):
            meaning = b""
            for message in order[:_SEARCHED_MESSAGES]:
                role, meaning = await self._gist(ask, message)
                if role == "assistant":
                    break
                meaning = b""
            if not (meaning or ask.attempt):
                return None
            if name := await self._conversations.holder_of(ask.owner, resend_alias(ask.user, root, meaning)):
                return name
        return None

    async def _gist(self, ask: Ask, message: Json) -> tuple[Role, bytes]:
        gist = self._gists.get(digest := xxh3_128_intdigest(message))
        if gist is None:
            try:
                view = await off_loop(len(message) // 8, lambda: ask.dialect.view(message))
            except JsonError as error:
                raise malformed("input", str(error)) from None
            gist = self._gists[digest] = view.role, view.meaning
        return gist
