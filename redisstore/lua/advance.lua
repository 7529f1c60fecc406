-- The way of every admission: Load, fits, charge and Append (record.go, window.go,
-- format.go) as one pass over the record. Lua pays dearly for each table and each
-- function that it makes, and for each outer variable that one uses. So the window in
-- hand is kept in locals, and all that advance needs comes as arguments.

-- rarely returns the functions that few admissions need.
local function rarely(pack, read)
  local function scale(count, share)
    return math.floor(count / WHOLE) * share + math.ceil(count % WHOLE * share / WHOLE)
  end

  -- rewrite drops the permits that end by now. Those whose ids are in named, if
  -- that is given, end no earlier than renewed, and are marked there. The keys of
  -- named are negated: for a small positive one, miniredis grows an array that long.
  local function rewrite(log, now, named, renewed)
    local kept, first, last = {}, 0, 0
    for at = 1, #log, PERMIT_SIZE do
      local id, finish = read(PERMIT_FORMAT, log, at)
      if named and named[-id] ~= nil then
        named[-id] = true
        if finish < renewed then finish = renewed end
      end
      if finish > now and finish <= LATEST then
        kept[#kept + 1] = pack(PERMIT_FORMAT, id, finish)
        if first == 0 or finish < first then first = finish end
        if finish > last then last = finish end
      end
    end
    return table.concat(kept), #kept, first, last
  end

  -- multiply returns a limit's count or capacity under a boost (adjustments.go).
  local function multiply(n, boost, algorithm, bucketSize)
    local most = algorithm == IN_FLIGHT and MAX_PERMITS or bucketSize and math.min(math.floor(MAX_BUCKET / bucketSize), MAX_COUNT) or MAX_COUNT
    return math.min(math.floor(n / UNBOOSTED) * boost + math.ceil(n % UNBOOSTED * boost / UNBOOSTED), most)
  end

  -- hasCalendar reports whether the windows from the given position on have one that is running, of that size and start.
  local function hasCalendar(stored, at, size, start, wall)
    while at + WINDOW_SIZE - 1 <= #stored do
      local algorithm, itsSize, used, _, last, _, prev, _, n, logAt = read(WINDOW_FORMAT, stored, at)
      if algorithm == CALENDAR and itsSize == size and last == start and prev > wall then return true end
      at = logAt + (algorithm == IN_FLIGHT and used * PERMIT_SIZE or n)
    end
  end
  return scale, rewrite, multiply, hasCalendar
end

-- advance brings a record, which is false if there is none, up to the clock, and
-- charges cost to the limits from limitAt to stop, whether or not there is room. It
-- returns nil if it cannot read the record. Otherwise it returns:
--
--   the new record, and for how long that matters
--   whether the cost did fit, and its number of windows
--   whether a refusal would earn a strike
local function advance(stored, limits, limitAt, stop, cost, lease, wall, fresh, pack, read, sub, entry, readEntry, rarely)
  local format, id, written, offset, hasStanding, at, length = FORMAT_1, fresh, wall, 0, 0, 1, 0
  if stored then
    length = #stored
    if length < HEADER_SIZE then return nil end
    format, id, written, offset, hasStanding, at = read(HEADER_FORMAT, stored, 1)
    if format ~= FORMAT_1 and format ~= FORMAT_2 and format ~= FORMAT_3 or written > LATEST or offset > written then return nil end
  end
  local now = wall + offset
  if now < written then -- the clock has stepped back
    offset = offset + written - now
    now = written
  end

  local body, finish, fits, mayStrike, overRate, share = '', now, true, true, false, nil
  if hasStanding ~= 0 then
    if at + STANDING_SIZE - 1 > length then return nil end
    local strikes, nextStrike, streakEnd, banEnd, block, demotionEnd, kept, after = read(STANDING_FORMAT, stored, at)
    at = after
    if nextStrike > streakEnd or kept >= WHOLE or demotionEnd > 0 and kept == 0 then return nil end
    if streakEnd <= now then strikes, nextStrike, streakEnd = 0, 0, 0 end
    if banEnd <= now then banEnd, block = 0, 0 end
    if demotionEnd <= now then demotionEnd, kept = 0, 0 end
    finish, fits, mayStrike, share = math.max(now, streakEnd, banEnd, demotionEnd), banEnd == 0, banEnd == 0 and now >= nextStrike, kept > 0 and kept
    hasStanding = finish > now and 1 or 0
    if finish > now then body = pack(STANDING_FORMAT, strikes, nextStrike, streakEnd, banEnd, block, demotionEnd, kept) end
  end

  local boost, adjusted
  if format == FORMAT_3 then
    if at + ADJUSTMENTS_SIZE - 1 > length then return nil end
    local boostEnd, factor, pauseEnd, after = read(ADJUSTMENTS_FORMAT, stored, at)
    local ends = math.max(boostEnd, pauseEnd)
    at = after
    if ends == 0 or ends > LATEST or (boostEnd > 0) ~= (factor > UNBOOSTED) or factor > MAX_BOOST then return nil end
    if boostEnd > now then boost = factor else boostEnd = 0 end
    if pauseEnd > now then fits, mayStrike = false, false else pauseEnd = 0 end
    if ends > now then
      adjusted, finish = true, math.max(finish, ends)
      body = body .. pack(ADJUSTMENTS_FORMAT, boostEnd, boost or 0, pauseEnd)
    end
  end

  local windows, readFormat, newFormat, window, keptLog, newEntry = 0, FORMAT_1, FORMAT_1, '', '', ''
  while at <= length or limitAt < stop do
    local algorithm, size, used, first, last, tail, prev, entries, log
    local logged, count, full, periodsAt = ''
    if at <= length then -- the record's next window
      if at + WINDOW_SIZE - 1 > length then return nil end
      local n, logAt
      algorithm, size, used, first, last, tail, prev, entries, n, logAt = read(WINDOW_FORMAT, stored, at)

      local plausible, ended = size > 0 and used > 0 and used <= MAX_USED and last <= written, last + size <= now
      if algorithm == SLIDING then
        plausible = plausible and (n > 0 and first <= prev and prev <= last and tail <= used or n == 0 and first == last and tail == used)
      elseif n > 0 or algorithm > IN_FLIGHT then
        plausible = false
      elseif algorithm == BUCKET then
        plausible = plausible and tail > 0
        ended = (now - last) * tail >= used or now - last >= LONGEST
      elseif algorithm == CALENDAR then
        plausible = size > 0 and used + tail > 0 and used <= MAX_USED and tail <= MAX_COUNT and prev <= LATEST
        readFormat, ended = FORMAT_2, prev <= wall
      elseif algorithm == IN_FLIGHT then
        plausible = size == 0 and used > 0 and used <= MAX_PERMITS and last <= LATEST
        readFormat, n = FORMAT_2, used * PERMIT_SIZE
      end
      at = logAt + n
      if not plausible or at > length + 1 then return nil end
      log = n > 0 and sub(stored, logAt, at - 1) or ''

      local from = limitAt
      while from < stop do -- its limit, which is usually the next
        local itsAlgorithm, itsSize, itsCount, capacity, after = read(LIMIT_FORMAT, limits, from)
        local isIt = itsAlgorithm == algorithm and itsSize == size
        if itsAlgorithm == CALENDAR then
          periodsAt, isIt = after, isIt and not ended
          if isIt and read('<I6', limits, after) ~= last then -- samePeriod, unless the limit has a window of its own
            local start, earlier, expected, later = read(PERIODS_FORMAT, limits, after)
            local _, _, _, hasCalendar = rarely(pack, read)
            isIt = prev == (wall < earlier and earlier or wall < expected and expected or later) and not hasCalendar(stored, at, size, start, wall)
          end
          after = after + PERIODS_SIZE
        end
        if isIt then
          count, full = itsCount, capacity
          if from == limitAt then
            limitAt = after
          else -- move it ahead of the limits that have had no window
            limits = sub(limits, from, after - 1) .. sub(limits, limitAt, from - 1) .. sub(limits, after, stop - 1)
            limitAt, stop, periodsAt = after - from + 1, #limits + 1, LIMIT_SIZE + 1
          end
          break
        end
        from = after
      end

      if ended then -- expire
        used, first, last, tail, prev, entries, log = 0, 0, 0, 0, 0, 0, ''
      elseif algorithm == BUCKET then
        used = used - (now - last) * tail
        last = now
      elseif algorithm == SLIDING and first + size <= now then -- slide
        local _, units, from = readEntry(log, 1)
        while from <= n do
          local gap, following, after = readEntry(log, from)
          used = used - units > tail and used - units or tail
          entries = entries > 0 and entries - 1 or 0
          first = first + gap < prev and first + gap or prev
          if first + size > now then break end
          units = following
          from = after
        end
        log = sub(log, from)
        if from > n then used, first, prev, entries = tail, last, 0, 0 end
      elseif algorithm == IN_FLIGHT and first <= now then
        local _, rewrite = rarely(pack, read)
        log, used, first, last = rewrite(log, now)
      end
    else -- an empty window for the next limit that has had none
      algorithm, size, count, full, periodsAt = read(LIMIT_FORMAT, limits, limitAt)
      limitAt = algorithm == CALENDAR and periodsAt + PERIODS_SIZE or periodsAt
      used, first, last, tail, prev, entries, log = 0, 0, 0, 0, 0, 0, ''
    end

    if count and (algorithm ~= IN_FLIGHT or lease > 0) then -- fits, and then charge
      local units, needed, leaseLength = used, cost, full
      if boost then
        local _, _, multiply = rarely(pack, read)
        count, full = multiply(count, boost, algorithm), multiply(full, boost, algorithm, algorithm == BUCKET and size)
      end
      if algorithm == BUCKET then
        units = (used - used % size) / size + (used % size > 0 and 1 or 0)
      elseif algorithm == CALENDAR then
        if prev == 0 then
          -- Lua knows no time zones, so Go sends the ends of three periods, and this clock picks among them.
          local start, earlier, expected, later = read(PERIODS_FORMAT, limits, periodsAt)
          first, last, prev = now, start, wall < earlier and earlier or wall < expected and expected or later
        end
        full = full + tail
      elseif algorithm == IN_FLIGHT then
        needed, full = 1, count
      end
      if needed > full then mayStrike = false end
      if share then
        local scale = rarely(pack, read)
        count, full = scale(count, share), scale(full, share)
      end
      if units + needed > full then fits, overRate = false, overRate or algorithm ~= IN_FLIGHT end

      local added = cost < MAX_USED - used and cost or MAX_USED - used
      if algorithm == SLIDING then -- hit
        local merges = (count > CELLS or entries >= CELLS - 1) and last * CELLS % size + (now - last) * CELLS < size
        if tail > 0 and last ~= now and not merges then
          logged = entry(log == '' and 0 or last - prev, tail)
          prev, entries, tail = last, entries + 1, 0
        elseif log == '' then
          first = now
        end
        last, tail = now, tail + added
      elseif algorithm == BUCKET then
        added = count == 0 and 0 or cost * size <= MAX_USED - used and cost * size or MAX_USED - used - (MAX_USED - used) % size
        if used == 0 then first = now end
        if count > 0 then tail = count end
        last = now
      elseif algorithm == IN_FLIGHT then -- hold
        local ends = now + leaseLength
        if used == 0 or ends < first then first = ends end
        if ends > last then last = ends end
        added, logged = 1, pack(PERMIT_FORMAT, lease, ends)
      elseif used == 0 and algorithm ~= CALENDAR then
        first, last = now, algorithm == ALIGNED and now - wall % size or now
      end
      used = used + added
    end

    if used > 0 or algorithm == CALENDAR and tail > 0 then
      local ends, n = last + size, #log + #logged
      if algorithm == BUCKET then
        local refill = (used - used % tail) / tail + (used % tail > 0 and 1 or 0)
        ends = last + (refill < LONGEST and refill or LONGEST)
      elseif algorithm == CALENDAR then
        newFormat, ends = FORMAT_2, prev + offset
      elseif algorithm == IN_FLIGHT then
        newFormat, n = FORMAT_2, 0
      end
      if ends > finish then finish = ends end
      -- Lua hashes each string that it makes, so the last window is joined only once, with the rest.
      if windows > 0 then body = body .. window .. keptLog .. newEntry end
      window, keptLog, newEntry = pack(WINDOW_FORMAT, algorithm, size, used, first, last, tail, prev, entries, n), log, logged
      windows = windows + 1
    end
  end
  if readFormat ~= format and format ~= FORMAT_3 then return nil end

  local life = finish == NEVER and NEVER or finish - now < LONGEST and finish - now or LONGEST
  return pack(HEADER_FORMAT, adjusted and FORMAT_3 or newFormat, id, now, offset, hasStanding) .. body .. window .. keptLog .. newEntry, life, fits, windows, mayStrike and overRate
end
