-- Strikes and penalties (standing.go)

local function pardon(r)
  r.strikes, r.nextStrike, r.streakEnd, r.banEnd, r.block, r.demotionEnd, r.share = 0, 0, 0, 0, 0, 0, 0
end

local function ban(r, finish, isBlock)
  if finish <= r.banEnd then return end
  r.banEnd, r.block = finish, isBlock and 1 or 0
  if r.strikes > 0 and finish > r.nextStrike then
    r.streakEnd = min(r.streakEnd + finish - r.nextStrike, NEVER)
    r.nextStrike = finish
  end
end

local function demote(r, finish, share)
  r.share = r.demotionEnd > 0 and min(share, r.share) or share
  r.demotionEnd = max(finish, r.demotionEnd)
end

local function strike(r, penalties, period, at)
  r.nextStrike = r.strikes == 0 and r.now + period or r.streakEnd
  r.streakEnd = min(r.nextStrike + period, NEVER)
  r.strikes = min(r.strikes + 1, MAX_UINT32)

  for i = penalties, 1, -1 do
    local threshold, duration, share = read('<I4I6I3', steps, at + PENALTY_SIZE * (i - 1))
    if threshold <= r.strikes then
      local finish = min(r.now + duration, NEVER)
      if share == 0 then return ban(r, finish, threshold == 1) end
      return demote(r, finish, share)
    end
  end
end

-- refuse reports whether the refusal has changed the record.
local function refuse(r, policy, earnsStrike)
  local penalties, period, at = read('<I1I6', steps, policy.stop)
  local differs = earnsStrike and penalties > 0
  if differs then strike(r, penalties, period, at) end
  for _, limit in ipairs(policy) do
    if limit.algorithm == BUCKET then
      local w, rate = window(r, limit), inForce(r, limit)
      if w.used > 0 and rate > 0 and w.tail ~= rate then w.tail, differs = rate, true end
    end
  end
  return differs
end
