package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// Take decides a request of the given cost without HTTP. A cost below 1 counts as 1.
//
// A refusal is a Decision, not an error, and so is an outage: the outage mode
// decides. The error is for a zero key, or a ctx that ended first.
//
// Take holds no permit under an [InFlight] limit. For that, use [Rule.TryAcquire].
func (r *Rule) Take(ctx context.Context, key Key, cost int) (Decision, error) {
	return r.decide(ctx, take, key, cost)
}

// Peek returns what a request would be told, and uses no quota. It is also the
// way to inspect a key: its usage per limit, strikes and penalties. If the
// decision is Degraded, it shows only what this instance knows.
func (r *Rule) Peek(ctx context.Context, key Key) (Decision, error) {
	return r.decide(ctx, peek, key, r.cost)
}

// ErrRefused is in the error of a Wait or an Acquire that waiting could not help.
// The decision that comes with it says why.
var ErrRefused = errors.New("refused")

// Wait is [Rule.Take] that blocks until the cost fits. It waits as [Rule.Delay]
// does, until ctx ends or for the rule's Delay, if it has one.
//
// The error is nil only if the request is admitted. Otherwise nothing is
// charged, and it wraps ctx's error or [ErrRefused], or is for a zero key. A
// deadline that is too near for the cost to fit gives ErrRefused at once.
func (r *Rule) Wait(ctx context.Context, key Key, cost int) (Decision, error) {
	return admitted(r.decide(ctx, wait, key, cost))
}

// Acquire is [Rule.Wait] for work that counts under an [InFlight] limit. The
// permit is held, also after ctx has ended, until [Decision.Release].
//
//	d, err := exports.Acquire(ctx, key, 1)
//	if err != nil {
//		return err
//	}
//	defer d.Release()
func (r *Rule) Acquire(ctx context.Context, key Key, cost int) (Decision, error) {
	return admitted(r.decide(ctx, acquire, key, cost))
}

// TryAcquire is [Rule.Take] for work that counts under an [InFlight] limit. If
// the decision allows it, the permit is held until [Decision.Release].
func (r *Rule) TryAcquire(ctx context.Context, key Key, cost int) (Decision, error) {
	return r.decide(ctx, tryAcquire, key, cost)
}

// Charge adds units to key's usage now, whether or not there is room, as often
// as a stream needs. The decision shows what is left, so that the stream can stop.
//
// It works after ctx has ended. In an outage, the outage mode counts the units.
// The error is for a zero key, units below 1, a policy that could not be looked
// up, or an outage under [OutageRefuse].
func (r *Rule) Charge(ctx context.Context, key Key, units int) (Decision, error) {
	if err := checkUnits("charge", units); err != nil {
		return Decision{}, inRule(r.name, err)
	}
	return r.decide(context.WithoutCancel(ctx), verb{op: protocol.Charge}, key, units)
}

// Take decides a request without HTTP, as [Rule.Take] does. It takes a key for
// each rule, in order, and charges each rule's Cost, which is 1 under CostFunc. For other costs, see [Group.Costs].
// The zero Key leaves out a rule that has [Rule.SkipAnonymous], and is an error for any other.
func (g *Group) Take(ctx context.Context, keys ...Key) (GroupDecision, error) {
	return g.decide(ctx, take, keys)
}

// Peek returns what a request would be told, and uses no quota.
func (g *Group) Peek(ctx context.Context, keys ...Key) (GroupDecision, error) {
	return g.decide(ctx, peek, keys)
}

// Wait is [Group.Take] that blocks until every rule has room, as [Rule.Wait] does.
func (g *Group) Wait(ctx context.Context, keys ...Key) (GroupDecision, error) {
	return allAdmitted(g.decide(ctx, wait, keys))
}

// Acquire is [Group.Wait] that also holds a permit under each limit in flight,
// until [GroupDecision.Release]. It holds none while it waits.
func (g *Group) Acquire(ctx context.Context, keys ...Key) (GroupDecision, error) {
	return allAdmitted(g.decide(ctx, acquire, keys))
}

// TryAcquire is [Group.Take] that also holds a permit under each limit in flight,
// until [GroupDecision.Release].
func (g *Group) TryAcquire(ctx context.Context, keys ...Key) (GroupDecision, error) {
	return g.decide(ctx, tryAcquire, keys)
}

// A verb is what a call without HTTP asks for.
type verb struct {
	op     protocol.Op
	permit bool // a limit in flight applies
	waits  bool // even without Delay
}

var (
	take       = verb{op: protocol.Take}
	peek       = verb{op: protocol.Peek, permit: true}
	wait       = verb{op: protocol.Take, waits: true}
	acquire    = verb{op: protocol.Take, permit: true, waits: true}
	tryAcquire = verb{op: protocol.Take, permit: true}
)

// decide is [Group.decide] for one rule, at the given cost.
func (r *Rule) decide(ctx context.Context, v verb, key Key, cost int) (Decision, error) {
	charges := make([]scope.Charge, 1)
	if err := r.alone.prepareCall(ctx, r, &charges[0], v, key, cost); err != nil {
		return Decision{}, err
	}
	r.alone.charge(ctx, v.op, charges)
	m := &charges[0].First
	return newDecision(m, &charges[0]), r.errorOf(ctx, v.op, m)
}

// decide is [requests.check] without HTTP.
func (g *Group) decide(ctx context.Context, v verb, keys []Key) (GroupDecision, error) {
	if len(keys) != len(g.rules) {
		return GroupDecision{}, fmt.Errorf("ratelimit: a group of %d rules got %d keys", len(g.rules), len(keys))
	}
	charges := make([]scope.Charge, len(keys))
	for i, r := range g.rules {
		if keys[i] == (Key{}) && r.skipAnonymous {
			continue
		}
		if err := g.prepareCall(ctx, r, &charges[i], v, keys[i], r.cost); err != nil {
			return GroupDecision{}, err
		}
	}

	longest := g.charge(ctx, v.op, charges)
	d := GroupDecision{Allowed: longest == nil, Rules: make([]Decision, len(keys))}
	for i, r := range g.rules {
		d.Rules[i] = (Decision{Rule: r.name, Allowed: true, Shadow: r.shadow})
		if charges[i].Layer != nil {
			d.Rules[i] = newDecision(&charges[i].First, &charges[i])
			d.Waited = max(d.Waited, d.Rules[i].Waited)
		}
	}
	if longest == nil {
		return d, nil
	}
	d.Reason, d.RetryAfter = reasonOf(longest), longest.Wait()
	return d, g.ruleOf(&longest.Key).errorOf(ctx, v.op, longest)
}

// prepareCall is [Rule.prepare] without a request.
func (g *Group) prepareCall(ctx context.Context, r *Rule, c *scope.Charge, v verb, key Key, cost int) error {
	record, err := r.recordOf(key)
	if err != nil {
		return err
	}
	m := &c.First
	r.describe(m, &record, r.choose(ctx, key), cost)
	c.Layer, m.Fresh, m.NeedsPermit = &r.limiter.charges, v.op == protocol.Peek, v.permit
	// Nothing says when work without HTTP has ended. But a cost of 1 is hardly an estimate.
	m.Provisional = v.op == protocol.Take && m.Cost > 1 && m.Policy.Billing != nil
	if v.op == protocol.Charge && m.LookupFailed { // The fallback policy's windows may not be the ones that the caller pays for.
		return inRule(r.name, fmt.Errorf("cannot charge %.100q, whose policy could not be looked up", key))
	}
	if v.waits {
		m.Patience = r.patience(ctx, key, cmp.Or(r.delay, Forever), false)
	} else if v.op == protocol.Take && g.delays {
		m.Patience = r.patience(ctx, key, r.delay, false)
	}
	if v.op == protocol.Take && !v.permit && m.Policy.OnlyInFlight() {
		r.warn("Take and Wait hold no permit, so a limit in flight lets them all pass; use TryAcquire or Acquire", nil)
	}
	return nil
}

// charge decides the charges, which are one for each rule, and reports them. It returns the
// refusal with the longest wait, or nil. A charge without a layer belongs to a rule that is left
// out. A shadow rule does not count a refused request, so its charge then loses its layer too.
func (g *Group) charge(ctx context.Context, op protocol.Op, charges []scope.Charge) (longest *call.Member) {
	returned := false
	defer func() {
		for i := 0; !returned && i < len(charges); i++ { // An observer has panicked.
			charges[i].Release(ctx)
		}
	}()

	var room [protocol.MaxMembers]*call.Member
	enforced, last := room[:0], scope.From(ctx).LastFailure()
	for i, r := range g.rules {
		if charges[i].Layer != nil && !r.shadow {
			enforced = append(enforced, &charges[i].First)
		}
	}
	if len(enforced) > 0 {
		_ = call.Do(ctx, g.limiter.stack, op, last, enforced...) // The members have the error.
	}
	for _, m := range enforced {
		longest = longerRefusal(longest, m)
	}

	for i, r := range g.rules {
		c := &charges[i]
		if r.shadow && longest != nil && op != protocol.Peek {
			c.Layer = nil
		} else if r.shadow && c.Layer != nil {
			_ = call.Do(ctx, g.limiter.stack, op, last, &c.First)
		}
		switch m := &c.First; {
		case c.Layer == nil:
		case op == protocol.Take && (longest == nil || m.Refused()):
			r.report(ctx, m, c, charges)
		case op == protocol.Charge && !m.Refused():
			r.reportCall(ctx, EventCharge, m)
		}
	}
	returned = true
	return longest
}

// errorOf returns the error for a call that has ended with m. An outage is none, unless it loses a Charge.
func (r *Rule) errorOf(ctx context.Context, op protocol.Op, m *call.Member) error {
	switch {
	case m.Reason == call.Canceled:
		return inRule(r.name, call.Cancelled(ctx))
	case op == protocol.Charge && m.Refused():
		return inRule(r.name, m.Err())
	}
	return nil
}

// recordOf is storeKey for a call that has no request to take a route from.
func (r *Rule) recordOf(key Key) (protocol.Key, error) {
	switch {
	case key == Key{}:
		return protocol.Key{}, inRule(r.name, errors.New("the key is empty"))
	case r.perRoute:
		return protocol.Key{}, inRule(r.name, errors.New("there is a quota per route; choose one with Route"))
	}
	return r.storeKey(key, r.route), nil
}

// patience lets key's request wait for up to longest, and keeps its policy up to date meanwhile. It is nil for a shadow, which holds nobody back.
func (r *Rule) patience(ctx context.Context, key Key, longest time.Duration, unsureOfKey bool) *call.Patience {
	if r.shadow {
		return nil
	}
	return &call.Patience{Max: longest, Choose: func() (*call.Policy, bool) {
		choice := r.choose(ctx, key)
		return choice.policy, unsureOfKey || choice.lookupFailed
	}}
}

// admitted turns a refusal into an error.
func admitted(d Decision, err error) (Decision, error) {
	if err == nil && !d.Allowed {
		err = inRule(d.Rule, fmt.Errorf("%w: %s", ErrRefused, d.Reason))
	}
	return d, err
}

func allAdmitted(d GroupDecision, err error) (GroupDecision, error) {
	for _, rule := range d.Rules {
		if rule.Reason == d.Reason {
			_, err = admitted(rule, err)
		}
	}
	return d, err
}
