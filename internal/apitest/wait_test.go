package apitest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// A waited is how one Wait ended.
type waited struct {
	ratelimit.Decision
	err error
	at  time.Duration // since the first arrived
}

// queue has a waiter of each cost arrive in turn, at the same time. It returns a function that waits for them all.
func queue(ctx context.Context, rule *ratelimit.Rule, costs ...int) func() []waited {
	start, results := time.Now(), make([]waited, len(costs))
	var wg sync.WaitGroup
	for i, cost := range costs {
		wg.Go(func() {
			d, err := rule.Wait(ctx, alice, cost)
			results[i] = waited{d, err, time.Since(start)}
		})
		synctest.Wait()
	}
	return func() []waited { wg.Wait(); return results }
}

func ones(n int) []int { return slices.Repeat([]int{1}, n) }

func TestWaitersAreServedInOrder(t *testing.T) {
	for _, c := range []struct {
		limit string
		span  bool // no second may hold more than 10
	}{{"10/s", true}, {"10/s fixed", false}, {"10/s burst 10", false}, {"10/s; 1000/h", true}} {
		for _, latency := range []time.Duration{0, time.Millisecond} {
			t.Run(fmt.Sprint(c.limit, " ", latency), func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					policy, err := ratelimit.ParsePolicy(c.limit)
					require.NoError(t, err)
					one := instances(1, ratelimit.Config{}, policy)[0]
					one.link.intercept(func(store.Request) error { time.Sleep(latency); return nil })
					start, times := time.Now(), make([]time.Duration, 200)
					var wg sync.WaitGroup
					for i := range times {
						wg.Go(func() {
							time.Sleep(time.Duration(i) * 10 * time.Microsecond)
							_, err := one.rule.Wait(t.Context(), alice, 1)
							assert.NoError(t, err)
							times[i] = time.Since(start)
						})
					}
					wg.Wait()
					assert.True(t, slices.IsSorted(times), "%v", times)
					assert.InDelta(t, 19*time.Second, times[199], float64(100*time.Millisecond), "at the full rate")
					assert.LessOrEqual(t, one.link.calls.Load(), int64(3*200))
					t.Log(one.link.calls.Load(), "calls")
					for i := 10; c.span && i < 200; i++ { // the store counts in milliseconds
						assert.Greater(t, times[i]-times[i-10], time.Second-time.Millisecond)
					}
				})
			})
		}
	}
}

func TestDearWaiterIsNotStarved(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, ratelimit.Allow(ratelimit.PerSecond(5)))[0].rule
		var served atomic.Bool
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() {
				time.Sleep(time.Duration(i) * 170 * time.Millisecond)
				for n := 0; n < 100 && !served.Load(); n++ {
					_, err := rule.Wait(t.Context(), alice, 1)
					assert.NoError(t, err)
				}
			})
		}
		time.Sleep(10 * time.Second)
		d, err := rule.Wait(t.Context(), alice, 5)
		served.Store(true)
		require.NoError(t, err)
		assert.LessOrEqual(t, d.Waited, 5*time.Second)
		wg.Wait()
	})
}

func TestDelay(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := ratelimit.Allow(ratelimit.PerSecond(5)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour})
		one := instances(1, ratelimit.Config{}, policy)[0]
		h, start := one.rule.Delay(2*time.Second).Handler(okHandler), time.Now()
		statuses := atOnce(30, func(int) *httptest.ResponseRecorder {
			w := send(h, as("alice"))
			if w.Code == 429 {
				assert.Zero(t, time.Since(start), "one that cannot fit in time is refused at once")
				assert.Equal(t, "3", w.Header().Get("Retry-After"))
			}
			return w
		})
		assert.Equal(t, map[int]int{200: 15, 429: 15}, statuses)
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Empty(t, one.seen(ratelimit.EventPenalty))
		assert.Len(t, one.seen(ratelimit.EventDecision), 30)
	})
}

func TestWaiterThatGivesUpIsNotCharged(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, ratelimit.Allow(ratelimit.PerMinute(2), ratelimit.PerDay(100)))[0].rule
		ctx, cancel := context.WithCancel(t.Context())
		leavers := queue(ctx, rule, 2, 2, 2)
		stayer := queue(t.Context(), rule, 1)
		time.Sleep(time.Second)
		cancel()
		assert.ErrorIs(t, leavers()[2].err, context.Canceled)
		assert.Equal(t, time.Minute, stayer()[0].at)
		assert.Equal(t, []int{1, 3}, used(t, rule, alice))
	})
}

func TestWaitRefusesAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{MaxWaitersPerKey: 3}, perMinute(2))[0].rule
		refused := func(w waited, reason ratelimit.Reason) {
			t.Helper()
			assert.ErrorIs(t, w.err, ratelimit.ErrRefused)
			assert.Equal(t, reason, w.Reason)
			assert.Zero(t, w.at)
		}
		tooDear := queue(t.Context(), rule, 3)()[0]
		assert.ErrorIs(t, tooDear.err, ratelimit.ErrRefused)
		assert.Equal(t, ratelimit.Forever, tooDear.RetryAfter)

		line := queue(t.Context(), rule, ones(4)...)
		soon, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		refused(queue(soon, rule, 1)()[0], ratelimit.ReasonLimit)
		refused(queue(t.Context(), rule, 1, 1)()[1], ratelimit.ReasonLimit)
		line()

		require.NoError(t, rule.Ban(t.Context(), alice, time.Second))
		refused(queue(t.Context(), rule, 1)()[0], ratelimit.ReasonBanned)
	})
}

func TestWaitersFollowChanges(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(context.Context, *ratelimit.Rule) error
		allowed bool
	}{
		"reset":     {func(ctx context.Context, r *ratelimit.Rule) error { return r.Reset(ctx, alice) }, true},
		"ban":       {func(ctx context.Context, r *ratelimit.Rule) error { return r.Ban(ctx, alice, time.Hour) }, false},
		"raised":    {func(_ context.Context, r *ratelimit.Rule) error { return r.SetPolicy(perMinute(50)) }, true},
		"unlimited": {func(_ context.Context, r *ratelimit.Rule) error { return r.SetPolicy(ratelimit.Unlimited()) }, true},
		"in flight": {func(_ context.Context, r *ratelimit.Rule) error {
			return r.SetPolicy(inFlight(1, ratelimit.PerHour(9)))
		}, true},
		"closed": {func(_ context.Context, r *ratelimit.Rule) error { return r.SetPolicy(perMinute(0)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				rule := instances(1, ratelimit.Config{}, perMinute(3))[0].rule
				results := queue(t.Context(), rule, ones(6)...)
				time.Sleep(time.Second)
				require.NoError(t, c.change(t.Context(), rule))
				for _, w := range results()[3:] {
					assert.Equal(t, c.allowed, w.err == nil, w.err)
					assert.Equal(t, time.Second, w.at)
				}
			})
		})
	}
}

func TestWaitersInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		mode    ratelimit.OutageMode
		allowed bool
		last    time.Duration
	}{
		"local":  {ratelimit.OutageLocal(1), true, 4 * time.Second},
		"share":  {ratelimit.OutageLocal(2), true, 8 * time.Second},
		"allow":  {ratelimit.OutageAllow(), true, time.Second},
		"refuse": {ratelimit.OutageRefuse(), false, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				one := instances(1, ratelimit.Config{Outage: c.mode}, ratelimit.Allow(ratelimit.PerSecond(2)))[0]
				results := queue(t.Context(), one.rule.Delay(10*time.Second), ones(10)...)
				one.link.fail(errDown)
				for _, w := range results()[2:] {
					assert.Equal(t, c.allowed, w.err == nil, w.err)
				}
				assert.InDelta(t, c.last, results()[9].at, float64(50*time.Millisecond))
			})
		})
	}
}

func TestAcquire(t *testing.T) {
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprint(n, " instances"), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				fleet, start := instances(n, ratelimit.Config{}, inFlight(2)), time.Now()
				var running gauge
				var wg sync.WaitGroup
				began := make([]time.Duration, 200)
				for i := range began {
					wg.Go(func() {
						d, err := fleet[i%n].rule.Acquire(t.Context(), alice, 1)
						assert.NoError(t, err)
						defer d.Release()
						defer running.enter()()
						began[i] = time.Since(start)
						time.Sleep(100 * time.Millisecond)
					})
					synctest.Wait()
				}
				wg.Wait()
				assert.EqualValues(t, 2, running.most.Load())
				assert.LessOrEqual(t, time.Since(start), 10*time.Second+time.Duration(n-1)*time.Second)
				if n == 1 {
					assert.True(t, slices.IsSorted(began))
					assert.LessOrEqual(t, fleet[0].link.calls.Load(), int64(3*200))
				}
			})
		})
	}
}

func TestGroupWaitsForEveryRule(t *testing.T) {
	bubble(t, func(t *testing.T) {
		limiter := ratelimit.New(ratelimit.Config{Store: newRemote()})
		user, org := limiter.Rule("user", byAccount, perMinute(3)), limiter.Rule("org", byAccount, ratelimit.Allow(ratelimit.PerSecond(1)))
		var waits []time.Duration
		for range 4 {
			d, err := ratelimit.All(user, org).Wait(t.Context(), alice, alice)
			require.NoError(t, err)
			waits = append(waits, d.Waited)
		}
		assert.Equal(t, []time.Duration{0, time.Second, time.Second, 58 * time.Second}, waits)

		h := ratelimit.All(user, org.Delay(time.Minute)).Handler(okHandler)
		assert.Equal(t, map[int]int{200: 3, 429: 1}, tally(h, 4, as("bob")), "only the rule with a Delay is waited for")
	})
}

func TestShadowHoldsNobodyBack(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule, start := instances(1, ratelimit.Config{}, perMinute(1))[0].rule, time.Now()
		assert.Equal(t, map[int]int{200: 3}, tally(rule.Shadow().Delay(time.Hour).Handler(okHandler), 3, as("alice")))
		assert.Zero(t, time.Since(start))
	})
}

func TestWaitersAreBounded(t *testing.T) {
	for keys, want := range map[int]int{1: 1000, 2000: 3000} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				limiter := ratelimit.New(ratelimit.Config{MaxWaiters: 3000}) // the race detector allows 8,128 goroutines
				rule := limiter.Rule("jobs", byAccount, perMinute(1))
				ctx, cancel := context.WithCancel(t.Context())
				bytes := heap()
				var refused, waiting atomic.Int64
				for i := range 100_000 {
					go func() {
						waiting.Add(1)
						defer waiting.Add(-1)
						if d, _ := rule.Wait(ctx, ratelimit.AccountKey(fmt.Sprint(i%keys)), 1); d.Status() == http.StatusTooManyRequests {
							refused.Add(1)
						}
					}()
					if i%500 == 0 {
						synctest.Wait()
					}
				}
				synctest.Wait()
				assert.EqualValues(t, 100_000-keys-want, refused.Load())
				assert.EqualValues(t, want, waiting.Load())
				t.Log((heap()-bytes)/int64(want), "bytes of heap for each")
				assert.Less(t, heap()-bytes, int64(want)*6000)
				cancel()
			})
		})
	}
}

func TestHolderDoesNotWaitBehindThoseWhoWantItsPermit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, inFlight(1, ratelimit.PerSecond(3)))[0].rule.Delay(time.Minute)
		inner := rule.Cost(2).Handler(serving(func(r *http.Request) {
			_, err := rule.Wait(r.Context(), alice, 2)
			assert.NoError(t, err)
		}))
		h := rule.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(100 * time.Millisecond)
			inner.ServeHTTP(w, r)
		}))
		assert.Equal(t, map[int]int{200: 5}, atOnce(5, func(int) *httptest.ResponseRecorder { return send(h, as("alice")) }))
	})
}

func TestWaitersTakeTurnsAtASharedKey(t *testing.T) {
	acme := ratelimit.AccountKey("acme")
	group := func(user, org ratelimit.Policy) (*ratelimit.Group, *ratelimit.Rule) {
		limiter := ratelimit.New(ratelimit.Config{Store: newRemote()})
		shared := limiter.Rule("org", byAccount, org)
		return ratelimit.All(limiter.Rule("user", byAccount, user), shared), shared
	}
	// crowd keeps n users at work for 20 s, and returns how often each was served.
	crowd := func(ctx context.Context, g *ratelimit.Group, n int, work time.Duration) func() []int {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		served := make([]int, n)
		var wg sync.WaitGroup
		for i := range served {
			wg.Go(func() {
				for {
					d, err := g.Acquire(ctx, ratelimit.AccountKey(fmt.Sprint(i)), acme)
					if err != nil {
						return
					}
					served[i]++
					time.Sleep(work)
					d.Release()
				}
			})
		}
		return func() []int { wg.Wait(); cancel(); return served }
	}

	bubble(t, func(t *testing.T) {
		g, org := group(perMinute(1000), ratelimit.Allow(ratelimit.PerSecond(10).Burst(10)))
		served := crowd(t.Context(), g, 3, 0)
		time.Sleep(5 * time.Second)
		d, err := org.Wait(t.Context(), acme, 5)
		require.NoError(t, err)
		assert.Less(t, d.Waited, time.Second, "a dear request is not starved")
		counts := served()
		assert.InDelta(t, 205, counts[0]+counts[1]+counts[2], 2, "at the full rate")
	})
	bubble(t, func(t *testing.T) {
		g, _ := group(perMinute(1000), inFlight(1))
		for _, n := range crowd(t.Context(), g, 5, 100*time.Millisecond)() {
			assert.InDelta(t, 40, n, 2, "equals get equal shares")
		}
	})
	bubble(t, func(t *testing.T) {
		g, _ := group(perMinute(1), ratelimit.Allow(ratelimit.PerSecond(1)))
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { _, _ = g.Wait(t.Context(), alice, acme) })
			synctest.Wait()
		}
		d, err := g.Wait(t.Context(), ratelimit.AccountKey("bob"), acme)
		require.NoError(t, err)
		assert.Equal(t, time.Second, d.Waited, "one who is over her own limit holds up nobody else")
		wg.Wait()
	})
}

func TestAQueueLearnsOfChangesElsewhere(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var upgraded atomic.Bool
		fleet := instances(2, ratelimit.Config{}, ratelimit.PerKey{Of: func(context.Context, ratelimit.Key) (ratelimit.Policy, error) {
			if upgraded.Load() {
				return ratelimit.Allow(ratelimit.PerMonth(100)), nil
			}
			return ratelimit.Allow(ratelimit.PerMonth(1)), nil
		}, Default: perMinute(1)})
		results := queue(t.Context(), fleet[0].rule, ones(4)...)
		require.NoError(t, fleet[1].rule.Reset(t.Context(), alice))
		time.Sleep(90 * time.Second)
		upgraded.Store(true)
		assert.Equal(t, 200, send(fleet[0].rule.Delay(time.Second).Handler(okHandler), as("alice")).Code)
		assert.Equal(t, []time.Duration{time.Minute, 90 * time.Second}, []time.Duration{results()[1].at, results()[3].at})
	})
}

func TestEachRuleOfAGroupWaitsForItsOwnDelay(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rate, streams := l.Rule("rate", byAccount, ratelimit.Allow(ratelimit.Per(1, 10*time.Second))), l.Rule("streams", byAccount, inFlight(1))
		h := ratelimit.All(rate.Delay(30*time.Second), streams.Delay(100*time.Millisecond)).Handler(okHandler)
		timed := func(status int, wait time.Duration, why string) {
			start := time.Now()
			assert.Equal(t, status, send(h, as("alice")).Code, why)
			assert.InDelta(t, wait, time.Since(start), float64(30*time.Millisecond), why)
		}
		held := tryPermit(t, streams)
		timed(429, 100*time.Millisecond, "the streams are full")
		take(t, rate, 1)
		timed(429, 100*time.Millisecond, "so is the rate")
		time.AfterFunc(50*time.Millisecond, held.Release)
		timed(200, 9900*time.Millisecond, "only the rate is in the way")
	})
}

func TestWaitersWaitForTheStore(t *testing.T) {
	bubble(t, func(t *testing.T) {
		one := instances(1, ratelimit.Config{Outage: ratelimit.OutageRefuse()}, ratelimit.Allow(ratelimit.PerSecond(3)))[0]
		take(t, one.rule, 3)
		results := queue(t.Context(), one.rule.Delay(4*time.Second), ones(3)...)
		one.link.freeze()
		time.Sleep(3 * time.Second)
		one.link.fail(nil)
		for _, w := range results() {
			assert.NoError(t, w.err)
			assert.InDelta(t, 3200*time.Millisecond, w.at, float64(200*time.Millisecond))
		}
	})
}

func TestARefundWakesAWaiter(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("api", byAccount, ratelimit.Allow(ratelimit.PerHour(10)))
		estimate := take(t, rule, 10)
		results := queue(t.Context(), rule, 5)
		time.Sleep(time.Second)
		require.NoError(t, estimate.Settle(t.Context(), 5))
		assert.InDelta(t, time.Second, results()[0].at, float64(10*time.Millisecond))
	})
}

func TestARuleWithoutADelayFollowsChangesWhileItsGroupWaits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		slow, other := l.Rule("slow", byAccount, perMinute(1)), l.Rule("other", byAccount, perMinute(5))
		h := ratelimit.All(slow.Delay(time.Hour), other).Handler(okHandler)
		send(h, as("alice"))
		time.AfterFunc(time.Second, func() { assert.NoError(t, other.SetPolicy(perMinute(0))) })
		assert.Equal(t, 429, send(h, as("alice")).Code)
	})
}
