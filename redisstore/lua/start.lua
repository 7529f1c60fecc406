-- What goes in (arguments.go). Names in capitals are the constants of script.go.

local time = call('TIME')
local wall = time[2] / 1000
wall = time[1] * 1000 + (wall - wall % 1)

-- The records as they were found are also the reply, from which Go works out each result.
local keys, steps = KEYS, ARGV[1]
local found = call('MGET', unpack(keys))
