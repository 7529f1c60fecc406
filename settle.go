package ratelimit

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/store"
)

// Settle replaces the decision's cost, which was an estimate, with the real one.
//
// A lower cost gives back the difference from this charge alone: nothing once
// the charge has expired or the key was reset. A higher one charges the
// difference now, even into debt, and later requests wait until that clears.
//
// Only the first Settle or Refund of a charge has any effect. It works after
// ctx is cancelled, so a client cannot dodge its cost by leaving.
//
// In an outage under [OutageLocal], the change is written back with the rest of the
// usage. An error means that the store failed, and also goes to the observer.
// If it wraps [store.ErrNotApplied], the call can be tried again.
func (d Decision) Settle(ctx context.Context, cost int) error {
	if err := d.checkCost(cost); err != nil || d.charge == nil {
		return err
	}
	return inRule(d.Rule, d.charge.Settle(ctx, min(int64(cost), store.MaxCount)))
}

// SettleAndPeek is Settle, and also returns the caller's state after it, such as what
// is left and any overage. That usually takes no further call to the store.
// If there is nothing to settle, or after an error, it returns d.
func (d Decision) SettleAndPeek(ctx context.Context, cost int) (Decision, error) {
	if err := d.checkCost(cost); err != nil || d.charge == nil || !d.Allowed {
		return d, err
	}
	m, err := d.charge.SettleAndPeek(ctx, min(int64(cost), store.MaxCount))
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
