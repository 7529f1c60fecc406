-- Pauses (adjustments.go) and grants (calendar.go)

local function pause(r, policy, length)
  r.pauseEnd = max(r.pauseEnd, r.now + length)
  for _, limit in ipairs(policy) do
    local rate = inForce(r, limit)
    if limit.algorithm == BUCKET and rate > 0 then
      local w = window(r, limit)
      local allButOne = (inForce(r, limit, w.size) - 1) * w.size
      w.used = max(w.used, allButOne + min(r.pauseEnd - r.now, floor(MAX_BUCKET / rate)) * rate)
      w.last, w.tail = r.now, rate
    end
  end
end

local function resume(r)
  local left = max(r.pauseEnd - r.now, 0)
  r.pauseEnd = 0
  for _, w in ipairs(r) do
    if w.algorithm == BUCKET then w.used = w.used - min(min(left, floor(MAX_BUCKET / w.tail)) * w.tail, w.used) end
  end
end

local function grant(r, policy, units)
  for _, limit in ipairs(policy) do
    local w = window(r, limit)
    if w.algorithm == CALENDAR then w.tail = min(max(w.tail + units, 0), MAX_COUNT) end
  end
end

local function hasExpectedGrant(r, policy, expected)
  local longest
  for _, limit in ipairs(policy) do
    if limit.algorithm == CALENDAR and (not longest or limit.size > longest.size) then longest = limit end
  end
  return longest and window(r, longest).tail == expected
end
