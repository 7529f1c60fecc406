package call

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Member is the part of a call that is about one record: what is asked, and
// then the result. Once the call has returned, nobody changes it.
type Member struct {
	Key    protocol.Key
	Policy *Policy
	Cost   int64
	Outage *OutageMode

	// Patience is nil unless the call is a Take that may wait.
	Patience *Patience

	// Replaces is an earlier charge to the same record. A Charge changes it to
	// Cost. A Take gives it back first, whether or not the Take then passes.
	Replaces *Member

	// LookupFailed says that the key or the policy is a fallback, and may not be
	// the caller's. A refusal then earns no strike, and asks for only a short wait.
	LookupFailed bool
	NoStrike     bool
	Fresh        bool // a cached refusal will not do
	NeedsPermit  bool // any limit in flight applies

	// Provisional says that the cost is an estimate, until it is settled or its request ends.
	// In a settlement, it says that the charge was. It is set only where a threshold has to know.
	Provisional bool

	// Replaced says that the store has made the change to Replaces.
	Replaced bool

	// Reserve is the share of each limit that the member may not use, in hundredths of a percent.
	Reserve uint16

	// Permit is set while the member asks for a permit, and afterwards if it holds one.
	Permit *Permit

	// Trial is the same request under [Policy.Trial], if that was counted.
	Trial *Member

	Result
}

// A Policy is limits, and the penalties for going over them. It never changes.
type Policy struct {
	Tier      string
	Limits    []protocol.Limit // none if unlimited
	Penalties []protocol.Penalty
	Period    time.Duration

	Billing  []limit.Billing // one for each limit, or nil if none has any
	Override bool            // the limits are the caller's own, and not those of a tier

	Trial *Policy // is counted beside this one and only reported; may be nil

	Whole *Policy // from which a layer has made this one; nil in one that a rule has
}

// Plan returns the policy that the caller has been sold, of which p may be a part. It is nil if p is.
func (p *Policy) Plan() *Policy {
	if p != nil && p.Whole != nil {
		return p.Whole
	}
	return p
}

// Limit returns the limit at position i, with its billing.
func (p *Policy) Limit(i int) limit.Limit {
	if i >= len(p.Billing) {
		return limit.Limit{Limit: p.Limits[i]}
	}
	return limit.Limit{Limit: p.Limits[i], Billing: p.Billing[i]}
}

// Notifies reports whether any of the limits has a threshold.
func (p *Policy) Notifies() bool {
	for i := range p.Billing {
		if len(p.Billing[i].Thresholds()) > 0 {
			return true
		}
	}
	return false
}

// InFlight returns the policy's limit in flight, or nil.
func (p *Policy) InFlight() *protocol.Limit {
	if i := algo.InFlightAmong(p.Limits); i >= 0 {
		return &p.Limits[i]
	}
	return nil
}

// OnlyInFlight reports whether the policy's one limit is in flight.
func (p *Policy) OnlyInFlight() bool { return len(p.Limits) == 1 && p.InFlight() != nil }

// An OutageMode is what happens to a member that the store cannot decide.
type OutageMode struct {
	Kind      OutageKind
	Instances int64            // among which Local divides the limits; zero is as many as serve the rule
	Limits    []protocol.Limit // for ByAddress
	Address   string           // whom ByAddress counts, if not the member's key
}

// An OutageKind is a way to do without the store.
type OutageKind uint8

// The kinds of outage mode.
const (
	Local     OutageKind = iota // go on counting, in this process
	ByAddress                   // count requests by address, against other limits
	Allow
	Refuse
)

// FollowsFleet reports whether the mode divides the limits among the instances that are running.
func (o *OutageMode) FollowsFleet() bool { return o != nil && o.Kind == Local && o.Instances == 0 }

// Patience says how long a member may wait for room.
type Patience struct {
	Max time.Duration // may be protocol.Forever; with zero, the call waits only for its other members

	// Choose returns the policy that is in force after a wait, and [Member.LookupFailed].
	Choose func() (_ *Policy, lookupFailed bool)

	Waited time.Duration // how long the member was held back
}

// A Permit is one request's share of a limit in flight.
type Permit struct {
	Lease uint64 // its id in the store

	// These say how far the Take got. The store may count a permit that was sent
	// and not answered, and does count one that it has granted.
	InDoubt, Granted bool

	Lost chan struct{} // is closed if the store no longer counts it, and has no room for it
}

// Amounts returns how many units op adds to the member's record, and how many it gives back first.
func (m *Member) Amounts(op protocol.Op) (cost, refund int64) {
	switch {
	case m.Replaces == nil:
		return m.Cost, 0
	case op == protocol.Charge:
		change := m.Cost - m.Replaces.Receipt.Cost
		return max(change, 0), max(-change, 0)
	}
	return m.Cost, m.Replaces.Receipt.Cost
}

// Detail returns how much of the record the member needs a copy of. A queue foresees its turn from an exact one.
func (m *Member) Detail(otherwise protocol.Detail) protocol.Detail {
	if m.Patience != nil {
		return protocol.Exact
	}
	return otherwise
}

// Reserved returns the part of a capacity that the member may not use.
func (m *Member) Reserved(capacity int64) int64 { return limit.Share(m.Reserve).Of(capacity) }

// WouldAdmit reports whether the usage after m, which was admitted, also leaves the reserve of another member, under its rates and in flight.
func (m *Member) WouldAdmit(other *Member) (rates, inFlight bool) {
	rates, inFlight = true, true
	for i := 0; other.Reserve > m.Reserve && i < len(m.Usage); i++ {
		u, whole := &m.Usage[i], algo.Capacity(m.Boosted(m.Limits()[i]))
		fits := u.Used <= u.Capacity+m.Reserved(whole)-other.Reserved(whole)
		rates, inFlight = rates && (fits || u.InFlight), inFlight && (fits || !u.InFlight)
	}
	return rates, inFlight
}

// Patient reports whether the member would rather wait than be refused.
func (m *Member) Patient() bool { return m.Patience != nil && m.Patience.Max > 0 }

// MayStrike reports whether a Take that is over a limit counts towards a penalty.
func (m *Member) MayStrike() bool {
	return len(m.Policy.Penalties) > 0 && !m.LookupFailed && !m.NoStrike
}

// MissedStrike reports whether the member's refusal is one that earns a strike, and the store has not counted one.
func (m *Member) MissedStrike() bool {
	overLimit := (m.Reason == OverLimit || m.Reason == Demoted) && !m.Degraded
	return overLimit && m.MayStrike() && m.Standing().NextStrike == 0
}

// HoldsPermit reports whether the member or its trial has a permit, which has to be released.
func (m *Member) HoldsPermit() bool {
	return m.Permit != nil || m.Trial != nil && m.Trial.Permit != nil
}

// Settlement returns the member of a Charge that changes m's charge to cost.
func (m *Member) Settlement(cost int64) *Member {
	return &Member{Key: m.Key, Policy: m.Policy, Cost: cost, Outage: m.Outage, Replaces: m, LookupFailed: m.LookupFailed, Provisional: m.Provisional}
}

// Release returns the member of a Release that gives up m's permit.
func (m *Member) Release() *Member {
	return &Member{Key: m.Key, Policy: m.Policy, Permit: m.Permit, Trial: m.Trial}
}
