-- Makes each move that its fence admits. ARGV: the names, then for each the head of its new record.

local count = #ARGV / 2
local reply = records(1, count)
local stored = reply[2]
for _, record in ipairs(stored) do
  -- The client says what is wrong with it.
  if record and sub(record, 1, 2) ~= '1 ' then return reply end
end

---@type fun(record: string): string
local function grant_of(record) return string.match(record, '^%S+ %S+ (%S+)') end

for index = 1, count do
  local record, head = stored[index + 1], ARGV[count + index]
  local number, next_number = number_of(record or stored[1] or ''), number_of(head)
  if next_number > number or record and next_number == number and grant_of(head) == '-' then
    -- The id of the last commit stays, for a holder that has yet to hear of its fate.
    record = head .. HERE .. ' ' .. (record and sub(record, -16) or '0000000000000000')
  end
  -- Even if it is unchanged. A claim that is sent again has to wait for the replicas too.
  if record then call('HSET', FENCES, ARGV[index], record) end
  stored[index + 1] = record
end
return reply
