"""/api/conversations."""

import re

from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import CallerError, malformed, no_such_conversation
from foldline.history import describing
from foldline.history.archive import to_line
from foldline.history.conversations import Conversation, Conversations
from foldline.history.describing import Details, Found, MessageRow, Overview
from foldline.history.path import Path
from foldline.history.readable import USUAL_CHARS, Line, Point, line_of, points_on
from foldline.history.recording import check_user
from foldline.history.tree import Tree
from foldline.store.interface import Key
from foldline.tasks import off_loop
from foldline.turn.amending import Amender
from foldline.turn.inspecting import Context, Inspector, Outline
from foldline.web.operations import Call, Document, Listing, Operation, listing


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


class Head(Struct, forbid_unknown_fields=True):
    branch: str


class ConversationsApi:
    def __init__(self, conversations: Conversations, inspector: Inspector, amender: Amender, on_loopback: bool) -> None:
        self._conversations, self._inspector, self._amender = conversations, inspector, amender
        self._on_loopback = on_loopback
        one, named, paged = "/api/conversations/{id}", ("id", "owner"), ("offset", "limit")
        backwards = (*named, "before", "limit", "chars")
        self.operations = [
            Operation("GET", "/api/conversations", self._list, Listing[Overview], (*paged, "owner", "q")),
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
            Operation(
                "GET", f"{one}/transcript", self._transcript, Listing[Line], (*backwards, "branch"), tool="read_history"
            ),
            Operation("GET", f"{one}/outline", self._outline, Outline, backwards),
            Operation("GET", f"{one}/turns", self._turns, Listing[Point], (*named, "branch")),
            Operation("GET", f"{one}/export", self._export, dict, named),
            Operation("PUT", f"{one}/head", self._switch, Details, named, takes=Head),
            Operation("POST", f"{one}/compact", self._compact, Context, (*named, "model")),
            Operation(
                "GET", f"{one}/search", self._search, Listing[Found], (*named, *paged, "q"), tool="search_history"
            ),
            Operation("PUT", f"{one}/pins/{{number}}", self._pin, PinState, (*named, "number")),
            Operation("DELETE", f"{one}/pins/{{number}}", self._unpin, PinState, (*named, "number")),
            Operation("PUT", f"{one}/summary", self._correct, Context, named, takes=Corrected),
        ]

    async def _list(self, call: Call) -> Listing[Overview]:
        """List conversations, the latest first. `q` is looked for in their ids, users, owners, models and titles."""
        call.caller.check_may_list(self._on_loopback)
        (offset, limit), user, words = call.page(100), call.user, (call.text("q") or "").casefold().split()
        rows: list[Overview] = []
        # Some are picked from the owner's, so their offset is counted here.
        skipped, page = (offset, 1000) if user or words else (0, min(limit + 1, 1000))
        async for key, state in self._conversations.listed(call.owner, offset - skipped, page):
            about = f"{key.name} {key.owner} {state.user or ''} {state.model} {state.title}".casefold() if words else ""
            if user in (None, state.user) and all(word in about for word in words):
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
        tree = (await self._load(call)).tree
        nodes = listing(_branch(tree, call.text("branch")).nodes, offset, limit)
        return Listing([describing.message_row(tree, node) for node in nodes.data], nodes.has_more)

    async def _transcript(self, call: Call) -> Listing[Line]:
        """List the latest messages, or those before a number, as text in one form for every API."""
        (before, limit, chars), tree = _backwards(call), (await self._load(call)).tree
        nodes = _branch(tree, call.text("branch")).nodes[: before - 1 if before else None]
        size = sum(len(node.message.raw) for node in nodes[-limit:]) // 8
        lines = await off_loop(size, lambda: [line_of(tree, node, chars) for node in nodes[-limit:]])
        return Listing(lines, len(nodes) > limit)

    async def _outline(self, call: Call) -> Outline:
        """Get the prompt by its parts, with what the last turn recalled and added. No model is called."""
        return await self._inspector.outline(await self._load(call), *_backwards(call))

    async def _turns(self, call: Call) -> Listing[Point]:
        """List each turn's history tokens, prompt tokens and budget, thinned to about 300."""
        tree = (await self._load(call)).tree
        return Listing(points_on(tree, _branch(tree, call.text("branch"))), False)

    async def _export(self, call: Call) -> Document:
        """Get the conversation as a line that `foldline conversations import` reads."""
        conversation = await self._load(call)
        async with conversation.lock:
            line = await off_loop(conversation.tree.size_bytes, lambda: to_line(conversation.key, conversation.tree))
        return Document("application/jsonl", line)

    async def _switch(self, call: Call) -> Details:
        """Make a branch the head, so that new turns follow it."""
        conversation = await self._load(call)
        await self._amender.switch(conversation, _branch(conversation.tree, call.body.branch).tip)
        return describing.details(conversation.key, conversation.tree)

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


def _branch(tree: Tree, named: str | None) -> Path:
    tip = bytes.fromhex(named) if named and re.fullmatch("[0-9a-f]{32}", named) else tree.state.head
    if (tip and tip not in tree.nodes) or named not in (None, tip.hex()):
        raise CallerError("This conversation has no such branch.", code="not_found", status=404, param="branch")
    return tree.whole_head() if tip == tree.state.head else tree.path_to(tip)


def _backwards(call: Call) -> tuple[int | None, int, int]:
    limit = min(call.number("limit", 40, least=1), 1000)
    return call.number("before", least=1) or None, limit, call.number("chars", USUAL_CHARS)
