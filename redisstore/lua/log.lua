-- A sliding window's log (sliding.go)

local function entry(gap, units)
  if units == 1 and gap < 64 then return string.char(2 * gap) end -- the loop would do, but these two are most entries
  if units == 1 and gap < 8192 then return string.char(gap % 64 * 2 + 128, (gap - gap % 64) / 64) end
  local bytes, v = '', units == 1 and 2 * gap or 2 * gap + 1
  for _ = 1, units == 1 and 1 or 2 do
    while v >= 128 do
      bytes = bytes .. string.char(v % 128 + 128)
      v = (v - v % 128) / 128
    end
    bytes = bytes .. string.char(v)
    v = units
  end
  return bytes
end

local function readEntry(log, at)
  local gap
  while true do
    local v, unit = 0, 1
    repeat
      local b = log:byte(at) or 0
      at = at + 1
      v = v + b % 128 * unit
      unit = unit * 128
    until b < 128 or unit > 1e16
    if gap then return gap, v, at end
    if v % 2 == 0 then return v / 2, 1, at end
    gap = (v - 1) / 2
  end
end
