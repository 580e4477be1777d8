-- Removes an entry of any lease. ARGV: no lease, the name, the grant. Returns 1 if it was live.

local name, grant = ARGV[2], ARGV[3]
local held = call('HGET', LOCKS, name)
if not held then return 0 end

---@return string?
local function find_owner()
  if grant_of(held) == grant then return lease_of(held) end
  for _, entry in ipairs(call('ZRANGE', QUEUE .. name, 0, -1)) do
    if grant_of(entry) == grant then return lease_of(entry) end
  end
end

local owner = find_owner()
if not owner or not remaining(owner) then return 0 end

release(name, held, grant, owner)
redis.pcall('PUBLISH', LEASE .. owner, grant)
commit()
call('HDEL', LEASE .. owner, grant, LABEL .. grant)
return 1
