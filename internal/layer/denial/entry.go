package denial

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// An entry is the store's answer about one key. Either the key has no room for
// another request, or it was in a group that was denied. What it says never changes.
type entry struct {
	sum keyhash.Sum

	// What was asked:
	op        protocol.Op
	cost      int64
	policy    *call.Policy
	mayStrike bool

	result   call.Result
	received time.Time
	fresh    time.Duration // for how long after that it is the store's own answer
	end      time.Time     // when it stops mattering

	latest *atomic.Pointer[agedResult]
}

// An agedResult is an entry's result as it was last repeated.
type agedResult struct {
	call.Result
	age time.Duration
}

// newEntry returns nil if there is nothing to remember about m, whose call may have been denied.
func (l *Layer) newEntry(sum keyhash.Sum, op protocol.Op, m *call.Member, sent time.Time, denied bool) *entry {
	if !denied && m.RateWait() == 0 {
		return nil
	}
	e := &entry{sum: sum, op: op, cost: m.Cost, policy: m.Policy, mayStrike: m.MayStrike(), result: m.Result, received: l.Now()}

	// The answer holds until the first thing in it changes, and matters until the last wait ends.
	s := m.Standing()
	changes, lasts := protocol.Forever, m.Barred()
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
		if u.Wait == protocol.Forever {
			lasts = max(lasts, u.Reset)
		} else {
			lasts = max(lasts, u.Wait)
		}
	}
	if denied {
		e.latest = new(atomic.Pointer[agedResult])
		// The store decided at some time after sent, on a clock cut to milliseconds.
		e.fresh = min(l.CacheFor, changes-time.Millisecond) - e.received.Sub(sent)
	}
	e.end = e.received.Add(min(max(lasts, e.fresh), protocol.MaxDuration))
	return e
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

// denies reports whether the request that was asked about was refused by a rate or a ban.
func (e *entry) denies() bool { return e.result.Refused() && e.result.RateWait() > 0 }

// answers reports whether the entry is still what the store would say to m.
func (e *entry) answers(op protocol.Op, m *call.Member, now time.Time) bool {
	if age := now.Sub(e.received); age < 0 || age >= e.fresh || m.Fresh || m.Replaces != nil {
		return false
	}
	return op == e.op && m.Cost == e.cost && m.MayStrike() == e.mayStrike && samePolicy(m.Policy, e.policy)
}

func samePolicy(a, b *call.Policy) bool {
	return a.Period == b.Period && algo.SameLimits(a.Limits, b.Limits) && slices.Equal(a.Penalties, b.Penalties)
}

// applyTo works out whether m, whose cost and limits may be different, must
// still be refused after age. A limit that has since been raised refuses nothing.
func (e *entry) applyTo(m *call.Member, age time.Duration) (protocol.Result, bool) {
	res := e.result.Aged(age)
	known := res.Usage
	res.Usage = make([]protocol.Usage, len(m.Policy.Limits))
	for i := range m.Policy.Limits {
		l, u := &m.Policy.Limits[i], &res.Usage[i]
		if u.Capacity, u.InFlight = algo.Capacity(new(algo.Boosted(*l, res.Standing.Factor))), l.Algorithm == protocol.InFlight; u.InFlight {
			continue
		}
		j := slices.IndexFunc(e.policy.Limits, func(old protocol.Limit) bool {
			return algo.ShapeOf(&old) == algo.ShapeOf(l) && old.Count >= l.Count && old.Burst >= l.Burst
		})
		full := u.Capacity
		if j >= 0 {
			k := known[j]
			full += k.Granted
			k.Capacity = min(k.Capacity, full)
			// A cheaper request may fit as soon as any quota returns.
			if m.Cost < e.cost || k.Wait == protocol.Forever {
				k.Wait = k.Reset
			}
			if k.Used+m.Cost > k.Capacity && k.Wait > 0 {
				*u = k
			}
		}
		// A calendar limit may have a grant that this entry knows nothing of.
		if m.Cost > full && l.Algorithm != protocol.Calendar {
			u.Wait = protocol.Forever
		}
	}
	return res, res.Wait() > 0
}
