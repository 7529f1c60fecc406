package refusal

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// An entry is the store's answer about one key of a call that was refused. What it says never changes.
type entry struct {
	key keyhash.Sum

	// What was asked:
	op          protocol.Op
	cost        int64
	policy      *call.Policy
	mayStrike   bool
	needsPermit bool

	result   call.Result
	received time.Time
	end      time.Time // until when it is what the store would say

	latest atomic.Pointer[agedResult]
}

// An agedResult is an entry's result as it was last repeated.
type agedResult struct {
	call.Result
	age time.Duration
}

// newEntry returns the entry for a member of a call that has been refused.
func (l *Layer) newEntry(key keyhash.Sum, op protocol.Op, m *call.Member, sent time.Time) *entry {
	// The answer holds until the first thing in it changes.
	s, changes := m.Standing(), protocol.Forever
	note := func(spans ...time.Duration) {
		for _, d := range spans {
			if d > 0 {
				changes = min(changes, d)
			}
		}
	}
	note(s.Ban, s.Demotion, s.NextStrike, s.Boost, s.Pause)
	for _, u := range m.Usage {
		note(u.Reset, u.Wait)
	}
	// The store decided at some time after sent, on a clock cut to milliseconds.
	end := sent.Add(min(l.CacheFor, changes-time.Millisecond))
	return &entry{
		key: key, op: op, cost: m.Cost, policy: m.Policy, mayStrike: m.MayStrike(), needsPermit: m.NeedsPermit,
		result: m.Result, received: l.Now(), end: end,
	}
}

// resultAt returns what the store would say now, while the entry is fresh. The
// store's clock has whole milliseconds, so the requests of a flood share the result of each.
func (e *entry) resultAt(now time.Time) *call.Result {
	age, aged := now.Sub(e.received).Truncate(time.Millisecond), e.latest.Load()
	if aged == nil || aged.age != age {
		res := e.result.Aged(age)
		res.Allowed, aged = !e.result.Refused(), &agedResult{age: age}
		aged.SetAnswer(e.op, &res)
		e.latest.Store(aged)
	}
	return &aged.Result
}

// answers reports whether the entry is still what the store would say to m.
func (e *entry) answers(op protocol.Op, m *call.Member, now time.Time) bool {
	if now.Before(e.received) || !now.Before(e.end) || m.Fresh || m.Replaces != nil {
		return false
	}
	return op == e.op && m.Cost == e.cost && m.MayStrike() == e.mayStrike && m.NeedsPermit == e.needsPermit && samePolicy(m.Policy, e.policy)
}

func samePolicy(a, b *call.Policy) bool {
	return a.Period == b.Period && algo.SameLimits(a.Limits, b.Limits) && slices.Equal(a.Penalties, b.Penalties)
}
