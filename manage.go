package ratelimit

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/store"
)

// Boost multiplies key's limits under this rule for the given time, in place of any boost
// that it has. The factor is above 1 and up to 1,000, and counts round up. The boost is in the
// key's record, so other instances follow within [Config.RefusalCache]. It fails as [Rule.Ban] does.
//
// Usage stays when it ends, so a caller who is over the plain limit then has to wait.
func (r *Rule) Boost(ctx context.Context, key Key, factor float64, duration time.Duration) error {
	duration, mistake := wholeMilliseconds("boost's duration", duration)
	if !(factor <= store.MaxFactor) || algo.Thousandths(max(factor, 0)) <= algo.Unboosted {
		mistake = fmt.Errorf("the boost's factor is %v, and must be from 1.001 to %d", factor, store.MaxFactor)
	}
	return r.adjust(ctx, key, EventBoost, &call.Call{Op: store.Boost, Factor: algo.Factor(algo.Thousandths(factor)), Duration: duration}, mistake)
}

// EndBoost ends key's boost, if it has one.
func (r *Rule) EndBoost(ctx context.Context, key Key) error {
	return r.adjust(ctx, key, EventBoost, &call.Call{Op: store.Boost}, nil)
}

// MaxPause is the longest that [Rule.Pause] takes.
const MaxPause = 24 * time.Hour

// Pause refuses key under this rule for the given time, on every instance, as when a third
// party has answered 429. Unlike a ban, it is a refusal that [Rule.Wait] and [Rule.Delay]
// wait out. A bucket does not fill meanwhile, so requests resume at its rate. Pause never
// shortens a pause, and does nothing to a caller who is unlimited.
//
// After an error from the store, the pause still holds on this instance, which tells the store
// once it can. If it ends before that, this instance's bucket has filled meanwhile.
func (r *Rule) Pause(ctx context.Context, key Key, duration time.Duration) error {
	duration, mistake := wholeMilliseconds("pause", duration)
	if duration > MaxPause {
		mistake = fmt.Errorf("the pause is %v, and must be at most %v", duration, MaxPause)
	}
	return r.adjust(ctx, key, EventPause, &call.Call{Op: store.Pause, Duration: duration}, mistake)
}

// Resume ends key's pause, if it has one. Requests that are waiting on other
// instances follow within a second. It fails as [Rule.Ban] does.
func (r *Rule) Resume(ctx context.Context, key Key) error {
	return r.adjust(ctx, key, EventPause, &call.Call{Op: store.Pause}, nil)
}

// adjust begins or ends a boost or a pause.
func (r *Rule) adjust(ctx context.Context, key Key, kind EventKind, c *call.Call, mistake error) error {
	m, err := r.subject(ctx, key, mistake)
	if err != nil {
		return err
	}
	if err = r.change(ctx, c, m); err == nil {
		r.reportCall(ctx, kind, m)
	}
	return err
}

// Ban refuses key under this rule for the given time, or Forever. It never shortens a ban.
//
// If the error wraps [store.ErrNotApplied], nothing has changed. After any other, the
// store may or may not have the change, and it is safe to try again.
func (r *Rule) Ban(ctx context.Context, key Key, duration time.Duration) (err error) {
	if duration != Forever {
		if duration, err = wholeMilliseconds("ban's duration", duration); err != nil {
			return r.notApplied(err)
		}
	}
	m, err := r.amend(ctx, key, &call.Call{Op: store.Ban, Duration: duration})
	if err == nil && m.Penalized {
		m.Reason = call.Banned
		d := r.decision(m, nil)
		d.BannedByHand = true
		r.reportPenalty(ctx, d, m.Latency)
	}
	return err
}

// wholeMilliseconds checks a duration. It rounds up, so that one can come from time.Until.
func wholeMilliseconds(what string, d time.Duration) (time.Duration, error) {
	if d > time.Millisecond && d < store.MaxDuration {
		d = (d + time.Millisecond - 1).Truncate(time.Millisecond)
	}
	return d, limit.CheckDuration(what, d)
}

// Unban ends key's ban, block, demotion and strikes. Its usage stays.
// Other instances follow within [Config.RefusalCache]. It fails as [Rule.Ban] does.
func (r *Rule) Unban(ctx context.Context, key Key) error {
	m, err := r.amend(ctx, key, &call.Call{Op: store.Unban})
	if err == nil {
		r.reportCall(ctx, EventUnban, m)
	}
	return err
}

// Reset is Unban, and also gives key its whole quota back. It ends any grant too, but no boost or pause.
func (r *Rule) Reset(ctx context.Context, key Key) error {
	m, err := r.amend(ctx, key, &call.Call{Op: store.Reset})
	if err != nil {
		return err
	}
	if r.throttle != nil {
		r.throttle.Forget(key.id)
	}
	r.reportCall(ctx, EventReset, m)
	return nil
}

// amend makes a change that needs no policy.
func (r *Rule) amend(ctx context.Context, key Key, c *call.Call) (*call.Member, error) {
	record, err := r.recordOf(key)
	if err != nil {
		return nil, fault.NotApplied(err)
	}
	m := &call.Member{Key: record, Policy: new(call.Policy)}
	return m, r.change(ctx, c, m)
}

// subject returns the member for a change under key's policy, unless the call has a mistake.
func (r *Rule) subject(ctx context.Context, key Key, mistake error) (*call.Member, error) {
	if mistake != nil {
		return nil, r.notApplied(mistake)
	}
	record, err := r.recordOf(key)
	if err != nil {
		return nil, fault.NotApplied(err)
	}
	m := new(call.Member)
	r.describe(m, &record, r.choose(ctx, key), 1)
	return m, nil
}

// change sends an operator's call. Its error says so if the store has certainly not made the change.
func (r *Rule) change(ctx context.Context, c *call.Call, m *call.Member) error {
	c.Members = []*call.Member{m}
	err := r.limiter.stack.Do(ctx, c)
	if !fault.MayHaveApplied(err) {
		return r.notApplied(err)
	}
	return inRule(r.name, err)
}

func (r *Rule) notApplied(err error) error { return inRule(r.name, fault.NotApplied(err)) }
