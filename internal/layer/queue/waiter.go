package queue

import (
	"container/list"
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// lateness is by how much a wait for a rate may overrun. Without it, the time
// that calls take would turn away a waiter who was foreseen to fit just in time.
const lateness = 20 * time.Millisecond

// A waiter is a patient request.
type waiter struct {
	call    *call.Call // only the waiter's own goroutine touches it
	demands []demand   // one for each member
	arrived time.Time
	askedAt time.Time // when the store last answered it
	wakeUp  chan struct{}
	claimant

	// The layer's lock guards these, which only the waiter's own goroutine changes.
	queue        *queue
	element      *list.Element // nil once it has left
	waiting      bool          // it has had to wait, and is not just asking for the first time
	lateness     time.Duration
	askedVersion int    // of its queue
	number       uint64 // in the order of arrival
	yieldsTo     *queue
}

// A demand is what other waiters need to know of one member. It never changes.
type demand struct {
	key         keyhash.Sum
	cost        int64
	limits      []protocol.Limit
	needsPermit bool
	reserve     uint16
	until       time.Time // when its patience ends; zero if it has none
}

func (d *demand) patient() bool { return !d.until.IsZero() }

func newWaiter(ctx context.Context, c *call.Call) *waiter {
	w := &waiter{call: c, arrived: time.Now(), wakeUp: make(chan struct{}, 1)}
	deadline, hasDeadline := ctx.Deadline()
	for _, m := range c.Members {
		d := demand{key: keyhash.Of(&m.Key), cost: m.Cost, limits: m.Policy.Limits, reserve: m.Reserve, needsPermit: m.NeedsPermit && m.Policy.InFlight() != nil}
		if m.Patient() {
			d.until = w.arrived.Add(min(m.Patience.Max, protocol.MaxDuration))
			if hasDeadline && deadline.Before(d.until) {
				d.until = deadline
			}
		}
		w.demands = append(w.demands, d)
	}
	return w
}

// queueID names the queue of the waiters that want the same as w.
func (w *waiter) queueID() (id keyhash.Sum) {
	for _, d := range w.demands {
		id = keyhash.Sum{id[0]*31 + d.key[0], id[1]*31 + d.key[1] + uint64(d.reserve)} // Each priority has its own.
		if d.needsPermit {                                                             // One that needs none has another queue, since it may hold the permit that these wait for.
			id[0]++
		}
	}
	return id
}

// deadlines returns when the last member's patience ends. Each member waits only
// for its own time, so it also returns the next such end that the store has not been asked at.
func (w *waiter) deadlines() (next, last time.Time) {
	for _, d := range w.demands {
		if !d.patient() {
			continue
		}
		end := d.until.Add(w.lateness)
		if end.After(last) {
			last = end
		}
		if end.After(w.askedAt) && (next.IsZero() || end.Before(next)) {
			next = end
		}
	}
	if next.IsZero() {
		return last, last
	}
	return next, last
}

// outOfPatience reports whether the last answer has refused a member whose own time is up.
func (w *waiter) outOfPatience() bool {
	now := time.Now()
	for i, d := range w.demands {
		if d.patient() && w.call.Members[i].Refused() && !now.Before(d.until.Add(w.lateness)) {
			return true
		}
	}
	return false
}

func (w *waiter) wake() {
	select {
	case w.wakeUp <- struct{}{}:
	default:
	}
}

// noteWait tells the members how long they were held back.
func (w *waiter) noteWait() {
	for _, m := range w.call.Members {
		if w.waiting && m.Patience != nil {
			m.Patience.Waited = time.Since(w.arrived)
		}
	}
}

// err returns why the call was left undecided, or nil.
func (w *waiter) err() error {
	for _, m := range w.call.Members {
		if m.Reason.Undecided() {
			return m.Err()
		}
	}
	return nil
}

// mayPassLater reports whether waiting can cure m's refusal.
func mayPassLater(m *call.Member) bool {
	switch m.Reason {
	case call.OverLimit, call.InFlight, call.Demoted, call.Paused, call.Reserved:
		return m.Wait() != protocol.Forever
	case call.Unavailable, call.Contended:
		return !fault.Permanent(m.Err())
	}
	return false
}
