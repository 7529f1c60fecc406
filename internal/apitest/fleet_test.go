package apitest

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
)

// giveTraffic gives each instance a request from a new caller every half second.
func giveTraffic(fleet []instance, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(500 * time.Millisecond) {
		for i, in := range fleet {
			send(in.rule.Handler(okHandler), as(fmt.Sprint(time.Now().UnixMilli(), i)))
		}
	}
}

func cutOff(fleet []instance) {
	for _, in := range fleet {
		in.link.fail(fault.NotApplied(errDown))
	}
}

// spread sends n requests to the instances in turn, and counts those admitted.
func spread(fleet []instance, caller string, n int) (admitted int) {
	for i := range n {
		admitted += tally(fleet[i%len(fleet)].rule.Handler(okHandler), 1, as(caller))[200]
	}
	return admitted
}

func TestALimitThatOnlyCountsRefusesNothingInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(3, ratelimit.Config{}, plan(t, "100/month soft"))
		giveTraffic(fleet, 2*time.Second)
		require.NoError(t, fleet[0].rule.Boost(t.Context(), alice, 2, 5*time.Second))
		require.Equal(t, 6, spread(fleet, "alice", 6))
		cutOff(fleet)
		assert.Equal(t, 6, spread(fleet, "alice", 6))
		time.Sleep(10 * time.Second)
		assert.Equal(t, 6, spread(fleet, "alice", 6), "after the boost")
	})
}

func TestAFleetSharesItsLimitsInAnOutage(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"100/m", "100/m fixed", "100/h burst 100", "100/month", "100/m; 1000/month", "1000/s; 100/h", "100/month notify 80%"} {
		for size, want := range map[int]int{1: 100, 3: 102, 6: 102, 20: 100} {
			t.Run(fmt.Sprint(limits, " on ", size), func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					fleet := instances(size, ratelimit.Config{}, plan(t, limits))
					giveTraffic(fleet, 2*time.Second)
					require.Equal(t, 20, spread(fleet[:1], "sticky", 20))
					require.Equal(t, 20, spread(fleet[:1], "mover", 20))
					require.Equal(t, 40, spread(fleet, "everywhere", 40))

					cutOff(fleet)
					assert.Equal(t, want, spread(fleet, "new", 600))
					assert.Equal(t, 80, spread(fleet[:1], "sticky", 200))
					assert.Less(t, 20+spread(fleet, "mover", 3000), 200)
					assert.InDelta(t, 60, spread(fleet, "everywhere", 600), float64(size))
				})
			})
		}
	}
}

func TestTheSharesFollowTheFleet(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		from, to int
		after    time.Duration
	}{{5, 10, 10 * time.Second}, {10, 5, 30 * time.Second}} {
		for moment := range 10 { // between two renewals
			bubble(t, func(t *testing.T) {
				fleet := instances(10, ratelimit.Config{}, perMinute(100))
				giveTraffic(fleet[:c.from], 10*time.Second+time.Duration(moment)*500*time.Millisecond)
				giveTraffic(fleet[:c.to], c.after)
				cutOff(fleet)
				giveTraffic(fleet[:c.to], time.Minute)
				assert.Equal(t, 100, spread(fleet[:c.to], "new", 600), c)
			})
		}
	}
}

func TestTheCountOutlastsAnOutageAndAnIdleSpell(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(4, ratelimit.Config{}, perMinute(100))
		giveTraffic(fleet, 10*time.Second)
		for round := range 12 { // so that a second outage meets every moment between two renewals
			cutOff(fleet)
			giveTraffic(fleet, 20*time.Second)
			assert.Equal(t, 100, spread(fleet, strconv.Itoa(round), 600))
			for _, in := range fleet {
				in.link.fail(nil)
			}
			giveTraffic(fleet, time.Duration(round)*500*time.Millisecond)
		}
		time.Sleep(time.Hour)
		cutOff(fleet)
		assert.Equal(t, 100, spread(fleet, "after an hour", 600))
	})
}

func TestARuleWithNoTrafficSoFarTakesTheCountOfAnother(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(4, ratelimit.Config{}, perMinute(100))
		giveTraffic(fleet, 10*time.Second)
		cutOff(fleet)
		assert.Equal(t, 5, tally(fleet[0].Rule("login", byAccount, perMinute(20)).Handler(okHandler), 20, as("alice"))[200])
	})
}

func TestACallerWhoHasMovedSticksToItsNewInstance(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(4, ratelimit.Config{}, plan(t, "100/m; 10000/month"))
		spread(fleet[:1], "alice", 30)
		for range 70 {
			spread(fleet[1:2], "alice", 1)
			giveTraffic(fleet, time.Second)
		}
		cutOff(fleet)
		assert.Equal(t, 25, spread(fleet[:1], "alice", 100))
		assert.Equal(t, 41, spread(fleet[1:2], "alice", 100))
	})
}

// A bucket that is full again by each request shows nothing of where the others went.
func TestASteadyCallerKeepsItsPaceUnderABucket(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(10, ratelimit.Config{}, plan(t, "20/s burst 20"))
		giveTraffic(fleet, 2*time.Second)
		steadily := func(pause time.Duration) (sticky, everywhere int) {
			for i := range 100 {
				time.Sleep(pause)
				sticky += spread(fleet[:1], "sticky", 1)
				everywhere += spread(fleet[i%10:], "everywhere", 1)
			}
			return sticky, everywhere
		}
		steadily(100 * time.Millisecond)
		cutOff(fleet)
		sticky, everywhere := steadily(100 * time.Millisecond)
		assert.Equal(t, [2]int{100, 100}, [2]int{sticky, everywhere})
		assert.LessOrEqual(t, spread(fleet, "everywhere", 600), 20)
	})
}

func TestAStatedNumberOfInstancesIsTakenAsItIs(t *testing.T) {
	for stated, want := range map[int]int{1: 80, 2: 40} {
		bubble(t, func(t *testing.T) {
			fleet := instances(5, ratelimit.Config{Outage: ratelimit.OutageLocal(stated)}, perMinute(100))
			giveTraffic(fleet, 10*time.Second)
			spread(fleet[:1], "sticky", 20)
			assert.Zero(t, fleet[0].link.upkeep.Load())
			cutOff(fleet)
			assert.Equal(t, want, spread(fleet[:1], "sticky", 200))
		})
	}
}

func TestUpkeepIsRareAndEndsWithTheTraffic(t *testing.T) {
	for limits, perMinute := range map[string]int64{"100/m": 12, "100/month": 12 + 18} {
		bubble(t, func(t *testing.T) {
			fleet := instances(1, ratelimit.Config{}, plan(t, limits))
			link := fleet[0].link
			giveTraffic(fleet, time.Minute+time.Second) // No timer is due at either end of the minute that is counted.
			before := link.upkeep.Load() + link.calls.Load()
			giveTraffic(fleet, time.Minute)
			assert.Equal(t, 120+perMinute, link.upkeep.Load()+link.calls.Load()-before)

			time.Sleep(16 * time.Second)
			before = link.upkeep.Load() + link.calls.Load()
			time.Sleep(time.Hour)
			assert.Equal(t, before, link.upkeep.Load()+link.calls.Load())
		})
	}
}
