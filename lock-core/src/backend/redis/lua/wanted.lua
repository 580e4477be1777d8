-- Finds the names that have a live waiter. ARGV: the lease, and the names.
-- Returns their places among the names, from 0.

if not remaining(lease) then return STALE end

---@param name string
---@return boolean
local function has_waiter(name)
  local from = 0
  repeat
    local page = call('ZRANGE', QUEUE .. name, from, from + 7)
    for _, entry in ipairs(page) do
      if remaining(lease_of(entry)) then return true end
    end
    from = from + 8
  until not page[1]
  return false
end

---@type integer[]
local places = {}
for first = 2, #ARGV, 1000 do
  local names = { unpack(ARGV, first, math.min(first + 999, #ARGV)) }
  for i, held in ipairs(call('HMGET', LOCKS, unpack(names))) do
    if held and is_queued(held) and has_waiter(names[i]) then places[#places + 1] = first + i - 3 end
  end
end
return places
