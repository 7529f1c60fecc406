-- The script's files are joined in the order of script.go, so each sees the locals of
-- those before it. They make the changes that internal/algo makes, under the same
-- names, and the comments there apply here.
--
-- Numbers are doubles, so every figure stays below 2^53. Some Redis versions
-- turn round numbers into exponents, so integers go to redis.call as text.
-- Dragonfly's Lua 5.4 also has integers, and replies with a float as a double. So a
-- number in a reply goes through math.floor, which makes it an integer there.
--
-- The Lua of miniredis carries out a multiple assignment from left to right, so
-- none here reads a variable that it has already set.

-- Redis and Valkey have the struct library. miniredis, which applications test
-- with, does not, so this supplies the one part that is used: unsigned
-- little-endian integers, written I1 to I7.
local struct = rawget(_G, 'struct')
if not struct then
  struct = {}

  function struct.pack(format, ...)
    local values = {...}
    for i = 1, #values do
      local v, bytes = values[i], {}
      for j = 1, string.byte(format, 2 * i + 1) - 48 do
        bytes[j] = v % 256
        v = (v - bytes[j]) / 256
      end
      values[i] = string.char(unpack(bytes))
    end
    return table.concat(values)
  end

  function struct.unpack(format, data, at)
    local values = {}
    for i = 1, (#format - 1) / 2 do
      local size = string.byte(format, 2 * i + 1) - 48
      local v = 0
      for j = at + size - 1, at, -1 do
        v = v * 256 + string.byte(data, j)
      end
      values[i] = v
      at = at + size
    end
    values[#values + 1] = at
    return unpack(values)
  end
end

local pack, read, call, sub = struct.pack, struct.unpack, redis.call, string.sub
