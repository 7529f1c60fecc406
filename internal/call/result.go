package call

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Reason says why a member was refused.
type Reason uint8

// The reasons. From Unavailable on, the quota was not looked at.
const (
	Admitted Reason = iota
	OverLimit
	InFlight // only a permit is lacking
	TooCostly
	Blocked
	Banned
	Demoted
	Paused
	Reserved // there is no room outside the member's reserve

	Unavailable
	Contended
	Canceled
	Unreadable // the request does not say clearly whose it is
)

// Undecided reports whether the refusal says nothing of the caller's quota.
func (r Reason) Undecided() bool { return r >= Unavailable }

// A Result is the answer to a [Member]. The zero value admits it without counting.
//
// Every request carries one, and its size shows in the speed. So what most results lack is behind pointers.
type Result struct {
	// These are as in [protocol.Result]. There is no usage if nothing was counted.
	Usage    []protocol.Usage
	Receipt  protocol.Receipt
	now      int64 // in Unix nanoseconds
	standing *protocol.Standing
	Copy     *protocol.Copy

	Latency time.Duration // of the call to the store, if there was one
	Failure *Failure      // nil if the store decided

	Reason    Reason
	Penalized bool
	Forgotten bool // as in [protocol.Result]
	Conflict  bool // a Regrant found another grant than it expected
	Degraded  bool // the outage mode decided
}

// A Failure says why the store did not decide, and what was counted in its place.
type Failure struct {
	Err error

	Limits    []protocol.Limit // under which this process counted, if it did
	ByAddress bool             // what it counted was the request and the address, and not the cost and the key

	// Refund gives back units of the charge that this process counted, to some or all of
	// its limits. It is nil if there is no such charge.
	Refund func(limits []protocol.Limit, units int64)
}

// SetAnswer makes r what a store has answered to op. It keeps the latency.
func (r *Result) SetAnswer(op protocol.Op, res *protocol.Result) {
	r.Usage, r.Receipt, r.now, r.standing, r.Failure = res.Usage, res.Receipt, res.Now.UnixNano(), nil, nil
	r.Reason, r.Penalized, r.Degraded = Admitted, res.Penalized, false
	r.Copy, r.Forgotten, r.Conflict = res.Copy, res.Forgotten, op == protocol.Regrant && !res.Allowed
	if s := &res.Standing; s.Strikes != 0 || s.Ticket != 0 || s.NextStrike|s.Ban|s.Demotion|s.Boost|s.Pause != 0 {
		r.standing = new(res.Standing)
	}
	if !res.Allowed && (op == protocol.Take || op == protocol.Peek) {
		r.Reason = r.refusalReason()
	}
}

func (r *Result) refusalReason() Reason {
	tooCostly := slices.ContainsFunc(r.Usage, func(u protocol.Usage) bool { return u.Wait == protocol.Forever })
	switch s := r.Standing(); {
	case s.Ban > 0 && s.Block:
		return Blocked
	case s.Ban > 0:
		return Banned
	case s.Pause > 0 && !tooCostly:
		return Paused
	case !tooCostly && r.RateWait() == 0 && r.LacksPermit():
		return InFlight
	case s.Demotion > 0 && (!tooCostly || s.Demotion == protocol.Forever):
		return Demoted
	case tooCostly:
		return TooCostly
	}
	return OverLimit
}

// Fail makes r a refusal that says nothing of the caller's quota. It keeps the latency.
func (r *Result) Fail(reason Reason, err error) {
	*r = Result{Reason: reason, Latency: r.Latency, Failure: &Failure{Err: err}}
}

// Now returns the time on the store's clock, from which every duration counts.
func (r *Result) Now() time.Time { return time.Unix(0, r.now) }

// After returns the time at which a span ends.
func (r *Result) After(span time.Duration) time.Time {
	if end := r.now + int64(span); end >= r.now { // which is quicker, unless it overflows
		return time.Unix(0, end)
	}
	return r.Now().Add(span)
}

var cleanStanding protocol.Standing

// Standing returns the key's strikes and penalties, which the caller must not modify.
func (r *Result) Standing() *protocol.Standing {
	if r.standing == nil {
		return &cleanStanding
	}
	return r.standing
}

// Barred returns for how long a ban or a pause refuses the key, whatever its usage.
func (r *Result) Barred() time.Duration {
	if r.standing == nil {
		return 0
	}
	return max(r.standing.Ban, r.standing.Pause)
}

// Err returns why the store did not decide, or nil.
func (r *Result) Err() error {
	if r.Failure == nil {
		return nil
	}
	return r.Failure.Err
}

// Answered reports whether r is the store's own answer.
func (r *Result) Answered() bool { return r.Failure == nil && r.now != 0 }

// Refused reports whether the member was turned down.
func (r *Result) Refused() bool { return r.Reason != Admitted }

// Charged reports whether units were taken, so that there is something to settle.
func (r *Result) Charged() bool { return r.Receipt.Cost > 0 }

// Units returns how many units of the key's quota were taken. Those counted against an address in an outage are not its own.
func (r *Result) Units() int64 {
	if r.Failure != nil && r.Failure.ByAddress {
		return 0
	}
	return r.Receipt.Cost
}

// LacksPermit reports whether a request that needs a permit would find none.
func (r *Result) LacksPermit() bool {
	return slices.ContainsFunc(r.Usage, func(u protocol.Usage) bool { return u.InFlight && u.Wait > 0 })
}

// RateWait returns how long any ban or pause lasts, or a rate has no room. It leaves out the wait for a permit.
func (r *Result) RateWait() time.Duration {
	wait := r.Barred()
	for i := range r.Usage {
		if u := &r.Usage[i]; !u.InFlight {
			wait = max(wait, u.Wait)
		}
	}
	return wait
}

// Aged returns what the store would say once age has passed, if nothing else changed.
func (r *Result) Aged(age time.Duration) protocol.Result {
	res := protocol.Result{Now: r.Now().Add(age), Usage: slices.Clone(r.Usage), Standing: *r.Standing(), Copy: r.Copy}
	s := &res.Standing
	s.NextStrike, s.Ban, s.Demotion = Shorten(s.NextStrike, age), Shorten(s.Ban, age), Shorten(s.Demotion, age)
	s.Pause, s.Boost = Shorten(s.Pause, age), Shorten(s.Boost, age)
	if s.Boost == 0 {
		s.Factor = 0
	}
	for i := range res.Usage {
		if u := &res.Usage[i]; !u.InFlight {
			u.Reset, u.Wait = Shorten(u.Reset, age), Shorten(u.Wait, age)
		}
	}
	return res
}

// Boosted returns l under any boost that the key has.
func (r *Result) Boosted(l protocol.Limit) *protocol.Limit {
	return new(algo.Boosted(l, r.Standing().Factor))
}

// Shorten returns what is left of d after age.
func Shorten(d, age time.Duration) time.Duration {
	if d == protocol.Forever {
		return d
	}
	return max(d-age, 0)
}

// WithoutCharge returns the member's result as it would be with its charge and its permit given back.
func (m *Member) WithoutCharge() Result {
	r := m.Result
	if !r.Charged() {
		return r
	}
	r.Usage, r.Receipt, r.Copy = slices.Clone(r.Usage), protocol.Receipt{}, nil
	for i := range r.Usage {
		if u := &r.Usage[i]; !u.InFlight {
			u.Used, u.Wait = u.Used-m.Receipt.Cost, 0
		} else if m.Permit != nil {
			u.Used, u.Wait = u.Used-1, 0
		}
	}
	return r
}
