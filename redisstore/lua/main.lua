-- The steps in turn, one write for each key that they changed, and the reply (reply.go)

local fresh, expected, firstStep = read('<I4I6I3', steps, 1)
if expected > 0 and math.abs(wall - expected) > MAX_CLOCK_GAP then return math.floor(wall) end

local changed, lives = {false}, {false} -- by the number of the key
local limitAt, algorithm, window, count -- the last policy of one limit
local at, other = firstStep + admitted * members * STEP_SIZE, nil
while at <= #steps do
  -- A Take, and those that belong with it, are charged in the hope that all pass.
  local after, passed, undo = at, 0, nil
  repeat
    local op, more, times, k, position, size, cost, lease, following = read(STEP_FORMAT, steps, after)
    if op ~= TAKE then break end
    local stored = changed[k] or found[k]
    if size == LIMIT_SIZE and position ~= limitAt then
      limitAt, algorithm, window, count = position, read('<I1I5I7', steps, position)
    end
    local record, life = position == limitAt and algorithm == SLIDING and stored
      and shortCut(stored, window, count, cost * times, wall, pack, read, sub, entry, readEntry), window
    if not record then
      local fits, windows
      record, life, fits, windows = advance(stored, steps, position, position + size, cost * times, lease,
        wall, fresh, pack, read, sub, entry, readEntry, rarely)
      if not fits or windows > MAX_WINDOWS then break end
    end
    if more > 0 then undo = {k, changed[k], lives[k], undo} else passed = times end
    changed[k], lives[k], after = record, life, following
  until more == 0

  if passed == 0 then
    while undo do
      changed[undo[1]], lives[undo[1]] = undo[2], undo[3]
      undo = undo[4]
    end
    if not other then
      DEFINE_OTHER
    end
    after, passed = other(at)
  end
  at, admitted = after, admitted + passed
end

local lastLife, lifeText
for k = 1, #keys do
  local record, life = changed[k], lives[k]
  if record then
    -- MGET shows a key of another type as missing. It is replaced, and reported as garbage.
    local otherType = false
    if life == 0 then
      otherType = call('DEL', keys[k]) == 1 and not found[k]
    elseif life == NEVER then
      call('SET', keys[k], record)
    else
      if life ~= lastLife then lastLife, lifeText = life, string.format('%d', life) end
      if found[k] or not call('SET', keys[k], record, 'PX', lifeText, 'NX') then
        otherType = not found[k]
        call('SET', keys[k], record, 'PX', lifeText)
      end
    end
    if otherType then found[k] = '' end
  end
end

local ending = pack(ENDING_FORMAT, wall, admitted)
-- One string costs much less than a table, but must not be taken for a head.
local only = #keys == 1 and found[1] ~= '' and (found[1] or '') .. ending
if only and #only ~= HEAD_SIZE then return only end
found[#keys + 1] = ending
return found
