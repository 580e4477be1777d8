-- What the scripts share, after the header: leases, numbers and hand-offs.
--
-- Redis keeps the writes of a script that fails, so changes to LOCKS are gathered and made by
-- `commit`. A failure before then can cost a waiter its place, and never makes two holders.

---Lua's own conversion keeps 14 digits, and a time in microseconds has 16.
---@param micros number
---@return string
local function digits(micros) return string.format('%.0f', micros) end

---@type fun(entry: string): string
local function grant_of(entry) return sub(entry, 1, 32) end
---@type fun(entry: string): string
local function lease_of(entry) return sub(entry, 33, 64) end
---@type fun(held: string): boolean
local function is_queued(held) return sub(held, 65, 65) == QUEUED end
---@type fun(held: string): string
local function number_of(held) return sub(held, 82) end

---@type table<string, string|false>
local deadlines = { [lease] = header[3] }

---Whether the script deletes the deadlines that it finds have passed.
local tidies = true

---The microseconds that a lease has left, or nil if it is over.
---@param id string
---@return number?
local function remaining(id)
  if deadlines[id] == nil then deadlines[id] = call('HGET', LOCKS, DEADLINE .. id) end
  if not deadlines[id] then return nil end
  local left = deadlines[id] - now
  if left > 0 then return left end
  -- For good, even if the clock steps back.
  if tidies then call('HDEL', LOCKS, DEADLINE .. id) end
  deadlines[id] = false
end

local STALE = { err = 'STALE the lease has expired, or its keys were flushed or evicted' }

---@type string[], string[], string[]
local written, freed, news = {}, {}, {}

---@type fun(field: string, value: string)
local function write(field, value)
  local count = #written
  written[count + 1], written[count + 2] = field, value
end

---@type string?
local drawn

---The time and number that end a `held`. All grants of one call share them.
---@return string
local function stamp()
  if drawn then return drawn end
  if now > tonumber(last) then
    last = clock
    write(LAST, last)
  else
    -- Past 2^53 Lua can neither add one nor receive the sum as an integer.
    call('HINCRBY', LOCKS, LAST, 1)
    last = call('HGET', LOCKS, LAST)
  end
  drawn = granted_at .. last
  return drawn
end

---Passes a name whose holder is gone to its first live waiter, and returns the new `held`.
---@param name string
---@param held string
---@return string?
local function pass_on(name, held)
  while is_queued(held) do
    local entry = call('ZPOPMIN', QUEUE .. name)[1]
    if not entry then break end
    if remaining(lease_of(entry)) then
      local successor = entry .. QUEUED .. stamp()
      write(name, successor)
      news[#news + 1] = successor
      return successor
    end
  end
end

---Removes a grant of the lease `owner`, whether it holds, waits or is long gone.
---@param name string
---@param held string|false What LOCKS has for the name.
---@param grant string
---@param owner string
local function release(name, held, grant, owner)
  if not held or grant_of(held) ~= grant then
    call('ZREM', QUEUE .. name, grant .. owner)
  elseif not pass_on(name, held) then
    freed[#freed + 1] = name
  end
end

local function commit()
  if freed[1] then call('HDEL', LOCKS, unpack(freed)) end
  if written[1] then call('HSET', LOCKS, unpack(written)) end
  for _, held in ipairs(news) do
    redis.pcall('PUBLISH', LEASE .. lease_of(held), grant_of(held) .. ' ' .. number_of(held))
  end
end
