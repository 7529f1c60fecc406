package backend_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/layer/backend"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// stub is a store that answers as it is told to.
type stub struct {
	store.Store
	asked protocol.Request
	res   protocol.Result
	err   error
}

func (s *stub) Do(_ context.Context, req protocol.Request) (protocol.Result, error) {
	s.asked = req
	time.Sleep(time.Millisecond)
	return s.res, s.err
}

func newLayer(s *stub) (_ *backend.Layer, troubles *[]error) {
	troubles = new([]error)
	return &backend.Layer{
		Store: s, Timeout: time.Second, Timed: func() bool { return true },
		OnTrouble: func(_ context.Context, _ *call.Member, err error) { *troubles = append(*troubles, err) },
	}, troubles
}

func TestASettlementAsksForTheDifference(t *testing.T) {
	s := new(stub)
	l, _ := newLayer(s)
	old := calltest.Member("alice", 10, calltest.PerHour(100))
	old.Receipt = protocol.Receipt{Record: 7, Cost: 10}
	for cost, want := range map[int64][2]int64{25: {15, 0}, 4: {0, 6}} {
		assert.True(t, calltest.Do(l, protocol.Charge, old.Settlement(cost)).Replaced)
		assert.Equal(t, want, [2]int64{s.asked.Cost, s.asked.Refund})
	}
	assert.Equal(t, old.Receipt.Cost, calltest.Do(l, protocol.Take, old.Settlement(25)).Replaces.Receipt.Cost)
	assert.Equal(t, [2]int64{25, 10}, [2]int64{s.asked.Cost, s.asked.Refund}, "a Take gives all of it back first")
}

func TestOnlyATakeThatMayStrikeSendsPenalties(t *testing.T) {
	s := new(stub)
	l, _ := newLayer(s)
	m := calltest.Member("alice", 1, calltest.PerHour(1))
	m.Policy.Penalties = []protocol.Penalty{{Strikes: 1, Duration: time.Hour}}
	calltest.Do(l, protocol.Take, m)
	assert.NotEmpty(t, s.asked.Penalties)
	m.LookupFailed = true
	calltest.Do(l, protocol.Take, m)
	assert.Empty(t, s.asked.Penalties)
}

func TestAFailureIsReportedOnceAndMarksThePermits(t *testing.T) {
	for err, inDoubt := range map[error]bool{calltest.ErrDown: false, calltest.ErrInDoubt: true, store.ErrNewerFormat: false} {
		synctest.Test(t, func(t *testing.T) {
			s := &stub{err: err}
			l, troubles := newLayer(s)
			a, b := calltest.Member("a", 1, calltest.PerHour(1)), calltest.Member("b", 1, calltest.InFlight(1))
			b.Permit = &call.Permit{Lease: 9}
			calltest.Do(l, protocol.Take, a, b)
			assert.Equal(t, protocol.TakeAll, s.asked.Op)
			assert.Equal(t, []error{err}, *troubles)
			assert.Equal(t, call.Result{Reason: call.Unavailable, Latency: time.Millisecond, Failure: &call.Failure{Err: err}}, b.Result)
			assert.Equal(t, inDoubt, b.Permit.InDoubt)
		})
	}
}

func TestARepairIsReported(t *testing.T) {
	l, troubles := newLayer(&stub{res: protocol.Result{Allowed: true, Repaired: true}})
	assert.False(t, calltest.Do(l, protocol.Take, calltest.Member("alice", 1, calltest.PerHour(1))).Refused())
	assert.Len(t, *troubles, 1)
}
