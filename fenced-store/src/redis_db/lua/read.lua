-- Runs a command that writes nothing. ARGV: the number of names, the names, and the command, if any.

local count = tonumber(ARGV[1])
local reply = records(2, count + 1)
local value = #ARGV > count + 1 and redis.pcall(unpack(ARGV, count + 2))
if type(value) == 'table' and value.err then return redis.error_reply('REFUSED ' .. value.err) end
return { reply, value }
