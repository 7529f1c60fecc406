package refusal

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const cacheFor = 100 * time.Millisecond

func member(caller string, count int64) *call.Member {
	return calltest.Member(caller, 1, calltest.PerHour(count))
}

// spent returns a layer that has just been told that alice has used up her limit of 1.
func spent() (_ *Layer, _ *calltest.Fake, charge *call.Member) {
	next := calltest.New()
	l := &Layer{Next: next, Now: time.Now, CacheFor: cacheFor}
	charge = calltest.Do(l, protocol.Take, member("alice", 1))
	calltest.Do(l, protocol.Take, member("alice", 1))
	next.Ops()
	return l, next, charge
}

func TestOnlyTheSameRequestIsRefusedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next, _ := spent()
		time.Sleep(cacheFor - time.Millisecond)
		m := calltest.Do(l, protocol.Take, member("alice", 1))
		assert.Equal(t, time.Hour-cacheFor+time.Millisecond, m.Wait())
		assert.Empty(t, next.Ops())

		for name, change := range map[string]func(*call.Member){
			"later":         func(*call.Member) { time.Sleep(cacheFor) },
			"fresh":         func(m *call.Member) { m.Fresh = true },
			"no permit":     func(m *call.Member) { m.NeedsPermit = false },
			"another cost":  func(m *call.Member) { m.Cost = 2 },
			"another limit": func(m *call.Member) { m.Policy.Limits[0].Count = 2 },
		} {
			l, next, _ := spent()
			m := member("alice", 1)
			change(m)
			calltest.Do(l, protocol.Take, m)
			assert.Len(t, next.Ops(), 1, name)
		}
	})
}

func TestWhatFreesQuotaEndsTheRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, charge := spent()
		calltest.Do(l, protocol.Charge, charge.Settlement(0))
		assert.False(t, calltest.Do(l, protocol.Take, member("alice", 1)).Refused())

		l, _, _ = spent()
		calltest.Do(l, protocol.Reset, calltest.Member("alice", 0))
		assert.False(t, calltest.Do(l, protocol.Take, member("alice", 1)).Refused())
	})
}

func TestAGroupIsRefusedAgainOnlyIfAllItsKeysAreKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next, _ := spent()
		for range 3 {
			team := member("team", 5)
			assert.True(t, calltest.Do(l, protocol.Take, member("alice", 1), team, calltest.Member("unlimited", 1)).Refused())
			assert.Equal(t, call.Admitted, team.Reason)
			assert.EqualValues(t, 5, team.Remaining(team.Tightest()))
		}
		assert.Len(t, next.Ops(), 1)
		assert.True(t, calltest.Do(l, protocol.Take, member("team", 5)).Charged(), "room is never served from the cache")
	})
}

func TestALackOfPermitsIsNotCached(t *testing.T) {
	l, next, _ := spent()
	for lease := range uint64(3) {
		m := calltest.Member("bob", 1, calltest.InFlight(1))
		m.Permit = &call.Permit{Lease: 1 + lease}
		assert.Equal(t, lease > 0, calltest.Do(l, protocol.Take, m).Refused())
	}
	assert.Len(t, next.Ops(), 3)
}

func TestAReleaseEndsTheRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next, _ := spent()
		calltest.Do(l, protocol.Release, member("alice", 1))
		calltest.Do(l, protocol.Take, member("alice", 1))
		assert.Equal(t, []protocol.Op{protocol.Release, protocol.Take}, next.Ops())
	})
}

func TestKeysThatShareASlotGetTheirOwnAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next, _ := spent()
		slotOf := func(m *call.Member) uint64 { return keyhash.Of(&m.Key)[0] % uint64(len(l.slots)) }
		i := 0
		for slotOf(member(strconv.Itoa(i), 1)) != slotOf(member("alice", 1)) {
			i++
		}
		assert.True(t, calltest.Do(l, protocol.Take, member(strconv.Itoa(i), 1)).Charged())
		assert.True(t, calltest.Do(l, protocol.Take, member(strconv.Itoa(i), 1)).Refused())
		assert.True(t, calltest.Do(l, protocol.Take, member("alice", 1)).Refused())
		assert.Len(t, next.Ops(), 2, "the key that came first keeps the slot")
	})
}
