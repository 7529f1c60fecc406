package redisstore

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A script call is uniform if its requests are Takes, or groups of Takes, that
// differ only in their keys, and each key has one sliding limit and is named once.
// That is the usual call under the default policy, and shortcut.lua decides it
// without reading the steps. It needs the cost, the window and the count of each
// member in the packed argument, and each window again as an argument of its own,
// which saves it the formatting.

// uniformRequest returns the parts of the first request if the call is uniform, and otherwise nil.
func uniformRequest(parts []part) []part {
	request := parts[:parts[0].more+1]
	for i := range parts {
		p, first := &parts[i], &request[i%len(request)]
		if !takesOneSlidingLimit(p.Request) || p.key != i || p.more != first.more || p.Cost != first.Cost || !algo.SameLimits(p.Limits, first.Limits) {
			return nil
		}
	}
	return request
}

// takesOneSlidingLimit is false for a request that needs an exact copy, since the short cut may reply with only a head.
func takesOneSlidingLimit(req *protocol.Request) bool {
	return req.Op == protocol.Take && req.Refund == 0 && req.Detail != protocol.Exact && len(req.Limits) == 1 && req.Limits[0].Algorithm == protocol.Sliding
}

// appendUniform appends the figures of a uniform request. If a caller has left since the
// command was made, its parts are no longer uniform, and a cost of zero tells the script so.
func appendUniform(b []byte, request, parts []part) []byte {
	stillUniform := request != nil && uniformRequest(parts) != nil
	for _, p := range request {
		var cost int64
		if stillUniform {
			cost = p.Cost
		}
		b = appendInt(appendInt(appendInt(b, 7, cost), 5, p.Limits[0].Window.Milliseconds()), 7, p.Limits[0].Count)
	}
	return b
}
