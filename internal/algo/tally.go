package algo

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Tally counts one instance's own charges to a record, under one of its limits. If the store's
// answers show no more than that, the caller sticks to the instance. It has no twin in Lua.
type Tally struct {
	shape  Shape
	own    window
	id     uint64 // of the record
	now    int64  // of the latest answer, on the record's clock
	stored int64  // the units in use by that answer
	cost   int64  // of the latest charge

	// A bucket that refills between requests shows nothing of anybody's. So its own units are also counted over one window.
	recent *window
}

// tallied returns the position of the limit whose usage is recent enough to tell where a caller is now, or -1.
// That is the shortest that lasts a minute, or else the longest. A limit that refuses nothing does not count.
func tallied(limits []protocol.Limit) int {
	best := -1
	for i := range limits {
		switch l := &limits[i]; {
		case l.Algorithm == protocol.InFlight || l.Count == protocol.MaxCount:
		case best < 0:
			best = i
		case limits[best].Window < time.Minute && l.Window > limits[best].Window, time.Minute <= l.Window && l.Window < limits[best].Window:
			best = i
		}
	}
	return best
}

// Add takes in the store's answer to req. A Take chooses the limit, since other requests may name only some of a policy's.
func (t *Tally) Add(req *protocol.Request, res *protocol.Result) {
	if i := tallied(req.Limits); i >= 0 && (req.Op == protocol.Take || t.shape == Shape{}) {
		if shape := ShapeOf(&req.Limits[i]); shape != t.shape {
			t.start(shape)
		}
	}
	for i := range req.Limits {
		if l := &req.Limits[i]; l.Algorithm != protocol.InFlight && ShapeOf(l) == t.shape {
			t.add(l, &res.Usage[i], req, res)
		}
	}
}

// Clear empties t, which may be nil, for another record.
func (t *Tally) Clear() {
	if t != nil {
		*t = Tally{own: window{log: t.own.log[:0]}}
	}
}

// Totals returns a copy of t, which may be nil, that can only be read.
func (t *Tally) Totals() *Tally {
	if t == nil {
		return nil
	}
	c := *t
	if t.recent != nil {
		c.recent = new(*t.recent)
	}
	return &c
}

func (t *Tally) start(shape Shape) {
	t.Clear()
	t.shape, t.own.algorithm, t.own.size = shape, shape.Algorithm, shape.Size
	switch shape.Algorithm {
	case protocol.Bucket:
		t.recent = &window{size: shape.Size}
	case protocol.Fixed, protocol.Aligned: // The store says when such a window ends, as it does for a period.
		t.own.algorithm = protocol.Calendar
	}
}

func (t *Tally) add(l *protocol.Limit, u *protocol.Usage, req *protocol.Request, res *protocol.Result) {
	header := headerOf(res.Copy)
	id, now, cost := uint64(header.get(atID, 4)), header.get(atNow, 6), res.Receipt.Cost
	if now > t.now || now == t.now && (req.Refund > 0 || u.Used > t.stored) || t.now-now > t.shape.Size {
		t.now, t.stored = now, u.Used // Answers may arrive out of order.
	}
	if id != t.id {
		t.id = id
		t.own.clear()
	}
	if t.own.inUse() {
		t.own.expire(t.now)
	}
	if req.Refund > 0 && req.Receipt.Record == id {
		t.own.refund(t.now, req.Receipt, req.Refund, l.Count)
	}
	if cost == 0 {
		return
	}
	if t.own.algorithm == protocol.Calendar && t.own.used == 0 {
		t.own.first, t.own.prev = now, now+u.Reset.Milliseconds()
	}
	t.own.charge(t.now, 0, cost, l.Count)
	t.cost = cost
	if t.recent != nil {
		t.recent.expire(t.now)
		t.recent.charge(t.now, 0, cost, l.Count)
	}
}

// IsAlone reports whether the usage at the latest answer was all this instance's, and some is left after so many
// milliseconds. One request in a bucket does not count, as the one before it may have gone anywhere.
func (t *Tally) IsAlone(age int64) bool {
	return t.own.inUse() && t.own.units() >= t.stored && t.now+age < t.own.ends() && (t.recent == nil || t.stored > t.cost)
}

// Pace returns how many units of a bucket this instance has taken in the last window and seen refilled, and the length of that window.
func (t *Tally) Pace(age int64) (units, window int64) {
	if t.recent == nil || age >= t.shape.Size {
		return 0, 0
	}
	return max(t.recent.used-t.stored+t.cost, 0), t.shape.Size
}
