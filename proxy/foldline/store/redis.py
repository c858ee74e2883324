"""The store on Redis, for many replicas. Every Redis key is made here.

On Cluster the listings sit in other slots than a log, so they cannot commit with it. A log is therefore listed before
its first commit, a listing skips names with no log behind them, and later commits only refresh its place, in batches.
"""

import asyncio
import functools
import hashlib
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from cachetools import TTLCache
from redis import exceptions

from foldline.errors import SetupError, StoreError
from foldline.store import redis_scripts
from foldline.store.counters import Counters
from foldline.store.interface import FORMAT, Cursor, Key, Outcome, Page, Row, Write, check_format, now_ms
from foldline.store.redis_client import ScriptLane, connect, without_secrets
from foldline.store.redis_counters import RedisCounters

T = TypeVar("T")

_FORMAT_KEY = "foldline:format"
_NAMES_KEY = "foldline:names"  # Listed names in lexical order, to find a name's owners.
_REVIEWS_KEY = "foldline:reviews"  # Listed names, scored by when to see if their log is still there.
_STEP_S = 5
_BATCH_S = 1
_IN_FLIGHT_MS = 60_000  # A name that is this fresh may be ahead of its first commit.
_REMEDIES = {
    "AuthenticationError": "It refused the user or password in `store`.",
    "OutOfMemoryError": "It is full: raise its maxmemory, or delete conversations.",
    "DB index is out of range": "It has no database of the number in `store`.",
}


def _digest(*parts: str) -> str:
    """Names are hashed because braces in them would break Cluster's hash tags."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=16).hexdigest()


@functools.lru_cache(4096)
def _keys(key: Key) -> tuple[str, str]:
    tag = _digest(*key)
    return f"foldline:{{{tag}}}:log", f"foldline:{{{tag}}}:lease"


@functools.lru_cache(4096)
def _alias_keys(key: Key) -> tuple[str, str]:
    aliases = f"foldline:{{{_digest(key.space, key.owner)}}}:aliases"
    return aliases, f"{aliases}:{_digest(key.name)}"


@functools.lru_cache(4096)
def _account_key(account: str) -> str:
    """The counters' other keys begin with it."""
    return f"foldline:{{{_digest('account', account)}}}:holds"


def _listing(space: str, owner: str | None) -> str:
    return f"foldline:list:{space}" if owner is None else f"foldline:list:{space}:{_digest(owner)}"


def _member(key: Key) -> bytes:
    return msgspec.json.encode((key.space, key.name, key.owner))


def _key_of(member: bytes) -> Key:
    space, name, owner = msgspec.json.decode(member)
    return Key(space, owner, name)


class RedisStore:
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._lane = ScriptLane(self._redis)
        self.label = f"Redis at {without_secrets(url)}"
        self.counters: Counters = RedisCounters(self._redis, self._lane, self._reach, _account_key)
        self._checked = False
        script = self._redis.register_script
        self._open, self._read = script(redis_scripts.OPEN), script(redis_scripts.READ)
        self._commit, self._delete = script(redis_scripts.COMMIT), script(redis_scripts.DELETE)
        self._renew, self._release = script(redis_scripts.RENEW), script(redis_scripts.RELEASE)
        self._alias, self._unalias = script(redis_scripts.ALIAS), script(redis_scripts.UNALIAS)
        self._listed: TTLCache[Key, bool] = TTLCache(100_000, 3600)
        self._touched: dict[Key, tuple[int, int]] = {}
        self._batch: asyncio.Task[None] | None = None

    async def check(self) -> None:
        found = await self._reach(self._redis.get(_FORMAT_KEY))
        if found is None:
            await self._reach(self._redis.set(_FORMAT_KEY, FORMAT, nx=True))
        check_format(int(found or FORMAT), self.label)
        self._checked = True

    async def open(self, key: Key, cursor: Cursor, lease: bytes = b"", ttl_ms: int = 0) -> Page:
        await self._ready()
        length, stamp, follows, leased, *rest = await self._run(self._open, key, (*cursor, lease, ttl_ms))
        return Page(Cursor(length, stamp), bool(follows), bool(leased), rest[2:], *rest[:2])

    async def read(self, key: Key, cursor: Cursor, start: int, stop: int) -> list[bytes] | None:
        entries = await self._run(self._read, key, (*cursor, start, stop))
        return entries if isinstance(entries, list) else None

    async def commit(self, key: Key, cursor: Cursor, write: Write, lease: bytes = b"") -> Outcome:
        await self._ready()
        place = (now_ms(), write.ttl_ms)
        announce = write.listed and (cursor.length == 0 or key not in self._listed)
        if announce:
            await self._list({key: place})
        if write.aliases:  # They are in another slot too, and one that points at nothing does no harm.
            await self._reach(self._lane.run(self._alias, _alias_keys(key), (key.name, *write.aliases)))
        cover = b"" if write.cover is None else b"+" + write.cover
        start = 0 if write.restarts else cursor.length
        values = (*cursor, lease, write.stamp, write.ttl_ms, write.bookmark, write.state, cover, start, *write.entries)
        outcome = Outcome(await self._run(self._commit, key, values))
        if outcome is Outcome.DONE and announce:
            self._listed[key] = True
        elif outcome is Outcome.DONE and write.listed:
            self._touched[key] = place
            self._batch = self._batch or asyncio.create_task(self._list_soon())
        return outcome

    async def renew(self, key: Key, lease: bytes) -> None:
        await self._run(self._renew, key, (lease,))

    async def release(self, key: Key, lease: bytes) -> None:
        await self._run(self._release, key, (lease,))

    async def rows(self, space: str, owner: str | None, offset: int, limit: int) -> list[Row]:
        await self._ready()
        await self._list_touched()
        await self.sweep()
        rows: list[Row] = []
        while len(rows) < limit:
            last = offset + limit - len(rows) - 1
            members = await self._reach(self._redis.zrevrange(_listing(space, owner), offset, last, withscores=True))
            if not members:
                break
            keys = [_key_of(member) for member, _ in members]
            states = await self._ask_each(keys, "HGET", "state")
            rows += [Row(key, state) for key, state in zip(keys, states, strict=True) if state is not None]
            stale_before = now_ms() - _IN_FLIGHT_MS
            dead = [k for k, s, (_, at) in zip(keys, states, members, strict=True) if s is None and at < stale_before]
            await self._unlist(dead)
            offset += len(members) - len(dead)
        return rows

    async def owners(self, space: str, name: str) -> list[str]:
        await self._ready()
        prefix = _member(Key(space, "", name)).removesuffix(b'"]')
        members = await self._reach(self._redis.zrangebylex(_NAMES_KEY, b"[" + prefix, b"(" + prefix + b"\xff"))
        keys = [_key_of(member) for member in members]
        return [key.owner for key, exists in zip(keys, await self._ask_each(keys, "EXISTS"), strict=True) if exists]

    async def resolve(self, alias: Key) -> str | None:
        await self._ready()
        name = await self._reach(self._redis.hget(_alias_keys(alias._replace(name=""))[0], alias.name))
        return str(name.decode()) if name else None

    async def delete(self, key: Key, cursor: Cursor | None = None) -> bool:
        await self._ready()
        existed = await self._run(self._delete, key, (cursor.stamp if cursor else b"",))
        await self._unlist([key])
        return bool(existed)

    async def sweep(self) -> None:
        await self._ready()
        while due := await self._reach(self._redis.zrangebyscore(_REVIEWS_KEY, 0, now_ms(), start=0, num=200)):
            keys = [_key_of(member) for member in due]
            left_ms = dict(zip(keys, await self._ask_each(keys, "PTTL"), strict=True))
            await self._reach(self._redis.zrem(_REVIEWS_KEY, *due))
            if later := {_member(key): now_ms() + ms + 1 for key, ms in left_ms.items() if ms >= 0}:
                await self._reach(self._redis.zadd(_REVIEWS_KEY, later))
            await self._unlist([key for key, ms in left_ms.items() if ms == -2])

    async def hazards(self) -> list[str]:
        """From INFO, as hosted servers refuse CONFIG. On Cluster, that is one node's."""
        info = await self._reach(self._redis.info())
        found = []
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            found.append(
                "Redis may evict conversations and spend counters when it is full. Set maxmemory-policy noeviction."
            )
        if info.get("aof_enabled") == 0:
            found.append(
                "Redis does not persist each write, so a restart loses all since its last snapshot. Set appendonly yes."
            )
        return found

    async def close(self) -> None:
        if self._batch:
            self._batch.cancel()
        with suppress(StoreError):
            await self._list_touched()
        await self._lane.close()
        await self._redis.aclose()

    async def _ready(self) -> None:
        """Redis may have been down at the start; its format is checked before anything is read or written."""
        if not self._checked:
            try:
                await self.check()
            except SetupError as error:
                raise StoreError(str(error)) from error

    def _run(self, script: Any, key: Key, values: tuple[Any, ...]) -> Awaitable[Any]:
        return self._reach(self._lane.run(script, _keys(key), values))

    async def _reach(self, command: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(_STEP_S):
                return await command
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            # The error's own text may quote a command, and so a message.
            remedy = next(
                (words for sign, words in _REMEDIES.items() if sign in f"{type(error).__name__} {error}"),
                "Try again shortly.",
            )
            raise StoreError(f"The Redis store is not available ({type(error).__name__}). {remedy}") from error

    async def _ask_each(self, keys: list[Key], command: str, *values: str) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            pipeline.execute_command(command, _keys(key)[0], *values)
        return list(await self._reach(pipeline.execute()))

    async def _list(self, places: dict[Key, tuple[int, int]]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for key, (at_ms, ttl_ms) in places.items():
            for owner in (key.owner, None):
                pipeline.zadd(_listing(key.space, owner), {_member(key): at_ms})
            pipeline.zadd(_NAMES_KEY, {_member(key): 0})
            pipeline.zadd(_REVIEWS_KEY, {_member(key): at_ms + (ttl_ms or _IN_FLIGHT_MS)})
        await self._reach(pipeline.execute())

    async def _unlist(self, keys: list[Key]) -> None:
        if not keys:
            return
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            self._listed.pop(key, None)
            self._touched.pop(key, None)
            for listing in (_listing(key.space, key.owner), _listing(key.space, None), _NAMES_KEY, _REVIEWS_KEY):
                pipeline.zrem(listing, _member(key))
        await self._reach(pipeline.execute())
        # A log may have been made under one of these names since it was seen to be gone.
        back = [key for key, ms in zip(keys, await self._ask_each(keys, "PTTL"), strict=True) if ms != -2]
        await self._list(dict.fromkeys(back, (now_ms(), 0)))
        for key in set(keys).difference(back):
            await self._reach(self._lane.run(self._unalias, _alias_keys(key), (key.name,)))

    async def _list_touched(self) -> None:
        touched, self._touched = self._touched, {}
        await self._list(touched)

    async def _list_soon(self) -> None:
        await asyncio.sleep(_BATCH_S)
        self._batch = None
        with suppress(StoreError):  # Only their order is at stake.
            await self._list_touched()
