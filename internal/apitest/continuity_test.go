package apitest

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

var hourly = ratelimit.PerHour(100)

var algorithms = []ratelimit.Limit{hourly, hourly.Fixed(), hourly.Aligned(), hourly.Burst(100)}

// elsewhere returns the same rule on another instance, for which the store always works.
func (a sharedRule) elsewhere(policy ratelimit.Policy) *ratelimit.Rule {
	return newRig(ratelimit.Config{Store: a.store.Store}).Rule("api", byAccount, policy)
}

func TestAnOutageStartsFromTheLastKnownUsage(t *testing.T) {
	for _, limit := range algorithms {
		for instances, want := range map[int]int{1: 40, 3: 14} {
			bubble(t, func(t *testing.T) {
				a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageLocal(instances)}, ratelimit.Allow(limit))
				tally(a, 60, as("alice"))
				a.cut()
				assert.Equal(t, want, tally(a, 200, as("alice"))[200], "%v over %d", limit, instances)
			})
		}
	}
}

func TestAnOutageIsWrittenBack(t *testing.T) {
	for _, limit := range algorithms {
		bubble(t, func(t *testing.T) {
			policy := ratelimit.Allow(limit, ratelimit.Per(1000, 10*time.Second))
			a := newSharedRule(ratelimit.Config{}, policy)
			tally(a, 10, as("alice"))
			a.cut()
			tally(a, 30, as("alice"))
			time.Sleep(10 * time.Second)
			tally(a, 20, as("alice"))
			a.mend()
			assert.Equal(t, []int{60, 20}, used(t, a.elsewhere(policy), alice), "%v, and a window that the first 40 have left", limit)
		})
	}
}

func TestABucketIsNotRefilledTwice(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := ratelimit.Allow(ratelimit.PerMinute(10).Burst(10))
		a := newSharedRule(ratelimit.Config{}, policy)
		tally(a, 10, as("alice"))
		a.cut()
		for range 10 {
			time.Sleep(6 * time.Second)
			assert.Equal(t, 1, tally(a, 3, as("alice"))[200])
		}
		a.mend()
		assert.Equal(t, []int{10}, used(t, a.elsewhere(policy), alice))
	})
}

func TestPendingUsageOutlastsAQuietSpell(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
		a.cut()
		tally(a, 50, as("alice"))
		time.Sleep(30 * time.Minute)
		a.mend()
		assert.Equal(t, []int{50}, used(t, a.elsewhere(ratelimit.Allow(hourly)), alice))
	})
}

func TestPendingUsageGoesAheadOfTheNextRequest(t *testing.T) {
	eachWay(t, func(t *testing.T, sendAll sender) {
		a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
		a.cut()
		tally(a, 90, as("alice"))
		a.store.intercept(slowly)
		time.Sleep(260 * time.Millisecond) // the breaker has closed, and nothing is written back yet
		require.Equal(t, 1, a.rig.logged("outage ended"))
		require.Equal(t, []int{0}, used(t, a.elsewhere(ratelimit.Allow(hourly)), alice))
		assert.Equal(t, 10, sendAll(a, 50, as("alice"))[200])
	})
}

func TestPendingUsageIsSentAgainOnlyIfItCertainlyFailed(t *testing.T) {
	for want, err := range map[int]error{0: errDown, 50: fault.NotApplied(errDown)} {
		bubble(t, func(t *testing.T) {
			a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
			a.cut()
			tally(a, 50, as("alice"))
			var failed atomic.Bool
			a.store.intercept(func(req store.Request) error {
				if req.Op == protocol.Charge && !failed.Swap(true) {
					return err
				}
				return nil
			})
			time.Sleep(5 * time.Second)
			assert.Equal(t, []int{want}, used(t, a.elsewhere(ratelimit.Allow(hourly)), alice))
		})
	}
}

// Whatever the pattern of outages, no span of the window holds more than the limit.
func TestFlappingNeverBeatsTheLimit(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		bubble(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 9))
			n, window := 1+rng.IntN(400), time.Duration(1+rng.IntN(20))*time.Second
			a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(ratelimit.Per(n, window), ratelimit.Per(3*n, 2*window)))
			var admitted []time.Time
			for range 40 {
				a.store.fail([]error{nil, fault.NotApplied(errDown)}[rng.IntN(2)])
				for range rng.IntN(n + 5) {
					if d, _ := a.Take(t.Context(), alice, 1); d.Allowed {
						if admitted = append(admitted, time.Now()); len(admitted) > n {
							require.GreaterOrEqual(t, time.Since(admitted[len(admitted)-1-n]), window, "seed %d", seed)
						}
					}
					time.Sleep(time.Duration(rng.Int64N(window.Milliseconds()/int64(n)+2)) * time.Millisecond)
				}
			}
			assert.Greater(t, len(admitted), 2*n, "seed %d", seed)
			a.mend()
		})
	}
}

func TestTenOutagesAdmitTheLimit(t *testing.T) {
	for err, inDoubt := range map[error]int{errDown: 3 * 10, fault.NotApplied(errDown): 0} {
		bubble(t, func(t *testing.T) {
			a, admitted := newSharedRule(ratelimit.Config{RefusalCache: -1}, ratelimit.Allow(hourly)), 0
			for range 10 {
				a.store.fail(err)
				admitted += tally(a, 15, as("alice"))[200]
				a.mend()
				admitted += tally(a, 5, as("alice"))[200]
			}
			assert.GreaterOrEqual(t, admitted, 100)
			assert.LessOrEqual(t, admitted, 100+inDoubt)
			assert.Equal(t, 10, a.rig.logged("outage ended"))
		})
	}
}

func TestRetryAfterHoldsIntoAnOutage(t *testing.T) {
	for _, limit := range algorithms {
		bubble(t, func(t *testing.T) {
			a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(limit))
			tally(a, 30, as("alice"))
			time.Sleep(10 * time.Second)
			tally(a, 70, as("alice"))
			d, err := a.Take(t.Context(), alice, 5)
			require.NoError(t, err)
			a.cut()
			time.Sleep(d.RetryAfter - time.Millisecond)
			costly := a.Cost(5).Handler(okHandler)
			assert.Equal(t, 429, send(costly, as("alice")).Code, limit)
			time.Sleep(time.Millisecond)
			assert.Equal(t, 200, send(costly, as("alice")).Code, limit)
		})
	}
}

func TestAnOldPenaltyIsNotApplied(t *testing.T) {
	for age, want := range map[time.Duration]int{59 * time.Minute: 429, 7 * 24 * time.Hour: 200} {
		bubble(t, func(t *testing.T) {
			b := newSharedRule(ratelimit.Config{}, perMinute(5))
			a := b.elsewhere(perMinute(5))
			require.NoError(t, a.Ban(t.Context(), alice, ratelimit.Forever))
			require.Equal(t, 429, send(b, as("alice")).Code)
			require.NoError(t, a.Unban(t.Context(), alice))
			time.Sleep(age)
			b.cut()
			time.Sleep(2 * time.Hour)
			assert.Equal(t, want, send(b, as("alice")).Code, "its age at the start of the outage counts")
		})
	}
}

func TestADemotionHoldsInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(10).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: 10 * time.Minute, Share: 0.5}))
		tally(a, 11, as("alice"))
		time.Sleep(time.Minute)
		tally(a, 2, as("alice"))
		a.cut()
		assert.Equal(t, 3, tally(a, 20, as("alice"))[200])
		assert.Equal(t, ratelimit.ReasonDemoted, reason(t, send(a, as("alice"))))
		time.Sleep(10 * time.Minute)
		assert.Equal(t, 10, tally(a, 20, as("alice"))[200])
	})
}

func TestSettlingAChargeFromAnOutage(t *testing.T) {
	for _, afterWriteBack := range []bool{false, true} {
		for _, cost := range []int{0, 15, 70} {
			bubble(t, func(t *testing.T) {
				a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
				tally(a, 5, as("alice"))
				a.cut()
				tally(a, 2, as("alice"))
				d, err := a.Take(t.Context(), alice, 40)
				require.NoError(t, err)
				if afterWriteBack {
					a.mend()
				}
				require.NoError(t, d.Settle(t.Context(), cost))
				a.mend()
				assert.Equal(t, []int{7 + cost}, used(t, a.elsewhere(ratelimit.Allow(hourly)), alice))
			})
		}
	}
}

// flooded returns a rule with no observer to keep its events, and a way to send it new keys.
func flooded(t *testing.T, s *remote) (_ *ratelimit.Rule, flood func(keys int, prefix string)) {
	rule := ratelimit.New(ratelimit.Config{Store: s, Logger: slog.New(slog.DiscardHandler)}).Rule("api", byAccount, ratelimit.Allow(hourly))
	return rule, func(keys int, prefix string) {
		for i := range keys {
			_, err := rule.Take(t.Context(), ratelimit.AccountKey(prefix+strconv.Itoa(i)), 1)
			require.NoError(t, err)
		}
	}
}

func TestAFloodOfKeysInAnOutageIsBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule, flood := flooded(t, s)
		s.fail(fault.NotApplied(errDown))
		tally(rule.Handler(okHandler), 90, as("alice"))
		before, goroutines := heap(), runtime.NumGoroutine()
		flood(50_000, strings.Repeat("x", 4000))
		assert.Less(t, heap()-before, int64(80<<20), "of 200 MB in keys")
		assert.Less(t, runtime.NumGoroutine(), goroutines+10)
		assert.Equal(t, 10, tally(rule.Handler(okHandler), 50, as("alice"))[200], "a heavy user is not forgotten")

		s.fail(nil)
		s.calls.Store(0)
		time.Sleep(500 * time.Millisecond) // half of it before the first probe
		assert.LessOrEqual(t, s.calls.Load(), int64(20_000/4+200), "the store is not flooded in turn")
		time.Sleep(5 * time.Second)
		assert.Less(t, heap()-before, int64(16<<20), "the memory is given back")
		assert.Equal(t, []int{100}, used(t, rule, alice))
	})
}

func TestAFloodOfKeysSparesAHeavyUsersLastKnownUsage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule, flood := flooded(t, s)
		tally(rule.Handler(okHandler), 60, as("alice"))
		flood(150_000, "")
		s.fail(errDown)
		assert.Equal(t, 40, tally(rule.Handler(okHandler), 100, as("alice"))[200])
	})
}

func TestASlowCallAndALocalCountShareTheRoom(t *testing.T) {
	for local, want := range map[int]int{1: 200, 2: 429} {
		bubble(t, func(t *testing.T) {
			a := newSharedRule(ratelimit.Config{}, perMinute(2))
			a.store.intercept(func(store.Request) error { time.Sleep(50 * time.Millisecond); return nil })
			slow := make(chan int)
			go func() { slow <- send(a, as("alice")).Code }()
			synctest.Wait()
			a.cut()
			tally(a, local, as("alice"))
			a.store.fail(nil)
			assert.Equal(t, want, <-slow)
			assert.Equal(t, 429, send(a, as("alice")).Code)
			a.mend()
			assert.Equal(t, []int{2}, used(t, a.elsewhere(perMinute(2)), alice))
		})
	}
}

func TestABucketGainsNothingFromOutages(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 11))
		a := newSharedRule(ratelimit.Config{RefusalCache: -1}, ratelimit.Allow(ratelimit.PerSecond(2).Burst(20)))
		start, admitted := time.Now(), 0
		for i := range 120 {
			a.store.fail([]error{nil, fault.NotApplied(errDown)}[i%2])
			for range 10 + rng.IntN(20) {
				admitted += tally(a, 1)[200]
				time.Sleep(time.Duration(rng.IntN(170)) * time.Millisecond)
			}
		}
		most := 20 + int(2*time.Since(start).Seconds())
		assert.LessOrEqual(t, admitted, most)
		assert.Greater(t, admitted, most-60, "and loses less than a unit to each")
	})
}

func TestASettleThatNeverLeftCanBeTriedAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageRefuse()}, ratelimit.Allow(hourly))
		d := take(t, a.Rule, 10)
		a.cut()
		require.ErrorIs(t, d.Settle(t.Context(), 70), store.ErrNotApplied)
		a.mend()
		require.NoError(t, d.Settle(t.Context(), 70))
		assert.Equal(t, []int{70}, used(t, a.Rule, alice))
	})
}

func TestAnOutageOverMidnight(t *testing.T) {
	for _, day := range []ratelimit.Limit{ratelimit.PerDay(100).In(time.UTC), ratelimit.PerDay(100).Aligned(), ratelimit.PerMinute(100).Fixed()} {
		bubble(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Now().Truncate(24 * time.Hour).Add(24*time.Hour - 30*time.Second)))
			policy := ratelimit.Allow(day, ratelimit.PerHour(1000))
			a := newSharedRule(ratelimit.Config{}, policy)
			a.store.fail(fault.NotApplied(errDown))
			take(t, a.Rule, 40)
			take(t, a.Rule, 1)
			time.Sleep(time.Minute)
			take(t, a.Rule, 50)
			a.mend()
			assert.Equal(t, []int{50, 91}, used(t, a.elsewhere(policy), alice), day)
		})
	}
}

func TestASettlementInAnOutageIsWrittenBack(t *testing.T) {
	for _, cost := range []int{900, 10, 0} {
		bubble(t, func(t *testing.T) {
			policy := ratelimit.Allow(ratelimit.PerHour(1000), ratelimit.PerMonth(5000))
			a := newSharedRule(ratelimit.Config{}, policy)
			d := take(t, a.Rule, 100)
			a.cut()
			require.NoError(t, d.Settle(t.Context(), cost))
			_, err := a.Charge(t.Context(), alice, 5)
			require.NoError(t, err)
			time.Sleep(10 * time.Minute)
			a.mend()
			assert.Equal(t, []int{cost + 5, cost + 5}, used(t, a.elsewhere(policy), alice))
			assert.Equal(t, cost+5+3, a.rig.summed()["api"], "with the three requests that opened the breaker")
		})
	}
}

func TestAnOutageBetweenTwoMountsCountsTheHigherCost(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
		send(a.Cost(5).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			a.cut()
			a.Cost(10).Handler(okHandler).ServeHTTP(w, r)
		})), as("alice"))
		a.mend()
		assert.Equal(t, []int{10}, used(t, a.elsewhere(ratelimit.Allow(hourly)), alice))
	})
}

func TestAGroupIsCountedLocallyWhileItsCallIsOnItsWay(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(3))
		group := ratelimit.All(a.Rule, a.rig.Rule("other", byAccount, perMinute(100))).Handler(okHandler)
		a.store.intercept(func(store.Request) error { time.Sleep(50 * time.Millisecond); return nil })
		slow := make(chan int)
		go func() { slow <- send(group, as("alice")).Code }()
		synctest.Wait()
		a.cut()
		send(a, as("alice"))
		assert.Equal(t, 200, <-slow)
		assert.Equal(t, map[int]int{200: 1, 429: 2}, tally(a, 3, as("alice")))
	})
}

// The instances come back 80 ms apart, as their probes are.
func TestTheFirstInstanceBackKeepsToItsShare(t *testing.T) {
	for name, policy := range map[string]ratelimit.Policy{"in flight": inFlight(9), "a rate": ratelimit.Allow(ratelimit.PerHour(9))} {
		bubble(t, func(t *testing.T) {
			fleet := instances(3, ratelimit.Config{Outage: ratelimit.OutageLocal(3)}, policy)
			var admitted, lost atomic.Int64
			var wg sync.WaitGroup
			for i, one := range fleet {
				one.link.fail(fault.NotApplied(errDown))
				wg.Go(func() {
					time.Sleep(time.Duration(i) * 80 * time.Millisecond)
					for range 2000 {
						if tryPermit(t, one.rule).Allowed {
							admitted.Add(1)
						}
						time.Sleep(5 * time.Millisecond)
					}
					lost.Add(int64(len(one.seen(ratelimit.EventLeaseLost))))
				})
			}
			time.Sleep(2 * time.Second)
			for _, one := range fleet {
				one.link.fail(nil)
			}
			wg.Wait()
			assert.Equal(t, [2]int64{9, 0}, [2]int64{admitted.Load(), lost.Load()}, name)
			assert.Equal(t, []int{9}, used(t, fleet[0].rule, alice), name)
		})
	}
}

func TestTheWholeLimitIsBackAfterARecovery(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageLocal(3)}, ratelimit.Allow(ratelimit.PerHour(9)))
		a.cut()
		waiters := queue(t.Context(), a.Rule, ones(9)...)
		a.store.fail(nil)
		assert.Less(t, waiters()[8].at, 2500*time.Millisecond)
	})
}

func TestADemotedCallersAlignedWindowEndsOnTimeInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := ratelimit.Allow(ratelimit.PerMinute(10).Aligned()).Penalize(time.Second, ratelimit.Penalty{Strikes: 1, Duration: time.Second, Share: 0.5})
		a := newSharedRule(ratelimit.Config{}, policy)
		take(t, a.Rule, 6)
		take(t, a.Rule, 5) // The room that comes when this demotion ends says nothing of the window's end.
		a.cut()
		time.Sleep(2 * time.Second)
		require.True(t, take(t, a.Rule, 4).Allowed)
		time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)))
		assert.True(t, take(t, a.Rule, 7).Allowed)
		a.mend()
		assert.Equal(t, []int{7}, used(t, a.elsewhere(policy), alice))
	})
}

func TestAResetThatFailsLosesNoRefund(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
		d := take(t, a.Rule, 50)
		a.cut()
		require.NoError(t, d.Settle(t.Context(), 5))
		require.Error(t, a.Reset(t.Context(), alice))
		a.mend()
		assert.Equal(t, []int{5}, used(t, a.Rule, alice))
	})
}

func TestAShareIsRoundedUp(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageLocal(3)}, perMinute(10))
		a.cut()
		assert.Equal(t, map[int]int{200: 4, 429: 6}, tally(a, 10, as("alice")))
	})
}

func TestAShareAsksForNoWaitBeyondTheRecovery(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageLocal(3)}, ratelimit.Allow(ratelimit.PerMonth(30)))
		a.cut()
		a.mend()
		take(t, a.Rule, 10)
		assert.Equal(t, 1250*time.Millisecond, take(t, a.Rule, 1).RetryAfter)
		assert.Equal(t, 1250*time.Millisecond, take(t, a.Delay(10*time.Second), 1).Waited)
	})
}

func TestAnObserverMayCallTheLimiterWhenAWriteBackFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, ratelimit.Allow(hourly))
		a.store.fail(fault.NotApplied(errDown))
		take(t, a.Rule, 5)
		var looked atomic.Bool
		a.rig.Observe(func(_ context.Context, e ratelimit.Event) {
			if e.Kind == ratelimit.EventStoreError && !looked.Swap(true) {
				assert.Equal(t, []int{5}, used(t, a.Rule, alice))
			}
		})
		take(t, a.Rule, 1)
		assert.True(t, looked.Load())
	})
}
