package ratelimit

import (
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
	"github.com/ratelimit/ratelimit/internal/scope"
	"github.com/ratelimit/ratelimit/store"
)

// This file turns what happens into events and lines of the log.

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
			r.reportPenalty(ctx, r.decision(m, nil), m.Latency)
		}
	}
}

func (r *Rule) event(kind EventKind, m *call.Member, charge *scope.Charge) Event {
	e := Event{Kind: kind, Decision: r.decision(m, charge), Units: toInt(m.Units()), Latency: m.Latency, Err: m.Err()}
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

func periodOf(l *store.Limit, t time.Time) Period {
	zone, _ := calendar.Zone(l.Start.Zone) // The limit has been checked.
	start, end := calendar.Period(l, t.UnixMilli())
	return Period{time.UnixMilli(start).In(zone), time.UnixMilli(end).In(zone)}
}

func (r *Rule) reportCall(ctx context.Context, kind EventKind, m *call.Member) {
	for ; m != nil; m = m.Trial {
		r.limiter.observe(ctx, r.event(kind, m, nil))
	}
}

func (l *Limiter) reportLeaseLost(ctx context.Context, key *store.Key, policy *call.Policy) {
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

func (l *Limiter) reportTrouble(ctx context.Context, m *call.Member, err error) {
	d := decisionAbout(&m.Key, m.Policy)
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
