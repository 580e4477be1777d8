-- Replies with the commands that the guard needs and this user cannot run. ARGV: 1 if the client may
-- wait for replicas.

local needed = {
  { 'HGET', FENCES, 0 }, { 'HMGET', FENCES, 0 }, { 'HSET', FENCES, 0, 0 }, { 'HDEL', FENCES, 0 },
  { 'HSCAN', FENCES, 0 }, { 'HEXISTS', FENCES, 0 }, { 'HLEN', FENCES }, { 'TYPE', FENCES },
  ARGV[1] == '1' and { 'WAIT', 0, 0 } or nil,
}
local missing = {}
for _, command in ipairs(needed) do
  -- The check raises an error if the server has no such command.
  if select(2, pcall(redis.acl_check_cmd, unpack(command))) ~= true then missing[#missing + 1] = command[1] end
end
return missing
