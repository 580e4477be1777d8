-- Prunes one page of the fences. ARGV: the cursor, and the horizon in the form of a floor. Replies
-- with the next cursor and the number removed.

local page = call('HSCAN', FENCES, ARGV[1], 'COUNT', 500)
local fields, floor, names = page[2], call('HGET', FENCES, FLOOR) or '', {}
for index = 1, #fields, 2 do
  local number = number_of(fields[index + 1])
  if fields[index] ~= FLOOR and sub(number, 1, 2) == '1 ' and number <= ARGV[2] then
    names[#names + 1] = fields[index]
    if number > floor then floor = number end
  end
end

-- The floor first, in case this user may not delete.
if names[1] then call('HSET', FENCES, FLOOR, floor) end
for _, name in ipairs(names) do
  call('HDEL', FENCES, name)
end
return { page[1], #names }
