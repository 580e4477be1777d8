-- Ends a lease and removes a page of its entries. Without a lease in ARGV, takes an expired one.
-- Returns 1 if there may be more to do.

local dead = lease
if dead == '' then
  dead = call('ZRANGE', LEASES, '-inf', clock, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not dead then return 0 end
end
call('HDEL', LOCKS, DEADLINE .. dead)
deadlines[dead] = false

local page = call('HRANDFIELD', LEASE .. dead, 500, 'WITHVALUES')
---@type string[], string[]
local grants, names = {}, {}
for i = 1, #page, 2 do
  if page[i] ~= HOLDER then grants[#grants + 1], names[#names + 1] = page[i], page[i + 1] end
end
if names[1] then
  for i, held in ipairs(call('HMGET', LOCKS, unpack(names))) do
    release(names[i], held, grants[i], dead)
  end
  commit()
end
call('HDEL', LEASE .. dead, HOLDER, unpack(grants))

if call('HLEN', LEASE .. dead) > 0 then
  -- If the caller stops here, any other client finishes the job.
  call('ZADD', LEASES, 0, dead)
  return 1
end
call('ZREM', LEASES, dead)
return lease == '' and 1 or 0
