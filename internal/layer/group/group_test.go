package group

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func newLayer(atomic bool) (*Layer, *calltest.Fake) {
	next := calltest.New()
	return &Layer{Next: next, Atomic: func() bool { return atomic }, Workers: protocol.MaxMembers}, next
}

func user() *call.Member { return calltest.Member("user", 1, calltest.PerHour(100)) }

func team() *call.Member {
	m := calltest.Member("team", 1, calltest.PerHour(10))
	m.Policy.Period, m.Policy.Penalties = time.Hour, []protocol.Penalty{{Strikes: 2, Duration: time.Hour}}
	return m
}

func TestMembersAreAllChargedOrNone(t *testing.T) {
	for _, atomic := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			l, next := newLayer(atomic)
			next.Before(func(*protocol.Request) error { time.Sleep(time.Millisecond); return nil })
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() { calltest.Do(l, protocol.Take, user(), team()) })
			}
			wg.Wait()
			assert.Equal(t, [2][]int64{{10}, {10}}, [2][]int64{next.Used(user()), next.Used(team())})
		})
	}
}

func TestASpentKeyEarnsItsStrikeAndTouchesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer(false)
		for range 10 {
			next.Direct(protocol.Take, team())
		}
		next.Before(func(req *protocol.Request) error {
			assert.False(t, req.Op == protocol.Take && req.Key.ID == "user")
			return nil
		})
		u, m := user(), team()
		calltest.Do(l, protocol.Take, u, m)
		assert.Equal(t, [2]call.Reason{call.Admitted, call.OverLimit}, [2]call.Reason{u.Reason, m.Reason})
		assert.Equal(t, 1, m.Standing().Strikes)
	})
}

func TestALostRaceIsRefunded(t *testing.T) {
	l, next := newLayer(false)
	next.Before(func(req *protocol.Request) error {
		if req.Op == protocol.Take && req.Key.ID == "user" {
			next.Direct(protocol.Take, calltest.Member("user", 100, calltest.PerHour(100)))
		}
		return nil
	})
	u, m := user(), team()
	calltest.Do(l, protocol.Take, u, m)
	assert.True(t, u.Refused())
	assert.False(t, m.Charged())
	assert.Equal(t, []int64{0, 0}, append(next.Used(m), m.Usage[0].Used))
}

func TestALostRaceEarnsNoStrike(t *testing.T) {
	l, next := newLayer(false)
	next.Before(func(req *protocol.Request) error {
		if req.Op == protocol.Take && req.Key.ID == "team" {
			next.Direct(protocol.Take, calltest.Member("team", 10, calltest.PerHour(10)))
		}
		return nil
	})
	m := team()
	calltest.Do(l, protocol.Take, user(), m)
	assert.Equal(t, call.OverLimit, m.Reason)
	assert.Zero(t, m.Standing().Strikes)
}

func TestAStoreThatRefusesAGroupIsAskedKeyByKey(t *testing.T) {
	l, next := newLayer(true)
	next.Before(func(req *protocol.Request) error {
		if req.Op == protocol.TakeAll {
			return errors.ErrUnsupported
		}
		return nil
	})
	assert.True(t, calltest.Do(l, protocol.Take, user(), team()).Charged())
	assert.Equal(t, []protocol.Op{protocol.TakeAll, protocol.Peek, protocol.Peek, protocol.Take, protocol.Take}, next.Ops())
}

func TestTheStoreIsNotAskedForNothing(t *testing.T) {
	l, next := newLayer(true)
	calltest.Do(l, protocol.Take, calltest.Member("unlimited", 1))
	m := calltest.Do(l, protocol.Take, user(), calltest.Member("unlimited", 1))
	calltest.Do(l, protocol.Charge, m.Settlement(1))
	assert.Equal(t, []protocol.Op{protocol.Take}, next.Ops())
}
