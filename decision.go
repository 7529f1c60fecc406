package ratelimit

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// A Reason says why a request was refused. It is the "reason" in the response.
type Reason string

// The reasons. The first group is answered with 429, the second with 503, and the last with 400.
const (
	ReasonLimit      Reason = "limit_exceeded"
	ReasonInFlight   Reason = "too_many_in_flight" // every permit of an InFlight limit is held
	ReasonCost       Reason = "cost_exceeds_limit" // waiting will not help
	ReasonBlocked    Reason = "blocked"            // by a penalty for the first excess
	ReasonBanned     Reason = "banned"             // by a penalty for several strikes, or by Rule.Ban
	ReasonDemoted    Reason = "demoted"            // over a limit that a penalty has lowered
	ReasonPaused     Reason = "paused"             // by Rule.Pause, as after a third party's 429
	ReasonFailedAuth Reason = "failed_auth"        // the address is over Config.FailedAuth

	// ReasonLookupFailed is a refusal under limits that may not be the caller's, as
	// their tier, their policy or their account could not be looked up.
	ReasonLookupFailed Reason = "lookup_failed"

	ReasonReserved    Reason = "reserved"    // the room that is left is for requests of a higher priority; see Rule.Reserve
	ReasonUnavailable Reason = "unavailable" // the store or a verifier is down
	ReasonContended   Reason = "contended"   // the record, the auth throttle or this process was too busy to decide in time
	ReasonCanceled    Reason = "canceled"    // the request ended before it was decided

	ReasonUnreadable Reason = "unreadable_field" // the field that has the key is repeated or cannot be read; see ByFormField
)

var reasons = [...]Reason{
	call.OverLimit: ReasonLimit, call.InFlight: ReasonInFlight, call.TooCostly: ReasonCost,
	call.Blocked: ReasonBlocked, call.Banned: ReasonBanned, call.Demoted: ReasonDemoted, call.Paused: ReasonPaused, call.Reserved: ReasonReserved,
	call.Unavailable: ReasonUnavailable, call.Contended: ReasonContended, call.Canceled: ReasonCanceled, call.Unreadable: ReasonUnreadable,
}

// status returns the HTTP status of a refusal.
func (r Reason) status() int {
	switch r {
	case ReasonReserved, ReasonUnavailable, ReasonContended, ReasonCanceled:
		return http.StatusServiceUnavailable
	case ReasonUnreadable:
		return http.StatusBadRequest
	}
	return http.StatusTooManyRequests
}

// A Decision is a rule's answer to a request, and the caller's state after it.
type Decision struct {
	Rule  string
	Key   Key
	Route string // the pattern whose quota this is, under PerRoute or Route
	Tier  string // "" unless the rule has Tiers
	Cost  int

	Override     bool // the limits are the caller's own, from Tiers.Override or PerKey.Of
	LookupFailed bool // the limits are the default's, or the key is an address, because a look-up failed

	Allowed bool
	Reason  Reason // why it was refused, or in shadow mode why it would have been
	Shadow  bool

	// Degraded says that the store was down, and the outage mode decided.
	Degraded bool

	// RetryAfter is how long a refused request has to wait, or Forever.
	RetryAfter time.Duration

	// Waited is how long the request was held back, under [Rule.Delay] or by [Rule.Wait].
	Waited time.Duration

	// Limit, Remaining and Reset are what the X-RateLimit headers show. Reset is
	// when quota next returns, or on a refusal when the request would pass.
	// They are zero if Limits is empty.
	Limit, Remaining int
	Reset            time.Time

	// Limits has each limit of the policy. It is empty if nothing was counted:
	// the caller is unlimited, or the store did not answer.
	Limits []Usage

	// Included and Overage are those of the soft limit with the longest period: its count
	// with any grant, and the units beyond that so far in the period. Both are zero if
	// the policy has no soft limit; [Usage.Included] is set for any calendar limit.
	Included, Overage int

	Boost        float64   // the factor from [Rule.Boost], or zero
	BoostedUntil time.Time // zero without a boost
	PausedUntil  time.Time // zero without a pause

	Strikes      int
	BannedUntil  time.Time // zero without a ban or block; in the year 9999 if permanent
	DemotedUntil time.Time // likewise
	BannedByHand bool      // the ban is from Rule.Ban, as no penalty of the policy explains it

	charge *scope.Charge // nil if there is nothing to settle
}

// Usage is a caller's use of one limit.
type Usage struct {
	Limit     Limit
	Capacity  int // the limit's count, burst or cap, after any boost, grant and demotion
	Used      int // may be above Capacity, after Settle or a lowered limit
	Remaining int
	Reset     time.Time // when quota next returns; for a calendar limit, when the period ends
	Granted   int       // by [Rule.Grant], in this period

	Included int // for a calendar limit, its count and any grant
	Overage  int // for a soft limit, the units that are used beyond those
}

// Status returns the HTTP status for the decision: 200, 400, 429 or 503.
func (d Decision) Status() int {
	if d.Allowed {
		return http.StatusOK
	}
	return d.Reason.status()
}

var endOfTime = time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)

// after returns the time at which a span in m ends.
func after(m *call.Member, span time.Duration) time.Time {
	if span == Forever {
		return endOfTime
	}
	return m.After(span)
}

func toInt(n int64) int { return int(min(n, math.MaxInt)) }

// decisionAbout returns a decision that only says whom it is about.
func decisionAbout(key *protocol.Key, policy *call.Policy) Decision {
	return Decision{Rule: key.Rule, Key: keyOf(key), Route: key.Route, Tier: policy.Tier, Override: policy.Override, Shadow: key.Role != protocol.Enforced}
}

// newDecision spells out an outcome. That is done only if someone asks, to keep it off every request.
func newDecision(m *call.Member, charge *scope.Charge) Decision {
	d, s := decisionAbout(&m.Key, m.Policy), m.Standing()
	d.Cost, d.Allowed, d.Reason, d.Degraded = toInt(m.Cost), !m.Refused() || d.Shadow, reasonOf(m), m.Degraded
	d.Strikes, d.Waited, d.LookupFailed, d.charge = s.Strikes, m.Waited(), m.LookupFailed, charge
	if s.Ban > 0 {
		d.BannedUntil, d.BannedByHand = after(m, s.Ban), m.BannedByHand()
	}
	if s.Pause > 0 {
		d.PausedUntil = after(m, s.Pause)
	}
	if s.Boost > 0 {
		d.Boost, d.BoostedUntil = s.Factor, after(m, s.Boost)
	}
	if s.Demotion > 0 {
		d.DemotedUntil = after(m, s.Demotion)
	}
	d.setUsage(m)
	d.setFigures(figuresOf(m, m.Refused()))
	return d
}

func (d *Decision) setUsage(m *call.Member) {
	var longestSoft time.Duration
	for i := range m.Usage {
		l, u := m.Limit(i), &m.Usage[i]
		usage := Usage{
			Limit: Limit{l}, Capacity: toInt(u.Capacity), Used: toInt(u.Used), Remaining: toInt(m.Remaining(u)), Reset: after(m, u.Reset), Granted: toInt(u.Granted),
		}
		if l.Algorithm == protocol.Calendar {
			usage.Included = toInt(l.Included() + u.Granted)
		}
		if l.Soft {
			usage.Overage = max(usage.Used-usage.Included, 0)
			if l.Window > longestSoft {
				d.Included, d.Overage, longestSoft = usage.Included, usage.Overage, l.Window
			}
		}
		d.Limits = append(d.Limits, usage)
	}
}

// onlyMeters reports whether the decision has no rate that could refuse a request.
func (d *Decision) onlyMeters() bool {
	uncapped := func(u Usage) bool { return u.Limit.spec.Uncapped() }
	refuses := func(u Usage) bool { return !uncapped(u) && u.Limit.spec.Algorithm != protocol.InFlight }
	return slices.ContainsFunc(d.Limits, uncapped) && !slices.ContainsFunc(d.Limits, refuses)
}

// reasonOf gives the auth throttle's limit a reason of its own, and does not blame a caller for going over limits that may not be theirs.
func reasonOf(m *call.Member) Reason {
	switch overLimit := m.Reason == call.OverLimit || m.Reason == call.InFlight || m.Reason == call.TooCostly || m.Reason == call.Demoted; {
	case overLimit && m.Key.Rule == failedAuthName:
		return ReasonFailedAuth
	case overLimit && m.LookupFailed:
		return ReasonLookupFailed
	}
	return reasons[m.Reason]
}

func (d *Decision) setFigures(f figures) {
	d.Limit, d.Remaining, d.Reset, d.RetryAfter = toInt(f.limit), toInt(f.remaining), f.reset, f.retryAfter
}

// A GroupDecision is a group's answer to a request.
type GroupDecision struct {
	Allowed    bool
	Reason     Reason        // of the refusal with the longest wait
	RetryAfter time.Duration // that wait, or Forever
	Waited     time.Duration // how long the request was held back

	// Rules has each rule's decision, in the order given to [All]. One that had
	// room is Allowed even if the request is not, and was then not charged.
	Rules []Decision
}

// DecisionFrom returns the decision that the request's headers show: of the
// enforced rules it has passed, the one with the fewest requests left. It
// reports false if there was none.
func DecisionFrom(ctx context.Context) (Decision, bool) {
	if c := scope.Of(ctx).Tightest(); c != nil {
		return newDecision(c.Member(), c), true
	}
	return Decision{}, false
}

// Decision returns this rule's decision on the request with this context. If
// the rule skipped the request or is not mounted, the decision allows it and
// has nothing to settle.
func (r *Rule) Decision(ctx context.Context) Decision {
	if c := scope.Of(ctx).Find(&r.limiter.charges, r.name); c != nil {
		return newDecision(c.Member(), c)
	}
	return Decision{Rule: r.name, Allowed: true}
}

// AccountFrom returns the account that a rule or [Limiter.RequireAccount] has
// found for the request with this context, or "".
func AccountFrom(ctx context.Context) string { return scope.Of(ctx).Account() }

// Detach returns a context for sub-requests that are each to be counted, as in a
// batch endpoint. With the request's own context they are part of that request,
// and a rule that has charged it does not charge them.
//
// The new context keeps ctx's values, deadline and account. The request gives up
// any permit that it holds under [Limiter.FailedAuth].
func Detach(ctx context.Context) context.Context { return scope.Detach(ctx) }

// Settle replaces the decision's cost, which was an estimate, with the real one.
//
// A lower cost gives back the difference from this charge alone: nothing once
// the charge has expired or the key was reset. A higher one charges the
// difference now, even into debt, and later requests wait until that clears.
//
// Only the first Settle or Refund of a charge has any effect. It works after
// ctx is cancelled, so a client cannot dodge its cost by leaving.
//
// In an outage, in the default mode or under [OutageLocal], the change is written back with the rest of the
// usage. An error means that the store failed, and also goes to the observer.
// If it wraps [store.ErrNotApplied], the call can be tried again.
func (d Decision) Settle(ctx context.Context, cost int) error {
	if err := d.checkCost(cost); err != nil || d.charge == nil {
		return err
	}
	return inRule(d.Rule, d.charge.Settle(ctx, min(int64(cost), protocol.MaxCount)))
}

// SettleAndPeek is Settle, and also returns the caller's state after it, such as what
// is left and any overage. That usually takes no further call to the store.
// If there is nothing to settle, or after an error, it returns d.
func (d Decision) SettleAndPeek(ctx context.Context, cost int) (Decision, error) {
	if err := d.checkCost(cost); err != nil || d.charge == nil || !d.Allowed {
		return d, err
	}
	m, err := d.charge.SettleAndPeek(ctx, min(int64(cost), protocol.MaxCount))
	if err != nil {
		return d, inRule(d.Rule, err)
	}
	return newDecision(m, d.charge), nil
}

func (d Decision) checkCost(cost int) error {
	if cost < 0 {
		return fmt.Errorf("ratelimit: rule %q: cannot settle at a negative cost, %d", d.Rule, cost)
	}
	return nil
}

// Refund is Settle at no cost, as for a login that succeeded.
func (d Decision) Refund(ctx context.Context) error { return d.Settle(ctx, 0) }

// Release gives up the decision's permit. Its cost stays charged.
// Without a permit, or a second time, it does nothing. A handler needs it only to
// give up its permit early.
//
// If the store fails, the observer hears of it, and the release is tried again
// in the background until the lease has ended.
func (d Decision) Release() {
	if d.charge != nil {
		d.charge.Release(context.Background())
	}
}

// Release is [Decision.Release] for each rule.
func (d GroupDecision) Release() {
	for _, rule := range d.Rules {
		rule.Release()
	}
}

// Lost returns a channel that is closed if the decision's permit is lost: its
// lease ran out, as in a long pause or an outage, and others have filled the limit.
// Under [OutageRefuse] it is also closed when the lease is about to run out unrenewed.
// Work that must never be over the limit should stop then.
//
// Without a permit, the channel is nil.
func (d Decision) Lost() <-chan struct{} {
	if d.charge == nil || d.Shadow || d.charge.First.Permit == nil {
		return nil
	}
	return d.charge.First.Permit.Lost
}
