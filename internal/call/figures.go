package call

import (
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// This file picks, from a member's result, the figures that a caller is shown.

// Limits returns the limits that the result's usage was counted under.
func (m *Member) Limits() []store.Limit {
	if m.Failure != nil && m.Failure.Limits != nil {
		return m.Failure.Limits
	}
	return m.Policy.Limits
}

// Wait returns how long it is until the same request would pass.
func (m *Member) Wait() time.Duration {
	if m.Reason.Undecided() {
		return time.Second
	}
	wait := m.Standing().Ban
	for i := range m.Usage {
		wait = max(wait, m.WaitFor(&m.Usage[i]))
	}
	return wait
}

// maxFallbackWait is the longest that a caller is told to wait after a failed look-up. By then it may work.
const maxFallbackWait = 10 * time.Second

// WaitFor returns how long it is until one of the member's limits has room.
func (m *Member) WaitFor(u *store.Usage) time.Duration {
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
func (m *Member) Remaining(u *store.Usage) int64 {
	if m.Standing().Ban > 0 {
		return 0
	}
	return max(u.Capacity-u.Used, 0)
}

// Tightest returns the limit with the least left, or nil if nothing was counted.
func (m *Member) Tightest() (tightest *store.Usage) {
	for i := range m.Usage {
		if u := &m.Usage[i]; tightest == nil || hasLessLeft(u, tightest) {
			tightest = u
		}
	}
	return tightest
}

// Slowest returns the limit with the longest wait, or nil if nothing was counted.
func (m *Member) Slowest() (slowest *store.Usage) {
	for i := range m.Usage {
		if u := &m.Usage[i]; slowest == nil || u.Wait > slowest.Wait || u.Wait == slowest.Wait && hasLessLeft(u, slowest) {
			slowest = u
		}
	}
	return slowest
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
func hasLessLeft(a, b *store.Usage) bool {
	if a.InFlight != b.InFlight {
		return b.InFlight
	}
	return tighter(a.Capacity-a.Used, a.Reset, b.Capacity-b.Used, b.Reset)
}

// tighter compares what is left, and then when more comes.
func tighter(left int64, reset time.Duration, otherLeft int64, otherReset time.Duration) bool {
	return left < otherLeft || left == otherLeft && reset > otherReset
}
