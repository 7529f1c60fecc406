package call

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file picks, from a member's result, the figures that a caller is shown.

// Limits returns the limits that the result's usage was counted under.
func (m *Member) Limits() []protocol.Limit {
	if m.Failure != nil && m.Failure.Limits != nil {
		return m.Failure.Limits
	}
	return m.Policy.Limits
}

// Limit returns the limit of the usage at position i, with its billing.
func (m *Member) Limit(i int) limit.Limit {
	if byAddress := m.Failure != nil && m.Failure.ByAddress; !byAddress && m.Policy.Limit(i).Billing != (limit.Billing{}) {
		return m.Policy.Limit(i)
	}
	return limit.Limit{Limit: m.Limits()[i]}
}

// Uncapped reports whether u, which is one of the member's, is for a limit that refuses nothing.
func (m *Member) Uncapped(u *protocol.Usage) bool {
	for i := range m.Usage {
		if u == &m.Usage[i] {
			return new(m.Limit(i)).Uncapped()
		}
	}
	return false
}

// KeptUntil returns a time before which the member's charge has not left all of its limits.
func (m *Member) KeptUntil() time.Time {
	var kept time.Duration
	for i := range m.Usage {
		switch l := m.Boosted(m.Limits()[i]); l.Algorithm {
		case protocol.Sliding:
			kept = max(kept, l.Window)
		case protocol.Bucket:
			kept = max(kept, time.Duration(min(float64(l.Window)*float64(m.Cost)/float64(max(l.Count, 1)), float64(protocol.MaxDuration))))
		default:
			kept = max(kept, m.Usage[i].Reset)
		}
	}
	return m.Now().Add(kept)
}

// BannedByHand reports whether the key has a ban that no penalty of its policy explains.
func (m *Member) BannedByHand() bool {
	s := m.Standing()
	explains := func(p protocol.Penalty) bool { return p.Share == 0 && p.Strikes <= s.Strikes && p.Duration >= s.Ban }
	return s.Ban > 0 && !s.Block && (s.Strikes == 0 || len(m.Policy.Penalties) > 0 && !slices.ContainsFunc(m.Policy.Penalties, explains))
}

// Wait returns how long it is until the same request would pass.
func (m *Member) Wait() time.Duration {
	switch {
	case m.Reason == Unreadable:
		return protocol.Forever
	case m.Reason.Undecided():
		return time.Second
	}
	wait := m.Barred()
	for i := range m.Usage {
		wait = max(wait, m.WaitFor(&m.Usage[i]))
	}
	return wait
}

// maxFallbackWait is the longest that a caller is told to wait after a failed look-up. By then it may work.
const maxFallbackWait = 10 * time.Second

// WaitFor returns how long it is until one of the member's limits has room.
func (m *Member) WaitFor(u *protocol.Usage) time.Duration {
	if m.LookupFailed {
		return min(u.Wait, maxFallbackWait)
	}
	return u.Wait
}

// Waited returns how long the member was held back.
func (m *Member) Waited() time.Duration {
	if m.Patience == nil {
		return 0
	}
	return m.Patience.Waited
}

// Remaining returns the units that are left under one of the member's limits.
func (m *Member) Remaining(u *protocol.Usage) int64 {
	if m.Barred() > 0 {
		return 0
	}
	return max(u.Capacity-u.Used, 0)
}

// Tightest returns the limit with the least left, or nil if nothing was counted.
func (m *Member) Tightest() (tightest *protocol.Usage) {
	for i := range m.Usage {
		if u := &m.Usage[i]; tightest == nil || hasLessLeft(u, tightest) {
			tightest = u
		}
	}
	return tightest
}

// Slowest returns the limit with the longest wait, or nil if nothing was counted.
func (m *Member) Slowest() (slowest *protocol.Usage) {
	for i := range m.Usage {
		if u := &m.Usage[i]; slowest == nil || u.Wait > slowest.Wait || u.Wait == slowest.Wait && hasLessLeft(u, slowest) {
			slowest = u
		}
	}
	return slowest
}

// IsSpent reports whether a calendar limit has no room for m until its period ends.
func (m *Member) IsSpent() bool {
	for i := range m.Usage {
		if m.Usage[i].Wait > 0 && m.Limits()[i].Algorithm == protocol.Calendar {
			return !m.LookupFailed // Otherwise the limit may not be the caller's.
		}
	}
	return false
}

// TighterThan reports whether m leaves room for fewer requests of its cost than other does.
func (m *Member) TighterThan(other *Member) bool {
	a, b := m.Tightest(), other.Tightest()
	switch {
	case a == nil || b == nil:
		return a != nil
	case a.InFlight || b.InFlight:
		return hasLessLeft(a, b)
	}
	return tighter(m.Remaining(a)/m.Cost, a.Reset, other.Remaining(b)/other.Cost, b.Reset)
}

// hasLessLeft puts any rate before a limit in flight, which is no quota to pace oneself by.
func hasLessLeft(a, b *protocol.Usage) bool {
	if a.InFlight != b.InFlight {
		return b.InFlight
	}
	return tighter(a.Capacity-a.Used, a.Reset, b.Capacity-b.Used, b.Reset)
}

// tighter compares what is left, and then when more comes.
func tighter(left int64, reset time.Duration, otherLeft int64, otherReset time.Duration) bool {
	return left < otherLeft || left == otherLeft && reset > otherReset
}
