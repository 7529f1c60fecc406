package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A claim is stored as the usage of an aligned window. So it needs no format of its own, and older
// releases keep it without knowing what it is. Nothing but this file and its twin in Lua knows that.
var claims = protocol.Limit{Algorithm: protocol.Aligned, Window: protocol.ClaimLife}

func (r *Record) claim(ticket int64) {
	if w := r.window(&claims); w.used == 0 || ticket <= w.used {
		w.used, w.first, w.last = ticket, r.now, r.now
	}
}

func (r *Record) unclaim(ticket int64) {
	if w := r.window(&claims); w.used == ticket {
		w.clear()
	}
}

// AllowsClaims reports whether a record can have a claim beside these limits. It cannot if one of them needs that very window.
func AllowsClaims(limits []protocol.Limit) bool {
	return !slices.ContainsFunc(limits, func(l protocol.Limit) bool { return ShapeOf(&l) == ShapeOf(&claims) })
}

// ticket returns that of the record's claim, or zero.
func (r *Record) ticket(limits []protocol.Limit) int64 {
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm == claims.Algorithm && w.size == claims.Window.Milliseconds() && AllowsClaims(limits) {
			return w.used
		}
	}
	return 0
}
