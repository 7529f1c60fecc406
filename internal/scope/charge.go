package scope

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer is where one limiter's charges go. Both its fields have to be set.
type Layer struct {
	Next call.Layer

	// OnSettle hears that a charge which was made earlier has changed by so many units, through the
	// call of another member. If that has failed, the store may or may not have the change.
	OnSettle func(ctx context.Context, charge, by *call.Member, units int64)
}

// settle changes m's charge to cost, and returns the member that did so. It works after ctx has ended.
func (l *Layer) settle(ctx context.Context, m *call.Member, cost int64) (*call.Member, error) {
	settlement := m.Settlement(cost)
	err := call.Do(context.WithoutCancel(ctx), l.Next, protocol.Charge, From(ctx).LastFailure(), settlement)
	for s := settlement; s != nil; s = s.Trial {
		// A settlement in doubt is not made again, so it is reported now or never.
		if units := s.Replaces.Units(); (!s.Refused() || fault.MayHaveApplied(s.Err())) && units > 0 && cost != units {
			l.OnSettle(ctx, s.Replaces, s, cost-units)
		}
	}
	return settlement, err
}

// refund reports whether m's charge has been given back. The observer has had any error.
func (l *Layer) refund(ctx context.Context, m *call.Member) bool {
	_, err := l.settle(ctx, m, 0)
	return err == nil
}

// A Charge is what one request has been charged on one record. An entry with a
// higher cost may raise it, until it is settled.
type Charge struct {
	// First is the member that made the charge. Its owner fills it in.
	First call.Member
	Layer *Layer
	Terms

	asked   bool // First has been put to the store by an entry
	settled atomic.Bool
	changes atomic.Pointer[changes]
}

// changes is made when a charge is first raised or settled, which most never are.
type changes struct {
	raised  atomic.Pointer[call.Member]
	claimed bool // see [Charge.ClaimEstimate]

	// lock is held across calls to the store. It is a channel so that testing/synctest can see a wait for it.
	lock chan struct{}
}

// Terms say how a charge is treated among others.
type Terms struct {
	Shadow    bool // it is not enforced, and shows in no header
	NoHeaders bool // its limiter sends no X-RateLimit headers
	Kept      bool // a refusal further in does not refund it
}

// Member returns the member that is now in force.
func (c *Charge) Member() *call.Member {
	if changes := c.changes.Load(); changes != nil && changes.raised.Load() != nil {
		return changes.raised.Load()
	}
	return &c.First
}

// Settle changes the charge to cost. Only the first call has any effect.
func (c *Charge) Settle(ctx context.Context, cost int64) error {
	_, err := c.settle(ctx, cost)
	return err
}

func (c *Charge) settle(ctx context.Context, cost int64) (by *call.Member, err error) {
	c.lock()
	defer c.unlock()
	m := c.Member()
	if !m.Charged() && m.Trial == nil || c.settled.Swap(true) {
		return nil, nil
	}
	if by, err = c.Layer.settle(ctx, m, cost); err != nil && !fault.InDoubt(err) {
		c.settled.Store(false) // Nothing has happened, so it can be tried again.
	}
	return by, err
}

// ClaimEstimate reports true to the first of several pieces of work that ask. That one settles the charge, and the others add to it.
func (c *Charge) ClaimEstimate() bool {
	c.lock()
	defer c.unlock()
	changes := c.changes.Load()
	first := !changes.claimed
	changes.claimed = true
	return first
}

// SettleAndPeek is Settle, and returns a member with the record's state after it. That is
// the store's answer to the settlement, and takes another call only if there was none.
func (c *Charge) SettleAndPeek(ctx context.Context, cost int64) (*call.Member, error) {
	m, err := c.settle(ctx, cost)
	if err != nil || m != nil && m.Answered() {
		return m, err
	}
	m = c.Member().Settlement(1)
	m.Replaces, m.Fresh = nil, true
	if err = call.Do(context.WithoutCancel(ctx), c.Layer.Next, protocol.Peek, From(ctx).LastFailure(), m); err == nil {
		m.Reason, m.Cost = call.Admitted, cost
	}
	return m, err
}

// Confirm says that an estimate which has not been settled stands as it is. It can still be settled later.
func (c *Charge) Confirm(ctx context.Context) {
	if m := c.Member(); !m.Provisional || !m.Charged() {
		return
	}
	c.lock()
	defer c.unlock()
	if m := c.Member(); m.Provisional && !c.settled.Load() {
		_, _ = c.Layer.settle(ctx, m, m.Cost) // The observer has had any error.
		confirmed := *m
		confirmed.Provisional = false
		c.raise(&confirmed)
	}
}

// Release gives up any permit that came with the charge.
func (c *Charge) Release(ctx context.Context) {
	if c.First.HoldsPermit() {
		_ = call.Do(ctx, c.Layer.Next, protocol.Release, From(ctx).LastFailure(), c.First.Release()) // A failure is retried below.
	}
}

func (c *Charge) lock() {
	if c.changes.Load() == nil {
		c.changes.CompareAndSwap(nil, &changes{lock: make(chan struct{}, 1)})
	}
	c.changes.Load().lock <- struct{}{}
}

func (c *Charge) unlock() { <-c.changes.Load().lock }

// raise needs the lock.
func (c *Charge) raise(m *call.Member) { c.changes.Load().raised.Store(m) }
