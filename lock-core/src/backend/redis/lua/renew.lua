-- Extends a live lease. ARGV: the lease, its TTL in microseconds.

-- Without its own hash, a lease could no longer account for its entries.
if not remaining(lease) or not call('HGET', LEASE .. lease, HOLDER) then return STALE end

local deadline = digits(now + math.max(tonumber(ARGV[2]), remaining(lease)))
call('ZADD', LEASES, deadline, lease)
call('HSET', LOCKS, DEADLINE .. lease, deadline)
