package ratelimit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/store"
)

// Grant adds units to each of key's calendar limits, until its period ends.
//
// It fails, and changes nothing, if units is below 1, if key's policy cannot be
// looked up, or if that has no calendar limit. After an error from the store, the
// grant may have been made: look at [Usage.Granted] before you try again.
func (r *Rule) Grant(ctx context.Context, key Key, units int) error {
	if err := checkUnits("grant", units); err != nil {
		return inRule(r.name, err)
	}
	record, err := r.recordOf(key)
	if err != nil {
		return err
	}
	m := new(call.Member)
	switch r.describe(m, &record, r.choose(ctx, key), units); {
	case m.LookupFailed:
		return inRule(r.name, fmt.Errorf("cannot grant units to %.100q, whose policy could not be looked up", key))
	case !slices.ContainsFunc(m.Policy.Limits, func(l store.Limit) bool { return l.Algorithm == store.Calendar }):
		return inRule(r.name, fmt.Errorf("cannot grant units to %.100q, whose policy has no calendar limit such as PerMonth", key))
	}
	if err = call.Do(ctx, r.limiter.stack, store.Grant, nil, m); err == nil {
		r.reportCall(ctx, EventGrant, m)
	}
	return inRule(r.name, err)
}

func checkUnits(what string, units int) error {
	if units < 1 || int64(units) > store.MaxCount {
		return fmt.Errorf("the %s is %d, and must be from 1 to 10^15", what, units)
	}
	return nil
}

// Ban refuses key under this rule for the given time, or Forever. It never
// shortens a ban. An error means that the store may not have it.
func (r *Rule) Ban(ctx context.Context, key Key, duration time.Duration) error {
	if duration != Forever {
		// Rounding up lets the duration come from time.Until.
		if duration > time.Millisecond && duration < store.MaxDuration {
			duration = (duration + time.Millisecond - 1).Truncate(time.Millisecond)
		}
		if err := limit.CheckDuration("ban's duration", duration); err != nil {
			return inRule(r.name, err)
		}
	}
	return r.amend(ctx, key, store.Ban, duration)
}

// Unban ends key's ban, block, demotion and strikes. Its usage stays.
// Other instances follow within [Config.RefusalCache].
func (r *Rule) Unban(ctx context.Context, key Key) error { return r.amend(ctx, key, store.Unban, 0) }

// Reset is Unban, and also gives key its whole quota back. It ends any grant too.
func (r *Rule) Reset(ctx context.Context, key Key) error { return r.amend(ctx, key, store.Reset, 0) }

func (r *Rule) amend(ctx context.Context, key Key, op store.Op, duration time.Duration) error {
	record, err := r.recordOf(key)
	if err != nil {
		return err
	}
	if r.throttle != nil && op == store.Reset {
		r.throttle.ForgetRepeats(key.id)
	}
	m := &call.Member{Key: record, Policy: new(call.Policy)}
	switch err = r.limiter.stack.Do(ctx, &call.Call{Op: op, Members: []*call.Member{m}, Duration: duration}); {
	case err != nil:
	case m.Penalized:
		m.Reason = call.Banned
		r.reportPenalty(ctx, m)
	case op == store.Unban:
		r.reportCall(ctx, EventUnban, m)
	case op == store.Reset:
		r.reportCall(ctx, EventReset, m)
	}
	return inRule(r.name, err)
}
