-- Starts a lease. ARGV: the lease, its TTL in microseconds, its holder, and 1 if the
-- client may wait for replicas.

-- A missing privilege should show now, and not halfway through a release.
for _, command in ipairs({
  { 'HGET', LOCKS, 0 }, { 'HDEL', LOCKS, 0 }, { 'HINCRBY', LOCKS, 0, 0 }, { 'HSCAN', LOCKS, 0 },
  { 'HRANDFIELD', LEASE }, { 'ZADD', QUEUE, 0, 0 }, { 'ZREM', QUEUE, 0 }, { 'ZPOPMIN', QUEUE },
  { 'ZSCORE', QUEUE, 0 }, { 'ZRANGE', QUEUE, 0, 0 }, { 'PUBLISH', LEASE, 0 },
}) do
  if not redis.acl_check_cmd(unpack(command)) then
    return redis.error_reply('NOPERM this user may not run ' .. command[1] .. ' on the locks')
  end
end

-- The check raises an error if the server has no such command.
if ARGV[4] == '1' and select(2, pcall(redis.acl_check_cmd, 'WAIT', 0, 0)) ~= true then
  return redis.error_reply('NOPERM this user cannot run WAIT: allow it, or put replicas=0 in the'
    .. ' URL to do without replication')
end

local deadline = digits(now + ARGV[2])
call('ZADD', LEASES, deadline, lease)
call('HSET', LEASE .. lease, HOLDER, ARGV[3])
call('HSET', LOCKS, FORMAT, '1', DEADLINE .. lease, deadline)
