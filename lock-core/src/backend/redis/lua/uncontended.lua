-- Answers an exchange that only takes free names and releases names that no one has waited for.
-- It runs before the prelude, whose functions cost as much to create as all of this does.
--
-- It assumes a live lease, a clock that is past the last number, and no labels. If any of that is
-- false, or any op is of another kind, it writes nothing and `exchange.lua` does the work.

if header[3] and tonumber(header[3]) > now and now > tonumber(last) and not ARGV[3 + 2 * ops] then
  local args, find, alone = ARGV, string.find, byte(ALONE)
  local tail = lease .. ALONE .. granted_at .. clock
  ---@type string[], string[], string[], string[], string[]
  local answers, added, written, freed, dropped = {}, {}, {}, {}, {}
  local taken, released = 0, 0

  for i = 1, ops do
    local action, name, grant, held = byte(args[2], i), args[2 + i], args[2 + ops + i], header[3 + i]
    if action == RELEASE then
      if not held or byte(held, 65) ~= alone or find(held, grant, 1, true) ~= 1 then break end
      released = released + 1
      freed[released], dropped[released], answers[i] = name, grant, ABSENT
    else
      if held or action == CHECK then break end
      added[taken + 1], added[taken + 2] = grant, name
      written[taken + 1], written[taken + 2] = name, grant .. tail
      taken, answers[i] = taken + 2, clock
    end
  end

  if answers[ops] then
    local own = LEASE .. lease
    if taken > 0 then
      call('HSET', own, unpack(added))
      call('HSET', LOCKS, LAST, clock, unpack(written))
    end
    if released > 0 then
      call('HDEL', LOCKS, unpack(freed))
      call('HDEL', own, unpack(dropped))
    end
    return table.concat(answers, ' ')
  end
end

