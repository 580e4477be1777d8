-- Removes an entry of any lease. ARGV: no lease, the name, the grant. Returns 1 if it was live.

local name, grant = ARGV[2], ARGV[3]
local entry = call('HGET', LOCKS, name)
if not entry then return 0 end

---@return string?
local function find_owner()
  if grant_of(entry) == grant then return lease_of(entry) end
  for _, ticket in ipairs(call('ZRANGE', QUEUE .. name, 0, -1)) do
    if grant_of(ticket) == grant then return lease_of(ticket) end
  end
end

local owner = find_owner()
if not owner or not remaining(owner) then return 0 end

release(name, entry, grant, owner)
redis.pcall('PUBLISH', LEASE .. owner, grant)
commit()
call('HDEL', LEASE .. owner, grant, LABEL .. grant)
return 1
