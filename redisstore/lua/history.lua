-- Stamps, refunded units and Restore (history.go, restore.go). A change is a number from 0 to 4.

local function stampWindow(r, change)
  return window(r, {algorithm = FIXED, size = STAMP_SIZE + change})
end

local function setStamp(r, change, at, finish)
  local w = stampWindow(r, change)
  w.used, w.first, w.last = at, 0, min(max(w.last, finish - w.size), r.now)
end

local function noteChange(r, change)
  local finish = max(r.banEnd, r.demotionEnd, r.boostEnd)
  for _, w in ipairs(r) do
    if w.algorithm == CALENDAR and inUse(w) then finish = max(finish, w.prev + r.offset) end
  end
  local life = min(max(finish - r.now, MIN_STAMP_LIFE), MAX_STAMP_LIFE)
  setStamp(r, change, max(r.now, stampWindow(r, change).used + 1), r.now + life)
end

-- periodWindows returns r's windows for the usage and the refunds of the period that w belongs to.
local function periodWindows(r, w)
  local size = w.size - w.size % 2
  return window(r, {algorithm = CALENDAR, size = size, start = w.last, finish = w.prev}),
    window(r, {algorithm = CALENDAR, size = size + 1, start = w.last, finish = w.prev})
end

local function noteRefund(r, from, units)
  local since = from.first
  local _, w = periodWindows(r, from)
  w.used, w.first = min(w.used + units, MAX_USED), min(w.first, since)
end

-- account returns the units charged, refunded and granted in a period, and since when.
local function account(usage, refunds)
  return min(usage.used + refunds.used, MAX_USED), refunds.used, usage.tail, min(usage.first, refunds.first)
end

local function restorePeriod(r, known, found, w)
  local theirCharged, theirRefunded, theirGranted, theirSince = account(periodWindows(known, w))
  local usage, refunds = periodWindows(r, w)
  local ourCharged, ourRefunded, ourGranted, ourSince = account(usage, refunds)
  local charged, refunded, granted = max(ourCharged, theirCharged), max(ourRefunded, theirRefunded), max(ourGranted, theirGranted)
  local isLater = ourCharged + ourGranted == 0 or ourSince > found
  if isLater then
    charged, refunded = min(ourCharged + theirCharged, MAX_USED), min(ourRefunded + theirRefunded, MAX_USED)
    granted = min(ourGranted + theirGranted, MAX_COUNT)
  end
  if usage.prev ~= w.prev or charged == ourCharged and refunded == ourRefunded and granted == ourGranted then return end
  if isLater then r.id = known.id end
  usage.used, usage.tail, usage.first = charged - refunded, granted, min(ourSince, theirSince)
  refunds.used, refunds.first = refunded, min(ourSince, theirSince)
end

local function catchUp(r, own, other)
  for _, w in ipairs(r) do
    if w.algorithm == CALENDAR then
      if other[WAS_RESET] > own[WAS_RESET] and w.first <= other[WAS_RESET] then clear(w) end
      if other[REVOKED] > own[REVOKED] and w.first <= other[REVOKED] then w.tail = 0 end
    end
  end
end

local function noteRestored(r)
  setStamp(r, RESTORED, max(r.now, stampWindow(r, RESTORED).used + 1), r.now + MIN_STAMP_LIFE)
end

local function restore(r, data)
  local loaded = charge(data)
  if not loaded then return end
  local _, _, found, offset = read(HEADER_FORMAT, data, 1)
  local known, shift, ours, theirs = decode(loaded), r.offset - offset, {}, {}
  for change = 0, RESTORED - 1 do
    local w = stampWindow(known, change)
    ours[change], theirs[change] = stampWindow(r, change).used, w.used
    if w.used > ours[change] then setStamp(r, change, w.used, w.last + w.size + shift) end
  end

  if theirs[JUDGED] > ours[JUDGED] then pardon(r) end
  if theirs[JUDGED] >= ours[JUDGED] then
    if known.banEnd > 0 then ban(r, known.banEnd == NEVER and NEVER or known.banEnd + shift, known.block ~= 0) end
    if known.demotionEnd > 0 then demote(r, known.demotionEnd == NEVER and NEVER or known.demotionEnd + shift, known.share) end
  end

  if theirs[BOOSTED] > ours[BOOSTED] or theirs[BOOSTED] == ours[BOOSTED] and r.boost == 0 then
    r.boostEnd, r.boost = known.boost > 0 and r.now + known.boostEnd - known.now or 0, known.boost
  end

  if theirs[WAS_RESET] > ours[WAS_RESET] then r.id = known.id end
  catchUp(r, ours, theirs)
  catchUp(known, theirs, ours)
  for i = 1, #known do
    if known[i].algorithm == CALENDAR and inUse(known[i]) then restorePeriod(r, known, found, known[i]) end
  end
end
