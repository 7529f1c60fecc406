package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Boost multiplies key's limits under this rule for the given time, in place of any boost
// that it has. The factor is above 1 and up to 1,000, and counts round up. The boost is in the
// key's record, so other instances follow within [Config.RefusalCache]. It fails as [Rule.Ban] does.
//
// Usage stays when it ends, so a caller who is over the plain limit then has to wait.
func (r *Rule) Boost(ctx context.Context, key Key, factor float64, duration time.Duration) error {
	duration, mistake := wholeMilliseconds("boost's duration", duration)
	if !(factor <= protocol.MaxFactor) || algo.Thousandths(max(factor, 0)) <= algo.Unboosted {
		mistake = fmt.Errorf("the boost's factor is %v, and must be from 1.001 to %d", factor, protocol.MaxFactor)
	}
	return r.adjust(ctx, key, EventBoost, &call.Call{Op: protocol.Boost, Factor: algo.Factor(algo.Thousandths(factor)), Duration: duration}, mistake)
}

// EndBoost ends key's boost, if it has one.
func (r *Rule) EndBoost(ctx context.Context, key Key) error {
	return r.adjust(ctx, key, EventBoost, &call.Call{Op: protocol.Boost}, nil)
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
	return r.adjust(ctx, key, EventPause, &call.Call{Op: protocol.Pause, Duration: duration}, mistake)
}

// Resume ends key's pause, if it has one. Requests that are waiting on other
// instances follow within a second. It fails as [Rule.Ban] does.
func (r *Rule) Resume(ctx context.Context, key Key) error {
	return r.adjust(ctx, key, EventPause, &call.Call{Op: protocol.Pause}, nil)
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
	m, err := r.amend(ctx, key, &call.Call{Op: protocol.Ban, Duration: duration})
	if err == nil && m.Penalized {
		m.Reason = call.Banned
		d := newDecision(m, nil)
		d.BannedByHand = true
		r.reportPenalty(ctx, d, m.Latency)
	}
	return err
}

// wholeMilliseconds checks a duration. It rounds up, so that one can come from time.Until.
func wholeMilliseconds(what string, d time.Duration) (time.Duration, error) {
	if d > time.Millisecond && d < protocol.MaxDuration {
		d = (d + time.Millisecond - 1).Truncate(time.Millisecond)
	}
	return d, limit.CheckDuration(what, d)
}

// Unban ends key's ban, block, demotion and strikes. Its usage stays.
// Other instances follow within [Config.RefusalCache]. It fails as [Rule.Ban] does.
func (r *Rule) Unban(ctx context.Context, key Key) error {
	m, err := r.amend(ctx, key, &call.Call{Op: protocol.Unban})
	if err == nil {
		r.reportCall(ctx, EventUnban, m)
	}
	return err
}

// Reset is Unban, and also gives key its whole quota back. It ends any grant too, but no boost or pause.
func (r *Rule) Reset(ctx context.Context, key Key) error {
	m, err := r.amend(ctx, key, &call.Call{Op: protocol.Reset})
	if err == nil {
		r.reportCall(ctx, EventReset, m)
	}
	return err
}

// amend makes a change that needs no policy.
func (r *Rule) amend(ctx context.Context, key Key, c *call.Call) (*call.Member, error) {
	record, err := r.recordOf(key)
	if err != nil {
		return nil, fault.NotApplied(err)
	}
	m := &call.Member{Key: record, Policy: new(call.Policy)}
	if c.Op == protocol.Reset && r.limiter.config.Ledger != nil { // whose rows go by the limits
		r.describe(m, &record, r.choose(ctx, key), 1)
	}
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
	err := r.counter.Do(ctx, c)
	if !fault.MayHaveApplied(err) {
		return r.notApplied(err)
	}
	return inRule(r.name, err)
}

func (r *Rule) notApplied(err error) error { return inRule(r.name, fault.NotApplied(err)) }

// Grant adds units to each of key's calendar limits, until its period ends.
//
// It fails if units is below 1, if key's policy cannot be looked up, or if that has no calendar
// limit. Unless the error wraps [store.ErrNotApplied], the grant may have been
// made. For one that is safe to try again, use [Rule.ReplaceGrant].
func (r *Rule) Grant(ctx context.Context, key Key, units int) error {
	m, err := r.grantee(ctx, key, checkUnits("grant", units))
	if err != nil {
		return err
	}
	m.Cost = int64(units)
	if err = r.change(ctx, &call.Call{Op: protocol.Grant}, m); err == nil {
		r.reportCall(ctx, EventGrant, m)
	}
	return err
}

// Revoke takes back units that have been granted to key in this period, or all of them if
// they are fewer. Usage stays, so the key may then be over its limit. It fails as [Rule.Grant] does.
func (r *Rule) Revoke(ctx context.Context, key Key, units int) error {
	m, err := r.grantee(ctx, key, checkUnits("number of units", units))
	if err != nil {
		return err
	}
	// Each try that finds another grant than it expects says what that is.
	const maxTries = 10
	granted := int64(0)
	for range maxTries {
		if granted, err = r.regrant(ctx, m, granted, max(granted-int64(units), 0)); err != nil || !m.Conflict {
			return err
		}
	}
	return r.notApplied(ErrGrantChanged)
}

// ErrGrantChanged is in the error of a [Rule.ReplaceGrant] that found neither its old nor its new total.
var ErrGrantChanged = errors.New("the grant has been changed by somebody else")

// ReplaceGrant changes the total that has been granted to key in this period, from
// what you have seen in [Usage.Granted] to another. If the total is the new one already,
// it succeeds and changes nothing, so it is safe to try again after any error.
//
// The totals are those of the longest calendar limit. Any other changes by as much.
func (r *Rule) ReplaceGrant(ctx context.Context, key Key, oldTotal, newTotal int) error {
	var mistake error
	if min(oldTotal, newTotal) < 0 || int64(max(oldTotal, newTotal)) > protocol.MaxCount {
		mistake = fmt.Errorf("the totals are %d and %d, and must be from 0 to 10^15", oldTotal, newTotal)
	}
	m, err := r.grantee(ctx, key, mistake)
	if err != nil {
		return err
	}
	total, err := r.regrant(ctx, m, int64(oldTotal), int64(newTotal))
	if err == nil && total != int64(newTotal) {
		return r.notApplied(fmt.Errorf("%w, and is now %d", ErrGrantChanged, total))
	}
	return err
}

// regrant changes the total if it is from, and returns what it is afterwards.
func (r *Rule) regrant(ctx context.Context, m *call.Member, from, to int64) (total int64, err error) {
	m.Cost = to
	if err := r.change(ctx, &call.Call{Op: protocol.Regrant, Granted: from}, m); err != nil {
		return 0, err
	}
	m.Cost = max(to-from, from-to)
	if !m.Conflict && to > from {
		r.reportCall(ctx, EventGrant, m)
	} else if !m.Conflict && to < from {
		r.reportCall(ctx, EventRevoke, m)
	}
	return m.Usage[algo.LongestCalendar(m.Policy.Limits)].Granted, nil
}

// grantee returns the member for a change to key's grant, unless the call has a mistake.
func (r *Rule) grantee(ctx context.Context, key Key, mistake error) (*call.Member, error) {
	m, err := r.subject(ctx, key, mistake)
	switch {
	case err != nil:
		return nil, err
	case m.LookupFailed:
		return nil, r.notApplied(fmt.Errorf("cannot grant units to %.100q, whose policy could not be looked up", key))
	case algo.LongestCalendar(m.Policy.Limits) < 0:
		return nil, r.notApplied(fmt.Errorf("cannot grant units to %.100q, whose policy has no calendar limit such as PerMonth", key))
	}
	return m, nil
}

func checkUnits(what string, units int) error {
	if units < 1 || int64(units) > protocol.MaxCount {
		return fmt.Errorf("the %s is %d, and must be from 1 to 10^15", what, units)
	}
	return nil
}
