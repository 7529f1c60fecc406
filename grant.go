package ratelimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/store"
)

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
	if err = r.change(ctx, &call.Call{Op: store.Grant}, m); err == nil {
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
	if min(oldTotal, newTotal) < 0 || int64(max(oldTotal, newTotal)) > store.MaxCount {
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
	if err := r.change(ctx, &call.Call{Op: store.Regrant, Granted: from}, m); err != nil {
		return 0, err
	}
	if m.Cost = max(to-from, from-to); !m.Conflict && to > from {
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
	if units < 1 || int64(units) > store.MaxCount {
		return fmt.Errorf("the %s is %d, and must be from 1 to 10^15", what, units)
	}
	return nil
}
