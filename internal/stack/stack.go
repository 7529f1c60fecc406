// Package stack puts the layers of the core in order, and makes the few links
// that cross them. It is the only package that knows more than one layer.
package stack

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/layer/backend"
	"github.com/ratelimit/ratelimit/internal/layer/breaker"
	"github.com/ratelimit/ratelimit/internal/layer/fallback"
	"github.com/ratelimit/ratelimit/internal/layer/fleet"
	"github.com/ratelimit/ratelimit/internal/layer/group"
	"github.com/ratelimit/ratelimit/internal/layer/lease"
	"github.com/ratelimit/ratelimit/internal/layer/ledger"
	"github.com/ratelimit/ratelimit/internal/layer/pause"
	"github.com/ratelimit/ratelimit/internal/layer/queue"
	"github.com/ratelimit/ratelimit/internal/layer/refusal"
	"github.com/ratelimit/ratelimit/internal/layer/reserve"
	"github.com/ratelimit/ratelimit/internal/layer/restore"
	"github.com/ratelimit/ratelimit/internal/layer/threshold"
	"github.com/ratelimit/ratelimit/internal/layer/trial"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// Config is what a [Stack] needs. All of it but the ledger has to be set.
type Config struct {
	Store    store.Store
	Timeout  time.Duration // zero for the one that suits the store
	CacheFor time.Duration // how long a refusal is repeated without asking; negative is not at all
	Now      func() time.Time
	Logger   func() *slog.Logger

	MaxWaiters, MaxWaitersPerKey int

	Ledger       store.Ledger // may be nil
	LedgerMonths int
	KeyText      func(*protocol.Key) string

	// Timed reports whether results need their latency.
	Timed func() bool
	// OnTrouble hears of each call that failed or damaged a record.
	OnTrouble func(ctx context.Context, m *call.Member, err error)
	// OnThreshold hears that settled usage has reached a share of the member's limit at position i.
	OnThreshold func(ctx context.Context, m *call.Member, i int, share limit.Share)
	// OnLeaseLost hears of a permit that the store no longer counts, and has no room for.
	OnLeaseLost func(ctx context.Context, key *protocol.Key, policy *call.Policy)
	// OnLoss hears that the store has lost data.
	OnLoss func(error)
}

// A Stack is the layers on one store. Calls enter at the top.
type Stack struct {
	call.Layer

	Board  *board.Board
	Ledger *ledger.Layer // nil without a ledger

	store    store.Store
	nodeKeys func() []protocol.Key
	queues   *queue.Layer

	// These are nil for a store in this process, which cannot fail and is as quick to ask as a cache.
	fallback *fallback.Layer
	breakers *breaker.Layer
}

// New builds the layers, from the store up.
func New(c Config) *Stack {
	description := describe(c.Store)
	c.Timeout = cmp.Or(c.Timeout, description.Timeout)
	timeout := min(c.Timeout, protocol.MaxDuration)
	// After an outage, every instance needs a probe, a flush and a renewal, each of which may time out once.
	recoveryTime := 1500*time.Millisecond + 5*timeout

	s := &Stack{store: c.Store, nodeKeys: description.Nodes}
	reserves := new(reserve.Layer)
	bottom := &backend.Layer{Store: c.Store, Timeout: c.Timeout, Timed: c.Timed, OnTrouble: c.OnTrouble}
	counted := fleet.New(fleet.Config{Ask: bottom.Ask, Failing: s.failing})
	leases := lease.New(lease.Config{Next: reserves, RecoveryTime: recoveryTime, Instances: counted.Instances, OnLost: c.OnLeaseLost})
	pauses := &pause.Layer{Next: leases, Now: c.Now, Failing: s.failing}
	thresholds := &threshold.Layer{Next: pauses, OnReached: c.OnThreshold}
	s.queues = &queue.Layer{
		Next: thresholds, MaxWaiters: c.MaxWaiters, MaxWaitersPerKey: c.MaxWaitersPerKey,
		HeldPermits: func(key *protocol.Key) int64 { held, _ := leases.Held(key); return held },
	}
	s.Layer, leases.OnReleased = &trial.Layer{Next: s.queues}, s.queues.Wake

	taker, _ := c.Store.(store.AllTaker)
	atomic := func() bool { return taker != nil && taker.TakesAll() }
	local, ok := c.Store.(store.InProcess)
	isShared := !ok || !local.InProcess(c.Store)
	s.Board = board.New(isShared, bottom.Ask, description.Nodes, c.Store.Node)
	if isShared || c.Ledger != nil {
		bottom.Detail, bottom.History = protocol.Summary, true // for the fallback to go on from, for restoring and for the ledger
	}
	toLedger := s.addLedger(c, bottom)
	if !isShared {
		reserves.Next = &group.Layer{Next: toLedger.above(bottom), Atomic: atomic, Workers: 1}
		thresholds.Markers = bottom
		return s
	}

	s.breakers = &breaker.Layer{NodeOf: c.Store.Node, Logger: c.Logger, RecoveryTime: recoveryTime}
	restorer := restore.New(restore.Config{
		Next: bottom, Ask: bottom.Ask, Nodes: description.Nodes, NodeOf: c.Store.Node, Health: s.breakers.Health,
		OnLoss: toLedger.onLoss, OnRestored: toLedger.onRestored,
	})
	counted.Next, counted.OnReplaced, s.breakers.Next = s.breakers, restorer.CheckSoon, toLedger.above(restorer)
	s.fallback = fallback.New(fallback.Config{
		Next: counted, Now: c.Now, Health: s.breakers.Health, Instances: counted.Instances,
		Permits: leases, OnTrouble: c.OnTrouble, OnRecovered: s.queues.WakeAll, OnLapsed: toLedger.onLapsed,
	})
	reserves.Next = &refusal.Layer{Next: &group.Layer{Next: s.fallback, Atomic: atomic, Workers: protocol.MaxMembers}, Now: c.Now, CacheFor: c.CacheFor}
	thresholds.Markers = s.breakers

	s.breakers.Awaited = s.fallback.HasPending
	s.breakers.OnRecovery = func() {
		restorer.CheckSoon()
		s.fallback.FlushSoon()
		leases.RenewSoon()
		s.queues.WakeAll()
	}
	return s
}

// describe asks a store about itself. A wrapper may fail any call, and its store is then taken for one quick server.
func describe(s store.Store) *protocol.Description {
	ctx, cancel := context.WithTimeout(context.Background(), protocol.QuickTimeout)
	defer cancel()
	res, _ := s.Do(ctx, protocol.Request{Op: protocol.Describe, Timeout: protocol.QuickTimeout})
	if res.Description == nil {
		return protocol.OneNode(protocol.QuickTimeout)
	}
	return res.Description
}

// WakeAll has every queue ask again, as after a change of policy.
func (s *Stack) WakeAll() { s.queues.WakeAll() }

// Quiet reports whether the store is remote, its node is well, and this instance
// knows of no refusal or local count for key. A caller may then spare itself a round trip.
func (s *Stack) Quiet(key *protocol.Key) bool {
	return s.breakers != nil && !s.fallback.HasDoubts(key) && !s.failing(key)
}

func (s *Stack) failing(key *protocol.Key) bool {
	return s.breakers != nil && s.breakers.Health(key).Failing
}

const flushRetry = 250 * time.Millisecond

// Flush sends pending usage until the store and any ledger have it all, or ctx ends.
func (s *Stack) Flush(ctx context.Context) error {
	_ = s.flushLedger(ctx, false) // A store that is down must not use up the time of a ledger that is not.
	return cmp.Or(s.flushFallback(ctx), s.flushLedger(ctx, true))
}

func (s *Stack) flushFallback(ctx context.Context) error {
	for s.fallback != nil {
		left := s.fallback.Flush(ctx)
		if left == 0 {
			break
		}
		select {
		case <-time.After(flushRetry):
		case <-ctx.Done():
			return fmt.Errorf("the store lacks the usage of %d keys from an outage: %w", left, ctx.Err())
		}
	}
	return nil
}

// FailedSince reports whether any call has met an outage after t.
func (s *Stack) FailedSince(t time.Time) bool { return s.breakers != nil && s.breakers.FailedSince(t) }

// A Node is one server of the store.
type Node struct {
	Name      string
	DownSince time.Time // zero outside an outage
	Err       error     // of a probe

	key protocol.Key // that lives there
}

// Nodes returns the store's servers.
func (s *Stack) Nodes() (nodes []*Node) {
	for _, key := range s.nodeKeys() {
		n := &Node{Name: s.store.Node(key), key: key}
		if s.breakers != nil {
			n.DownSince = s.breakers.DownSince(n.Name)
		}
		nodes = append(nodes, n)
	}
	return nodes
}

const probeWorkers = 32

// Probe is Nodes with a write to each.
func (s *Stack) Probe(ctx context.Context) []*Node {
	nodes := s.Nodes()
	if s.breakers == nil {
		return nodes
	}
	parallel.Each(nodes, probeWorkers, func(n *Node) {
		m := &call.Member{Key: n.key, Policy: new(call.Policy)}
		n.Err = s.breakers.Do(ctx, &call.Call{Op: protocol.Probe, Members: []*call.Member{m}, Unreported: true})
		n.DownSince = s.breakers.DownSince(n.Name)
	})
	return nodes
}
