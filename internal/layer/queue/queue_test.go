package queue

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func newLayer() (*Layer, *calltest.Fake) {
	next := calltest.New()
	return &Layer{Next: next, MaxWaiters: 100, MaxWaitersPerKey: 100, HeldPermits: func(*protocol.Key) int64 { return 0 }}, next
}

func perSecond(count int64) protocol.Limit { return protocol.Limit{Count: count, Window: time.Second} }

func patient(m *call.Member, longest time.Duration) *call.Member {
	policy := m.Policy
	m.Patience = &call.Patience{Max: longest, Choose: func() (*call.Policy, bool) { return policy, false }}
	return m
}

// arrive has the members arrive in turn, each in a call of its own. It returns a function that waits for them all.
func arrive(l *Layer, members ...*call.Member) (wait func()) {
	var wg sync.WaitGroup
	for _, m := range members {
		wg.Go(func() { calltest.Do(l, protocol.Take, m) })
		synctest.Wait()
	}
	return wg.Wait
}

func TestWaitersAreServedInOrderAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := newLayer()
		var members []*call.Member
		for _, cost := range []int64{2, 1, 2, 1} {
			members = append(members, patient(calltest.Member("alice", cost, perSecond(2)), time.Minute))
		}
		arrive(l, members...)()
		for i, m := range members {
			assert.Equal(t, time.Duration(i)*time.Second, m.Waited())
		}
		assert.Nil(t, l.queues)
		assert.Nil(t, l.byKey)
		assert.Zero(t, l.waiting)
	})
}

func TestThoseWhoAskTogetherAreToldOfEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer()
		next.Before(func(*protocol.Request) error { time.Sleep(time.Millisecond); return nil })
		var members []*call.Member
		for range 5 {
			members = append(members, patient(calltest.Member("alice", 1, perSecond(1)), 2500*time.Millisecond))
		}
		arrive(l, members...)()
		refused := slices.DeleteFunc(members, func(m *call.Member) bool { return !m.Refused() })
		require.Len(t, refused, 2)
		assert.Equal(t, [2]time.Duration{3 * time.Second, 3 * time.Second}, [2]time.Duration{refused[0].Wait(), refused[1].Wait()})
	})
}

func TestEachMemberHasItsOwnPatience(t *testing.T) {
	for spent, waits := range map[string]time.Duration{"slow": time.Second, "quick": 0} {
		synctest.Test(t, func(t *testing.T) {
			l, next := newLayer()
			next.Direct(protocol.Take, calltest.Member(spent, 1, perSecond(1)))
			slow, quick := patient(calltest.Member("slow", 1, perSecond(1)), time.Minute), patient(calltest.Member("quick", 1, perSecond(1)), 100*time.Millisecond)
			calltest.Do(l, protocol.Take, slow, quick)
			assert.Equal(t, spent == "quick", quick.Refused())
			assert.Equal(t, waits, slow.Waited())
		})
	}
}

func TestARefundWakesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := newLayer()
		charge := calltest.Do(l, protocol.Take, calltest.Member("alice", 1, calltest.PerHour(1)))
		m := patient(calltest.Member("alice", 1, calltest.PerHour(1)), protocol.Forever)
		wait := arrive(l, m)
		time.Sleep(time.Second)
		calltest.Do(l, protocol.Charge, charge.Settlement(0))
		wait()
		assert.Equal(t, time.Second, m.Waited())
	})
}

func TestOnlyTheFirstWaiterPollsAStoreThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer()
		next.Fail(calltest.ErrDown)
		var members []*call.Member
		for range 50 {
			members = append(members, patient(calltest.Member("alice", 1, perSecond(100)), 10*time.Second))
		}
		wait := arrive(l, members...)
		time.Sleep(5 * time.Second)
		assert.Less(t, len(next.Ops()), 15)
		next.Fail(nil)
		wait()
		assert.False(t, slices.ContainsFunc(members, (*call.Member).Refused))

		next.Fail(errors.ErrUnsupported)
		assert.Zero(t, calltest.Do(l, protocol.Take, patient(calltest.Member("alice", 1, perSecond(1)), time.Minute)).Waited(), "that will not pass")
	})
}
