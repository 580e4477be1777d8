-- Commits a transaction, and replies 1. If the fences do not allow it, replies with their records.
--
-- KEYS: after FENCES, each key that is written.
-- ARGV: the commit's id, and the number of names. The names. For each, the head that its record must
-- have, and the one that it gets. Then the checks and the commands, each led by its length, which for
-- a check is 0. `writes.rs` derives the checks: if they pass, no command can fail.

local id, count = ARGV[1], tonumber(ARGV[2])

for index = 1, count do
  local name, head = ARGV[2 + index], ARGV[1 + count + 2 * index] .. HERE
  local record = call('HGET', FENCES, name) or ''
  if sub(record, 1, #head) ~= head then
    if sub(record, -16) ~= id then return records(3, 2 + count) end
    -- An earlier copy was applied. This write gives WAIT something to wait for.
    call('HSET', FENCES, name, record)
    return 1
  end
end

---Compares two integers exactly, although Lua's numbers keep 53 bits.
---@type fun(a: string, b: string): boolean
local function at_most(a, b)
  local x, y = tonumber(a), tonumber(b)
  if x ~= y or a == b then return x <= y end
  return (#a < #b or #a == #b and a < b) == (x > 0)
end

---What is wrong with a key, if anything.
---@param key string
---@param kind string The type that it must have if it exists, or `counter`, or `field` for one in a hash.
---@param field string
---@param least string The range that a counter must be in.
---@param most string
---@return string?
local function fault(key, kind, field, least, most)
  if kind == 'counter' or kind == 'field' then
    local value = kind == 'field' and call('HGET', key, field) or kind == 'counter' and call('GET', key) or '0'
    if value ~= '0' and not find(value, '^%-?[1-9]%d*$') then return 'is not an integer' end
    if not (at_most(least, value) and at_most(value, most)) then return 'would overflow' end
    return nil
  end
  local found = call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then return 'is a ' .. found .. ', and not a ' .. kind end
  if found == 'stream' then
    for _, value in ipairs(call('XINFO', 'STREAM', key)) do
      if type(value) == 'string' and find(value, '^18446744073709551615%-') then return 'has no ids left' end
    end
  end
end

local first, last = 3 + 3 * count, #ARGV
while ARGV[first] == '0' do
  local why = fault(unpack(ARGV, first + 1, first + 5))
  if why then return redis.error_reply('REFUSED the value at ' .. sub(ARGV[first + 1], 1, 100) .. ' ' .. why) end
  first = first + 6
end

local from = first
while from <= last do
  local to = from + ARGV[from]
  if not redis.acl_check_cmd(unpack(ARGV, from + 1, to)) then
    return redis.error_reply('NOPERM this user cannot run ' .. ARGV[from + 1] .. ' on ' .. sub(ARGV[from + 2], 1, 100))
  end
  from = to + 1
end

local tail = HERE .. ' ' .. id
for index = 1, count do
  call('HSET', FENCES, ARGV[2 + index], ARGV[2 + count + 2 * index] .. tail)
end

from = first
while from <= last do
  local to = from + ARGV[from]
  local reply = redis.pcall(unpack(ARGV, from + 1, to))
  if type(reply) == 'table' and reply.err then
    -- No known server gets here. The claim ends, and no second copy passes this for a commit.
    for index = 1, count do
      local revoked = number_of(ARGV[1 + count + 2 * index]) .. ' - 0 ' .. HERE .. ' 0000000000000000'
      call('HSET', FENCES, ARGV[2 + index], revoked)
    end
    return redis.error_reply('PARTIAL ' .. ARGV[from + 1] .. ' failed after its checks had passed: ' .. reply.err)
  end
  from = to + 1
end
return 1
