"""The stored format of a user's facts, and of the messages that wait to be read for more."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from foldline.store.table import Edit, Table

if TYPE_CHECKING:
    from foldline.memory.index import Index

DEFAULT_NAMESPACE = "default"
MOST_CHARS, MOST_FACTS = 2000, 100_000
_INDEXED_BYTES = 1200


class Source(Struct, frozen=True):
    """The message that a fact came from: its conversation, if that has an id, and its number there."""

    conversation: str | None
    message: int


class Fact(Struct, frozen=True, array_like=True, gc=False):
    id: str
    text: str
    namespace: str
    updated_ms: int
    source: Source | None = None
    embedded_by: str = ""  # Local vectors are not stored.
    vector: bytes = b""  # Of unit length, in 16-bit floats.


class Remark(Struct, frozen=True, array_like=True, gc=False):
    """What the user said, with what a model call about it needs. Never a key."""

    id: str
    text: str
    namespace: str
    at_ms: int
    source: Source
    model: str
    api: str
    needs_key: bool


def gist(namespace: str, text: str) -> str:
    """Equal for two facts that differ only in case, spacing or a full stop."""
    return f"{namespace}\n{' '.join(text.casefold().split()).rstrip('.')}"


class Facts(Table[Fact]):
    """One user's."""

    space = "facts"
    decoder = msgspec.msgpack.Decoder(Edit[Fact])

    @cached_property
    def indexing(self) -> asyncio.Lock:
        return asyncio.Lock()

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + len(self.rows) * _INDEXED_BYTES

    def twin_of(self, namespace: str, text: str) -> Fact | None:
        return self.rows.get(self._gists.get(gist(namespace, text), ""))

    def _cleared(self) -> None:
        self._gists: dict[str, str] = {}
        self.index: Index | None = None
        self.unindexed: dict[str, None] = {}  # The ids that have changed since the index was brought up to date.

    def _changed(self, old: Fact | None, new: Fact | None) -> None:
        if old:
            self._gists.pop(gist(old.namespace, old.text), None)
            self.unindexed[old.id] = None
        if new:
            self._gists[gist(new.namespace, new.text)] = new.id
            self.unindexed[new.id] = None


class Remarks(Table[Remark]):
    """One user's, until they have been read."""

    space = "remarks"
    decoder = msgspec.msgpack.Decoder(Edit[Remark])
    ttl_ms = 7 * 86_400_000
