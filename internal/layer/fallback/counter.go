package fallback

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A counter is one key's usage as this process counts it, and what of that the store has yet to be told.
type counter struct {
	key    protocol.Key
	clock  *clock
	policy *call.Policy // at the last charge
	lapsed LapseFunc
	share  share  // of the limits, under which it counts
	id     uint32 // of the record, which a receipt has to match
	record []byte // in the stored format; it starts from the snapshot, and gets every local charge

	windows []window
	refunds []refund // that are pending
	flush   *flush   // under way
	flushed bool     // the store has answered a flush since the last charge, so the snapshot is up to date

	ends     int64   // when nothing in it matters
	fullness float64 // of its fullest limit
	size     int     // in bytes, as the table has it
}

// A window is the pending usage under one limit. Each limit has its own, as a charge leaves each at another time.
type window struct {
	limit  protocol.Limit // undivided
	at     int64          // when it was last charged, in Unix milliseconds
	open   *batch         // gets the new charges
	closed *batch         // is being sent, or has to be sent again; may be nil
}

// A batch is units that go to the store in one call. A charge remembers its batches, so that a refund can follow it there.
type batch struct {
	units   int64
	sentAt  int64            // zero unless the store has it, or may have it
	receipt protocol.Receipt // once the store has answered
}

// A refund is units to be given back from a charge that the store has taken.
type refund struct {
	limits  []protocol.Limit
	receipt *protocol.Receipt // is empty if the charge turns out not to have been confirmed
	charged int64             // the cost of that charge
	units   int64
}

// A LapseFunc hears of units, which may be negative, that the store will never get, as the period that held the given Unix millisecond has ended.
type LapseFunc func(key *protocol.Key, policy *call.Policy, limit *protocol.Limit, at, units int64)

// Worth is the counter's fullness, until nothing in it matters.
func (c *counter) Worth() float64 {
	if c.ends <= c.clock.now() {
		return -1
	}
	return c.fullness
}

// load reads the counter into r, and drops the pending usage that has left its window.
//
// The pending units are the newest in a window, and so the last to leave it.
// Whatever is pending beyond the window's usage has therefore expired. That holds
// for every algorithm, and at the end of a period it leaves nothing for the next.
func (c *counter) load(r *algo.Record, clock algo.Clock) {
	_ = r.Load(c.record, clock, c.id) // These are our own bytes, so they load.
	for i := range c.windows {
		w := &c.windows[i]
		used := r.Used(&w.limit)
		c.trim(w, w.open, used)
		if w.closed != nil {
			c.trim(w, w.closed, used-w.open.units)
		}
	}
}

func (c *counter) trim(w *window, b *batch, most int64) {
	if b.units > most && b.sentAt == 0 && w.limit.Algorithm == protocol.Calendar {
		c.lapsed(&c.key, c.policy, &w.limit, w.at, b.units-most)
	}
	b.units = min(b.units, most)
}

func (c *counter) save(r *algo.Record, now int64) {
	c.record, c.ends = r.Append(c.record[:0]), max(c.ends, now+r.TTL())
}

// bytes is an estimate of the memory that the counter takes.
func (c *counter) bytes() int {
	const overhead, perWindow, perRefund = 300, 130, 180
	return overhead + len(c.key.ID) + len(c.key.Route) + cap(c.record) + perWindow*cap(c.windows) + perRefund*cap(c.refunds)
}

// isIdle reports whether the store has been told all that it will be.
func (c *counter) isIdle() bool {
	return c.flush == nil && len(c.refunds) == 0 &&
		!slices.ContainsFunc(c.windows, func(w window) bool { return w.open.units > 0 || w.closed != nil })
}

// window returns the window of a limit, or nil.
func (c *counter) window(limit *protocol.Limit) *window {
	shape := algo.ShapeOf(limit)
	if i := slices.IndexFunc(c.windows, func(w window) bool { return algo.ShapeOf(&w.limit) == shape }); i >= 0 {
		return &c.windows[i]
	}
	return nil
}

// adopt puts into r what the store last showed under those of m's limits that are new to the counter.
func (c *counter) adopt(r *algo.Record, m *call.Member, s share, known *recollection) {
	shares := s.of(m)
	for i := range m.Policy.Limits {
		if limit := &m.Policy.Limits[i]; limit.Algorithm != protocol.InFlight && c.window(limit) == nil {
			r.Adopt(&known.Record, known.age, algo.Division{Whole: limit, Part: &shares[i], Instances: s.among(limit), Cost: m.Cost})
		}
	}
}

// windowFor returns the window of a limit that is in force, and adds it if it is new.
func (c *counter) windowFor(limit protocol.Limit) *window {
	if w := c.window(&limit); w != nil {
		w.limit = limit
		return w
	}
	if len(c.windows) == protocol.MaxWindows {
		c.windows = slices.Delete(c.windows, 0, 1)
	}
	c.windows = append(c.windows, window{limit: limit, open: new(batch)})
	return &c.windows[len(c.windows)-1]
}

// maxRefunds bounds a counter's pending refunds, each of which takes a call.
const maxRefunds = 1000

// queue adds a pending refund, and reports whether there was room for it.
func (c *counter) queue(r refund, now int64) bool {
	if len(c.refunds) >= maxRefunds {
		return false
	}
	c.refunds = append(c.refunds, r)
	for _, limit := range r.limits {
		c.ends = max(c.ends, now+max(limit.Window, pendingMemory).Milliseconds())
	}
	return true
}
