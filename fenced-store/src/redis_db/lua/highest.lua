-- Reads one page of the fences. ARGV: the cursor. Replies with the next, the floor, and the page's
-- highest record with its name. A newer format sorts above all else, and so reaches the client.

local page = call('HSCAN', FENCES, ARGV[1], 'COUNT', 1000)
local fields, name, highest = page[2], false, false
for index = 1, #fields, 2 do
  local record = fields[index + 1]
  if fields[index] ~= FLOOR and (not highest or number_of(record) > number_of(highest)) then
    name, highest = fields[index], record
  end
end
return { page[1], call('HGET', FENCES, FLOOR), name, highest }
