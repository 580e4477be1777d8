-- Lifts the last number to a floor and to the clock, and returns it. ARGV: no lease, the floor.

-- Compared as text, because neighbours above 2^53 are equal as Lua numbers.
for _, floor in ipairs({ ARGV[2], clock }) do
  if #floor > #last or (#floor == #last and floor > last) then last = floor end
end
call('HSET', LOCKS, FORMAT, '1', LAST, last)
return last
