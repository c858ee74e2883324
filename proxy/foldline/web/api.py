"""/api/conversations. Each operation is declared once, for both the router and the OpenAPI description."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import CallerError, malformed, no_such_conversation
from foldline.history import describing
from foldline.history.conversations import Conversation, Conversations
from foldline.history.describing import Details, MessageRow, Overview
from foldline.history.recording import check_user
from foldline.owners import Owners
from foldline.store.interface import Key
from foldline.turn.inspecting import Context, Inspector
from foldline.web.asking import text_header
from foldline.web.callers import Caller, identify
from foldline.web.exchange import Exchange
from foldline.wire.jsontext import dumps

T = TypeVar("T")

_MOST_ROWS = 100_000


class Listing(Struct, Generic[T]):
    data: list[T]
    has_more: bool


class Deleted(Struct):
    id: str
    deleted: bool


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    run: Callable[[web.Request, Caller], Awaitable[object]]  # Its docstring is its summary.
    returns: Any
    parameters: tuple[str, ...] = ()


class ConversationsApi:
    def __init__(self, owners: Owners, conversations: Conversations, inspector: Inspector, on_loopback: bool) -> None:
        self._owners, self._conversations, self._inspector, self._on_loopback = (
            owners,
            conversations,
            inspector,
            on_loopback,
        )
        one = "/api/conversations/{id}"
        self.operations = [
            Operation("GET", "/api/conversations", self._list, Listing[Overview], ("offset", "limit", "owner")),
            Operation("GET", one, self._show, Details, ("id", "owner")),
            Operation("DELETE", one, self._delete, Deleted, ("id", "owner")),
            Operation(
                "GET",
                f"{one}/messages",
                self._messages,
                Listing[MessageRow],
                ("id", "offset", "limit", "branch", "owner"),
            ),
            Operation("GET", f"{one}/context", self._context, Context, ("id", "owner")),
            Operation("POST", f"{one}/compact", self._compact, Context, ("id", "model", "owner")),
        ]

    async def serve(self, operation: Operation, exchange: Exchange) -> None:
        caller = identify(exchange.request, self._owners)
        exchange.note(owner=caller.owner)
        exchange.send_json(dumps(await operation.run(exchange.request, caller)))

    async def _list(self, request: web.Request, caller: Caller) -> Listing[Overview]:
        """List conversations, the latest first."""
        if not (self._on_loopback or caller.on_team or caller.is_admin):
            message = "Off loopback, listing needs a team key or the admin key: a model server may accept any key."
            raise CallerError(message, code="permission_denied", status=403)
        (offset, limit), user = _page(request, 100), text_header(request, "X-User-Id")
        rows: list[Overview] = []
        # One user's conversations are picked from the owner's, so their offset is counted here.
        skipped = offset if user else 0
        async for key, state in self._conversations.listed(
            _owner(request, caller), offset - skipped, min(limit + 1, 1000)
        ):
            if not user or state.user == user:
                rows.append(describing.overview(key, state))
                if len(rows) > skipped + limit:
                    break
        return Listing(rows[skipped : skipped + limit], len(rows) > skipped + limit)

    async def _show(self, request: web.Request, caller: Caller) -> Details:
        """Get a conversation's instructions, sizes, branches and summaries."""
        conversation = await self._load(request, caller)
        return describing.details(conversation.key, conversation.tree)

    async def _delete(self, request: web.Request, caller: Caller) -> Deleted:
        """Delete a conversation with all its branches and summaries."""
        conversation = self._conversations.at(await self._key(request, caller))
        await self._conversations.refresh(conversation)
        check_user(conversation.tree.state, text_header(request, "X-User-Id"))
        if not await self._conversations.delete(conversation.key):
            raise no_such_conversation()
        return Deleted(conversation.key.name, deleted=True)

    async def _messages(self, request: web.Request, caller: Caller) -> Listing[MessageRow]:
        """List the messages on the head's path, oldest first, without the instructions."""
        offset, limit = _page(request, 1000)
        tree, branch = (await self._load(request, caller)).tree, request.query.get("branch")
        tip = bytes.fromhex(branch) if branch and re.fullmatch("[0-9a-f]{32}", branch) else tree.state.head
        if tip not in tree.nodes or branch not in (None, tip.hex()):
            raise CallerError("This conversation has no such branch.", code="not_found", status=404, param="branch")
        nodes = tree.path_to(tip).nodes
        return Listing(
            [describing.message_row(tree, node) for node in nodes[offset : offset + limit]], len(nodes) > offset + limit
        )

    async def _context(self, request: web.Request, caller: Caller) -> Context:
        """Get the prompt as the model would see it now. No model is called."""
        conversation = await self._load(request, caller)
        return await self._inspector.context(conversation, self._team_budget(conversation))

    async def _compact(self, request: web.Request, caller: Caller) -> Context:
        """Summarise all but the last turn now, and get the prompt that results."""
        conversation = await self._load(request, caller)
        sender, budget = replace(caller.sender, query=""), self._team_budget(conversation)
        await self._inspector.compact(conversation, budget, sender, request.query.get("model"))
        return await self._inspector.context(conversation, budget)

    async def _key(self, request: web.Request, caller: Caller) -> Key:
        return await self._conversations.find(_text(request.match_info["id"], "id"), _owner(request, caller))

    async def _load(self, request: web.Request, caller: Caller) -> Conversation:
        return await self._conversations.whole(await self._key(request, caller), text_header(request, "X-User-Id"))

    def _team_budget(self, conversation: Conversation) -> int | None:
        team = self._owners.teams.get(conversation.key.owner)
        return team.budget if team else None


def _owner(request: web.Request, caller: Caller) -> str | None:
    """None stands for every owner."""
    named = request.query.get("owner")
    if caller.is_admin:
        return _text(named, "owner") if named else None
    if named not in (None, caller.owner):
        raise CallerError(
            "Only the admin key may name another owner.", code="permission_denied", status=403, param="owner"
        )
    return caller.owner


def _text(value: str, name: str) -> str:
    if value.encode(errors="replace").decode() != value:
        raise malformed(name, "must be percent-encoded UTF-8")
    return value


def _page(request: web.Request, usual_limit: int) -> tuple[int, int]:
    offset, limit = request.query.get("offset", "0"), request.query.get("limit", str(usual_limit))
    if not re.fullmatch("[0-9]{1,12}", offset):
        raise malformed("offset", "must be a whole number, 0 or more")
    if not re.fullmatch("[0-9]{1,12}", limit) or not int(limit):
        raise malformed("limit", "must be a whole number, 1 or more")
    return int(offset), min(int(limit), _MOST_ROWS)
