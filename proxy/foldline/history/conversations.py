"""Loads and saves conversation trees, and keeps the recent ones in memory.

Every use starts by asking the store what is new, so a cached tree is never trusted beyond its cursor.
"""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from cachetools import LRUCache
from msgspec.structs import replace

from foldline.errors import CallerError, StoreError, no_such_conversation
from foldline.history import records
from foldline.history.lease import Lease
from foldline.history.recording import check_user
from foldline.history.records import Answer, Change, Entry, State
from foldline.history.tree import Tree
from foldline.store.interface import Cursor, Key, Outcome, Store, Write
from foldline.tasks import Background, off_loop

NAMED, UNNAMED = "named", "unnamed"

_WEEK_MS = 7 * 86_400_000
_PAGE_ENTRIES = 500
_ENTRY_WORK_BYTES = 32  # Encoding an entry takes about as long as counting this much.
_ALIASES = 20_000
_LONGEST_POLL_S = 0.05


def minted_id(prefix: str, owner: str, idempotency_key: str = "") -> str:
    """A retry must find the conversation that its first attempt began."""
    derived = idempotency_key and hashlib.sha256(f"{owner}\n{idempotency_key}".encode()).hexdigest()[:32]
    return f"{prefix}_{derived or uuid.uuid4().hex}"


class Conversation:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.tree = Tree()  # Replaced when the log that it came from is gone.
        self.lock = asyncio.Lock()  # Held while the tree is read or changed, never across a model call.
        self.queue = asyncio.Lock()  # Those here who wait for the lease, in order.
        self.freed = asyncio.Event()


class Conversations:
    def __init__(self, store: Store, background: Background, ttl_s: float | None, cache_bytes: int) -> None:
        self.store = store
        self._background = background
        self._ttl_ms = max(1, round(ttl_s * 1000)) if ttl_s else 0
        self._cache: LRUCache[Key, Conversation] = LRUCache(cache_bytes, lambda cached: cached.tree.size_bytes)
        self._holders: LRUCache[Key, str] = LRUCache(_ALIASES)

    def at(self, key: Key) -> Conversation:
        """As last seen, or blank. `refresh` brings it up to date."""
        conversation = self._cache.get(key)
        if conversation is None:
            self.keep(conversation := Conversation(key))
        return conversation

    def keep(self, conversation: Conversation) -> None:
        """Cache it at its present size."""
        if conversation.tree.size_bytes <= self._cache.maxsize:
            self._cache[conversation.key] = conversation
        else:
            self._cache.pop(conversation.key, None)

    def lease_on(self, conversation: Conversation) -> Lease:
        return Lease(self.store, self._background, conversation.key, conversation.freed)

    async def refresh(self, conversation: Conversation, lease: Lease | None = None, slide: bool = False) -> None:
        """Takes `lease` if it is free. `slide` counts this as a use, which puts off the expiry."""
        async with conversation.lock:
            await self._refresh(conversation, lease, slide)

    async def wait_for_lease(self, conversation: Conversation, lease: Lease) -> None:
        pause_s = 0.005
        async with conversation.queue:
            while True:
                conversation.freed.clear()
                await self.refresh(conversation, lease, slide=True)
                if lease.held:
                    return
                with suppress(TimeoutError):  # The holder may be on another replica.
                    await asyncio.wait_for(conversation.freed.wait(), pause_s)
                pause_s = min(pause_s * 2, _LONGEST_POLL_S)

    @asynccontextmanager
    async def between_turns(self, conversation: Conversation) -> AsyncIterator[None]:
        """No new-turn request runs during the block."""
        lease = self.lease_on(conversation)
        try:
            await self.wait_for_lease(conversation, lease)
            yield
        finally:
            lease.release()

    async def load_whole(self, conversation: Conversation) -> None:
        async with conversation.lock:
            while not (tree := conversation.tree).is_whole:
                start = max(0, tree.first - _PAGE_ENTRIES)
                entries = await self.store.read(conversation.key, tree.cursor, start, tree.first)
                if entries is None:
                    await self._refresh(conversation)
                else:
                    tree.add(map(records.decode_entry, reversed(entries)), sum(map(len, entries)), later=False)
                    tree.first = start
        self.keep(conversation)

    async def write(
        self,
        conversation: Conversation,
        tree: Tree,
        decide: Callable[[Tree], Change | None],
        lease: Lease | None = None,
        adds: int = 0,
    ) -> bool:
        """Commit what `decide` makes of the latest tree, and release `lease`. False if `tree`'s log is gone.

        A `decide` that `adds` many entries runs on a thread.
        """
        async with conversation.lock:
            while conversation.tree is tree:
                change = await off_loop(adds * _ENTRY_WORK_BYTES, partial(decide, tree))
                if change is None:
                    return True
                if await self._commit(conversation, change, lease if lease and lease.held else None):
                    return True
                await self._refresh(conversation)
        return False

    async def append(self, conversation: Conversation, tree: Tree, entry: Entry, user: str | None = None) -> bool:
        def decide(latest: Tree) -> Change:
            return Change([entry], replace(latest.state, user=latest.state.user or user))

        return await self.write(conversation, tree, decide)

    async def as_change(self, conversation: Conversation) -> Change | None:
        """The commit that would make an exact copy of it, as last refreshed. None if it is gone."""
        tree = conversation.tree
        entries = await self.store.read(conversation.key, tree.cursor, 0, tree.cursor.length)
        return Change(list(map(records.decode_entry, entries)), tree.state, tree.instructions) if entries else None

    async def listed(
        self, owner: str | None, offset: int = 0, page: int = 200, space: str = NAMED, every: bool = False
    ) -> AsyncIterator[tuple[Key, State]]:
        """The latest first. `every` adds the logs that hold only summaries of a user's failed first turn."""
        while rows := await self.store.rows(space, owner, offset, page):
            for key, packed in rows:
                if (state := records.decode_state(packed)).exists or every:
                    yield key, state
            offset += len(rows)

    async def find(self, name: str, owner: str | None) -> Key:
        """The key of a named conversation. With no `owner`, it is whoever has one of that name."""
        owners = [owner] if owner is not None else await self.store.owners(NAMED, name)
        if len(owners) > 1:
            message = f"Several owners have a conversation with this id. Name the owner: {', '.join(sorted(owners))}."
            raise CallerError(message, code="ambiguous_id", status=409, param="owner")
        if not owners:
            raise no_such_conversation()
        return Key(NAMED, owners[0], name)

    async def holder_of(self, owner: str, alias: str, likely: str | None = None) -> str | None:
        """The name of the conversation that has this alias. One that is known to have it saves asking the store."""
        key = Key(NAMED, owner, alias)
        for name in filter(None, (likely, self._holders.get(key))):
            cached = self._cache.get(Key(NAMED, owner, name))
            if cached and alias in cached.tree.named_answers:
                return name
        return await self.store.resolve(key)

    async def whole(self, key: Key, user: str | None = None) -> Conversation:
        """Up to date and with all of its log. Raises CallerError if it does not exist, or is another user's."""
        conversation = self.at(key)
        await self.refresh(conversation)
        check_user(conversation.tree.state, user)
        await self.load_whole(conversation)
        if not conversation.tree.state.exists:
            raise no_such_conversation()
        return conversation

    async def delete(self, key: Key, cursor: Cursor | None = None) -> bool:
        """With `cursor`, only if nothing has been added since."""
        deleted = await self.store.delete(key, cursor)
        if (deleted or not cursor) and (conversation := self._cache.pop(key, None)):
            conversation.tree = Tree()
        return deleted

    async def _refresh(self, conversation: Conversation, lease: Lease | None = None, slide: bool = False) -> None:
        tree, key = conversation.tree, conversation.key
        page = await self.store.open(
            key, tree.cursor, lease.token if lease else b"", self._ttl_for(key) if slide else 0
        )
        if lease and page.leased:
            lease.granted()
        if not page.follows:
            tree = conversation.tree = Tree()
        if page.entries:
            size_bytes = sum(map(len, page.entries))
            entries = await off_loop(size_bytes // 16, lambda: [records.decode_entry(entry) for entry in page.entries])
            if not tree.cursor.length:
                tree.first = page.cursor.length - len(entries)
            tree.add(entries, size_bytes)
            tree.cursor, tree.state = page.cursor, records.decode_state(page.state)
            if page.cover:
                tree.instructions = records.decode_instructions(page.cover)
            self.keep(conversation)

    async def _commit(self, conversation: Conversation, change: Change, lease: Lease | None) -> bool:
        tree, key, state = conversation.tree, conversation.key, change.state
        entries = await off_loop(
            len(change.entries) * _ENTRY_WORK_BYTES, lambda: [records.encode(entry) for entry in change.entries]
        )
        write = Write(
            entries,
            records.encode(state),
            cover=records.encode(change.instructions) if change.instructions else None,
            bookmark=state.bookmark,
            ttl_ms=self._ttl_for(key) if state.exists else self._ttl_ms or _WEEK_MS,
            listed=state.exists or bool(state.user),
            aliases=tuple(
                [name for entry in change.entries if isinstance(entry, Answer) for name in entry.ids if name]
            ),
        )
        outcome = await self.store.commit(key, tree.cursor, write, lease.token if lease else b"")
        if outcome is Outcome.LEASE_LOST:
            raise StoreError(
                "Another turn went ahead while the store was out of reach. Send this one again.", code="lease_lost"
            )
        if outcome is Outcome.MOVED:
            return False
        if lease:
            lease.ended()
        for alias in write.aliases:
            self._holders[Key(key.space, key.owner, alias)] = key.name
        tree.add(change.entries, sum(map(len, entries)))
        tree.cursor = Cursor(tree.cursor.length + len(entries), write.stamp)
        tree.state, tree.instructions = state, change.instructions or tree.instructions
        if conversation.tree is tree:
            self.keep(conversation)
        return True

    def _ttl_for(self, key: Key) -> int:
        return self._ttl_ms if key.space == NAMED else min(self._ttl_ms or _WEEK_MS, _WEEK_MS)
