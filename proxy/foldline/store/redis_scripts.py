"""The Lua that makes each step on Redis atomic. Each script is safe to run twice.

KEYS[1] is the log: one hash, so that expiry and eviction take all of it or none. Its entries are in the fields
"0", "1" and so on, each behind its commit's stamp. KEYS[2] is the lease.
"""

from foldline.store.interface import LEASE_MS, STAMP_BYTES

_SHARED = f"""
local log, lease = KEYS[1], KEYS[2]
local top = redis.call('HMGET', log, 'length', 'stamp')
local length, stamp = tonumber(top[1]) or 0, top[2] or ''

local function stamp_at(position)
  if position >= length then return nil end
  if position == length - 1 then return stamp end
  return string.sub(redis.call('HGET', log, position), 1, {STAMP_BYTES})
end

local function follows(seen, seen_stamp)
  return seen == 0 or stamp_at(seen - 1) == seen_stamp
end

local function add_entries(reply, start, stop)
  for position = start, math.min(stop, length) - 1 do
    reply[#reply + 1] = string.sub(redis.call('HGET', log, position), {STAMP_BYTES + 1})
  end
  return reply
end

local function keep_for(ms)
  local left = redis.call('PTTL', log)
  if left >= 0 and left < tonumber(ms) then redis.call('PEXPIRE', log, ms) end
end

local function hold(token)
  redis.call('SET', lease, token, 'PX', {LEASE_MS})
  keep_for({LEASE_MS})
end
"""

# -> length, stamp, follows, leased [, state, cover, entries...]
OPEN = (
    _SHARED
    + """
local seen, seen_stamp, token, ttl = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
if ttl ~= '0' then keep_for(ttl) end
local leased = 0
if token ~= '' and (redis.call('GET', lease) or token) == token then
  hold(token)
  leased = 1
end
local same = follows(seen, seen_stamp)
local reply = {length, stamp, same and 1 or 0, leased}
if length == 0 or (same and seen == length) then return reply end
local rest = redis.call('HMGET', log, 'state', 'cover', 'bookmark')
reply[5], reply[6] = rest[1], rest[2] or ''
return add_entries(reply, (same and seen > 0) and seen or tonumber(rest[3]), length)
"""
)

READ = (
    _SHARED
    + """
if length == 0 or not follows(tonumber(ARGV[1]), ARGV[2]) then return 0 end
return add_entries({}, tonumber(ARGV[3]), tonumber(ARGV[4]))
"""
)

# -> an Outcome. ARGV[8] is the cover behind one byte, or empty to keep it; the entries follow their first position.
COMMIT = (
    _SHARED
    + """
local seen, seen_stamp, token, mine, ttl = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local start = tonumber(ARGV[9])
if stamp_at(start) == mine then return 0 end
local moved = seen ~= length or seen_stamp ~= stamp
local holder = token ~= '' and redis.call('GET', lease)
if token ~= '' and holder ~= token and (holder or moved) then return 2 end
if moved then return 1 end
if start < seen then redis.call('UNLINK', log) end
for i = 10, #ARGV do redis.call('HSET', log, start + i - 10, mine .. ARGV[i]) end
if ARGV[8] ~= '' then redis.call('HSET', log, 'cover', string.sub(ARGV[8], 2)) end
redis.call('HSET', log, 'length', start + #ARGV - 9, 'stamp', mine, 'bookmark', ARGV[6], 'state', ARGV[7])
if ttl == '0' then redis.call('PERSIST', log) else redis.call('PEXPIRE', log, ttl) end
if holder then redis.call('DEL', lease) end
return 0
"""
)

DELETE = _SHARED + "if ARGV[1] == '' or ARGV[1] == stamp then return redis.call('UNLINK', log) end"

RENEW = _SHARED + "if redis.call('GET', lease) == ARGV[1] then hold(ARGV[1]) end"

RELEASE = "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end"

# In these two, KEYS[1] is an owner's hash from alias to name, and KEYS[2] the aliases of the log named ARGV[1].
ALIAS = "for i = 2, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], ARGV[1]) redis.call('SADD', KEYS[2], ARGV[i]) end"

UNALIAS = """
for _, alias in ipairs(redis.call('SMEMBERS', KEYS[2])) do
  if redis.call('HGET', KEYS[1], alias) == ARGV[1] then redis.call('HDEL', KEYS[1], alias) end
end
redis.call('UNLINK', KEYS[2])
"""
