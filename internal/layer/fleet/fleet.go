// Package fleet finds out how many instances serve each rule, so that each can take its share of the limits in an outage.
//
// While a rule has traffic, an instance renews a lease on a record of that rule, in the background. The reply counts the holders.
package fleet

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// The first renewal is soon, and so is the second, which finds the instances that have started at the same time.
	firstPause  = 100 * time.Millisecond
	secondPause = time.Second
	renewEvery  = 5 * time.Second

	leaseLength = 12 * time.Second // so that one renewal may fail
)

var holders = []protocol.Limit{{Algorithm: protocol.InFlight, Count: protocol.MaxPermits, Window: leaseLength}}

// Config is what a [Layer] needs. All of it has to be set.
type Config struct {
	Next    call.Layer
	Ask     call.AskFunc
	Failing func(*protocol.Key) bool

	// OnReplaced hears that a rule's record is not the one from its last renewal, as after a flush.
	OnReplaced func()
}

// A Layer notes which rules have traffic.
type Layer struct {
	Config

	lease     uint64       // this instance's, under every rule
	busy      sync.Map     // a *rule for each name that has had traffic lately
	lastCount atomic.Int64 // of any rule
}

type rule struct {
	key       protocol.Key
	lastUse   atomic.Int64 // the number of renewals before the latest request
	renewals  atomic.Int64
	instances atomic.Int64 // zero until the store has answered
	previous  int64        // the count in the last answer
	record    uint64       // the id in it
}

// New returns a layer that knows of no other instance.
func New(c Config) *Layer { return &Layer{Config: c, lease: 1 + rand.Uint64N(protocol.MaxLease)} }

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	for _, m := range c.Members {
		if m.Outage.FollowsFleet() && (c.Op == protocol.Take || c.Op == protocol.Charge) {
			l.noteTraffic(m.Key.Rule)
		}
	}
	return l.Next.Do(ctx, c)
}

func (l *Layer) noteTraffic(name string) {
	found, isBusy := l.busy.Load(name)
	if !isBusy {
		r := &rule{key: protocol.Key{Rule: name, Role: protocol.Fleet}}
		if found, isBusy = l.busy.LoadOrStore(name, r); !isBusy {
			time.AfterFunc(firstPause, func() { l.renew(r) })
		}
	}
	// Requests share this memory, so they write to it only when that changes it.
	if r := found.(*rule); r.lastUse.Load() != r.renewals.Load() {
		r.lastUse.Store(r.renewals.Load())
	}
}

// renew follows a pause. It does nothing if the rule has been idle in that, and ends the renewals after two such.
func (l *Layer) renew(r *rule) {
	renewals := r.renewals.Add(1)
	idlePauses := renewals - 1 - r.lastUse.Load()
	if idlePauses >= 2 {
		l.busy.Delete(r.key.Rule)
		return
	}
	if idlePauses == 0 || renewals == 2 {
		l.count(r)
	}
	pause := renewEvery
	if renewals == 1 {
		pause = secondPause
	}
	time.AfterFunc(pause, func() { l.renew(r) })
}

func (l *Layer) count(r *rule) {
	previous := r.previous
	r.previous = r.instances.Load() // in case there is no answer
	if l.Failing(&r.key) {
		return
	}
	res, err := l.Ask(context.Background(), protocol.Request{Op: protocol.Renew, Key: r.key, Limits: holders, Leases: []uint64{l.lease}, Detail: protocol.Summary})
	if err != nil {
		return
	}
	// The higher of two answers counts. In the first after an outage or a loss, the other instances have yet to renew.
	r.previous = res.Usage[0].Used
	r.instances.Store(max(r.previous, previous))
	l.lastCount.Store(max(r.previous, previous))

	if previous > 0 && r.record != algo.IDOf(res.Copy) {
		l.OnReplaced()
	}
	r.record = algo.IDOf(res.Copy)
}

// Instances returns among how many instances a mode divides the limits of a key.
func (l *Layer) Instances(key *protocol.Key, mode *call.OutageMode) int64 {
	if !mode.FollowsFleet() {
		return max(mode.Instances, 1)
	}
	if r, isBusy := l.busy.Load(key.Rule); isBusy && r.(*rule).instances.Load() > 0 {
		return r.(*rule).instances.Load()
	}
	// This rule has had no traffic here until now. Its callers may reach every instance that another rule's do.
	most := max(l.lastCount.Load(), 1)
	for _, r := range l.busy.Range {
		most = max(most, r.(*rule).instances.Load())
	}
	return most
}
