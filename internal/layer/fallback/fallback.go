// Package fallback decides the calls that the store cannot, by each member's outage mode.
//
// Under [call.Local] it counts in this process (counter.go), within its share of the limits (share.go)
// and starting from a snapshot of the store's last answer (snapshots.go). What it admits is pending
// until the store is back, and is then flushed to it (flush.go). While the
// instances recover, a request has to fit both counts (recovery.go).
package fallback

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// Config is what a [Layer] needs. All of it has to be set.
type Config struct {
	Next    call.Layer
	Now     func() time.Time
	Health  func(*protocol.Key) call.Health
	Permits Permits

	// Instances returns among how many instances a mode divides a key's limits.
	Instances func(*protocol.Key, *call.OutageMode) int64

	// OnTrouble hears of a call that failed because pending usage could not be flushed ahead of it.
	OnTrouble func(ctx context.Context, m *call.Member, err error)
	// OnRecovered is called when this instance stops keeping to its share of divided limits.
	OnRecovered func()
	OnLapsed    LapseFunc
}

// Permits are those that this instance holds under limits in flight.
type Permits interface {
	// Held returns how many it holds on a record, and how many the store is known to count for it.
	Held(*protocol.Key) (held, inStore int64)
	// Hold adds the member's permit.
	Hold(context.Context, *call.Member)
}

// A Layer stands in for a store that fails.
type Layer struct {
	Config

	snapshots snapshots
	counters  counters
	byAddress *memstore.Store // the counts of [call.ByAddress]
	flusher   flusher

	awaitsRecovery atomic.Bool // a timer is set for the end of a recovery
}

// New returns a layer that has counted nothing.
func New(c Config) *Layer {
	l := &Layer{Config: c, byAddress: memstore.New(memstore.Clock(c.Now))}
	clock := newClock(c.Now)
	l.snapshots.clock, l.counters.clock, l.counters.lapsed = clock, clock, c.OnLapsed
	return l
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	switch m := c.Members[0]; {
	case c.IsOperators():
		return l.amend(ctx, c, m)
	case !c.Decides():
		return l.send(ctx, c)
	case c.Op == protocol.Charge && m.Replaces != nil:
		return l.settle(ctx, c, m)
	}
	return l.decide(ctx, c)
}

// decide asks the store, and applies the outage modes if it gives no answer.
func (l *Layer) decide(ctx context.Context, c *call.Call) error {
	if l.exceedsShare(c) {
		return nil
	}
	err := l.ask(ctx, c)
	switch {
	case err == nil || call.Cancelled(ctx) != nil:
		return err
	case len(c.Members) > 1 && fault.Permanent(err): // The store may still decide them one by one.
		return err
	}
	return l.decideLocally(ctx, c, err)
}

// ask has the store decide c, once it has the usage that is pending for c's keys.
func (l *Layer) ask(ctx context.Context, c *call.Call) error {
	if err := l.flushAhead(ctx, c); err != nil {
		return c.Fail(ctx, err)
	}
	err := l.Next.Do(ctx, c)
	if err == nil {
		l.reconcile(ctx, c)
	}
	return err
}

// send passes c on, and keeps the store's answer for the next outage.
func (l *Layer) send(ctx context.Context, c *call.Call) error {
	err := l.Next.Do(ctx, c)
	if err == nil {
		l.snapshots.record(c)
	}
	return err
}

// settle changes an earlier charge, wherever that is counted.
func (l *Layer) settle(ctx context.Context, c *call.Call, m *call.Member) error {
	_, refund := m.Amounts(protocol.Charge)
	if local := m.Replaces.Failure; local != nil && (refund > 0 || local.ByAddress) {
		if !local.ByAddress || m.Cost == 0 { // That mode counts requests, so it has only a whole refund to give.
			local.Refund(m.Policy.Limits, refund)
		}
		// If the charge has been flushed, the refund has to follow it. Should that fail, it stays pending.
		if l.counters.hasRefunds(&m.Key) {
			_ = l.flushAhead(ctx, c)
		}
		return nil
	}

	err := l.ask(ctx, c)
	switch {
	case err == nil || m.Outage.Kind != call.Local:
		return err
	case refund == 0:
		return l.decideLocally(ctx, c, err)
	case fault.InDoubt(err) || !l.counters.queueRefund(m, refund):
		return err // To send it again could give it back twice.
	}
	m.Result = call.Result{Degraded: true, Failure: m.Failure}
	l.flushWhenUp(&m.Key)
	return nil
}

// amend carries out an operator's call. What this instance counts for the key follows
// only once the store has made the change, so that one which fails changes nothing.
func (l *Layer) amend(ctx context.Context, c *call.Call, m *call.Member) error {
	if c.Op == protocol.Reset { // Pending usage must not reach the store after it.
		if err := l.flushAhead(ctx, c); err != nil {
			return c.Fail(ctx, err)
		}
	}
	if err := l.send(ctx, c); err != nil || m.Conflict || !c.FreesQuota() {
		return err
	}
	req := protocol.Request{Op: c.Op, Limits: m.Policy.Limits, Cost: m.Cost, Duration: c.Duration, Factor: c.Factor}
	if c.Op == protocol.Regrant { // A local count may have only a share of the grant, so it gets the difference.
		req.Op, req.Cost = protocol.Grant, m.Cost-c.Granted
	}
	l.counters.amend(keyhash.Of(&m.Key), &req)
	return nil
}

// mustTryAgain reports whether a member whose call failed with err is refused
// for now. A store that is only busy must not give anyone a second quota.
func mustTryAgain(op protocol.Op, m *call.Member, err error) bool {
	switch {
	case !errors.Is(err, store.ErrContention):
		return false
	case op == protocol.Charge:
		return false // It cannot be refused, so it is counted here and flushed later.
	case op == protocol.Peek && errors.Is(err, errNotFlushed):
		return false // This instance knows more than the store does.
	}
	return m.Outage.Kind != call.Allow || !errors.Is(err, fault.ErrBusy)
}

// HasDoubts reports whether the key has a local counter, or was last seen to have no room.
func (l *Layer) HasDoubts(key *protocol.Key) bool {
	known, _, _ := l.snapshots.find(key)
	return l.counters.has(key) || known.refusedUntil > l.snapshots.clock.now()
}

// HasPending reports whether any key may have pending usage that is worth waiting for a node.
func (l *Layer) HasPending() bool { return l.counters.pendingRecently() }
