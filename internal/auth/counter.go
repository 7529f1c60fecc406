package auth

import (
	"context"
	"slices"
	"strconv"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// crowdFactor is how many times one client's failures and permits all the clients of a private proxy may have together.
const crowdFactor = 10

// A counter is a record that failures are charged to.
type counter struct {
	failure call.Member
	local   bool // it is in this instance's memory, and not in the store
}

// A Forwarded is the client that an address says it speaks for, although it is no trusted proxy.
//
// The address may be a load balancer that nobody has listed, behind which one guesser must not lock out
// everybody. It may also be a guesser who makes up a client for each request. So failures count
// against both the client and the address.
type Forwarded struct {
	Key protocol.Key

	// Private says that the address is not on the internet. It is then probably a
	// proxy, and is allowed crowdFactor times the failures of a client.
	Private bool
}

// counters returns the counter of whoever made the attempt, and that of the address which they
// share with others, if there is one. Only one of them is in the store, so that there is one call to it.
func (t *Throttle) counters(a *Attempt) (own counter, shared *counter) {
	if a.Forwarded == nil {
		return counter{failure: a.Failure}, nil
	}
	client, address := a.Failure, a.Failure
	client.Key = a.Forwarded.Key
	if a.Forwarded.Private {
		address.Policy = forCrowd(address.Policy)
		return counter{failure: client}, new(t.localCounter(address, a, 0))
	}
	return t.localCounter(client, a, 0), &counter{failure: address}
}

// localCounter returns a counter in memory, which a Reset clears with the attempt's address.
func (t *Throttle) localCounter(failure call.Member, a *Attempt, variant uint64) counter {
	failure.Key.Route = strconv.FormatUint(variant+t.resetsOf(a.stored().ID).Load(), 36)
	return counter{failure: failure, local: true}
}

// stored returns the key that the store counts the attempt under.
func (a *Attempt) stored() *protocol.Key {
	if a.Forwarded != nil && a.Forwarded.Private {
		return &a.Forwarded.Key
	}
	return &a.Failure.Key
}

func forCrowd(p *call.Policy) *call.Policy {
	limits := slices.Clone(p.Limits)
	for i := range limits {
		limits[i].Count = min(limits[i].Count*crowdFactor, protocol.MaxCount)
		limits[i].Burst = min(limits[i].Burst*crowdFactor, protocol.MaxCount)
	}
	return &call.Policy{Limits: limits}
}

// ask makes a call to the counter, and returns the result under the key that the store has for the attempt.
func (p *Pass) ask(ctx context.Context, c *counter, op protocol.Op, cost int64) *call.Member {
	var layer call.Layer = p.throttle.store
	m, lastFailure := c.failure, p.attempt.LastFailure
	if c.local {
		layer, lastFailure = p.throttle.memory, nil
	}
	m.Cost = cost
	_ = call.Do(ctx, layer, op, lastFailure, &m) // The member has the error.
	if c.local {
		m.Key, m.Receipt = *p.attempt.stored(), protocol.Receipt{}
	}
	return &m
}

// refusalBy returns the counter's refusal, or nil if it has room for another failure.
func (p *Pass) refusalBy(ctx context.Context, c *counter) *call.Member {
	// A proven credential is spared the round trip, so that valid traffic pays for only one.
	if !c.local && p.proven() && p.throttle.store.Quiet(&c.failure.Key) {
		return nil
	}
	if m := p.ask(ctx, c, protocol.Peek, 1); m.Refused() {
		return m
	}
	return nil
}

func (p *Pass) charge(ctx context.Context, c *counter) *call.Member {
	return p.ask(context.WithoutCancel(ctx), c, protocol.Charge, c.failure.Cost)
}

// repeats returns the counter of the credential itself. The application's own authentication
// has none, because its real credential may be anywhere in the request.
func (p *Pass) repeats() *counter {
	if p.attempt.Credential.Verifier == 0 {
		return nil
	}
	return new(p.throttle.localCounter(p.attempt.Failure, &p.attempt, p.fingerprint))
}
