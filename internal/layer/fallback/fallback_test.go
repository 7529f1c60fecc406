package fallback

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A rig is a layer whose neighbours are the test's to set.
type rig struct {
	*Layer
	next   *calltest.Fake
	health atomic.Pointer[call.Health]
	held   atomic.Int64
}

func newRig() *rig {
	r := &rig{next: calltest.New()}
	r.health.Store(new(call.Health))
	r.Layer = New(Config{
		OnLapsed:  func(*protocol.Key, *call.Policy, *protocol.Limit, int64, int64) {},
		Instances: func(_ *protocol.Key, mode *call.OutageMode) int64 { return max(mode.Instances, 1) },
		Next:      r.next, Now: time.Now, Permits: r, OnRecovered: func() {},
		OnTrouble: func(context.Context, *call.Member, error) {},
		Health:    func(*protocol.Key) call.Health { return *r.health.Load() },
	})
	return r
}

func (r *rig) Held(*protocol.Key) (held, inStore int64) { return r.held.Load(), 0 }
func (r *rig) Hold(context.Context, *call.Member)       { r.held.Add(1) }

func (r *rig) fail(err error) {
	r.next.Fail(err)
	r.health.Store(&call.Health{Failing: true, Down: true})
}

// recover brings the store back, and waits for the flush.
func (r *rig) recover() {
	r.next.Fail(nil)
	r.next.Ops()
	r.health.Store(new(call.Health))
	r.FlushSoon()
	time.Sleep(time.Second)
	synctest.Wait()
}

var perMinute = protocol.Limit{Count: 100, Window: time.Minute}

func alice(cost int64) *call.Member {
	return calltest.Member("alice", cost, perMinute, calltest.PerHour(100))
}

func (r *rig) take(cost int64) *call.Member { return calltest.Do(r, protocol.Take, alice(cost)) }

func TestAnOutageGoesOnFromTheSnapshotAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.take(60)
		r.fail(calltest.ErrDown)
		assert.Equal(t, [3]bool{false, true, false}, [3]bool{r.take(30).Refused(), r.take(11).Refused(), r.take(10).Refused()})
		r.recover()
		assert.Len(t, r.next.Ops(), 2, "one call for each limit")
		assert.Equal(t, []int64{100, 100}, r.next.Used(alice(1)))
		assert.Zero(t, r.counters.bySum.Len())
		assert.Zero(t, r.counters.bytes)
		assert.False(t, r.flusher.running)
	})
}

func TestPendingUsageEndsWithItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.next.Fail(calltest.ErrDown)
		r.take(40)
		r.take(1) // Its attempt to flush closes a batch of 40.
		r.fail(calltest.ErrDown)
		time.Sleep(time.Minute)
		r.take(50)
		r.recover()
		assert.Equal(t, []int64{50, 91}, r.next.Used(alice(1)))
	})
}

func TestACallInDoubtIsCountedAndNotFlushed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.fail(calltest.ErrInDoubt)
		r.take(60)
		assert.True(t, r.take(60).Refused())
		r.recover()
		assert.Empty(t, r.next.Ops())
		r.fail(calltest.ErrDown)
		assert.True(t, r.take(60).Refused(), "it still counts in the next outage")
	})
}

func TestAGroupIsCountedWholeOrNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.fail(calltest.ErrDown)
		for range 3 {
			calltest.Do(r, protocol.Take, alice(1), calltest.Member("team", 1, calltest.PerHour(2)))
		}
		closed := calltest.Member("closed", 1, perMinute)
		closed.Outage.Kind = call.Refuse
		assert.ErrorIs(t, call.Do(t.Context(), r, protocol.Take, nil, alice(1), closed), calltest.ErrDown)
		r.recover()
		assert.Equal(t, []int64{2, 2}, r.next.Used(alice(1)))
	})
}

func TestARefundFollowsItsChargeToTheStore(t *testing.T) {
	for name, c := range map[string]struct {
		flushErr error
		during   bool // the refund comes while the flush is on its way
	}{"after the flush": {}, "during it": {during: true}, "during one that fails": {calltest.ErrDown, true}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			r.fail(calltest.ErrDown)
			r.take(5)
			charge := r.take(40)
			refund := sync.OnceFunc(func() { calltest.Do(r, protocol.Charge, charge.Settlement(10)) })
			var calls atomic.Int64
			r.next.Before(func(*protocol.Request) error {
				if calls.Add(1) > 1 || !c.during {
					return nil
				}
				go refund()
				time.Sleep(time.Millisecond)
				return c.flushErr
			})
			r.health.Store(new(call.Health))
			r.FlushSoon()
			time.Sleep(time.Second)
			refund()
			time.Sleep(time.Second)
			assert.Equal(t, []int64{15, 15}, r.next.Used(alice(1)), name)
		})
	}
}

func TestPendingRefundsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, limit := newRig(), calltest.PerHour(5000)
		var charges []*call.Member
		for range maxRefunds + 1 {
			charges = append(charges, calltest.Do(r, protocol.Take, calltest.Member("alice", 1, limit)))
		}
		r.fail(calltest.ErrDown)
		for i, m := range charges {
			require.Equal(t, i == maxRefunds, calltest.Do(r, protocol.Charge, m.Settlement(0)).Refused())
		}
		r.recover()
		assert.Equal(t, []int64{1}, r.next.Used(charges[0]))
	})
}

func TestARecoveryKeepsToTheShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.health.Store(&call.Health{Recovery: time.Second})
		r.next.Before(func(*protocol.Request) error { time.Sleep(time.Millisecond); return nil })
		take := func() {
			m := alice(5)
			m.Outage.Instances = 4
			calltest.Do(r, protocol.Take, m)
		}
		var wg sync.WaitGroup
		for range 10 { // All of them pass the local count before any has been added to it.
			wg.Go(take)
		}
		wg.Wait()
		assert.Equal(t, []int64{25, 25}, r.next.Used(alice(1)))

		r.next.Ops()
		take()
		assert.Empty(t, r.next.Ops())
		r.recover()
		take()
		assert.Equal(t, []int64{30, 30}, r.next.Used(alice(1)))
	})
}

func answered(now time.Time, used, refund int64) *call.Call {
	m := calltest.Member("alice", 0, perMinute)
	m.Replaces = &call.Member{Result: call.Result{Receipt: protocol.Receipt{Cost: refund}}}
	m.SetAnswer(protocol.Charge, &protocol.Result{Now: now, Copy: &protocol.Copy{Data: new(algo.Record).Append(nil), Wall: now.UnixMilli(), Life: 1000}, Usage: []protocol.Usage{{Capacity: 10, Used: used}}})
	return &call.Call{Op: protocol.Charge, Members: []*call.Member{m}}
}

func TestASnapshotAllocatesNothing(t *testing.T) {
	r, c := newRig(), answered(time.Now(), 3, 0)
	assert.Zero(t, testing.AllocsPerRun(100, func() { r.snapshots.record(c) }))
}

func TestAnswersThatCrossLeaveTheLaterSnapshot(t *testing.T) {
	r, now := newRig(), time.Now()
	for _, step := range []struct {
		at               time.Duration
		used, refund, is int64
	}{
		{0, 5, 0, 5}, {0, 4, 0, 5}, {-time.Millisecond, 3, 0, 5}, {0, 2, 3, 2}, {time.Millisecond, 1, 0, 1},
		{-time.Hour, 7, 0, 7}, // The store's clock has stepped back.
	} {
		r.snapshots.record(answered(now.Add(step.at), step.used, step.refund))
		assert.Equal(t, step.is, r.recall(alice(1)).used)
	}
}

func TestWhatARefusalImplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		member := func(caller string, count int64) *call.Member {
			m := calltest.Member(caller, 1, protocol.Limit{Count: count, Window: 3 * time.Hour})
			m.Outage.Kind = call.Allow
			return m
		}
		refused := func(m *call.Member) bool { return calltest.Do(r, protocol.Take, m).Refused() }
		require.False(t, refused(member("alice", 1)))
		require.NoError(t, r.Do(t.Context(), &call.Call{Op: protocol.Ban, Members: []*call.Member{calltest.Member("bob", 0)}, Duration: 5 * time.Hour}))
		r.fail(calltest.ErrDown)
		assert.True(t, refused(member("bob", 1)))

		time.Sleep(penaltyTrust + time.Minute)
		assert.Equal(t, [3]bool{true, false, false}, [3]bool{refused(member("alice", 1)), refused(member("alice", 2)), refused(member("bob", 1))})
		time.Sleep(2 * time.Hour)
		assert.False(t, refused(member("alice", 1)))
	})
}

func TestAResetFollowsPendingUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.fail(calltest.ErrDown)
		r.take(40)
		r.next.Fail(nil)
		r.health.Store(new(call.Health))
		r.next.Before(func(req *protocol.Request) error {
			if req.Op == protocol.Charge { // The flush is on its way when the reset comes.
				time.Sleep(time.Second)
			}
			return nil
		})
		go r.Flush(t.Context())
		synctest.Wait()
		calltest.Do(r, protocol.Reset, calltest.Member("alice", 0))
		time.Sleep(time.Minute / 2)
		assert.Equal(t, []int64{0, 0}, r.next.Used(alice(1)))
	})
}
