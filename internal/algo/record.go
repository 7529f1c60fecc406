// Package algo is the limiter's algorithm and its stored format, free of I/O
// and of clocks: load a record at a time, apply requests, and encode it again.
//
// redisstore/lua makes the same changes to a record, under the same names.
// Change the two together. Times are in milliseconds.
package algo

import (
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// Never is the end of a permanent ban, and the length of an endless wait.
	Never = 1<<48 - 1

	// Longest is what every finite span is cut to.
	Longest = 100 * 365 * 86_400_000
	// MaxUsed is where debts stop, below 2^53.
	MaxUsed = 8 * protocol.MaxCount
	// ProbeLife is how long a record lasts that only a probe has written.
	ProbeLife = 1000
)

// A Clock is the moment at which a record is loaded.
type Clock struct {
	Now  int64
	Wall int64 // Unix time, which aligns windows; the same as Now unless Now is monotonic

	// Slack is how far Now may be behind the record's last write without the
	// clock having stepped back. Within it, time stands still for the record.
	Slack int64
}

// A Record is the state of one key. Load reuses its buffers.
type Record struct {
	id uint32 // tells this record's receipts from those of one that was reset or lost

	// now is the record's own time, which never runs backwards: the store's
	// clock plus offset. A step back raises offset, so no stamp has to move.
	now, offset int64
	lag         int64 // how far the clock is behind now, within its slack
	wall        int64
	found       int64 // when it had last been written, or zero

	standing    standing
	adjustments adjustments
	windows     []window

	changed, probed, repaired bool
	lasted                    bool // see [protocol.Copy]
}

// Load reads data, which is empty if there is no record, and brings it up to
// the clock. A new record, or one that replaces garbage, gets the given id.
func (r *Record) Load(data []byte, c Clock, id uint32) error {
	*r = Record{id: id, windows: r.windows[:0]}
	if len(data) > 0 {
		if err := r.decode(data); errors.Is(err, errGarbage) {
			*r = Record{id: id, windows: r.windows[:0], changed: true, repaired: true}
		} else if err != nil {
			return err
		}
	}
	r.wall, r.found = c.Wall, r.now
	switch behind := r.now - (c.Now + r.offset); {
	case behind <= 0:
		r.now -= behind
	case behind <= c.Slack:
		r.lag = behind
	default:
		r.offset += behind
		r.changed = true
	}
	r.standing.expire(r.now)
	r.adjustments.expire(r.now)
	for i := range r.windows {
		w := &r.windows[i]
		if w.algorithm == protocol.Calendar { // whose end is stored as Unix time, so that a step of the clock cannot move it
			w.prev += r.now - r.wallNow()
		}
		w.expire(r.now)
	}
	return nil
}

// Changed reports whether the record has to be written back.
func (r *Record) Changed() bool { return r.changed }

// TTL returns how long the record matters: Never, or zero if it can be deleted.
func (r *Record) TTL() int64 {
	end := max(r.now, r.standing.ends(), r.adjustments.ends())
	for i := range r.windows {
		if w := &r.windows[i]; w.inUse() {
			end = max(end, w.ends())
		}
	}
	if r.probed {
		end = max(end, r.now+ProbeLife)
	}
	return r.late(r.until(end))
}

// Apply carries out req, which is no TakeAll.
func (r *Record) Apply(req *protocol.Request, res *protocol.Result) {
	*res = protocol.Result{Now: time.UnixMilli(r.wall), Repaired: r.repaired}
	r.repaired = false
	res.Forgotten = r.refund(req)
	if req.History {
		r.noteChange(req)
	}

	switch req.Op {
	case protocol.Take:
		fits, overRate := r.fits(req)
		res.Allowed = fits
		if fits {
			res.Receipt = r.charge(req)
		} else {
			res.Penalized = r.refuse(req, overRate)
		}
	case protocol.Peek:
		res.Allowed, _ = r.fits(req)
	case protocol.Charge:
		if req.Cost > 0 {
			res.Receipt = r.charge(req)
		}
	case protocol.Ban:
		res.Penalized = r.standing.ban(after(r.now, req.Duration), false)
		r.changed = true
	case protocol.Unban:
		r.standing = standing{}
		r.changed = true
	case protocol.Reset:
		r.id++
		r.standing, r.changed = standing{}, true
		for i := range r.windows {
			if w := &r.windows[i]; w.algorithm != protocol.InFlight && !w.isStamp() {
				w.clear()
			}
		}
	case protocol.Probe:
		r.probed, r.changed = true, true
	case protocol.Grant:
		r.grant(req.Limits, req.Cost)
	case protocol.Renew:
		res.Lost, r.changed = r.renew(&req.Limits[0], req.Leases), true
	case protocol.Release:
		r.window(&req.Limits[0]).release(req.Leases)
		r.changed = true
	case protocol.Regrant:
		res.Allowed, r.changed = r.regrant(req), true
	case protocol.Claim:
		r.claim(req.Cost)
		r.changed = true
	case protocol.Unclaim:
		r.unclaim(req.Cost)
		r.changed = true
	case protocol.Boost:
		r.setBoost(req.Duration.Milliseconds(), Thousandths(req.Factor))
		r.changed = true
	case protocol.Pause:
		r.changed = true
		if req.Duration > 0 {
			r.pause(req.Limits, req.Duration.Milliseconds())
		} else {
			r.resume()
		}
	case protocol.Post:
		r.post(req.Known, req.Duration.Milliseconds())
		r.changed = true
	case protocol.Restore:
		if r.restore(req.Known) {
			r.setStamp(restored, max(r.now, r.stamps()[restored]+1), r.now+MinStampLife.Milliseconds())
			r.changed = true
		}
	}
	if res.Receipt.Cost > 0 && len(r.windows) > protocol.MaxWindows {
		res.Trimmed = r.trim(req.Limits)
	}
	r.report(req, res)
}

// refund makes any refund that req has, and reports whether that was for another record than this.
func (r *Record) refund(req *protocol.Request) (forgotten bool) {
	if req.Refund <= 0 || req.Receipt.Record != uint64(r.id) {
		return req.Refund > 0
	}
	for i := range req.Limits {
		w := r.window(&req.Limits[i])
		before := *w
		w.refund(r.now, req.Receipt, req.Refund, req.Limits[i].Count)
		if req.History && w.algorithm == protocol.Calendar && w.used < before.used {
			r.noteRefund(&before, before.used-w.used)
		}
	}
	r.changed = true
	return false
}

// trim empties the oldest windows that are not among limits, until the record
// is within its cap. It reports whether any usage was lost.
func (r *Record) trim(limits []protocol.Limit) (trimmed bool) {
	inUse := 0
	for i := range r.windows {
		if r.windows[i].inUse() {
			inUse++
		}
	}
	for i := 0; inUse > protocol.MaxWindows; i++ {
		w := &r.windows[i]
		named := slices.ContainsFunc(limits, func(l protocol.Limit) bool { return r.window(&l) == w })
		if w.inUse() && w.algorithm != protocol.InFlight && !named {
			w.clear()
			inUse, trimmed = inUse-1, true
		}
	}
	return trimmed
}

// window returns the limit's window, which is empty if the record had none.
func (r *Record) window(l *protocol.Limit) *window {
	w := r.ofShape(ShapeOf(l))
	if l.Algorithm != protocol.Calendar || w.inUse() {
		return w
	}
	p := r.periodOf(w)
	if w.prev == 0 { // It has not been opened since the record was loaded.
		_, p.end = calendar.Period(l, r.wallNow())
	}
	return r.periodWindow(p)
}

func (r *Record) ofShape(shape Shape) *window {
	for i := range r.windows {
		if r.windows[i].shape() == shape {
			return &r.windows[i]
		}
	}
	w := r.grow()
	w.algorithm, w.size, w.last = shape.Algorithm, shape.Size, shape.Start
	return w
}

func (r *Record) grow() *window {
	if n := len(r.windows); n < cap(r.windows) {
		r.windows = r.windows[:n+1]
	} else {
		r.windows = append(r.windows, window{})
	}
	w := &r.windows[len(r.windows)-1]
	w.clear()
	return w
}

// fits reports whether req passes now, and if not, whether it is over a rate
// that it could pass under later. Only that earns a strike.
func (r *Record) fits(req *protocol.Request) (fits, overRate bool) {
	fits = r.standing.banEnd == 0 && r.adjustments.pauseEnd == 0
	for i := range req.Limits {
		l := &req.Limits[i]
		w := r.window(l)
		cost, full := req.Cost, r.adjustments.capacity(l)+w.granted()
		switch {
		case w.algorithm != protocol.InFlight:
		case req.Lease == 0:
			continue
		default:
			cost = 1
		}
		if cost > full {
			return false, false
		}
		if w.units()+cost > r.standing.scale(full) {
			fits, overRate = false, overRate || w.algorithm != protocol.InFlight
		}
	}
	return fits, overRate
}

func (r *Record) charge(req *protocol.Request) protocol.Receipt {
	for i := range req.Limits {
		switch l := &req.Limits[i]; {
		case l.Algorithm != protocol.InFlight:
			r.window(l).charge(r.now, r.wallNow(), req.Cost, r.count(l))
		case req.Op == protocol.Take && req.Lease != 0:
			r.window(l).hold(req.Lease, r.now+l.Window.Milliseconds())
		}
	}
	r.changed = true
	return protocol.Receipt{Record: uint64(r.id), At: r.now, Cost: req.Cost}
}

// refuse records what a refusal changes, and reports whether that is a penalty.
func (r *Record) refuse(req *protocol.Request, overRate bool) (penalized bool) {
	s := &r.standing
	if overRate && len(req.Penalties) > 0 && s.banEnd == 0 && r.adjustments.pauseEnd == 0 && r.now >= s.nextStrike {
		penalized = s.strike(r.now, req.Period.Milliseconds(), req.Penalties)
		r.changed = true
	}
	// The wait about to be promised assumes the refill rate now in force.
	for i := range req.Limits {
		l := &req.Limits[i]
		if w, rate := r.window(l), r.count(l); w.algorithm == protocol.Bucket && w.used > 0 && rate > 0 && w.tail != rate {
			w.tail = rate
			r.changed = true
		}
	}
	return penalized
}

// Capacity returns the most units that l holds: its burst or its count.
func Capacity(l *protocol.Limit) int64 {
	if l.Algorithm == protocol.Bucket && l.Count > 0 {
		return l.Burst
	}
	return l.Count
}

// SamePolicy reports whether a and b have the same limits and penalties.
func SamePolicy(a, b *protocol.Request) bool {
	return a.Period == b.Period && SameLimits(a.Limits, b.Limits) && slices.Equal(a.Penalties, b.Penalties)
}

// SameLimits is slices.Equal, and quick for the requests of one policy, which share their slice.
func SameLimits(a, b []protocol.Limit) bool {
	return len(a) == len(b) && len(a) > 0 && &a[0] == &b[0] || slices.Equal(a, b)
}

func after(now int64, d time.Duration) int64 { return min(now+Millis(d), Never) }

// Millis converts d to milliseconds, and protocol.Forever to Never.
func Millis(d time.Duration) int64 {
	if d == protocol.Forever {
		return Never
	}
	return d.Milliseconds()
}

// Duration is the inverse of [Millis].
func Duration(ms int64) time.Duration {
	if ms == Never {
		return protocol.Forever
	}
	return time.Duration(ms) * time.Millisecond
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
