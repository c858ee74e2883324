"""The tools that reach a conversation's originals, and a user's facts."""

from datetime import datetime
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from foldline.agents.calling import Actor, Arguments, Limit, Name, Offset, Tool, Words
from foldline.errors import malformed
from foldline.history.conversations import Conversation, Conversations
from foldline.history.describing import Found, moment
from foldline.memory.finding import Finder
from foldline.memory.records import DEFAULT_NAMESPACE
from foldline.memory.users import FactLine, FactRow, Text, Users, check_keeps_facts, row_of
from foldline.settings import Settings
from foldline.tasks import off_loop
from foldline.turn.inspecting import Inspector
from foldline.wire.dialects import DIALECTS

_PAGE_CHARS = 20_000
UserId = Annotated[Name, Meta(description="The end user. It may be left out where X-User-Id is sent.")]


class Passages(Struct):
    data: list[Found]


class Original(Struct):
    """Where `text` is not the whole of it, `next_offset` is where to read on."""

    number: int
    role: str
    text: str
    next_offset: int | None
    created_at: datetime


class Originals(Struct):
    data: list[Original]
    has_more: bool


class OneFact(Struct):
    fact: FactRow


class FoundFacts(Struct):
    data: list[FactRow]


class Search(Arguments):
    conversation_id: Name
    query: Words
    limit: Limit = 10


class Page(Arguments):
    conversation_id: Name
    number: Annotated[int, Meta(ge=1, description="The first message to read, as a mask or a search names it.")] = 1
    count: Limit = 10
    offset: Annotated[Offset, Meta(description="Characters of that message to skip.")] = 0


class NewFact(Arguments):
    text: Annotated[Text, Meta(description="One short, lasting fact.")]
    user_id: UserId | None = None
    namespace: Name | None = None


class FactQuery(Arguments):
    user_id: UserId | None = None
    query: Annotated[str, Meta(max_length=100_000, description="With none, the latest facts are given.")] = ""
    namespace: Name | None = None
    limit: Limit = 10


class LookingTools:
    def __init__(
        self, settings: Settings, conversations: Conversations, inspector: Inspector, users: Users, finder: Finder
    ) -> None:
        self._settings, self._conversations, self._inspector = settings, conversations, inspector
        self._users, self._finder = users, finder
        self.tools = [
            Tool(self.search_history, False),
            Tool(self.read_history, False),
            Tool(self.remember, True),
            Tool(self.recall_facts, False),
        ]

    async def search_history(self, actor: Actor, given: Search) -> Passages:
        """Search a conversation's original messages, including those that were summarised or masked."""
        conversation = await self._load(actor, given.conversation_id)
        return Passages(await self._inspector.search(conversation, given.query, given.limit))

    async def read_history(self, actor: Actor, given: Page) -> Originals:
        """Read a conversation's messages word for word, such as a tool result that was masked."""
        tree = (await self._load(actor, given.conversation_id)).tree
        path, rows, spare, start = tree.whole_head(), list[Original](), _PAGE_CHARS, given.offset
        if given.number > max(path.end, 1):
            raise malformed("number", f"must be at most {path.end}, the number of messages")
        for node in path.nodes[given.number - 1 : given.number - 1 + given.count]:
            view = await off_loop(len(node.message.raw) // 8, partial(DIALECTS[tree.state.api].view, node.message.raw))
            said = view.shown
            text, stop = said[start : start + spare], start + spare
            rows.append(
                Original(node.position + 1, view.role, text, stop if stop < len(said) else None, moment(node.at_ms))
            )
            if (spare := spare - len(text)) <= 0:
                break
            start = 0
        return Originals(rows, bool(rows) and (rows[-1].number < path.end or rows[-1].next_offset is not None))

    async def remember(self, actor: Actor, given: NewFact) -> OneFact:
        """Keep a fact about a user, for their later conversations."""
        check_keeps_facts(self._settings, actor.owner)
        lines = [FactLine(given.text, given.namespace or actor.namespace)]
        return OneFact(row_of((await self._users.add(actor.owner, _user(actor, given.user_id), lines))[0]))

    async def recall_facts(self, actor: Actor, given: FactQuery) -> FoundFacts:
        """Find what is known of a user, each fact with its date."""
        user, namespace = _user(actor, given.user_id), given.namespace or actor.namespace or DEFAULT_NAMESPACE
        return FoundFacts(await self._finder.find(actor.owner, user, given.query, namespace, given.limit, actor.sender))

    async def _load(self, actor: Actor, name: str) -> Conversation:
        return await self._conversations.whole(await self._conversations.find(name, actor.whose), actor.user)


def _user(actor: Actor, named: str | None) -> str:
    user = (named or actor.user or "").strip()
    if not user or actor.user not in (None, user):
        raise malformed("user_id", "must name the user, and be the same as any X-User-Id")
    return user
