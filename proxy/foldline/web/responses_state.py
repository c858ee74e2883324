"""The endpoints below /responses and /conversations, which Foldline answers itself."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from foldline.errors import CallerError, malformed
from foldline.history import responses
from foldline.history.conversations import Conversation, Conversations
from foldline.history.records import Answer
from foldline.history.responses import Item
from foldline.turn.holdings import Holdings, described
from foldline.turn.locating import not_held
from foldline.web.operations import Call, Document, Operation
from foldline.wire.responses.replies import as_stream

_USUAL_ITEMS, _MOST_ITEMS = 20, 100


class _NewConversation(Struct):
    items: list[Item] | None = None
    metadata: dict[str, Any] | None = None


class _NewMetadata(Struct):
    metadata: dict[str, Any] | None


class _NewItems(Struct):
    items: Annotated[list[Item], Meta(min_length=1)]


class ResponsesState:
    def __init__(self, conversations: Conversations, holdings: Holdings) -> None:
        self._conversations, self._holdings = conversations, holdings
        response, conversation = "/responses/{id}", "/conversations/{id}"
        self.operations = [
            Operation("POST", "/responses/compact", self._compact),
            Operation("GET", "/responses", self._websocket),
            Operation("GET", response, self._retrieve),
            Operation("DELETE", response, self._delete),
            Operation("POST", f"{response}/cancel", self._cancel),
            Operation("GET", f"{response}/input_items", self._input_items),
            Operation("POST", "/conversations", self._create, takes=_NewConversation),
            Operation("GET", conversation, self._show),
            Operation("POST", conversation, self._update, takes=_NewMetadata),
            Operation("DELETE", conversation, self._delete_conversation),
            Operation("GET", f"{conversation}/items", self._items),
            Operation("POST", f"{conversation}/items", self._add_items, takes=_NewItems),
            Operation("GET", f"{conversation}/items/{{item}}", self._item),
            Operation("DELETE", f"{conversation}/items/{{item}}", self._delete_item),
        ]

    async def _compact(self, call: Call) -> None:
        message = "Foldline compacts each prompt itself, and does not serve /responses/compact. Send the whole history."
        raise CallerError(message, code="unsupported_endpoint")

    async def _websocket(self, call: Call) -> None:
        """426 is what makes Codex fall back to HTTP."""
        message = "Foldline does not serve WebSocket mode. Use POST /v1/responses, with stream if you like."
        raise CallerError(message, code="unsupported_endpoint", status=426 if "Upgrade" in call.http.headers else 405)

    async def _cancel(self, call: Call) -> None:
        await self._response(call)
        message = "Only a background response can be cancelled, and Foldline serves none. Close the request instead."
        raise CallerError(message, code="unsupported_endpoint")

    async def _retrieve(self, call: Call) -> Item | Document:
        conversation, answer = await self._response(call)
        response = responses.as_response(conversation.tree, answer)
        return Document("text/event-stream", as_stream(response)) if call.text("stream") == "true" else response

    async def _delete(self, call: Call) -> Item:
        await self._holdings.delete_response(*await self._response(call))
        return {"id": call.text("id"), "object": "response.deleted", "deleted": True}

    async def _input_items(self, call: Call) -> Item:
        conversation, answer = await self._response(call)
        tree = conversation.tree
        return _page(call, responses.items_of(tree.openings[answer.opening], tree.path_to(answer.asked)))

    async def _create(self, call: Call) -> Item:
        new: _NewConversation = call.body
        return described(await self._holdings.create(call.caller.owner, call.user, new.metadata or {}, new.items or []))

    async def _show(self, call: Call) -> Item:
        return described(await self._conversation(call))

    async def _update(self, call: Call) -> Item:
        await self._holdings.set_metadata(conversation := await self._conversation(call), call.body.metadata or {})
        return described(conversation)

    async def _delete_conversation(self, call: Call) -> Item:
        await self._conversations.delete((await self._conversation(call)).key)
        return {"id": call.text("id"), "object": "conversation.deleted", "deleted": True}

    async def _items(self, call: Call) -> Item:
        return _page(call, await self._all_items(call))

    async def _add_items(self, call: Call) -> Item:
        return _list(await self._holdings.add_items(await self._conversation(call), call.body.items), has_more=False)

    async def _item(self, call: Call) -> Item:
        name = call.text("item") or ""
        for item in await self._all_items(call):
            if item["id"] == name:
                return item
        raise not_held("Item", name)

    async def _delete_item(self, call: Call) -> Item:
        await self._holdings.delete_item(conversation := await self._conversation(call), call.text("item") or "")
        return described(conversation)

    async def _all_items(self, call: Call) -> list[Item]:
        tree = (await self._conversation(call)).tree
        return responses.items_of(tree.instructions.messages, tree.path_to(tree.state.head))

    async def _response(self, call: Call) -> tuple[Conversation, Answer]:
        return await self._holdings.response(call.caller.owner, call.user, call.text("id") or "")

    async def _conversation(self, call: Call) -> Conversation:
        return await self._holdings.conversation(call.caller.owner, call.user, call.text("id") or "")


def _page(call: Call, items: list[Item]) -> Item:
    order, after, limit = call.text("order") or "desc", call.text("after"), call.number("limit", _USUAL_ITEMS, least=1)
    if order not in ("asc", "desc"):
        raise malformed("order", "must be asc or desc")
    items = items if order == "asc" else items[::-1]
    names = [item["id"] for item in items]
    if after and after not in names:
        raise not_held("Item", after, "after")
    start = len(names) - names[::-1].index(after) if after else 0
    stop = start + min(limit, _MOST_ITEMS)
    return _list(items[start:stop], has_more=stop < len(items))


def _list(items: list[Item], has_more: bool) -> Item:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}
