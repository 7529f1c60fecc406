-- Every step but a Take that passes (record.go, together.go)

local function keep(k, policy, record, life, windows)
  changed[k], lives[k] = record, life
  if windows > MAX_WINDOWS then
    local r = decode(record)
    trim(r, policy)
    save(k, r)
  end
end

-- takeOnce decides one request, and reports whether it passed.
local function takeOnce(members)
  local allFit = true
  for _, m in ipairs(members) do
    m.record, m.life, m.fits, m.windows, m.earnsStrike = charge(changed[m.k] or found[m.k], m.policy, m.cost, m.lease)
    allFit = allFit and m.fits
  end
  for _, m in ipairs(members) do
    if allFit then
      keep(m.k, m.policy, m.record, m.life, m.windows)
    elseif not m.fits then
      local r = decode(open(m.k))
      if refuse(r, m.policy, m.earnsStrike) then save(m.k, r) end
    end
  end
  return allFit
end

-- takeSlowly is take for any records, and with any outcome.
local function takeSlowly(at)
  local members, readable, repeats = {}, true, 0
  repeat
    local _, more, times, k, position, size, cost, lease, after = read(STEP_FORMAT, steps, at)
    members[#members + 1] = {k = k, policy = readPolicy(position, position + size), cost = cost, lease = lease}
    at, repeats, readable = after, times, open(k) and readable
  until more == 0
  local admitted = 0
  while readable and admitted < repeats and takeOnce(members) do admitted = admitted + 1 end
  return at, admitted
end

-- amend changes r. Anything more that the operation needs is in steps, from at to stop.
local function amend(r, op, history, policy, amount, at, stop)
  if history then
    if op == RESET then noteChange(r, WAS_RESET) end
    if op == RESET or op == BAN or op == UNBAN then noteChange(r, JUDGED) end
    if op == BOOST then noteChange(r, BOOSTED) end
  end
  if op == REFUND then
    local record, when, charged = read('<I5I6I7', steps, at)
    for _, limit in ipairs(record == r.id and policy or {}) do
      local w = window(r, limit)
      local before = w.used
      refund(w, r.now, when, charged, amount, limit.count)
      if history and w.algorithm == CALENDAR and w.used < before then noteRefund(r, w, before - w.used) end
    end
  elseif op == BAN then
    ban(r, min(r.now + amount, NEVER), false)
  elseif op == UNBAN then
    pardon(r)
  elseif op == RESET then
    r.id = r.id < MAX_UINT32 and r.id + 1 or 0
    pardon(r)
    for _, w in ipairs(r) do
      if w.algorithm ~= IN_FLIGHT and w.size < STAMP_SIZE then clear(w) end
    end
  elseif op == GRANT then
    grant(r, policy, amount)
  elseif op == REGRANT then
    local expected = read('<I7', steps, at)
    if not hasExpectedGrant(r, policy, expected) then return end
    if history and amount <= expected then noteChange(r, REVOKED) end
    grant(r, policy, amount - expected)
  elseif op == BOOST then
    r.boostEnd, r.boost = amount > 0 and r.now + amount or 0, amount > 0 and read('<I3', steps, at) or 0
  elseif op == PAUSE and amount > 0 then
    pause(r, policy, amount)
  elseif op == PAUSE then
    resume(r)
  elseif op == CLAIM or op == UNCLAIM then -- claim.go
    local w = window(r, {algorithm = ALIGNED, size = CLAIM_LIFE})
    if op == CLAIM and (w.used == 0 or amount <= w.used) then w.used, w.first, w.last = amount, r.now, r.now end
    if op == UNCLAIM and amount == w.used then clear(w) end
  elseif op == RENEW then
    renew(r, policy[1], at, stop)
  elseif op == RELEASE then
    release(window(r, policy[1]), at, stop)
  elseif op == POST then -- note.go
    for i = #r, 1, -1 do r[i] = nil end
    local w = window(r, {algorithm = SLIDING, size = amount})
    w.used, w.last, w.tail, w.prev, w.log = 1, r.now, 1, r.now, sub(steps, at, stop - 1)
  elseif op == RESTORE then
    restore(r, sub(steps, at, stop - 1))
  end
end

-- other carries out the step at the given position, and any that belong with it.
-- It returns the next position, and how many requests that admitted.
other = function(at)
  local op, _, history, k, position, size, amount, extra, after = read(STEP_FORMAT, steps, at)
  if op == TAKE then return takeSlowly(at) end
  local record, policy = open(k), readPolicy(position, position + size)
  if record and op == CHARGE then
    local charged, life, _, windows = charge(record, policy, amount, 0)
    keep(k, policy, charged, life, windows)
  elseif record and op ~= PEEK then
    local r, before, life = decode(record), changed[k], lives[k]
    amend(r, op, history > 0, policy, amount, after, after + extra)
    save(k, r)
    if op == RESTORE and changed[k] == record then -- It lacked nothing.
      changed[k], lives[k] = before, life
    elseif op == RESTORE then
      noteRestored(r)
      save(k, r)
    end
    if op == PROBE then lives[k] = max(lives[k], PROBE_LIFE) end
  end
  return after + extra, 0
end
