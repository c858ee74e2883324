"""Team keys that are made and revoked at run time. Only their hashes are stored."""

import secrets
import time
from datetime import UTC, datetime

import msgspec
from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import astuple

from foldline.errors import CallerError, StoreError, malformed
from foldline.owners import KEY_ID_CHARS, Holder, Owners, Scope, hashed, label_of
from foldline.store.interface import Cursor, Key, Outcome, Store, Write

MOST_LISTED = 1_000_000

_SPACE, _PREFIX = "keys", "fl-team-"
_TRUSTED_S = 1


class KeyRow(Struct):
    id: str
    team: str
    name: str
    created_at: datetime
    tools: tuple[str, ...] | None
    write: bool
    approve: bool


class NewKey(KeyRow):
    """The only time that `key` is shown."""

    key: str


class _Stored(Struct, array_like=True):
    hash: str
    name: str
    created_at: datetime
    scope: Scope = Scope()


class Keyring:
    def __init__(self, store: Store, owners: Owners) -> None:
        self.owners = owners
        self._store = store
        self._known: LRUCache[str, tuple[Holder, float]] = LRUCache(100_000)

    async def holder_of(self, key: str) -> Holder | None:
        """While the store is out of reach, a key that was good stays good: nobody can have revoked it."""
        if not (self.owners.teams and key.startswith(_PREFIX)):
            return None
        holder, until = self._known.get(digest := hashed(key), (None, 0))
        if until < time.monotonic():
            try:
                holder = await self._look_up(digest)
            except StoreError:
                if holder is None:
                    raise
            if holder:
                self._known[digest] = holder, time.monotonic() + _TRUSTED_S
            else:
                self._known.pop(digest, None)
        return holder if holder and holder.owner in self.owners.teams else None

    async def create(self, team: str, name: str, scope: Scope) -> NewKey:
        if team not in self.owners.teams:
            raise malformed(
                "team",
                f"must be one of the `teams` in the settings ({', '.join(self.owners.teams) or 'none: give --config'})",
            )
        key = _PREFIX + secrets.token_urlsafe(32)
        stored = _Stored(hashed(key), name, datetime.now(UTC), scope)
        place = Key(_SPACE, team, stored.hash[:KEY_ID_CHARS])
        await _put(self._store, place, msgspec.msgpack.encode(stored))
        return NewKey(place.name, team, name, stored.created_at, scope.tools, scope.write, scope.approve, key)

    async def listed(self, team: str | None, offset: int, limit: int) -> list[KeyRow]:
        rows = [(key, _decode(state)) for key, state in await self._store.rows(_SPACE, team, offset, limit)]
        return [
            KeyRow(key.name, key.owner, stored.name, stored.created_at, *astuple(stored.scope)) for key, stored in rows
        ]

    async def revoke(self, key_id: str) -> None:
        """`key_id` may be the key itself, as when one has leaked."""
        key_id = hashed(key_id)[:KEY_ID_CHARS] if key_id.startswith(_PREFIX) else key_id
        teams = await self._store.owners(_SPACE, key_id)
        if not teams:
            raise CallerError(
                "There is no such key. One in the settings is removed there.", code="not_found", status=404
            )
        await self._store.delete(Key(_SPACE, teams[0], key_id))
        for digest in [digest for digest in self._known if digest.startswith(key_id)]:
            del self._known[digest]

    async def _look_up(self, digest: str) -> Holder | None:
        for team in await self._store.owners(_SPACE, digest[:KEY_ID_CHARS]):
            state = (await self._store.open(Key(_SPACE, team, digest[:KEY_ID_CHARS]), Cursor())).state
            if state and (stored := _decode(state)).hash == digest:
                return Holder(team, label_of(stored.name, digest), stored.scope)
        return None


async def copy_keys(source: Store, target: Store) -> int:
    """How many the target lacked."""
    return sum([await _put(target, *row) for row in reversed(await source.rows(_SPACE, None, 0, MOST_LISTED))])


async def _put(store: Store, place: Key, stored: bytes) -> bool:
    return await store.commit(place, Cursor(), Write([b""], stored)) is Outcome.DONE


_decode = msgspec.msgpack.Decoder(_Stored).decode
