"""Rows by id, kept as a log of edits, of which each process holds a copy.

An edit is decided on the latest copy and committed at its cursor, so it is atomic across replicas. A subclass keeps its
own indexes up to date through `_cleared` and `_changed`.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import islice
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import msgspec
from cachetools import LRUCache
from msgspec import Struct

from foldline.store.interface import Cursor, Key, Outcome, Store, Write
from foldline.tasks import off_loop

_ROWS_AN_ENTRY, _EDITS_AT_ONCE = 200, 1000
_SPARE_EDITS = 200  # A log is rewritten once it holds this many more edits than twice its rows.
_ROW_BYTES = 800  # About what Python spends on a row and its places in the indexes.
_ROW_WORK_BYTES = 50  # Handling a row takes about as long as counting this much.
_PAGE_ROWS = 500


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


R = TypeVar("R", bound=_Identified)
V = TypeVar("V")


def new_id(kind: str) -> str:
    return f"{kind}_{os.urandom(8).hex()}"


class Edit(Struct, Generic[R], frozen=True, array_like=True):
    puts: Sequence[R] = ()
    drops: Sequence[str] = ()


class Heading(Struct, frozen=True, array_like=True):
    """The log's state."""

    epoch: bytes = b""  # It changes only when the table is erased.
    rows: int = 0


_encode, _decode_heading = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Heading).decode


class Table(Generic[R]):
    space: ClassVar[str]
    decoder: ClassVar[msgspec.msgpack.Decoder[Any]]  # For an Edit of its rows.
    ttl_ms: ClassVar[int] = 0

    def __init__(self, store: Store, key: Key) -> None:
        self.key = key
        self.on_resize: Callable[[], None] = lambda: None
        self._store = store
        self._lock = asyncio.Lock()
        self._start_afresh()

    @property
    def size_bytes(self) -> int:
        return self._bytes + (len(self.rows) + 2) * _ROW_BYTES

    async def refresh(self) -> None:
        async with self._lock:
            await self._refresh()

    async def change(
        self, decide: Callable[[], Edit[R] | None], scrub: bool = False, blind: bool = False, reads: int = 0
    ) -> None:
        """Commit what `decide` makes of the latest rows. It may be called again, if another replica came first.

        `scrub` leaves no trace of what is replaced. `blind` saves a read, where `decide` always gives an edit. One that
        `reads` many rows runs on a thread.
        """
        async with self._lock:
            if not blind:
                await self._refresh()
            while (edit := await for_rows(reads, decide)) is not None and not await self._commit(edit, scrub):
                await self._refresh()

    async def put(self, change: Callable[[], R | None]) -> R | None:
        """Commit the one row that `change` makes of the latest rows, if any, and give it."""
        row: R | None = None

        def decide() -> Edit[R] | None:
            nonlocal row
            row = change()
            return Edit([row]) if row and row is not self.rows.get(row.id) else None

        await self.change(decide)
        return row

    async def add_within(self, most: int, rows: Sequence[R], is_spent: Callable[[R], bool], full: Exception) -> None:
        """The oldest spent rows make room. Raises `full` if too few are spent."""

        def decide() -> Edit[R]:
            over = max(len(self.rows) + len(rows) - most, 0)
            drops = list(islice((row.id for row in self.rows.values() if is_spent(row)), over))
            if len(drops) < over:
                raise full
            return Edit(rows, drops)

        await self.change(decide)

    async def scrub(self, is_unwanted: Callable[[R], bool]) -> list[R]:
        """Drop these rows without a trace, and give them."""
        gone: list[R] = []

        def decide() -> Edit[R] | None:
            gone[:] = filter(is_unwanted, self.rows.values())
            holds_old_rows = self._edits > len(self.rows)  # The log does, and some of those may be unwanted too.
            return Edit(drops=[row.id for row in gone]) if gone or holds_old_rows else None

        await self.change(decide, scrub=True, reads=len(self.rows))
        return gone

    async def erase(self, if_empty: bool = False) -> int:
        """How many rows it had."""
        async with self._lock:
            await self._refresh()
            count = len(self.rows)
            if self.epoch and not (if_empty and count):
                await self._store.delete(self.key, self._cursor if if_empty else None)
                await self._refresh()
            return count

    def _cleared(self) -> None:
        """There are no rows."""

    def _changed(self, old: R | None, new: R | None) -> None:
        """`rows` has just had one added, replaced or dropped."""

    def _start_afresh(self) -> None:
        self.rows: dict[str, R] = {}
        self.epoch = b""  # Empty while there is no such table.
        self._cursor, self._edits, self._bytes = Cursor(), 0, 0
        self._cleared()

    async def _apply(self, edits: Iterable[Edit[R]]) -> None:
        """If this is cancelled part-way, the cursor has not moved, and a second pass ends the same."""
        rested_at = self._edits
        for edit in edits:
            self._edits += len(edit.puts) + len(edit.drops)
            for row_id in edit.drops:
                if old := self.rows.pop(row_id, None):
                    self._changed(old, None)
            for row in edit.puts:
                old, self.rows[row.id] = self.rows.get(row.id), row
                self._changed(old, row)
            if self._edits > rested_at + _EDITS_AT_ONCE:
                rested_at = self._edits
                await asyncio.sleep(0)

    async def _refresh(self) -> None:
        page = await self._store.open(self.key, self._cursor)
        if not page.follows:
            self._start_afresh()
        if page.entries:
            await self._apply(map(self.decoder.decode, page.entries))
            self._bytes += sum(map(len, page.entries))
            self._cursor, self.epoch = page.cursor, _decode_heading(page.state).epoch
            self.on_resize()

    async def _commit(self, edit: Edit[R], scrub: bool) -> bool:
        restarts, epoch = scrub or self._edits > 2 * len(self.rows) + _SPARE_EDITS, self.epoch or os.urandom(8)
        touched = len(edit.puts) + len(edit.drops) + restarts * len(self.rows)
        entries, count = await for_rows(touched, lambda: self._encoded(edit, restarts))
        write = Write(entries, _encode(Heading(epoch, count)), ttl_ms=self.ttl_ms, restarts=restarts)
        if await self._store.commit(self.key, self._cursor, write) is not Outcome.DONE:
            return False
        await self._apply(_in_pieces(edit))
        if restarts:
            self._cursor, self._edits, self._bytes = Cursor(), count, 0
        self._bytes += sum(map(len, entries))
        self._cursor, self.epoch = Cursor(self._cursor.length + len(entries), write.stamp), epoch
        self.on_resize()
        return True

    def _encoded(self, edit: Edit[R], restarts: bool) -> tuple[list[bytes], int]:
        """The entries that store `edit`, and how many rows there are after it."""
        drops = set(edit.drops)
        count = len(self.rows) - sum(row_id in self.rows for row_id in drops)
        count += len({row.id for row in edit.puts if row.id not in self.rows or row.id in drops})
        if restarts:
            kept = {row_id: row for row_id, row in self.rows.items() if row_id not in drops}
            kept.update((row.id, row) for row in edit.puts)
            edit = Edit(list(kept.values()))
        return [_encode(piece) for piece in _in_pieces(edit)], count


def _in_pieces(edit: Edit[R]) -> list[Edit[R]]:
    """At least one, with the drops first."""
    if len(edit.puts) + len(edit.drops) <= _ROWS_AN_ENTRY:
        return [edit]
    drops = [Edit[R]((), edit.drops[at : at + _ROWS_AN_ENTRY]) for at in range(0, len(edit.drops), _ROWS_AN_ENTRY)]
    return drops + [Edit(edit.puts[at : at + _ROWS_AN_ENTRY]) for at in range(0, len(edit.puts), _ROWS_AN_ENTRY)]


async def for_rows(count: int, work: Callable[[], V]) -> V:
    """Run `work` on a thread if it handles many rows."""
    return await off_loop(count * _ROW_WORK_BYTES, work)


T = TypeVar("T", bound=Table[Any])


class Tables:
    """The tables that were used last, within a size."""

    def __init__(self, store: Store, cache_bytes: int) -> None:
        self.store = store
        self._cache: LRUCache[Key, Any] = LRUCache(cache_bytes, lambda table: min(table.size_bytes, cache_bytes // 2))

    def at(self, kind: type[T], owner: str, name: str = "") -> T:
        """As last seen, or blank."""
        table: T | None = self._cache.get(key := Key(kind.space, owner, name))
        if table is None:
            table = self._cache[key] = kind(self.store, key)
            table.on_resize = lambda: self._cache.__setitem__(key, table)
        return table

    async def fresh(self, kind: type[T], owner: str, name: str = "") -> T:
        await (table := self.at(kind, owner, name)).refresh()
        return table

    async def each(self, kind: type[T], owner: str | None) -> list[T]:
        """Of a kind that an owner has one of: this owner's, or everyone's."""
        owners = [owner] if owner is not None else [key.owner async for key, _ in self.listed(kind, None)]
        return [await self.fresh(kind, each) for each in dict.fromkeys(owners)]

    async def listed(self, kind: type[T], owner: str | None) -> AsyncIterator[tuple[Key, int]]:
        """Each with its number of rows, the last written first."""
        offset = 0
        while rows := await self.store.rows(kind.space, owner, offset, _PAGE_ROWS):
            for key, state in rows:
                yield key, _decode_heading(state).rows
            offset += len(rows)
