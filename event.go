package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/scope"
	"github.com/ratelimit/ratelimit/store"
)

// An EventKind says what an [Event] is about. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventDecision is a request that a rule admitted or refused. For the
	// gate, it is a failed credential or a refusal.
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
	// EventCharge is a call to [Rule.Charge].
	EventCharge EventKind = "charge"
	// EventGrant is a call to [Rule.Grant], whose units are the decision's Cost.
	EventGrant EventKind = "grant"
	// EventUnban is a call to [Rule.Unban].
	EventUnban EventKind = "unban"
	// EventReset is a call to [Rule.Reset]. The key's usage is zero after it.
	EventReset EventKind = "reset"

	// EventLeaseLost is a permit whose lease ran out while it was held,
	// as in an outage, and that found no room when it was next renewed.
	EventLeaseLost EventKind = "lease_lost"
)

// An Event is something for [Config.Observer] to count or log.
type Event struct {
	Kind EventKind

	// Decision is whole for a decision, a penalty, a charge or a grant. Otherwise
	// it says whom the event is about, in Rule, Key, Tier and Shadow.
	Decision Decision

	// Units is by how much the event changed the key's usage, which is negative
	// for a refund. Summed over all kinds of event, it is what the store has counted.
	Units int

	Latency time.Duration // of the call to the store, or zero if there was none
	Err     error         // what failed; for a degraded decision, why the store did not decide
}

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

// report sends out a decision, and any penalty in it. It does nothing if m is nil.
func (r *Rule) report(ctx context.Context, m *call.Member, charge *scope.Charge) {
	if m == nil {
		return
	}
	if r.limiter.observed() {
		r.limiter.observe(ctx, Event{Kind: EventDecision, Decision: r.decision(m, charge), Units: toInt(m.Units()), Latency: m.Latency, Err: m.Err()})
	}
	if m.Penalized {
		r.reportPenalty(ctx, m)
	}
	r.report(ctx, m.Trial, nil)
}

func (r *Rule) reportCall(ctx context.Context, kind EventKind, m *call.Member) {
	for ; m != nil; m = m.Trial {
		r.limiter.observe(ctx, Event{Kind: kind, Decision: r.decision(m, nil), Units: toInt(m.Units()), Latency: m.Latency, Err: m.Err()})
	}
}

func (l *Limiter) reportLeaseLost(ctx context.Context, key *store.Key, policy *call.Policy) {
	d := decisionAbout(key, policy)
	l.observe(ctx, Event{Kind: EventLeaseLost, Decision: d})
	if !d.Shadow {
		l.warn(d.Rule, "a request has lost its permit, and goes on without one", nil)
	}
}

func (l *Limiter) reportSettlement(ctx context.Context, charge *call.Member, units int64) {
	d := decisionAbout(&charge.Key, charge.Policy)
	d.Cost, d.Degraded = toInt(charge.Units()+units), charge.Degraded
	l.observe(ctx, Event{Kind: EventSettle, Decision: d, Units: toInt(units)})
}

func (r *Rule) reportPenalty(ctx context.Context, m *call.Member) {
	d := r.decision(m, nil)
	r.limiter.observe(ctx, Event{Kind: EventPenalty, Decision: d, Latency: m.Latency})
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

func (l *Limiter) reportTrouble(ctx context.Context, m *call.Member, err error) {
	d := decisionAbout(&m.Key, m.Policy)
	l.observe(ctx, Event{Kind: EventStoreError, Decision: d, Latency: m.Latency, Err: err})
	// An outage has its own two lines in the log.
	if m.Answered() || !fault.Outage(err) || errors.Is(err, fault.ErrMisconfigured) {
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
		r.warn("using the default policy, unless the caller's own is cached", err)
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
