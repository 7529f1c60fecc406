// Package calltest has a fake next layer, on which each layer is tested alone.
package calltest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/layer/backend"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
)

// The ways in which a call can fail.
var (
	ErrDown    = fault.NotApplied(errors.New("connection refused"))
	ErrInDoubt = errors.New("no answer")
)

// A Fake is a layer that decides in memory, records its calls, and fails or waits when told to.
type Fake struct {
	memory *memstore.Store

	mu     sync.Mutex
	ops    []protocol.Op
	before func(*protocol.Request) error
	after  func(*protocol.Request) error
}

// New returns a fake that works.
func New() *Fake { return &Fake{memory: memstore.New()} }

// Do implements [call.Layer].
func (f *Fake) Do(ctx context.Context, c *call.Call) error {
	bottom := backend.Layer{Store: storeOf{f}, Detail: protocol.Summary, Timed: func() bool { return false }, OnTrouble: func(context.Context, *call.Member, error) {}}
	if c.Op == protocol.Take || len(c.Members) == 1 {
		return bottom.Do(ctx, c)
	}
	var errs []error
	for _, m := range c.Members {
		errs = append(errs, call.Do(ctx, &bottom, c.Op, c.LastFailure, m))
	}
	return errors.Join(errs...)
}

type storeOf struct{ *Fake }

func (storeOf) Node(protocol.Key) string { return "fake" }

func (s storeOf) Do(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	s.mu.Lock()
	s.ops = append(s.ops, req.Op)
	before, after := s.before, s.after
	s.mu.Unlock()
	if before != nil {
		if err := before(&req); err != nil {
			return protocol.Result{}, err
		}
	}
	res, err := s.memory.Do(ctx, req)
	if after != nil && err == nil {
		err = after(&req)
	}
	return res, err
}

// Before has hook run ahead of each request, which fails with any error that it returns. Nil is no hook.
func (f *Fake) Before(hook func(*protocol.Request) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = hook
}

// After is like Before, for a hook that runs once the request has been applied.
func (f *Fake) After(hook func(*protocol.Request) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.after = hook
}

// Fail makes every call fail with err, and with nil work again.
func (f *Fake) Fail(err error) { f.Before(func(*protocol.Request) error { return err }) }

// Ops returns the operations that have arrived since it was last called.
func (f *Fake) Ops() []protocol.Op {
	f.mu.Lock()
	defer f.mu.Unlock()
	ops := f.ops
	f.ops = nil
	return ops
}

// Direct applies op to a copy of m, as another instance would, past any hook.
func (f *Fake) Direct(op protocol.Op, m *call.Member) *call.Member {
	m = new(*m)
	_ = call.Do(context.Background(), &Fake{memory: f.memory}, op, nil, m) // Memory does not fail.
	return m
}

// Used returns what the store holds under each of m's limits.
func (f *Fake) Used(m *call.Member) (used []int64) {
	for _, u := range f.Direct(protocol.Peek, &call.Member{Key: m.Key, Policy: m.Policy, Cost: 1}).Usage {
		used = append(used, u.Used)
	}
	return used
}

// Member returns a member that asks for cost units of a caller, and for a permit if it has a limit in flight.
func Member(caller string, cost int64, limits ...protocol.Limit) *call.Member {
	return &call.Member{
		Key: protocol.Key{Rule: "api", ID: caller}, Policy: &call.Policy{Limits: slices.Clip(limits)},
		Cost: cost, Outage: new(call.OutageMode), NeedsPermit: true,
	}
}

// PerHour returns a sliding limit.
func PerHour(count int64) protocol.Limit { return protocol.Limit{Count: count, Window: time.Hour} }

// Lease is the length of a lease under [InFlight].
const Lease = 3 * time.Second

// InFlight returns a limit in flight.
func InFlight(count int64) protocol.Limit {
	return protocol.Limit{Algorithm: protocol.InFlight, Count: count, Window: Lease}
}

// Do passes a call to layer, and returns its first member, whose result has any error.
func Do(layer call.Layer, op protocol.Op, members ...*call.Member) *call.Member {
	_ = call.Do(context.Background(), layer, op, nil, members...)
	return members[0]
}
