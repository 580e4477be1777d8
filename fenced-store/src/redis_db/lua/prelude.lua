-- The start of every script. `buffered/text.rs` describes a record.
--
-- Redis keeps the writes of a script that fails. So each script starts with a `#!lua` line, which
-- makes the server refuse it whole if it is full or takes no writes, and checks before it writes.

---@type string Hash: each name to its record, and FLOOR. No name contains NUL.
local FENCES = KEYS[1]
local FLOOR = '\0floor'

local call, find, sub = redis.call, string.find, string.sub

-- A replica would refuse a write, but answers a read from old data.
local info = call('INFO', 'replication')
if not find(info, 'role:master', 1, true) then
  return redis.error_reply('READONLY the server is a replica, and the guard needs the primary')
end

-- The incarnation. Redis draws a new replication id at each start and each promotion. It is read
-- here, and not once for a connection, since a connection outlives a demotion and a promotion.
local _, at = find(info, 'master_replid:', 1, true)
local HERE = sub(info, at + 1, at + 40)

---A record's format and number. Those of one format compare as text.
---@type fun(record: string): string
local function number_of(record) return sub(record, 1, 21) end

---What every script that is about some names replies: the incarnation, the floor and their records.
---@param first integer Where the names are in ARGV.
---@param last integer
---@return [string, (string|false)[]]
local function records(first, last) return { HERE, call('HMGET', FENCES, FLOOR, unpack(ARGV, first, last)) } end

