-- Permits (permits.go). The ids of the leases are in steps, from at to stop.

local function renew(r, limit, at, stop)
  local w, renewed, named = window(r, limit), r.now + limit.lease, {}
  for i = at, stop - 1, LEASE_SIZE do named[-read('<I6', steps, i)] = false end
  w.log, w.used, w.first, w.last = rewrite(w.log, r.now, named, renewed)

  local revived, room = {}, inForce(r, limit) - w.used
  for i = at, stop - 1, LEASE_SIZE do
    local id = read('<I6', steps, i)
    if not named[-id] and #revived < room then revived[#revived + 1] = pack(PERMIT_FORMAT, id, renewed) end
  end
  if #revived > 0 then
    w.first = w.used > 0 and min(w.first, renewed) or renewed
    w.used, w.last, w.log = w.used + #revived, max(w.last, renewed), w.log .. table.concat(revived)
  end
end

local function release(w, at, stop)
  for i = at, stop - 1, LEASE_SIZE do
    local id = sub(steps, i, i + LEASE_SIZE - 1)
    local match = string.find(w.log, id, 1, true)
    while match do
      if (match - 1) % PERMIT_SIZE == 0 then
        w.used, w.log = w.used - 1, sub(w.log, 1, match - 1) .. sub(w.log, match + PERMIT_SIZE)
      else -- the same bytes, across two fields
        match = match + 1
      end
      match = match <= #w.log and string.find(w.log, id, match, true)
    end
  end
end
