"""Counters on Redis. An account's keys share a hash tag, so on Cluster too one script sees them all."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from cachetools import TTLCache

from foldline.store.counters import HOLD_MS, MINUTE_MS, SETTLED_MS, Grant, Hold, Refusal, Tally
from foldline.store.redis_client import ScriptLane

_ACCOUNTS_KEY = "foldline:accounts"

# KEYS[1] is the hash of holds, and the other keys begin with it. Rows are MessagePack; Lua's numbers are exact to 2^53.
_SHARED = f"""
local holds = KEYS[1]
local due, held, books = holds .. ':due', holds .. ':held', holds .. ':books'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function row(book, name)
  local packed = redis.call('HGET', holds .. ':book:' .. book, name)
  return packed and cmsgpack.unpack(packed)
end

local function add(book, name, amounts)
  local totals = row(book, name)
  if not totals then
    totals = {{}}
    redis.call('ZADD', books, 0, book)
  end
  for i, amount in ipairs(amounts) do totals[i] = (totals[i] or 0) + amount end
  redis.call('HSET', holds .. ':book:' .. book, name, cmsgpack.pack(totals))
  return totals[1]
end

local function change_held(limits, amount)
  for _, limit in ipairs(limits) do
    local field = limit[1] .. ' ' .. limit[2]
    if redis.call('HINCRBY', held, field, string.format('%d', amount + 0)) == 0 then redis.call('HDEL', held, field) end
  end
end

-- A stored hold is its amount, its limits and its counters.
local function release(id)
  local packed = redis.call('HGET', holds, id)
  if not packed then return nil end
  local hold = cmsgpack.unpack(packed)
  redis.call('HDEL', holds, id)
  redis.call('ZREM', due, id)
  change_held(hold[2], -hold[1])
  return hold, packed
end

local function settle_lapsed()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, 0, now, 'LIMIT', 0, 500)) do
    local hold, packed = release(id)
    for _, counter in ipairs(hold[3]) do add(counter[1], counter[2], {{hold[1]}}) end
    redis.call('SET', holds .. ':ended:' .. id, packed, 'PX', {SETTLED_MS})
  end
end
"""
_RESERVE = f"""{_SHARED}
local id, most, decent, least, limits, counters = unpack(cmsgpack.unpack(ARGV[1]))
settle_lapsed()
local packed = redis.call('HGET', holds, id)
if packed then return {{0, cmsgpack.unpack(packed)[1]}} end
if redis.call('EXISTS', holds .. ':ended:' .. id) == 1 then return {{{Refusal.BUSY}, 0}} end
local left, free, tightest = math.huge, math.huge, 0
for i, limit in ipairs(limits) do
  local rest = limit[3] - (row(limit[1], limit[2]) or {{0}})[1]
  if rest < left then left, tightest = rest, i - 1 end
  free = math.min(free, rest - (redis.call('HGET', held, limit[1] .. ' ' .. limit[2]) or 0))
end
if left < least then return {{{Refusal.FULL}, tightest}} end
if free < math.min(decent, left) then return {{{Refusal.BUSY}, 0}} end
local amount = most <= free and most or math.min(free, math.max(decent, math.floor(free / 2)))
redis.call('HSET', holds, id, cmsgpack.pack({{amount, limits, counters}}))
redis.call('ZADD', due, now + {HOLD_MS}, id)
change_held(limits, amount)
return {{0, amount}}
"""
_SETTLE = f"""{_SHARED}
local ended, totals = holds .. ':ended:' .. ARGV[1], {{}}
if not release(ARGV[1]) then
  local lapsed = redis.call('GET', ended)
  if lapsed == '' then return totals end
  if lapsed then
    local hold = cmsgpack.unpack(lapsed)
    for _, counter in ipairs(hold[3]) do add(counter[1], counter[2], {{-hold[1]}}) end
  end
end
redis.call('SET', ended, '', 'PX', {SETTLED_MS})
for i, tally in ipairs(cmsgpack.unpack(ARGV[2])) do totals[i] = add(unpack(tally)) end
return totals
"""
_RENEW = f"""{_SHARED}
for _, id in ipairs(ARGV) do redis.call('ZADD', due, 'XX', now + {HOLD_MS}, id) end
settle_lapsed()
"""
_COUNT = f"""
local rate = KEYS[1] .. ':rate'
local count = redis.call('INCR', rate)
if count == 1 then redis.call('PEXPIRE', rate, {MINUTE_MS}) end
return {{count, redis.call('PTTL', rate)}}
"""
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(tuple[int, ...]).decode


class RedisCounters:
    def __init__(
        self,
        redis: Any,
        lane: ScriptLane,
        reach: Callable[[Awaitable[Any]], Awaitable[Any]],
        key_of: Callable[[str], str],
    ) -> None:
        """`key_of` gives an account's first key."""
        self._redis, self._lane, self._reach, self._key_of = redis, lane, reach, key_of
        self._reserve, self._settle = redis.register_script(_RESERVE), redis.register_script(_SETTLE)
        self._renew, self._count = redis.register_script(_RENEW), redis.register_script(_COUNT)
        self._listed: TTLCache[str, bool] = TTLCache(100_000, 60)

    async def reserve(self, account: str, hold: Hold) -> Grant:
        refusal, amount = await self._run(self._reserve, account, _encode(hold))
        return Grant(Refusal(refusal), amount)

    async def settle(self, account: str, hold_id: str, tallies: list[Tally]) -> list[int]:
        return list(await self._run(self._settle, account, hold_id, _encode(tallies)))

    async def renew(self, account: str, hold_ids: list[str]) -> None:
        await self._run(self._renew, account, *hold_ids)

    async def count_request(self, account: str) -> tuple[int, int]:
        count, left_ms = await self._run(self._count, account)
        return count, left_ms

    async def read(self, account: str, first_book: str, last_book: str) -> list[Tally]:
        key, rows = self._key_of(account), dict[tuple[str, str], tuple[int, ...]]()
        await self._reach(self._lane.run(self._renew, (key,), ()))
        for book in await self._reach(self._redis.zrangebylex(f"{key}:books", f"[{first_book}", f"[{last_book}")):
            cursor = None
            while cursor != 0:
                cursor, found = await self._reach(
                    self._redis.hscan(f"{key}:book:{book.decode()}", cursor or 0, count=1000)
                )
                rows |= {(book.decode(), name.decode()): _decode(packed) for name, packed in found.items()}
        return [Tally(*counter, amounts) for counter, amounts in rows.items()]

    async def accounts(self) -> list[str]:
        return [account.decode() for account in await self._reach(self._redis.smembers(_ACCOUNTS_KEY))]

    async def _run(self, script: Any, account: str, *values: object) -> Any:
        if account not in self._listed:
            await self._reach(self._redis.sadd(_ACCOUNTS_KEY, account))
            self._listed[account] = True
        return await self._reach(self._lane.run(script, (self._key_of(account),), values))
