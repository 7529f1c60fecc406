package algo

import "github.com/ratelimit/ratelimit/internal/protocol"

// A claim is kept as the usage of an aligned window, whose odd length no limit has. So it
// needs no format of its own, and older releases keep it without knowing what it is.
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

// ticket returns that of the record's claim, or zero.
func (r *Record) ticket() int64 {
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm == claims.Algorithm && w.size == claims.Window.Milliseconds() {
			return w.used
		}
	}
	return 0
}
