"""What an owner can do with a user's facts between turns, and erasing a user."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from foldline.errors import CallerError, no_such
from foldline.history.conversations import NAMED, UNNAMED, Conversations
from foldline.history.describing import moment
from foldline.memory.records import (
    DEFAULT_NAMESPACE,
    MOST_CHARS,
    MOST_FACTS,
    Fact,
    Facts,
    Remarks,
    Source,
    gist,
)
from foldline.settings import Settings
from foldline.store.interface import Key, now_ms
from foldline.store.table import Edit, Tables, for_rows, new_id
from foldline.wire.jsontext import JsonError, in_words, loads

Text = Annotated[str, Meta(pattern=r"\S", max_length=MOST_CHARS)]
Name = Annotated[str, Meta(pattern=r"\S", max_length=256)]
Eraser = Callable[[str, str], Awaitable[object]]  # Of an owner's user.


class FactRow(Struct, omit_defaults=True):
    """A fact that was added through the API has no `source`. Only a search's rows have a `score`."""

    id: str
    text: str
    namespace: str
    updated_at: datetime
    source: Source | None
    score: float | None = None


class FactLine(Struct, gc=False):
    """A line of an export. Only `text` is needed."""

    text: Text
    namespace: Name | None = None
    updated_at: datetime | None = None
    source: Source | None = None
    user: Name | None = None
    owner: str | None = None


class Erased(Struct):
    id: str
    deleted: bool
    facts: int
    conversations: int


def row_of(fact: Fact, score: float | None = None) -> FactRow:
    return FactRow(fact.id, fact.text, fact.namespace, moment(fact.updated_ms), fact.source, score and round(score, 3))


def read_line(number: int, line: bytes) -> FactLine:
    try:
        if isinstance(value := loads(line), dict) and len(str(value.get("updated_at"))) == len("2027-01-31"):
            value["updated_at"] = f"{value['updated_at']}T00:00:00Z"
        return msgspec.convert(value, FactLine)
    except JsonError as error:
        problem = f"{error}: each line must hold one JSON object"
    except msgspec.ValidationError as error:
        problem = f"is not a fact: {in_words(error)}"
    raise CallerError(f"Line {number} {problem}. Nothing was imported.", code="invalid_value")


def check_keeps_facts(settings: Settings, owner: str) -> None:
    if not settings.keeps_facts(owner):
        message = "Facts are off for this owner. Set `facts: true`, in general or on its team."
        raise CallerError(message, code="facts_off", status=403)


class Users:
    def __init__(self, tables: Tables, conversations: Conversations) -> None:
        self.tables = tables
        self.erasers: list[Eraser] = []  # For what other features keep of a user.
        self._conversations = conversations

    async def add(self, owner: str, user: str, lines: Sequence[FactLine], namespace: str | None = None) -> list[Fact]:
        """All or none. One that is already there keeps its id, and takes the later date."""
        facts, added = self.tables.at(Facts, owner, user), dict[str, Fact]()

        def decide() -> Edit[Fact] | None:
            added.clear()
            for line in lines:
                at, space = line.updated_at, (namespace or line.namespace or DEFAULT_NAMESPACE).strip()
                at_ms = min(round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000), now_ms()) if at else now_ms()
                fact = facts.twin_of(space, line.text) or Fact(new_id("fact"), line.text, space, 0, line.source)
                added[gist(space, line.text)] = replace(fact, updated_ms=max(at_ms, fact.updated_ms))
            if len(facts.rows) + sum(fact.id not in facts.rows for fact in added.values()) > MOST_FACTS:
                raise CallerError(f"A user may have {MOST_FACTS:,} facts. Delete some first.", code="too_many")
            return Edit(list(added.values())) if added else None

        await facts.change(decide, reads=len(lines))
        return list(added.values())

    async def correct(self, owner: str, user: str, fact_id: str, text: str, namespace: str | None) -> Fact:
        facts = self.tables.at(Facts, owner, user)

        def decide() -> Edit[Fact]:
            old = _held(facts, fact_id)
            fact = Fact(fact_id, text, namespace or old.namespace, now_ms())
            twin = facts.twin_of(fact.namespace, text)
            return Edit([fact], [twin.id] if twin and twin is not old else ())

        await facts.change(decide, scrub=True)
        return facts.rows[fact_id]

    async def delete(self, owner: str, user: str, fact_id: str) -> None:
        facts = self.tables.at(Facts, owner, user)
        await facts.change(lambda: Edit(drops=[_held(facts, fact_id).id]), scrub=True)

    async def clear(self, owner: str, user: str, namespace: str | None) -> int:
        return len(await self.tables.at(Facts, owner, user).scrub(lambda fact: namespace in (None, fact.namespace)))

    async def lines(self, owner: str, user: str, namespace: str | None = None) -> list[FactLine]:
        facts = list((await self.tables.fresh(Facts, owner, user)).rows.values())
        wanted = (fact for fact in facts if namespace in (None, fact.namespace))
        lines = (FactLine(f.text, f.namespace, moment(f.updated_ms), f.source, user, owner) for f in wanted)
        return await for_rows(len(facts), lambda: list(lines))

    async def with_facts(self, owner: str | None) -> list[Key]:
        return list(dict.fromkeys([key async for key, count in self.tables.listed(Facts, owner) if count]))

    async def move(self, owner: str, to: str) -> int:
        """Give every user's facts to another owner."""
        for key in (keys := await self.with_facts(owner)):
            await self.add(to, key.name, await self.lines(owner, key.name))
            await self.tables.at(Facts, owner, key.name).erase()
        return len(keys)

    async def owners_of(self, user: str, thorough: bool) -> set[str]:
        """Who has facts of this user or, if `thorough`, anything."""
        owners = {owner for kind in (Facts, Remarks) for owner in await self.tables.store.owners(kind.space, user)}
        return owners | {key.owner for key in await self._conversations_of(None, user)} if thorough else owners

    async def erase(self, owner: str, user: str) -> Erased:
        """Conversations go first, so that no turn under way can queue more. Then see `backlog`."""
        conversations = 0
        while keys := await self._conversations_of(owner, user):  # A turn may move one past us in the listing.
            conversations += sum([await self._conversations.delete(key) for key in keys])
        for erase in self.erasers:
            await erase(owner, user)
        await self.tables.at(Remarks, owner, user).erase()
        return Erased(user, True, await self.tables.at(Facts, owner, user).erase(), conversations)

    async def _conversations_of(self, owner: str | None, user: str) -> list[Key]:
        return [
            key
            for space in (NAMED, UNNAMED)
            async for key, state in self._conversations.listed(owner, page=1000, space=space, every=True)
            if state.user == user
        ]


def _held(facts: Facts, fact_id: str) -> Fact:
    if fact_id not in facts.rows:
        raise no_such("fact")
    return facts.rows[fact_id]
