// Package threshold raises an event when a key's settled usage reaches a share of
// a calendar limit, once in a period over all instances.
//
// Three things make that work. Estimates are counted a second time, in a window
// of the same record, so that they can be left out (estimate.go). Any instance that
// sees usage at a threshold watches the key until that is decided (watch.go). And
// only the instance that takes a marker record raises the event (marker.go).
package threshold

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer watches thresholds. All its exported fields have to be set.
type Layer struct {
	Next call.Layer

	// Markers leads to the store with no cache or outage mode in between.
	Markers call.Layer

	// OnReached hears of a threshold of the limit at position i. The member has the key's state.
	OnReached func(ctx context.Context, m *call.Member, i int, share limit.Share)

	watches watches
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		if m.Policy.Billing != nil && (c.Op == protocol.Take || c.Op == protocol.Charge || c.Op == protocol.Grant || c.Op == protocol.Regrant) {
			return l.follow(ctx, c)
		}
	}
	return l.Next.Do(ctx, c)
}

// follow passes on a call that may bring usage to a threshold, and looks at what comes of it.
func (l *Layer) follow(ctx context.Context, c *call.Call) error {
	err := l.countEstimates(ctx, c)
	ctx = context.WithoutCancel(ctx) // Others may rely on what follows, even if this caller has left.
	for _, m := range c.Members {
		if !notifies(m) {
			continue
		}
		settles := c.Op == protocol.Charge && m.Replaces != nil
		if settles && m.Provisional && fault.MayHaveApplied(err) {
			l.closeEstimate(ctx, c.LastFailure, m.Replaces)
		}
		if c.IsOperators() && m.Answered() && !m.Conflict && m.Cost > c.Granted {
			l.armAgain(ctx, m)
		}
		if m.LookupFailed { // The limits may not be the caller's.
			continue
		}
		// An estimate is looked at when it is settled. Anything else that is undecided has a timer.
		if w, isNew := l.watch(m); w != nil && (settles || isNew && !m.Provisional) {
			l.check(ctx, c.LastFailure, w)
		}
	}
	return err
}

// notifies leaves out the records of shadows and trials.
func notifies(m *call.Member) bool {
	return m.Policy.Notifies() && m.Key.Role == protocol.Enforced
}

// A level is one threshold of one limit, in one period and for one size of the quota.
type level struct {
	window   int64 // in milliseconds
	end      int64 // of the period, in Unix milliseconds
	share    limit.Share
	included int64 // with any grant
}

func (lv level) units() int64 { return lv.share.Of(lv.included) }

// eachLevel calls f for the thresholds of a member that the store has answered, with the position of their limit.
func eachLevel(m *call.Member, f func(i int, lv level)) {
	for i := range m.Policy.Billing {
		spec, u := m.Policy.Limit(i), &m.Usage[i]
		for _, share := range m.Policy.Billing[i].Thresholds() {
			if included := spec.Included() + u.Granted; included > 0 {
				f(i, level{spec.Window.Milliseconds(), m.Now().Add(u.Reset).UnixMilli(), share, included})
			}
		}
	}
}

// check finds out whether the watched key's settled usage has reached a threshold, and raises those that fall to this instance.
func (l *Layer) check(ctx context.Context, last *call.LastFailure, w *watch) {
	m, since := l.watches.question(w)
	estimated := l.peek(ctx, last, m)
	for _, c := range l.watches.answer(w, m, estimated, since) {
		result, err := l.bid(ctx, last, w, c)
		if err == nil && l.watches.decide(w, c, result) {
			l.OnReached(ctx, c.reached, c.position, c.share)
		}
	}
}
