package algo

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A record's history is what lets two copies of it be merged in either order (restore.go). It has a stamp
// for the latest of each kind of change that an operator makes, and the units refunded in each period.
//
// Both are stored as windows that no limit can have. So they need no format of their own, and older releases
// keep them without knowing what they are. Nothing but this file and its twin in Lua knows that.

// A change is a kind of thing that operators do.
type change int64

const (
	reset    change = iota
	judged          // a ban, or the end of one
	revoked         // a grant was lowered
	boosted         // a boost, or the end of one
	restored        // not by an operator; it tells those who have an older copy that the store has lost the record
	changes         // how many kinds there are
)

const (
	// StampSize plus a change is the length of the fixed window that holds its stamp, as its usage.
	StampSize = 1 << 39
)

// A stamp lasts as long as what the change may have taken away, but within these bounds.
const (
	MinStampLife = time.Hour
	MaxStampLife = 32 * protocol.Day
)

func (w *window) isStamp() bool { return w.size >= StampSize }

// stamps returns when each kind of change was last made, or zero.
func (r *Record) stamps() (at [changes]int64) {
	for i := range r.windows {
		if w := &r.windows[i]; w.isStamp() && w.size < StampSize+int64(changes) {
			at[w.size-StampSize] = w.used
		}
	}
	return at
}

func (r *Record) stampWindow(c change) *window {
	return r.ofShape(Shape{Algorithm: protocol.Fixed, Size: StampSize + int64(c)})
}

// setStamp keeps a stamp at least until end.
func (r *Record) setStamp(c change, at, end int64) {
	w := r.stampWindow(c)
	w.used, w.last = at, min(max(w.last, end-w.size), r.now)
}

// noteChange comes before req is carried out, and stamps it if it is an operator's change.
func (r *Record) noteChange(req *protocol.Request) {
	var made []change
	switch req.Op {
	case protocol.Reset:
		made = []change{reset, judged}
	case protocol.Ban, protocol.Unban:
		made = []change{judged}
	case protocol.Boost:
		made = []change{boosted}
	case protocol.Regrant:
		if req.Cost <= req.Granted && r.hasExpectedGrant(req) {
			made = []change{revoked}
		}
	case protocol.Grant: // which only adds, and so needs no stamp
	default:
		return
	}
	matters := r.LastsFor()
	r.lasted = matters > 0
	life := min(max(matters, MinStampLife.Milliseconds()), MaxStampLife.Milliseconds())
	for _, c := range made {
		r.setStamp(c, max(r.now, r.stamps()[c]+1), r.now+life)
	}
}

// LastsFor returns for how long the record has calendar usage, a grant, a penalty or a boost.
func (r *Record) LastsFor() int64 {
	end := max(r.standing.banEnd, r.standing.demotionEnd, r.adjustments.boostEnd)
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm == protocol.Calendar && w.inUse() {
			end = max(end, w.ends())
		}
	}
	return r.until(end)
}

// Lasts reports whether the record has any of those, or a history.
func (r *Record) Lasts() bool { return r.LastsFor() > 0 || r.stamps() != [changes]int64{} }

// A calendar limit's size is even. Its refunds are the usage of a calendar window that is a millisecond longer.
func (p period) refunds() period {
	p.Size++
	return p
}

// periodOf returns the period that a calendar window belongs to, whether it holds usage or refunds.
func (r *Record) periodOf(w *window) period {
	return period{Shape{protocol.Calendar, w.size - w.size%2, w.last}, w.prev - r.now + r.wallNow()}
}

// noteRefund counts units that have been given back to a calendar window.
func (r *Record) noteRefund(from *window, units int64) {
	w := r.periodWindow(r.periodOf(from).refunds())
	w.used, w.first = min(w.used+units, MaxUsed), min(w.first, from.first)
}

// An account is what a record has of one period. The units charged and refunded only ever grow.
type account struct {
	charged, refunded, granted int64
	since                      int64 // no unit is older
}

func (a account) isEmpty() bool { return a.charged == 0 && a.granted == 0 }

// account reports false if the record is in another period of that limit, as it is if a clock is wrong.
func (r *Record) account(p period) (_ account, ok bool) {
	refunds := *r.periodWindow(p.refunds())
	w := r.periodWindow(p)
	return account{min(w.used+refunds.used, MaxUsed), refunds.used, w.tail, min(w.first, refunds.first)}, r.periodOf(w).end == p.end
}

func (r *Record) setAccount(p period, a account) {
	w := r.periodWindow(p)
	w.used, w.tail, w.first = a.charged-a.refunded, a.granted, a.since
	w = r.periodWindow(p.refunds())
	w.used, w.first = a.refunded, a.since
}
