package scope

import (
	"context"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/store"
)

// A Layer is where one limiter's charges go. Both its fields have to be set.
type Layer struct {
	Next call.Layer

	// OnSettle hears that a charge which was made earlier has changed by so many units.
	OnSettle func(ctx context.Context, charge *call.Member, units int64)
}

// settle changes m's charge to cost. It works after ctx has ended.
func (l *Layer) settle(ctx context.Context, m *call.Member, cost int64) error {
	settlement := m.Settlement(cost)
	err := call.Do(context.WithoutCancel(ctx), l.Next, store.Charge, From(ctx).LastFailure(), settlement)
	for s := settlement; s != nil; s = s.Trial {
		if units := s.Replaces.Units(); !s.Refused() && units > 0 && cost != units {
			l.OnSettle(ctx, s.Replaces, cost-units)
		}
	}
	return err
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
	raised atomic.Pointer[call.Member]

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
	c.lock()
	defer c.unlock()
	m := c.Member()
	if !m.Charged() && m.Trial == nil || c.settled.Swap(true) {
		return nil
	}
	err := c.Layer.settle(ctx, m, cost)
	if err != nil && !fault.InDoubt(err) {
		c.settled.Store(false) // Nothing has happened, so it can be tried again.
	}
	return err
}

// Release gives up any permit that came with the charge.
func (c *Charge) Release(ctx context.Context) {
	if c.First.HoldsPermit() {
		_ = call.Do(ctx, c.Layer.Next, store.Release, From(ctx).LastFailure(), c.First.Release()) // A failure is retried below.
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
