package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// An EventKind says what an [Event] is about. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventDecision is a request that a rule admitted or refused. For the
	// auth throttle, it is a failed credential or a refusal.
	EventDecision EventKind = "decision"
	// EventPenalty is a new block, ban or demotion.
	EventPenalty EventKind = "penalty"
	// EventStoreError is a call to the store that failed, or that had to
	// replace an unreadable record or trim one with too many windows.
	EventStoreError EventKind = "store_error"
	// EventLookupError is a verifier, or a tier or policy lookup, that failed.
	EventLookupError EventKind = "lookup_error"

	// EventSettle is a change to an earlier charge: by [Decision.Settle] or
	// [Decision.Refund], by CountIf, or because a rule further in refused or
	// raised the cost. The decision's Cost is what the charge now is.
	EventSettle EventKind = "settle"
	// EventUsageMissing is a reply through [Rule.LLMTransport] that has not stated its usage.
	// The decision's Cost is the estimate, whose units come in an event of their own.
	EventUsageMissing EventKind = "usage_missing"
	// EventCharge is a call to [Rule.Charge].
	EventCharge EventKind = "charge"
	// EventGrant is a grant that was made or raised, by as many units as the decision's Cost.
	EventGrant EventKind = "grant"
	// EventRevoke is a grant that was lowered, by as many units as the decision's Cost.
	EventRevoke EventKind = "revoke"
	// EventBoost is a call to [Rule.Boost] or [Rule.EndBoost].
	EventBoost EventKind = "boost"
	// EventPause is a call to [Rule.Pause] or [Rule.Resume].
	EventPause EventKind = "pause"
	// EventThreshold is settled usage that has reached a share of a limit. See [Limit.Notify].
	EventThreshold EventKind = "threshold"
	// EventUnban is a call to [Rule.Unban].
	EventUnban EventKind = "unban"
	// EventReset is a call to [Rule.Reset]. The key's usage in the running
	// period is zero after it. The event has no Period, unless there is a ledger.
	EventReset EventKind = "reset"

	// EventLeaseLost is a permit whose lease ran out while it was held,
	// as in an outage, and that found no room when it was next renewed.
	EventLeaseLost EventKind = "lease_lost"

	// EventDataLost is a store that has lost data, as in a restart, a flush, a failover or by eviction. Each
	// instance that notices reports it once, and puts back what it knows. It has only Err, which names the node.
	EventDataLost EventKind = "data_lost"
	// EventEviction is a full memory store that has forgotten one key's usage. It is about the key that needed the room.
	EventEviction EventKind = "eviction"
)

// An Event is something for [Config.Observer] to count or log.
type Event struct {
	Kind EventKind

	// Decision is whole for a decision, a penalty, a charge, a threshold, and a change to
	// a grant, a boost or a pause. Otherwise it says whom the event is about, in Rule, Key,
	// Tier and Shadow. For a settlement that the store has answered, it has the usage too.
	Decision Decision

	// Units is by how much the event changed the key's usage, which is negative
	// for a refund. Summed over a period's events, it is what the store has counted.
	// Leave out events with Decision.Shadow set: a shadow rule or a trial policy
	// counts in separate records, but reports its units under the same rule's name.
	Units int

	// Period is the one that the units belong to, under the policy's longest calendar
	// limit. For a threshold, it is that of its own limit. It is zero without such a limit.
	Period Period

	// Lapsed is the units of a refund that the store could not make: the charge's period had
	// ended, its key had been reset, or its reply had been lost. Units is then zero.
	// To bill for real costs whatever the store holds, sum Units minus Lapsed.
	Lapsed int

	// Threshold is the share that an [EventThreshold] is about, such as 0.8.
	Threshold float64

	Latency time.Duration // of the call to the store, or zero if there was none
	Err     error         // what failed; for a degraded decision, why the store did not decide

	related *[]Key // behind a pointer, so that few events pay for it
}

// Related returns the other keys of a refused request, such as the user's when their team's quota has refused it.
func (e Event) Related() []Key {
	if e.related == nil {
		return nil
	}
	return slices.Clone(*e.related)
}

// A Period is a day, a week or a month of a calendar limit. Its times are in the limit's zone.
type Period struct{ Start, End time.Time }

type observer = func(context.Context, Event)

// Observe adds an observer, which from now on gets every event after those that
// were added before it. [Config.Observer] is the first.
func (l *Limiter) Observe(observe func(context.Context, Event)) {
	must(observe != nil, "Observe needs a function")
	for added := false; !added; {
		old := l.observers.Load()
		all := append(slices.Clone(*cmp.Or(old, new([]observer))), observe)
		added = l.observers.CompareAndSwap(old, &all)
	}
}

func (l *Limiter) observed() bool { return l.observers.Load() != nil }

func (l *Limiter) observe(ctx context.Context, e Event) {
	if observers := l.observers.Load(); observers != nil {
		for _, observe := range *observers {
			observe(ctx, e)
		}
	}
}

// The rest of this file turns what happens into events and lines of the log.

// report sends out a decision, and any penalty in it. It does nothing if m is nil.
// The group has the other charges of a call without HTTP.
func (r *Rule) report(ctx context.Context, m *call.Member, charge *scope.Charge, group []scope.Charge) {
	for ; m != nil; m, charge = m.Trial, nil {
		if r.limiter.observed() {
			e := r.event(EventDecision, m, charge)
			if !e.Decision.Allowed {
				e.related = relatedKeys(scope.From(ctx), group, e.Decision.Key)
			}
			r.limiter.observe(ctx, e)
		}
		if m.Penalized {
			r.reportPenalty(ctx, newDecision(m, nil), m.Latency)
		}
	}
}

func (r *Rule) event(kind EventKind, m *call.Member, charge *scope.Charge) Event {
	e := Event{Kind: kind, Decision: newDecision(m, charge), Units: toInt(m.Units()), Latency: m.Latency, Err: m.Err()}
	if m.Answered() || e.Units != 0 {
		e.Period = longestPeriod(m.Policy, m.Now())
	}
	return e
}

// relatedKeys returns the keys of a request other than own, or nil. Its entry may be nil.
func relatedKeys(entry *scope.Entry, group []scope.Charge, own Key) *[]Key {
	var keys []Key
	add := func(key Key) {
		if key != own && key != (Key{}) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	add(AccountKey(entry.Account()))
	for key := range entry.Keys() {
		add(keyOf(key))
	}
	for i := range group {
		add(keyOf(&group[i].First.Key))
	}
	if keys == nil {
		return nil
	}
	return new(keys)
}

// longestPeriod returns the period that holds t under the policy's longest calendar limit, if it has one.
func longestPeriod(p *call.Policy, t time.Time) Period {
	if i := algo.LongestCalendar(p.Limits); i >= 0 {
		return periodOf(&p.Limits[i], t)
	}
	return Period{}
}

func periodOf(l *protocol.Limit, t time.Time) Period {
	zone, _ := calendar.Zone(l.Start.Zone) // The limit has been checked.
	start, end := calendar.Period(l, t.UnixMilli())
	return Period{time.UnixMilli(start).In(zone), time.UnixMilli(end).In(zone)}
}

func (r *Rule) reportCall(ctx context.Context, kind EventKind, m *call.Member) {
	for ; m != nil; m = m.Trial {
		r.limiter.observe(ctx, r.event(kind, m, nil))
	}
}

func (l *Limiter) reportLeaseLost(ctx context.Context, key *protocol.Key, policy *call.Policy) {
	d := decisionAbout(key, policy)
	l.observe(ctx, Event{Kind: EventLeaseLost, Decision: d})
	if !d.Shadow {
		l.warn(d.Rule, "a request has lost its permit, and goes on without one", nil)
	}
}

// reportSettlement follows the call by which a charge has changed.
func (l *Limiter) reportSettlement(ctx context.Context, charge, by *call.Member, units int64) {
	if !l.observed() {
		return
	}
	e := Event{Kind: EventSettle, Decision: decisionAbout(&charge.Key, charge.Policy), Units: toInt(units)}
	e.Decision.Cost, e.Decision.Degraded = toInt(charge.Units()+units), charge.Degraded
	now := l.clock()()
	if by.Answered() || by.Units() > 0 {
		now = by.Now()
		e.Decision.setUsage(by)
	} else if by.Reason.Undecided() {
		e.Err = by.Err()
	}

	if units > 0 { // They are charged now.
		e.Period = longestPeriod(charge.Policy, now)
	} else {
		e.Period = longestPeriod(charge.Policy, charge.Now())
		closed := !e.Period.End.IsZero() && !now.Before(e.Period.End)
		reset := by.Forgotten && now.Before(charge.KeptUntil())
		// If the store has a charge whose reply was lost, there is no receipt to refund it by.
		if inDoubt := charge.Err() != nil && fault.MayHaveApplied(charge.Err()); closed || reset || inDoubt {
			e.Units, e.Lapsed = 0, -e.Units
		}
	}
	l.observe(ctx, e)
}

func (l *Limiter) reportThreshold(ctx context.Context, m *call.Member, i int, share limit.Share) {
	l.observe(ctx, Event{Kind: EventThreshold, Decision: newDecision(m, nil), Threshold: share.Float(), Period: periodOf(&m.Policy.Limits[i], m.Now())})
}

func (r *Rule) reportPenalty(ctx context.Context, d Decision, latency time.Duration) {
	r.limiter.observe(ctx, Event{Kind: EventPenalty, Decision: d, Latency: latency})
	if d.Shadow {
		return
	}
	until := d.BannedUntil
	if until.IsZero() {
		until = d.DemotedUntil
	}
	r.limiter.logger().WarnContext(ctx, "ratelimit: penalty imposed", "rule", r.name, "key", fmt.Sprintf("%.256s", d.Key),
		"penalty", string(d.Reason), "until", until, "strikes", d.Strikes)
}

func (l *Limiter) reportLoss(err error) {
	l.logger().Error("ratelimit: the store has lost data, and what lasts is being put back", "error", err)
	l.observe(context.Background(), Event{Kind: EventDataLost, Err: err})
}

func (l *Limiter) reportTrouble(ctx context.Context, m *call.Member, err error) {
	d := decisionAbout(&m.Key, m.Policy)
	if errors.Is(err, fault.ErrEvicted) {
		l.observe(ctx, Event{Kind: EventEviction, Decision: d})
		l.warn(d.Rule, "the memory store is full, and forgets the keys that have used least", nil)
		return
	}
	l.observe(ctx, Event{Kind: EventStoreError, Decision: d, Latency: m.Latency, Err: err})
	// An outage has its own two lines in the log.
	if errors.Is(err, fault.ErrLost) {
		l.warn(d.Rule, "a call got no reply from a store that answers others", err)
	} else if m.Answered() || !fault.Outage(err) || errors.Is(err, fault.ErrMisconfigured) {
		l.warn(d.Rule, "the store has trouble with a record", err)
	}
}

// lookupFailed reports err. It logs the warning instead of err, if there is one.
func (r *Rule) lookupFailed(ctx context.Context, key Key, err error, warning string) {
	if call.Cancelled(ctx) != nil {
		return
	}
	r.limiter.observe(ctx, Event{Kind: EventLookupError, Decision: Decision{Rule: r.name, Key: key, Shadow: r.shadow}, Err: err})
	if warning != "" {
		r.warn(warning, nil)
	} else {
		r.warn("using the default policy, unless the caller's own is known from before", err)
	}
}

func (r *Rule) warn(message string, err error) { r.limiter.warn(r.name, message, err) }

// warn logs a message at most once a minute for each rule.
func (l *Limiter) warn(rule, message string, err error) {
	found, _ := l.warned.LoadOrStore([2]string{rule, message}, new(atomic.Int64))
	next := found.(*atomic.Int64)
	if now, due := time.Now().Unix(), next.Load(); now < due || !next.CompareAndSwap(due, now+60) {
		return
	}
	logger := l.logger().With("rule", rule)
	if err != nil {
		logger = logger.With("error", err)
	}
	logger.Warn("ratelimit: " + message)
}
