package threshold

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

type rig struct {
	*Layer
	next   *calltest.Fake
	raised atomic.Int32
}

func newRig() *rig {
	r := &rig{next: calltest.New()}
	r.Layer = &Layer{Next: r.next, Markers: r.next, OnReached: func(context.Context, *call.Member, int, limit.Share) { r.raised.Add(1) }}
	return r
}

// member asks for units of a million a month, with a threshold at half.
func member(cost int64, provisional bool) *call.Member {
	l := limit.PerMonth(1_000_000).Notify(0.5)
	m := calltest.Member("alice", cost, l.Limit)
	m.Policy.Billing, m.Provisional = []limit.Billing{l.Billing}, provisional
	return m
}

func TestOnlyTheCrossingCostsMoreCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		calltest.Do(r, protocol.Take, member(499_999, false))
		assert.Equal(t, []protocol.Op{protocol.Take}, r.next.Ops())
		calltest.Do(r, protocol.Take, member(1, false))
		assert.Equal(t, []protocol.Op{protocol.Take, protocol.Peek, protocol.Take, protocol.Take}, r.next.Ops())
		calltest.Do(r, protocol.Take, member(1, false))
		time.Sleep(time.Hour)
		assert.Equal(t, []protocol.Op{protocol.Take}, r.next.Ops())
		assert.EqualValues(t, 1, r.raised.Load())
	})
}

func TestLimitsThatMayNotBeTheCallersRaiseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, m := newRig(), member(600_000, false)
		m.LookupFailed = true
		calltest.Do(r, protocol.Take, m)
		time.Sleep(time.Hour)
		assert.Zero(t, r.raised.Load())
	})
}

func TestOnlyALargeEstimateIsCounted(t *testing.T) {
	r := newRig()
	assert.False(t, calltest.Do(r, protocol.Take, member(99, true)).Provisional)
	m := calltest.Do(r, protocol.Take, member(100, true))
	assert.True(t, m.Provisional)
	assert.Len(t, m.Usage, 1, "the layers above do not see the further limit")
	assert.Equal(t, []int64{100}, r.next.Used(calltest.Member("alice", 1, estimatesBeside(m.Policy))))
	calltest.Do(r, protocol.Charge, m.Settlement(70))
	assert.Equal(t, []int64{169, 0}, r.next.Used(calltest.Member("alice", 1, m.Policy.Limits[0], estimatesBeside(m.Policy))))
}

func TestRetriesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		calltest.Do(r, protocol.Take, member(600_000, true))
		r.next.Fail(calltest.ErrDown)
		time.Sleep(48 * time.Hour)
		assert.Len(t, r.next.Ops(), 1+maxRetries)

		r.next.Fail(nil)
		calltest.Do(r, protocol.Take, member(1, false))
		time.Sleep(firstRetry + time.Millisecond)
		assert.EqualValues(t, 1, r.raised.Load(), "the key's next request starts them again")
	})
}

func TestWatchesAreBounded(t *testing.T) {
	var table watches
	for i := range maxWatches + 100 {
		table.add(protocol.Key{ID: strconv.Itoa(i)})
	}
	assert.Equal(t, maxWatches, table.bySum.Len())
}
