// Package queue holds back the requests that would rather wait than be refused.
//
// Requests for the same keys wait in one queue, in the order of their arrival.
// Only the first asks the store, and only when the last answer says that there
// may be room (forecast.go). Queues that share a key take turns at it (fairness.go),
// and so do instances (claims.go).
package queue

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer has a queue for each key, or set of keys, that patient requests are at. All its exported fields have to be set.
type Layer struct {
	Next call.Layer

	MaxWaiters, MaxWaitersPerKey int

	// HeldPermits returns how many permits this instance holds on a record.
	HeldPermits func(*protocol.Key) int64

	size atomic.Int64 // queues; at zero, Wake skips the lock

	mu        sync.Mutex
	queues    map[keyhash.Sum]*queue // by all of a queue's keys together
	waitingOn index                  // those in which somebody waits
	byKey     index                  // all
	waiting   int
	arrivals  uint64
	claims    bounded.Map[keyhash.Sum, *claim]
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	if c.Op == protocol.Take && slices.ContainsFunc(c.Members, (*call.Member).Patient) {
		return l.wait(ctx, c)
	}
	err := l.Next.Do(ctx, c)
	if l.size.Load() == 0 {
		return err
	}
	for _, m := range c.Members {
		_, refund := m.Amounts(c.Op)
		if refund > 0 && !m.Charged() || c.Op == protocol.Release || c.IsOperators() {
			l.Wake(&m.Key)
		}
	}
	return err
}

// wait decides a Take of which some members are patient. It waits for as long as only those stand in the way.
func (l *Layer) wait(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		m.NoStrike = m.Patient()
	}
	w := newWaiter(ctx, c)
	if !l.join(w) {
		return w.err()
	}
	defer l.unclaimAll(ctx, w)
	defer l.leave(w, nil) // after a panic too

	if !w.waiting && l.mustYield(w) {
		// A look gives the queue something to go by. If w cannot wait after all, it asks like any other request.
		if a := l.ask(ctx, protocol.Peek, w); !a.final {
			l.stay(w, a)
		}
	}
	for decided := false; !decided; {
		decided = l.step(ctx, w)
	}
	w.noteWait()
	return w.err()
}

// step does what is next for w, and reports whether its call has been decided.
func (l *Layer) step(ctx context.Context, w *waiter) (decided bool) {
	next, until := l.turn(w)
	switch next {
	case take:
		a := l.ask(ctx, protocol.Take, w)
		if a.refused && !a.final && l.stay(w, a) {
			l.claimIfOvertaken(ctx, w, a)
			return false
		}
		l.leave(w, a)
		return true
	case look:
		l.ask(ctx, protocol.Peek, w)
		return w.outOfPatience()
	case giveUp:
		return true
	}

	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-w.wakeUp:
	case <-ctx.Done():
	}
	if err := call.Cancelled(ctx); err != nil {
		_ = w.call.Fail(ctx, err) // The members have the error.
		return true
	}
	return false
}

// ask sets the results of w's members, and returns a copy for the queue.
func (l *Layer) ask(ctx context.Context, op protocol.Op, w *waiter) *answer {
	members := w.call.Members
	for _, m := range members {
		m.Result = (call.Result{})
		if w.waiting && m.Patience != nil {
			m.Fresh = true
			m.Policy, m.LookupFailed = m.Patience.Choose()
		}
	}
	sent := time.Now()
	_ = call.Do(ctx, l.Next, op, w.call.LastFailure, members...) // The members have the error.

	a := &answer{at: time.Now()}
	a.took, w.askedAt = a.at.Sub(sent), a.at
	for i, m := range members {
		l.noteClaim(w, i, m)
		a.members = append(a.members, *m)
		a.refused = a.refused || m.Refused()
		a.final = a.final || m.Refused() && (!m.Patient() || !mayPassLater(m))
		a.needsPolling = a.needsPolling || m.Reason.Undecided() || m.LacksPermit() && l.heldElsewhere(m)
	}
	return a
}

// heldElsewhere reports whether other instances have some of the permits that m lacks.
func (l *Layer) heldElsewhere(m *call.Member) bool {
	return slices.ContainsFunc(m.Usage, func(u protocol.Usage) bool { return u.InFlight && l.HeldPermits(&m.Key) < u.Capacity })
}

// Wake has the first in each of the key's queues ask again.
func (l *Layer) Wake(key *protocol.Key) {
	if l.size.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for q := range l.byKey[keyhash.Of(key)] {
		q.invalidate()
	}
}

// WakeAll has the first in every queue ask again, as after a change of policy.
func (l *Layer) WakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, q := range l.queues {
		q.invalidate()
	}
}
