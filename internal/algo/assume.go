package algo

import (
	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file lets a record in memory go on from what a store has said of its
// own. It has no twin in Lua.

// A Known is what a store said of one limit.
type Known struct {
	Age     int64 // how long ago it said so
	Used    int64
	Granted int64

	// Drops are the falls in usage that it foretold, in order. A zero one is none.
	Drops [2]Drop
}

// A Drop says that at most Left units are in use, After so long.
type Drop struct{ Left, After int64 }

// Assume fills the empty window of l with usage that was counted elsewhere.
// Where k does not say when a unit leaves, it stays as long as it possibly could.
func (r *Record) Assume(l *protocol.Limit, k Known) {
	w, then, count := r.window(l), r.now-k.Age, r.count(l)
	if k.Used <= 0 && k.Granted <= 0 {
		return
	}
	switch l.Algorithm {
	case protocol.Calendar:
		// The answer took time to come, which must not carry the period past its end.
		_, end := calendar.Period(l, r.wallNow()-k.Age)
		w.used, w.tail, w.prev = k.Used, k.Granted, min(then+k.Drops[0].After, r.now+end-r.wallNow())
	case protocol.Sliding:
		left := k.Used
		for _, drop := range k.Drops {
			if drop.After > 0 && drop.After < w.size && drop.Left < left {
				w.charge(max(then+drop.After-w.size, w.last), 0, left-drop.Left, count)
				left = drop.Left
			}
		}
		if left > 0 {
			w.charge(then, 0, left, count)
		}
	case protocol.Bucket:
		w.charge(then, 0, k.Used, count)
		// Used is rounded up to whole units, and a drop tells by how much.
		if drop := k.Drops[0]; drop.After > 0 && w.used > 0 && drop.After < w.used/count && drop.Left < w.used/w.size {
			w.used = min(w.used, drop.Left*w.size+drop.After*count)
		}
	default:
		start := then
		if after := k.Drops[0].After; after > 0 {
			start = then + min(after, w.size) - w.size
		} else if l.Algorithm == protocol.Aligned {
			start = then - (r.wallNow()-k.Age)%w.size
		}
		w.used, w.first, w.last = k.Used, start, start
	}
	if w.inUse() {
		w.expire(r.now)
	}
}

// AssumeDemotion lowers the record's limits to a share, for life milliseconds.
func (r *Record) AssumeDemotion(share float64, life int64) {
	r.standing.demote(min(r.now+life, Never), Millionths(share))
}

// AssumeBoost multiplies the record's limits by a factor, for life milliseconds.
func (r *Record) AssumeBoost(factor float64, life int64) { r.setBoost(life, Thousandths(factor)) }

// Capacity returns the most units that l holds under any boost.
func (r *Record) Capacity(l *protocol.Limit) int64 { return r.adjustments.capacity(l) }

// Scale returns what any demotion leaves of a capacity.
func (r *Record) Scale(capacity int64) int64 { return r.standing.scale(capacity) }

// Used returns the units in use under l.
func (r *Record) Used(l *protocol.Limit) int64 { return r.window(l).units() }

// Ends returns when the units now in use under l will all have left its window.
func (r *Record) Ends(l *protocol.Limit) int64 {
	if w := r.window(l); w.inUse() {
		return w.ends()
	}
	return r.now
}
