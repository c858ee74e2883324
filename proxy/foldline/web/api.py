"""/api/conversations."""

import re

from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import CallerError, malformed, no_such_conversation
from foldline.history import describing
from foldline.history.conversations import Conversation, Conversations
from foldline.history.describing import Details, Found, MessageRow, Overview
from foldline.history.recording import check_user
from foldline.store.interface import Key
from foldline.turn.amending import Amender
from foldline.turn.inspecting import Context, Inspector
from foldline.web.operations import Call, Listing, Operation, listing


class Deleted(Struct):
    id: str
    deleted: bool


class PinState(Struct):
    number: int
    pinned: bool


class Corrected(Struct, forbid_unknown_fields=True):
    """`covers` names one of the conversation's summaries; by default, the one that the prompt holds."""

    text: str
    covers: int | None = None


class ConversationsApi:
    def __init__(self, conversations: Conversations, inspector: Inspector, amender: Amender, on_loopback: bool) -> None:
        self._conversations, self._inspector, self._amender = conversations, inspector, amender
        self._on_loopback = on_loopback
        one, named, paged = "/api/conversations/{id}", ("id", "owner"), ("offset", "limit")
        self.operations = [
            Operation("GET", "/api/conversations", self._list, Listing[Overview], (*paged, "owner")),
            Operation("GET", one, self._show, Details, named),
            Operation("DELETE", one, self._delete, Deleted, named),
            Operation(
                "GET",
                f"{one}/messages",
                self._messages,
                Listing[MessageRow],
                (*named, *paged, "branch"),
                tool="read_history",
            ),
            Operation("GET", f"{one}/context", self._context, Context, named),
            Operation("POST", f"{one}/compact", self._compact, Context, (*named, "model")),
            Operation(
                "GET", f"{one}/search", self._search, Listing[Found], (*named, *paged, "q"), tool="search_history"
            ),
            Operation("PUT", f"{one}/pins/{{number}}", self._pin, PinState, (*named, "number")),
            Operation("DELETE", f"{one}/pins/{{number}}", self._unpin, PinState, (*named, "number")),
            Operation("PUT", f"{one}/summary", self._correct, Context, named, takes=Corrected),
        ]

    async def _list(self, call: Call) -> Listing[Overview]:
        """List conversations, the latest first."""
        call.caller.check_may_list(self._on_loopback)
        (offset, limit), user = call.page(100), call.user
        rows: list[Overview] = []
        # One user's conversations are picked from the owner's, so their offset is counted here.
        skipped = offset if user else 0
        async for key, state in self._conversations.listed(call.owner, offset - skipped, min(limit + 1, 1000)):
            if not user or state.user == user:
                rows.append(describing.overview(key, state))
                if len(rows) > skipped + limit:
                    break
        return listing(rows, skipped, limit)

    async def _show(self, call: Call) -> Details:
        """Get a conversation's instructions, sizes, branches, summaries and pins."""
        conversation = await self._load(call)
        return describing.details(conversation.key, conversation.tree)

    async def _delete(self, call: Call) -> Deleted:
        """Delete a conversation with all its branches and summaries."""
        conversation = self._conversations.at(await self._key(call))
        await self._conversations.refresh(conversation)
        check_user(conversation.tree.state, call.user)
        if not await self._conversations.delete(conversation.key):
            raise no_such_conversation()
        return Deleted(conversation.key.name, deleted=True)

    async def _messages(self, call: Call) -> Listing[MessageRow]:
        """List the messages on the head's path, oldest first, without the instructions."""
        offset, limit = call.page(1000)
        tree, branch = (await self._load(call)).tree, call.text("branch")
        tip = bytes.fromhex(branch) if branch and re.fullmatch("[0-9a-f]{32}", branch) else tree.state.head
        if (tip and tip not in tree.nodes) or branch not in (None, tip.hex()):
            raise CallerError("This conversation has no such branch.", code="not_found", status=404, param="branch")
        nodes = listing(tree.path_to(tip).nodes, offset, limit)
        return Listing([describing.message_row(tree, node) for node in nodes.data], nodes.has_more)

    async def _context(self, call: Call) -> Context:
        """Get the prompt as the model would see it now. No model is called."""
        return await self._inspector.context(await self._load(call))

    async def _compact(self, call: Call) -> Context:
        """Summarise all but the last turn now, and get the prompt that results."""
        conversation = await self._load(call)
        await self._amender.compact(conversation, replace(call.caller.sender, query=""), call.text("model"))
        return await self._inspector.context(conversation)

    async def _search(self, call: Call) -> Listing[Found]:
        """Search the head's path as recall does, and list the passages, the best first."""
        (offset, limit), text = call.page(10), call.text("q")
        if not text or not text.strip():
            raise malformed("q", "must hold the words to search for")
        return listing(await self._inspector.search(await self._load(call), text, offset + limit + 1), offset, limit)

    async def _pin(self, call: Call) -> PinState:
        """Keep a message of the head's path in every prompt, word for word."""
        await self._amender.set_pin(await self._load(call), number := call.number("number", least=1), pinned=True)
        return PinState(number, pinned=True)

    async def _unpin(self, call: Call) -> PinState:
        """Let a pinned message be folded like any other."""
        await self._amender.set_pin(await self._load(call), number := call.number("number", least=1), pinned=False)
        return PinState(number, pinned=False)

    async def _correct(self, call: Call) -> Context:
        """Replace the summary's text, and get the prompt that results. Later summaries build on it."""
        conversation = await self._load(call)
        await self._amender.correct(conversation, call.body.text.strip(), call.body.covers)
        return await self._inspector.context(conversation)

    async def _key(self, call: Call) -> Key:
        return await self._conversations.find(call.text("id") or "", call.owner)

    async def _load(self, call: Call) -> Conversation:
        return await self._conversations.whole(await self._key(call), call.user)
