"""An operator's work on the store, for the commands."""

import re
from functools import cached_property, partial
from typing import TYPE_CHECKING

from foldline.agents.approvals import Approvals
from foldline.errors import SetupError
from foldline.history import archive, describing
from foldline.history.conversations import NAMED, UNNAMED, Conversation, Conversations
from foldline.history.describing import Details, MessageRow, Overview
from foldline.history.records import Change, Node, State
from foldline.memory.users import Users
from foldline.owners import Owners
from foldline.settings import ADMIN, ANONYMOUS, KEY_OWNER_PREFIX, Settings
from foldline.spend.keys import Keyring
from foldline.store.interface import Key, Store
from foldline.store.table import Tables
from foldline.tasks import Background

if TYPE_CHECKING:
    from foldline.context.tokens import Meter

_CACHE_BYTES = 2**20
_OWNER = re.compile(rf"{ADMIN}|{ANONYMOUS}|{KEY_OWNER_PREFIX}[0-9a-f]{{32}}")


class Curator:
    def __init__(self, settings: Settings, store: Store) -> None:
        background, tables = Background(), Tables(store, _CACHE_BYTES)
        self.settings, self.tables = settings, tables
        self._conversations = Conversations(store, background, settings.ttl, _CACHE_BYTES)
        self._owners = Owners(settings)
        self.counters, self.keyring = store.counters, Keyring(store, self._owners)
        self.users, self.approvals = Users(tables, self._conversations), Approvals(tables, background, None)

    def owner(self, name: str | None, key: str | None) -> str | None:
        if name is not None and key is not None:
            raise SetupError("Name an owner or give a key, not both.")
        if key is not None and not key.strip():
            raise SetupError(f"The key is empty. For callers with no key, name the owner: {ANONYMOUS}.")
        return name if key is None else self._owners.of(key.strip())

    def check_reachable(self, owner: str) -> None:
        """A slip, such as a key given as an owner's name, would put conversations where nobody can reach them."""
        teams = self._owners.teams
        if teams and owner not in (*teams, ADMIN):
            raise SetupError(f"The new owner must be one of the teams ({', '.join(teams)}), as others get 401.")
        if not teams and not _OWNER.fullmatch(owner):
            raise SetupError(
                "The new owner must be a team (with --config, which lists the teams), or an owner as `list` shows it. "
                "A key has an option of its own."
            )

    async def overviews(self, owner: str | None, limit: int | None) -> list[Overview]:
        rows = []
        async for key, state in self._conversations.listed(owner):
            rows.append(describing.overview(key, state))
            if len(rows) == limit:
                break
        return rows

    async def keys(self, ids: list[str] | None, owner: str | None) -> list[Key]:
        """Those named, which must all exist; or else all of `owner`'s, oldest first."""
        if not ids:
            return list(dict.fromkeys([key async for key, _ in self._conversations.listed(owner)]))[::-1]
        keys = []
        for name in dict.fromkeys(ids):
            owners = [found for found in await self._conversations.store.owners(NAMED, name) if owner in (None, found)]
            if len(owners) != 1:
                problem = (
                    f"belongs to several owners. Choose with --owner: {', '.join(owners)}"
                    if owners
                    else "was not found"
                )
                raise SetupError(f"The conversation {name!r} {problem}.")
            keys.append(Key(NAMED, owners[0], name))
        return keys

    async def contents(self, name: str, owner: str | None) -> tuple[Details, list[MessageRow]]:
        (key,) = await self.keys([name], owner)
        tree = (await self._conversations.whole(key)).tree
        return describing.details(key, tree), [
            describing.message_row(tree, node) for node in tree.path_to(tree.state.head).nodes
        ]

    async def export(self, key: Key) -> bytes:
        """Nothing, if it has been deleted since it was listed."""
        conversation = Conversation(key)
        await self._conversations.refresh(conversation)
        await self._conversations.load_whole(conversation)
        return archive.to_line(key, conversation.tree) if conversation.tree.state.exists else b""

    async def import_line(self, line: bytes, owner: str | None) -> bool:
        """False if the store has it already."""
        name, own_owner, change = archive.from_line(line, self._meter.measure, self._meter.count)
        conversation = Conversation(Key(NAMED, owner or own_owner or ANONYMOUS, name))
        if await self._create(conversation, change):
            return True
        await self._conversations.load_whole(conversation)
        if change.state.head and change.state.head not in conversation.tree.nodes:
            raise SetupError(
                f"{conversation.key.owner} has a different conversation called {name!r}: delete it, or change the id"
            )
        return False

    async def move(self, key: Key, owner: str) -> bool:
        """False if the new owner has that id. The original goes only once a copy of its latest state is in."""
        store, target = self._conversations.store, key._replace(owner=owner)
        source = Conversation(key)
        while True:
            await self._conversations.refresh(source)
            cursor, change = source.tree.cursor, await self._conversations.as_change(source)
            if change is None:
                break
            if not await self._create(Conversation(target), change):
                return False
            if await store.delete(key, cursor):
                break
            await store.delete(target)  # A turn came in between.
        return True

    async def copy_to(self, target: "Curator") -> int:
        """How many conversations were copied, those with no id too."""
        copied = 0
        for key in reversed(await self._every_key()):
            await self._conversations.refresh(source := Conversation(key))
            if change := await self._conversations.as_change(source):
                copied += await target._take_copy(key, change)
        return copied

    async def missing_from(self, target: "Curator") -> list[Key]:
        """The conversations whose latest turn `target` lacks."""
        theirs, missing = await target._every_key(), []
        for key, state in (await self._every_key()).items():
            same = key in theirs and theirs[key].head == state.head
            if not (same or (key in theirs and state.head in (await target._conversations.whole(key)).tree.nodes)):
                missing.append(key)
        return missing

    async def _every_key(self) -> dict[Key, State]:
        listed = partial(self._conversations.listed, None)
        return {key: state for space in (NAMED, UNNAMED) async for key, state in listed(space=space)}

    async def _take_copy(self, key: Key, change: Change) -> bool:
        """An earlier copy is replaced, if nothing has been added to it here."""
        if await self._create(present := Conversation(key), change):
            return True
        await self._conversations.load_whole(present)
        tree, ids = present.tree, {entry.id for entry in change.entries if isinstance(entry, Node)}
        is_earlier = tree.nodes.keys() < ids and await self._conversations.store.delete(key, tree.cursor)
        return is_earlier and await self._create(Conversation(key), change)

    async def delete(self, ids: list[str] | None, owner: str | None) -> int:
        keys = await self.keys(ids, owner)
        if not ids:
            keys += [key async for key, _ in self._conversations.listed(owner, space=UNNAMED)]
        return sum([await self._conversations.delete(key) for key in keys])

    async def _create(self, conversation: Conversation, change: Change) -> bool:
        await self._conversations.refresh(conversation)
        if conversation.tree.cursor.length and not conversation.tree.state.exists:  # Only summaries from a failed turn.
            await self._conversations.store.delete(conversation.key, conversation.tree.cursor)
            await self._conversations.refresh(conversation)
        await self._conversations.write(
            conversation, conversation.tree, lambda tree: None if tree.cursor.length else change
        )
        return conversation.tree.state is change.state

    @cached_property
    def _meter(self) -> "Meter":
        from foldline.context.tokens import Meter

        return Meter()
