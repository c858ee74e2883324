"""What both back ends offer.

A log is a list of entries that grows or starts again, with two records beside it: a small `state`, rewritten by every
commit, and a `cover`, rewritten seldom. Each commit marks its entries with a random stamp. A reader's cursor holds the
last stamp that it saw, so its copy cannot outlive a deletion or a rollback, and a commit that is sent twice lands once.
"""

import enum
import os
import time
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from foldline.errors import SetupError
from foldline.store.counters import Counters

FORMAT = 1
STAMP_BYTES = 8
LEASE_MS = 8000


class Key(NamedTuple):
    space: str
    owner: str
    name: str


class Cursor(NamedTuple):
    length: int = 0
    stamp: bytes = b""


class Page(NamedTuple):
    """What a reader lacks. With no entries, `state` and `cover` are empty too: it has them, or there is no log."""

    cursor: Cursor
    follows: bool  # False: the reader's copy is of a log that is gone, and this page starts afresh.
    leased: bool
    entries: list[bytes]  # They end at `cursor`. A fresh reader's begin at the bookmark.
    state: bytes = b""
    cover: bytes = b""


class Write(Struct, frozen=True):
    entries: list[bytes]  # At least one.
    state: bytes
    cover: bytes | None = None  # None keeps the present one.
    bookmark: int = 0
    ttl_ms: int = 0  # 0 keeps the log until it is deleted.
    listed: bool = True
    aliases: tuple[str, ...] = ()  # More names for the log, within its space and owner. The latest claim to one wins.
    restarts: bool = False  # The entries replace all that the log held, which leaves no trace.
    stamp: bytes = field(default_factory=lambda: os.urandom(STAMP_BYTES))


class Outcome(enum.IntEnum):
    DONE = 0
    MOVED = 1  # The log is no longer at the cursor: open it again.
    LEASE_LOST = 2


class Row(NamedTuple):
    key: Key
    state: bytes


class Store(Protocol):
    """Every method raises StoreError when the back end cannot be reached."""

    label: str  # For people: it holds no password.
    counters: Counters

    async def check(self) -> None:
        """Connect if need be. Raises SetupError where waiting cannot help, as for a newer format."""

    async def open(self, key: Key, cursor: Cursor, lease: bytes = b"", ttl_ms: int = 0) -> Page:
        """Read past `cursor`. Takes the lease under that token if it is free, and slides the expiry."""

    async def read(self, key: Key, cursor: Cursor, start: int, stop: int) -> list[bytes] | None:
        """Entries `start` to `stop`, or None if the log that `cursor` came from is gone."""

    async def commit(self, key: Key, cursor: Cursor, write: Write, lease: bytes = b"") -> Outcome:
        """Append at `cursor` and release the lease, atomically. A lapsed lease is good while nobody came between."""

    async def renew(self, key: Key, lease: bytes) -> None:
        """Extend a lease that is still held. Its log does not expire meanwhile."""

    async def release(self, key: Key, lease: bytes) -> None: ...

    async def rows(self, space: str, owner: str | None, offset: int, limit: int) -> list[Row]:
        """Listed logs, the last written first; every owner's when `owner` is None."""

    async def owners(self, space: str, name: str) -> list[str]:
        """Who has a listed log of this name."""

    async def resolve(self, alias: Key) -> str | None:
        """The name of the log that has this alias. The log itself may have gone."""

    async def delete(self, key: Key, cursor: Cursor | None = None) -> bool:
        """False if there was no such log, or if it has moved on from `cursor`."""

    async def sweep(self) -> None:
        """Free what expired logs have left behind. They are unreadable before that."""

    async def hazards(self) -> list[str]:
        """The ways in which its settings can lose data, each with its remedy."""

    async def close(self) -> None: ...


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def check_format(found: int, label: str) -> None:
    if found > FORMAT:
        raise SetupError(f"{label} has format {found}, newer than this Foldline's {FORMAT}. Upgrade Foldline.")
