// Package reserve keeps a request of low priority out of the last share of its limits. Usage
// belongs to a limit's window and not to its count, so it is enough to ask under lower counts.
package reserve

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer lowers the limits of the members that have a reserve, for the layers below it.
type Layer struct{ Next call.Layer }

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		if m.Reserve > 0 && (c.Op == protocol.Take || c.Op == protocol.Peek) {
			return l.decide(ctx, c)
		}
	}
	return l.Next.Do(ctx, c)
}

func (l *Layer) decide(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		if m.Reserve > 0 {
			defer restore(m, m.Policy)
			m.Policy, m.NoStrike = lowered(m), true
		}
	}
	return l.Next.Do(ctx, c)
}

// lowered returns m's policy without its reserve. A bucket keeps its rate, and its last tokens are the reserve.
func lowered(m *call.Member) *call.Policy {
	p := *m.Policy
	p.Limits, p.Whole = slices.Clone(p.Limits), m.Policy.Plan()
	for i := range p.Limits {
		switch l := &p.Limits[i]; {
		case new(p.Limit(i)).Uncapped():
		case l.Algorithm != protocol.Bucket:
			l.Count -= m.Reserved(l.Count)
		case m.Reserved(l.Burst) < l.Burst:
			l.Burst -= m.Reserved(l.Burst)
		default: // A bucket cannot be without room, other than by a count of zero.
			l.Count = 0
		}
	}
	return &p
}

// restore gives m its own policy back, and a refusal its reason.
func restore(m *call.Member, own *call.Policy) {
	tooCostly := slices.ContainsFunc(own.Limits, func(l protocol.Limit) bool {
		return l.Algorithm != protocol.InFlight && m.Cost > algo.Capacity(m.Boosted(l))
	})
	m.Policy = own
	if m.Reason == call.OverLimit || m.Reason == call.InFlight || m.Reason == call.TooCostly && !tooCostly {
		m.Reason = call.Reserved
	}
}
