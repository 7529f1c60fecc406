// Package breaker keeps a circuit breaker for each node of the store. While one
// is open, calls to its node fail at once, and probes in the background find out when it is back.
package breaker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// threshold is how many failures, with no write between them, open a breaker.
const threshold = 3

var errDown = fault.NotApplied(errors.New("the store is down"))

// A Layer tracks the nodes of one store. All its exported fields have to be set.
type Layer struct {
	Next   call.Layer
	NodeOf func(protocol.Key) string
	Logger func() *slog.Logger

	// RecoveryTime is where [call.Health.Recovery] starts from when a node is back.
	RecoveryTime time.Duration
	// OnRecovery is called when a node that had failed works again.
	OnRecovery func()
	// Awaited reports whether to go on probing although no request comes.
	Awaited func() bool

	nodes   sync.Map     // a *node for each name
	failing atomic.Int32 // how many have failures; at zero, calls skip the look-up

	lastFailure, lastRecovery atomic.Pointer[time.Time] // of any node
}

type node struct {
	name string
	idle atomic.Int32 // probes since the last request

	mu        sync.Mutex
	failures  int // since the last write
	open      bool
	probing   bool
	abandoned int       // calls whose callers left, while a probe finds out for them
	downSince time.Time // zero outside an outage
	recovered time.Time
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	key := &c.Members[0].Key
	// An operator would rather wait than be told that the node is down.
	if n := l.failingNode(key); n != nil && !c.IsOperators() && l.healthOf(n).Skips(c.LastFailure) {
		n.idle.Store(0)
		return c.Fail(ctx, errDown)
	}
	if err := call.Cancelled(ctx); err != nil {
		return c.Fail(ctx, fault.NotApplied(err))
	}

	sent := time.Now()
	err := l.Next.Do(ctx, c)
	switch {
	case err == nil:
		l.answered(key, c.IsOperators() || c.Members[0].Charged())
	case call.Cancelled(ctx) != nil:
		l.abandoned(*key)
	case fault.Outage(err):
		c.LastFailure.Note()
		l.failed(*key, sent, err, 1)
	}
	return err
}

func (l *Layer) node(key *protocol.Key) *node {
	name := l.NodeOf(*key)
	n, ok := l.nodes.Load(name)
	if !ok {
		n, _ = l.nodes.LoadOrStore(name, &node{name: name})
	}
	return n.(*node)
}

// failingNode returns the key's node, or nil if no node at all has failures.
func (l *Layer) failingNode(key *protocol.Key) *node {
	if l.failing.Load() == 0 {
		return nil
	}
	return l.node(key)
}

// Health returns what is known of the key's node.
func (l *Layer) Health(key *protocol.Key) call.Health {
	if l.failing.Load() == 0 {
		if at := l.lastRecovery.Load(); at == nil || time.Since(*at) >= l.RecoveryTime {
			return call.Health{}
		}
	}
	return l.healthOf(l.node(key))
}

func (l *Layer) healthOf(n *node) call.Health {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := call.Health{Failing: n.failures > 0, Down: n.open}
	if !n.downSince.IsZero() {
		h.DownFor = time.Since(n.downSince)
	}
	if h.Failing && n.probing { // The node may be back already, and no probe has found out yet.
		h.Recovery = l.RecoveryTime
	} else {
		h.Recovery = max(l.RecoveryTime-time.Since(n.recovered), 0)
	}
	return h
}

// FailedSince reports whether any call has met an outage after t.
func (l *Layer) FailedSince(t time.Time) bool {
	last := l.lastFailure.Load()
	return last != nil && last.After(t)
}

// DownSince returns when the outage of the named node began, or the zero time.
func (l *Layer) DownSince(name string) time.Time {
	found, ok := l.nodes.Load(name)
	if !ok {
		return time.Time{}
	}
	n := found.(*node)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.downSince
}

// failed counts calls for key that were sent at the given time.
func (l *Layer) failed(key protocol.Key, sent time.Time, err error, calls int) {
	l.lastFailure.Store(new(time.Now()))
	n := l.node(&key)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open || sent.Before(n.recovered) {
		return
	}
	if n.failures == 0 {
		l.failing.Add(1)
	}
	n.failures += calls
	n.open = n.failures >= threshold
	if n.open && n.downSince.IsZero() {
		n.downSince = time.Now()
		l.Logger().Error("ratelimit: store outage started", "node", n.name, "error", err)
	}
	n.idle.Store(0)
	if !n.probing {
		n.probing = true
		l.probeSoon(n, key)
	}
}

// answered follows a call that succeeded. A node that is full or demoted still
// answers reads, so only a write says that it is well. But once probing has
// stopped, a read is the only sign that there may ever be.
func (l *Layer) answered(key *protocol.Key, wrote bool) {
	n := l.failingNode(key)
	if n == nil {
		return
	}
	n.mu.Lock()
	well := n.failures > 0 && !n.open && (wrote || !n.probing)
	n.mu.Unlock()
	if well {
		l.recover(n)
	}
}

func (l *Layer) recover(n *node) {
	defer l.OnRecovery()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.failures == 0 {
		return
	}
	if !n.downSince.IsZero() {
		l.Logger().Info("ratelimit: store outage ended", "node", n.name, "after", time.Since(n.downSince).Round(time.Millisecond))
	}
	n.failures, n.open, n.downSince, n.recovered = 0, false, time.Time{}, time.Now()
	l.lastRecovery.Store(new(n.recovered))
	l.failing.Add(-1)
}
