-- A short cut for the default policy, one sliding limit.

-- shortCut is advance for a record that has that window alone, with every other case
-- left out. It returns the new record, its head and the units in use, or nil if anything
-- is unusual or the cost does not fit.
local function shortCut(stored, size, count, cost, wall, pack, read, sub, entry, readEntry)
  local length, from, expired = #stored, HEAD_SIZE + 1, wall - size -- from is where the log starts
  if length < from - 1 then return nil end
  local format, id, written, unusual, shape, used, first, last, tail, prev, entries, n = read(SIMPLE_FORMAT, stored, 1)
  local plain = format == FORMAT_1 and unusual == 0 and shape == size * 256 + SLIDING and length + 1 == from + n
    and written <= wall and last <= written and last > expired and tail > 0 and used <= MAX_USED
    and (n > 0 and first <= prev and prev <= last and tail <= used or n == 0 and first == last and tail == used)

  if plain and first <= expired then -- slide
    local gap, units, after = readEntry(stored, from)
    while first <= expired and after <= length do
      from, used, entries = after, used - units, entries - 1
      gap, units, after = readEntry(stored, from)
      first = first + gap
    end
    n = length + 1 - from
    plain = first > expired and first <= prev and used >= tail and entries >= 0
  end
  if not plain or used + cost > count then return nil end

  local logged = '' -- hit
  if last ~= wall and not ((count > CELLS or entries >= CELLS - 1) and last * CELLS % size + (wall - last) * CELLS < size) then
    logged = entry(n > 0 and last - prev or 0, tail)
    prev, entries, tail = last, entries + 1, 0
  elseif n == 0 then
    first = wall
  end
  local head = pack(SIMPLE_FORMAT, format, id, wall, 0, shape, used + cost, first, wall, tail + cost, prev, entries, n + #logged)
  return head .. sub(stored, from) .. logged, head, used + cost
end

-- Most calls are uniform (uniform.go), and need none of the set-up that follows. At the
-- first request that the short cut cannot admit, the rest of the script takes over.
local admitted, members = 0, #ARGV - 1
if members > 0 then
  local figures = {read(members > 1 and '<' .. string.rep('I7I5I7', members) or '<I7I5I7', steps, UNIFORM_AT)}
  local earlier = members > 1 and {} -- the new records of a group's other members
  for k = 1, #keys do
    local member, record, head, used = k - admitted * members
    local cost, size, count = figures[3 * member - 2], figures[3 * member - 1], figures[3 * member]
    if cost > 0 and found[k] then record, head, used = shortCut(found[k], size, count, cost, wall, pack, read, sub, entry, readEntry) end
    if not record then break end
    if member < members then
      earlier[member] = record
    else
      for i = 1, members do call('SET', keys[k - members + i], i < members and earlier[i] or record, 'PX', ARGV[1 + i]) end
      if #keys == 1 and used + cost <= count then return head end
      admitted = admitted + 1
    end
  end
end
