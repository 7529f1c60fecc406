// Package group makes a Take of several keys all or nothing, on any store. The
// layers below it get a call of several members only if the store can decide that in one step.
package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer decides groups. All its fields have to be set.
type Layer struct {
	Next call.Layer

	// Atomic reports whether the store is worth asking for several Takes in one step.
	Atomic func() bool

	// Workers is how many of a group's keys are asked about at once, when each needs a call of its own.
	Workers int
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	needless := func(m *call.Member) bool { return isNeedless(c, m) }
	if len(c.Members) == 1 {
		if needless(c.Members[0]) {
			return nil
		}
		return l.Next.Do(ctx, c)
	}

	g := group{l, c.LastFailure, c.Members}
	if slices.ContainsFunc(g.members, needless) {
		g.members = slices.DeleteFunc(slices.Clone(g.members), needless)
	}
	if c.Op != protocol.Take || len(g.members) <= 1 {
		g.each(ctx, c.Op, g.members...)
		return g.err()
	}
	if l.Atomic() {
		if err := call.Do(ctx, l.Next, protocol.Take, g.last, g.members...); !fault.Permanent(err) {
			return err
		}
	}
	g.takeApart(ctx)
	return g.err()
}

// isNeedless reports whether the store has nothing to say about m: it has no limits, or is a settlement that changes nothing.
func isNeedless(c *call.Call, m *call.Member) bool {
	if old := m.Replaces; old != nil && c.Op == protocol.Charge {
		return !old.Charged() || m.Cost == old.Receipt.Cost || m.Policy.OnlyInFlight()
	}
	return len(m.Policy.Limits) == 0 && c.Decides()
}

// A group is the members of one call that the store has to be asked about.
type group struct {
	*Layer
	last    *call.LastFailure
	members []*call.Member
}

// each makes a call for each of the members.
func (g group) each(ctx context.Context, op protocol.Op, members ...*call.Member) {
	parallel.Each(members, g.Workers, func(m *call.Member) {
		_ = call.Do(ctx, g.Next, op, g.last, m) // The member's result has the error.
	})
}

func (g group) refused() bool { return slices.ContainsFunc(g.members, (*call.Member).Refused) }

func (g group) err() (err error) {
	for _, m := range g.members {
		if m.Reason.Undecided() {
			err = errors.Join(err, m.Err())
		}
	}
	return err
}

// takeApart decides members whose keys may live on different servers. It looks
// at all of them before it takes any, so a request that one spent key refuses
// is never charged to the others. If another request takes the last unit
// between the look and the take, the keys already charged are refunded.
func (g group) takeApart(ctx context.Context) {
	began := time.Now()
	g.each(ctx, protocol.Peek, g.members...)
	if slices.ContainsFunc(g.members, (*call.Member).MissedStrike) {
		g.strike(ctx, time.Since(began))
	}
	if g.refused() {
		return
	}

	// A race is most likely lost on the key with the least room. That one goes
	// first, so that the losers do not crowd each other out of the roomier ones.
	order, tightest := slices.Clone(g.members), 0
	for i, m := range order {
		m.NoStrike = true // What fills the key now may be a charge that is about to be refunded.
		if m.TighterThan(order[tightest]) {
			tightest = i
		}
	}
	order[0], order[tightest] = order[tightest], order[0]
	g.each(ctx, protocol.Take, order[0])
	if !g.refused() {
		g.each(ctx, protocol.Take, order[1:]...)
	}
	if g.refused() {
		g.refund(ctx, g.members)
	}
}

const minStrikePause, maxStrikePause = 50 * time.Millisecond, time.Second

// strike repeats a refused look as a take, so that the store counts the strike.
// What fills a key may be charges that other groups are about to refund, and
// those must not earn anyone a strike. So it first gives them time to go, and looks again.
func (g group) strike(ctx context.Context, roundTrip time.Duration) {
	select {
	case <-time.After(min(max(10*roundTrip, minStrikePause), maxStrikePause)):
	case <-ctx.Done():
	}
	suspects := slices.DeleteFunc(slices.Clone(g.members), func(m *call.Member) bool { return !m.MissedStrike() })
	g.each(ctx, protocol.Peek, g.members...)
	parallel.Each(suspects, g.Workers, func(m *call.Member) {
		if !m.MissedStrike() {
			return
		}
		refusal := m.Result
		g.each(ctx, protocol.Take, m)
		if !m.Refused() { // Quota came back in between, too late for the other keys.
			g.refund(ctx, []*call.Member{m})
			m.Result = refusal
		}
	})
}

// refund gives back charges that no caller has been told of. Their permits are
// left to the layer that asked for them, which sees that the call was refused.
func (g group) refund(ctx context.Context, members []*call.Member) {
	parallel.Each(members, g.Workers, func(m *call.Member) {
		// A refund that fails has been reported, and the charge then stands.
		_ = call.Do(context.WithoutCancel(ctx), g.Layer, protocol.Charge, g.last, m.Settlement(0))
		m.Result = m.WithoutCharge()
	})
}
