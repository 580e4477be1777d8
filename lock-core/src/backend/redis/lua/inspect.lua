-- Lists live entries. ARGV: no lease, a cursor, a prefix, and names to read in place of a scan.
-- Returns the next cursor and, joined by NUL, each entry's name, grant, number (empty for a
-- waiter), age in microseconds and holder.

local prefix = ARGV[3]
local cursor, page
if ARGV[4] then
  cursor, page = '0', {}
  for i, held in ipairs(call('HMGET', LOCKS, unpack(ARGV, 4))) do
    page[2 * i - 1], page[2 * i] = ARGV[3 + i], held
  end
else
  cursor, page = unpack(call('HSCAN', LOCKS, ARGV[2], 'COUNT', 500))
end

---@type string[], table<string, string>
local rows, holders = {}, {}

---@type fun(name: string, entry: string, number: string, since: string)
local function report(name, entry, number, since)
  local owner = lease_of(entry)
  if not remaining(owner) then return end
  holders[owner] = holders[owner] or call('HGET', LEASE .. owner, HOLDER) or '{}'
  local holder = call('HGET', LEASE .. owner, LABEL .. grant_of(entry)) or holders[owner]
  local age = digits(math.max(now - since, 0))
  rows[#rows + 1] = table.concat({ name, grant_of(entry), number, age, holder }, '\0')
end

for i = 1, #page, 2 do
  local name, held = page[i], page[i + 1]
  if held and string.byte(name) ~= 0 and sub(name, 1, #prefix) == prefix then
    report(name, held, number_of(held), sub(held, 66, 81))
    local queue = is_queued(held) and call('ZRANGE', QUEUE .. name, 0, -1, 'WITHSCORES') or {}
    for j = 1, #queue, 2 do report(name, queue[j], '', queue[j + 1]) end
  end
end
return { cursor, table.concat(rows, '\0') }
