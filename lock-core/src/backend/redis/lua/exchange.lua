-- Carries out a batch of ops. Without contention, the number of commands does not depend on its size.
--
-- ARGV: the lease, one letter per op, the ops' names, the ops' grants. Once the lease has used a
-- label, each op's holder follows, which is empty for the lease's own.
-- Returns one word per op: `-` absent, `w` and the microseconds that the holder's lease has left,
-- or a token number.

if not remaining(lease) then return STALE end

local holders = ARGV[3 + 2 * ops] and { unpack(ARGV, 3 + 2 * ops) }

---@type string[], string[], string[]
local answers, added, dropped = {}, {}, {}

---@type string? All of a new `held` but the grant id.
local tail

---@type fun(field: string, value: string)
local function add(field, value)
  local count = #added
  added[count + 1], added[count + 2] = field, value
end

---@type fun(held: string): string
local function waiting(held) return 'w' .. digits(remaining(lease_of(held))) end

---@type fun(name: string, held: string, grant: string)
local function enqueue(name, held, grant)
  local newest = call('ZRANGE', QUEUE .. name, -1, -1, 'WITHSCORES')[2] or 0
  call('ZADD', QUEUE .. name, 'NX', digits(math.max(now, newest + 1)), grant .. lease)
  if not is_queued(held) then write(name, sub(held, 1, 64) .. QUEUED .. sub(held, 66)) end
  add(grant, name)
end

---@type fun(name: string, held: string|false|nil, grant: string): string
local function check(name, held, grant)
  if held and grant_of(held) == grant then
    -- WAIT covers this connection's writes, and another connection may have made the grant.
    write(name, held)
    return number_of(held)
  end
  if held and call('ZSCORE', QUEUE .. name, grant .. lease) then return waiting(held) end
  dropped[#dropped + 1] = grant
  return ABSENT
end

for i = 1, ops do
  local action, name, grant = byte(ARGV[2], i), ARGV[2 + i], ARGV[2 + ops + i]
  local held, answer = header[3 + i], ABSENT
  if action == RELEASE then
    release(name, held, grant, lease)
    dropped[#dropped + 1] = grant
  else
    if held and not remaining(lease_of(held)) then held = pass_on(name, held) end
    if action == CHECK then
      answer = check(name, held, grant)
    elseif not held then
      tail = tail or lease .. ALONE .. stamp()
      write(name, grant .. tail)
      add(grant, name)
      answer = last
    elseif action == JOIN then
      enqueue(name, held, grant)
      answer = waiting(held)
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
