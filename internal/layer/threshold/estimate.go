package threshold

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// An estimate is charged to one more limit than its policy has, in the same step, and
// refunded from that one when it is settled. So any instance can read how much of a
// key's usage is not settled yet. The limit slides, which takes care of estimates that
// nobody settles. Its length is part of the stored format.
const estimateLife = 5*time.Minute - 7*time.Millisecond

// estimatesBeside returns the limit that counts the estimates of a policy. It is never one of the policy's own.
func estimatesBeside(p *call.Policy) protocol.Limit {
	estimates := protocol.Limit{Count: protocol.MaxCount, Window: estimateLife}
	for slices.ContainsFunc(p.Limits, func(l protocol.Limit) bool { return algo.ShapeOf(&l) == algo.ShapeOf(&estimates) }) {
		estimates.Window -= time.Millisecond
	}
	return estimates
}

// smallestEstimate is the part of a limit below which a charge counts as settled at
// once. That bounds the extra calls for a key, at this many in a period.
const smallestEstimate = 10_000

func isWorthCounting(m *call.Member) bool {
	for i := range m.Policy.Billing {
		if spec := m.Policy.Limit(i); len(spec.Thresholds()) > 0 && m.Cost >= spec.Included()/smallestEstimate {
			return true
		}
	}
	return false
}

// withEstimates gives m the further limit. The function that it returns takes that off again, and returns its usage.
func withEstimates(m *call.Member) (restore func() (estimated int64)) {
	own, extended := m.Policy, *m.Policy
	extended.Limits = append(slices.Clip(own.Limits), estimatesBeside(own))
	m.Policy = &extended
	return func() (estimated int64) {
		m.Policy = own
		if n := len(own.Limits); len(m.Usage) > n && (m.Failure == nil || !m.Failure.ByAddress) {
			estimated, m.Usage = m.Usage[n].Used, m.Usage[:n:n]
		}
		return estimated
	}
}

// countEstimates passes c on, with its estimates counted as such.
func (l *Layer) countEstimates(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		if c.Op != protocol.Take {
			break
		}
		m.Provisional = m.Provisional && notifies(m) && isWorthCounting(m)
		if m.Provisional {
			defer withEstimates(m)()
		}
	}
	return l.Next.Do(ctx, c)
}

// closeEstimate says that a charge is no longer an estimate. If that fails, it stays one for up to five minutes.
func (l *Layer) closeEstimate(ctx context.Context, last *call.LastFailure, charge *call.Member) {
	if charge.Units() > 0 {
		m := charge.Settlement(0)
		m.Policy = &call.Policy{Tier: m.Policy.Tier, Limits: []protocol.Limit{estimatesBeside(m.Policy)}}
		_ = call.Do(ctx, l.Next, protocol.Charge, last, m)
	}
}

// peek sets the result of m, and returns how much of its usage is estimates.
func (l *Layer) peek(ctx context.Context, last *call.LastFailure, m *call.Member) (estimated int64) {
	restore := withEstimates(m)
	_ = l.Next.Do(ctx, &call.Call{Op: protocol.Peek, Members: []*call.Member{m}, LastFailure: last, Unreported: true}) // The member has the error.
	return restore()
}
