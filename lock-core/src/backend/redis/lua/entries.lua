-- Lists a page of a lease's entries. ARGV: the lease, a cursor.
-- Returns the next cursor, and a grant and a name for each entry, joined by NUL.

if not remaining(lease) then return STALE end

local cursor, page = unpack(call('HSCAN', LEASE .. lease, ARGV[2], 'COUNT', 500))
---@type string[], string[]
local names, fields = {}, {}
for i = 2, #page, 2 do names[i / 2] = page[i] end

-- The lease's own list is not proof: a queue can be evicted, or a lock deleted by hand.
for i, held in ipairs(names[1] and call('HMGET', LOCKS, unpack(names)) or {}) do
  local grant, name = page[2 * i - 1], names[i]
  if held and (grant_of(held) == grant or call('ZSCORE', QUEUE .. name, grant .. lease)) then
    fields[#fields + 1] = grant .. '\0' .. name
  end
end
return { cursor, table.concat(fields, '\0') }
