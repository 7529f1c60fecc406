package breaker

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

const recoveryTime = 2 * time.Second

// A rig is a layer on which each caller has a node to itself.
type rig struct {
	*Layer
	next       *calltest.Fake
	recoveries atomic.Int64
}

func newRig() *rig {
	r := &rig{next: calltest.New()}
	r.Layer = &Layer{
		Next: r.next, NodeOf: func(key protocol.Key) string { return key.ID }, RecoveryTime: recoveryTime,
		Logger:     func() *slog.Logger { return slog.New(slog.DiscardHandler) },
		OnRecovery: func() { r.recoveries.Add(1) }, Awaited: func() bool { return false },
	}
	return r
}

func member(node string) *call.Member { return calltest.Member(node, 1, calltest.PerHour(100)) }

func (r *rig) do(op protocol.Op, times int) {
	for range times {
		calltest.Do(r, op, member("a"))
	}
}

func (r *rig) health() call.Health { return r.Health(&member("a").Key) }

func TestAnOpenBreakerSparesOnlyItsOwnNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.next.Fail(calltest.ErrInDoubt)
		r.do(protocol.Take, 10)
		assert.Len(t, r.next.Ops(), threshold)
		assert.ErrorIs(t, calltest.Do(r, protocol.Take, member("a")).Err(), store.ErrNotApplied)

		calltest.Do(r, protocol.Take, member("b"))
		r.do(protocol.Reset, 1)
		assert.Equal(t, []protocol.Op{protocol.Take, protocol.Reset}, r.next.Ops(), "another node, and an operator")
	})
}

func TestHealthThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.next.Fail(calltest.ErrDown)
		r.do(protocol.Take, 1)
		assert.Equal(t, call.Health{Failing: true, Recovery: recoveryTime}, r.health())

		time.Sleep(time.Second + time.Millisecond) // The probes' failures open the breaker.
		assert.Equal(t, call.Health{Failing: true, Down: true, DownFor: 501 * time.Millisecond, Recovery: recoveryTime}, r.health())

		r.next.Fail(nil)
		time.Sleep(probeEvery + time.Second - time.Millisecond)
		assert.Equal(t, call.Health{Recovery: time.Second}, r.health())
		time.Sleep(time.Second)
		assert.Zero(t, r.health())
		assert.EqualValues(t, 1, r.recoveries.Load())
	})
}

func TestARequestWaitsForAFailingNodeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, last := newRig(), new(call.LastFailure)
		r.next.Fail(calltest.ErrInDoubt)
		for range 2 {
			assert.Error(t, call.Do(t.Context(), r, protocol.Take, last, member("a")))
		}
		assert.Len(t, r.next.Ops(), 1)
	})
}

func TestWhatSaysNothingOfTheNodeOpensNoBreaker(t *testing.T) {
	for _, err := range []error{store.ErrContention, store.ErrNewerFormat, fault.Lost(calltest.ErrInDoubt)} {
		r := newRig()
		r.next.Fail(err)
		r.do(protocol.Take, 10)
		assert.Zero(t, r.health(), err)
	}
}

func TestProbingStopsWhenNobodyAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.next.Fail(calltest.ErrDown)
		r.do(protocol.Take, threshold)
		time.Sleep(time.Hour)
		assert.Len(t, r.next.Ops(), threshold+idleProbes)
		assert.False(t, r.DownSince("a").IsZero())

		r.next.Fail(nil)
		r.do(protocol.Peek, 1)
		assert.True(t, r.DownSince("a").IsZero())
	})
}
