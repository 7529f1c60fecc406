-- A record as tables, for the changes that are no charge (format.go). From here
-- to the end of other.lua, nothing is defined unless a step needs it.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local scale, rewrite, multiply = rarely(pack, read)

-- charge is advance for a policy as tables, or for none.
local function charge(stored, policy, cost, lease)
  local from, stop = policy and policy.at or 0, policy and policy.stop or 0
  return advance(stored, steps, from, stop, cost or 0, lease or 0, wall, fresh, pack, read, sub, entry, readEntry, rarely)
end

local policies = {}

local function readPolicy(at, stop)
  if policies[at] then return policies[at] end
  local policy = {at = at, stop = stop}
  while at < stop do
    local algorithm, size, count, capacity, after = read(LIMIT_FORMAT, steps, at)
    local limit = {algorithm = algorithm, size = size, count = count, capacity = capacity, lease = algorithm == IN_FLIGHT and capacity}
    if algorithm == CALENDAR then
      local earlier, expected, later
      limit.start, earlier, expected, later, after = read(PERIODS_FORMAT, steps, after)
      limit.finish = wall < earlier and earlier or wall < expected and expected or later
    end
    policy[#policy + 1], at = limit, after
  end
  policies[policy.at] = policy
  return policy
end

-- open returns the record of a key, or nil if that has a newer format. It
-- replaces garbage, and follows a clock that has stepped back.
local function open(k)
  local stored = changed[k] or found[k]
  local record, life = charge(stored)
  if not record then
    if #stored >= 3 and read('<I2', stored, 1) == MAGIC and stored:byte(3) > 1 then return nil end
    record, life = charge(false)
    changed[k], lives[k] = record, life
  elseif stored and read('<I6', record, OFFSET_AT) ~= read('<I6', stored, OFFSET_AT) then
    changed[k], lives[k] = record, life
  end
  return record
end

-- decode reads what advance has returned.
local function decode(record)
  local format, id, now, offset, hasStanding, at = read(HEADER_FORMAT, record, 1)
  local r = {id = id, now = now, offset = offset, strikes = 0, nextStrike = 0, streakEnd = 0, banEnd = 0, block = 0, demotionEnd = 0, share = 0}
  if hasStanding ~= 0 then
    r.strikes, r.nextStrike, r.streakEnd, r.banEnd, r.block, r.demotionEnd, r.share, at = read(STANDING_FORMAT, record, at)
  end
  r.boostEnd, r.boost, r.pauseEnd = 0, 0, 0
  if format == FORMAT_3 then r.boostEnd, r.boost, r.pauseEnd, at = read(ADJUSTMENTS_FORMAT, record, at) end
  while at <= #record do
    local algorithm, size, used, first, last, tail, prev, entries, n, logAt = read(WINDOW_FORMAT, record, at)
    at = logAt + (algorithm == IN_FLIGHT and used * PERMIT_SIZE or n)
    r[#r + 1] = {
      algorithm = algorithm, size = size, used = used, first = first, last = last,
      tail = tail, prev = prev, entries = entries, log = sub(record, logAt, at - 1),
    }
  end
  return r
end

local function inUse(w)
  return w.used > 0 or w.algorithm == CALENDAR and w.tail > 0
end

-- save makes r the record of a key.
local function save(k, r)
  local format, body = FORMAT_1, pack(STANDING_FORMAT, r.strikes, r.nextStrike, r.streakEnd, r.banEnd, r.block, r.demotionEnd, r.share)
  if r.boostEnd + r.pauseEnd > 0 then format, body = FORMAT_3, body .. pack(ADJUSTMENTS_FORMAT, r.boostEnd, r.boost, r.pauseEnd) end
  for _, w in ipairs(r) do
    if inUse(w) then
      if w.algorithm >= CALENDAR then format = max(format, FORMAT_2) end
      local n = w.algorithm == IN_FLIGHT and 0 or #w.log
      body = body .. pack(WINDOW_FORMAT, w.algorithm, w.size, w.used, w.first, w.last, w.tail, w.prev, w.entries, n) .. w.log
    end
  end
  changed[k], lives[k] = charge(pack(HEADER_FORMAT, format, r.id, r.now, r.offset, 1) .. body)
end

-- window returns the limit's window, which is empty if the record had none.
local function window(r, limit)
  local own, samePeriod
  for _, w in ipairs(r) do
    if w.size == limit.size and w.algorithm == limit.algorithm then
      if not limit.start or w.last == limit.start and inUse(w) then return w end
      own = own or w.last == limit.start and w
      samePeriod = samePeriod or w.prev == limit.finish and inUse(w) and w
    end
  end
  if samePeriod then return samePeriod end
  if not own then
    own = {algorithm = limit.algorithm, size = limit.size, used = 0, last = limit.start or 0, tail = 0, entries = 0, log = ''}
    r[#r + 1] = own
  end
  own.first, own.prev = r.now, limit.finish or 0
  return own
end

local function clear(w)
  w.used, w.tail = 0, 0
end

-- inForce returns a limit's count, or with bucketSize its capacity, under any boost and demotion.
local function inForce(r, limit, bucketSize)
  local n = bucketSize and limit.capacity or limit.count
  if r.boost > 0 then n = multiply(n, r.boost, limit.algorithm, bucketSize) end
  return r.demotionEnd > 0 and scale(n, r.share) or n
end

local function trim(r, policy)
  local windows, named = #r, {}
  for _, limit in ipairs(policy) do named[window(r, limit)] = true end
  for _, w in ipairs(r) do
    if windows > MAX_WINDOWS and w.algorithm ~= IN_FLIGHT and not named[w] then
      clear(w)
      windows = windows - 1
    end
  end
end
