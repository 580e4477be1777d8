-- The start of every script: the stored format, and what the server has just now.
-- `scripts.rs` has set `ops` to the number of names that ARGV has from its third place on.

---@type string Hash: each held name to its grant, and the fields below. No name contains NUL.
local LOCKS = KEYS[1]
local FORMAT, LAST, DEADLINE = '\0format', '\0last', '\0lease:'

---@type string Sorted set: leases by deadline, for finding the dead ones.
local LEASES = KEYS[2]

---@type string Plus a lease id, a hash: each of its grants to a name, and HOLDER. Also its channel.
local LEASE = KEYS[3]
local HOLDER = 'holder'

---@type string Plus a grant, a field of LEASE: the holder of an entry that has a label of its own.
---A script that takes the field for a grant finds no entry, and a sweep deletes it with the rest.
local LABEL = 'label:'

---@type string Plus a name, a sorted set: the entries that wait for it, by time of arrival.
local QUEUE = KEYS[4]

---@type string The lease that the script is about, or the empty string.
local lease = ARGV[1]

local call, sub, byte = redis.call, string.sub, string.byte

-- An entry is a grant id and a lease id, 32 hex digits each. What LOCKS has for a name is called
-- `held` here: the holder's entry, a mark, the time of the grant in 16 digits, and its number.
local ALONE, QUEUED = '-', '+'

-- The letters of actions, and the answer for an entry that does not exist.
local JOIN, CHECK, RELEASE = byte('jcr', 1, 3)
local ABSENT = '-'

---@type (string|false)[] Three fields, and then each op's `held`.
local header = call('HMGET', LOCKS, FORMAT, LAST, DEADLINE .. lease, unpack(ARGV, 3, 2 + ops))
if header[1] and header[1] ~= '1' then
  return redis.error_reply('FORMAT the locks are stored in format ' .. header[1]
    .. ', and this version of Fenced reads format 1: upgrade it')
end
local last = header[2] or '0'

-- The time in microseconds: as digits, as a number, and as a `held` has it.
local time = call('TIME')
local clock = time[1] .. sub('00000' .. time[2], -6)
local now, granted_at = tonumber(clock), sub('000000000' .. clock, -16)

