-- Runs scripts on Lua 5.4 in the surroundings that Dragonfly gives them (lua54_test.go).
--
-- Each line that comes in is a Lua expression: a script with its keys and arguments, or the
-- result of a command. Each line that goes out is a command to run, or the script's reply.

local function receive()
  return assert(load('return ' .. (io.read('l') or os.exit())))()
end

local digits = {}
for byte = 0, 255 do digits[string.char(byte)] = string.format('%02x', byte) end

local function send(kind, ...)
  io.write(kind)
  for _, word in ipairs({...}) do
    assert(type(word) == 'string', 'servers differ in how they turn a number into text')
    io.write(' ', (word:gsub('.', digits)))
  end
  io.write('\n')
  io.flush()
end

-- encode returns a value in RESP. A float is a double there, where Redis would cut it to an integer.
local function encode(value)
  if not value then return '$-1\r\n' end
  if math.type(value) == 'integer' then return ':' .. value .. '\r\n' end
  if math.type(value) == 'float' then return string.format(',%.17g\r\n', value) end
  if type(value) == 'table' then
    local parts = {}
    for i, element in ipairs(value) do parts[i] = encode(element) end
    return '*' .. #parts .. '\r\n' .. table.concat(parts)
  end
  return '$' .. #value .. '\r\n' .. value .. '\r\n'
end

unpack = table.unpack

-- The struct library is from the time of Lua 5.1, so the numbers that it reads are floats.
-- string.pack is stricter than its pack, and fails for a fraction or a number that does not fit.
struct = {pack = string.pack}

function struct.unpack(format, data, at)
  local values = {string.unpack(format, data, at)}
  for i = 1, #values - 1 do values[i] = values[i] + 0.0 end
  return unpack(values)
end

redis = {}

function redis.call(command, ...)
  send('call', command, ...)
  local result = receive()
  if command == 'ZSCORE' and result then return tonumber(result) end -- Redis gives a score as text.
  return result
end

local compiled = {}
while true do
  local hash, keys, args, source = receive() -- The source comes only the first time.
  compiled[hash] = compiled[hash] or assert(load(source, 'script'))
  KEYS, ARGV = keys, args
  local ok, result = pcall(compiled[hash])
  send('reply', ok and encode(result) or '-ERR ' .. result .. '\r\n')
end
