-- Carries out a batch of ops. Without contention, the number of commands does not depend on its size.
--
-- ARGV: the lease, one letter per op, the ops' names, the ops' grants. Once the lease has used a
-- label, each op's holder follows, which is empty for the lease's own.
-- Returns one word per op: `-` absent, `w` and the microseconds that the holder's lease has left,
-- or a token number.

if not remaining(lease) then return STALE end

local JOIN, CHECK, RELEASE = string.byte('jcr', 1, 3)
local ABSENT = '-'
local steps = ARGV[2]
local holders = ARGV[3 + 2 * #steps] and { unpack(ARGV, 3 + 2 * #steps) }
local entries = call('HMGET', LOCKS, unpack(ARGV, 3, 2 + #steps))

---@type string[], string[], string[]
local answers, added, dropped = {}, {}, {}

---@type string? All of a new holder's entry but the grant.
local tail

---@type fun(field: string, value: string)
local function add(field, value)
  local count = #added
  added[count + 1], added[count + 2] = field, value
end

---@type fun(entry: string): string
local function waiting(entry) return 'w' .. digits(remaining(lease_of(entry))) end

---@type fun(name: string, entry: string, grant: string)
local function enqueue(name, entry, grant)
  local newest = call('ZRANGE', QUEUE .. name, -1, -1, 'WITHSCORES')[2] or 0
  call('ZADD', QUEUE .. name, 'NX', digits(math.max(now, newest + 1)), grant .. lease)
  if not is_queued(entry) then write(name, sub(entry, 1, 64) .. QUEUED .. sub(entry, 66)) end
  add(grant, name)
end

---@type fun(name: string, entry: string|false|nil, grant: string): string
local function check(name, entry, grant)
  if entry and grant_of(entry) == grant then
    -- WAIT covers this connection's writes, and another connection may have made the grant.
    write(name, entry)
    return number_of(entry)
  end
  if entry and call('ZSCORE', QUEUE .. name, grant .. lease) then return waiting(entry) end
  dropped[#dropped + 1] = grant
  return ABSENT
end

for i = 1, #steps do
  local step, name, grant = string.byte(steps, i), ARGV[2 + i], ARGV[2 + #steps + i]
  local entry, answer = entries[i], ABSENT
  if step == RELEASE then
    release(name, entry, grant, lease)
    dropped[#dropped + 1] = grant
  else
    if entry and not remaining(lease_of(entry)) then entry = pass_on(name, entry) end
    if step == CHECK then
      answer = check(name, entry, grant)
    elseif not entry then
      tail = tail or lease .. ALONE .. stamp()
      write(name, grant .. tail)
      add(grant, name)
      answer = last
    elseif step == JOIN then
      enqueue(name, entry, grant)
      answer = waiting(entry)
    end
  end
  if holders and holders[i] ~= '' and answer ~= ABSENT then add(LABEL .. grant, holders[i]) end
  answers[i] = answer
end

for i = 1, holders and #dropped or 0 do dropped[#dropped + 1] = LABEL .. dropped[i] end

if added[1] then call('HSET', LEASE .. lease, unpack(added)) end
commit()
if dropped[1] then call('HDEL', LEASE .. lease, unpack(dropped)) end
return table.concat(answers, ' ')
