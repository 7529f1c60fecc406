package apitest

import (
	"context"
	"net/http"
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

func TestOneQuotaForEveryone(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("all", ratelimit.Everyone(), perMinute(2))
	assert.Equal(t, []int{200, 200, 429}, each(rule.Handler(okHandler), from("192.0.2.1:1"), from("192.0.2.2:1"), as("carol")))
	assert.Equal(t, []int{2}, used(t, rule, ratelimit.EveryoneKey()))
}

func TestARuleWithExplicitKeysCannotBeMounted(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("jobs", ratelimit.ExplicitKeys(), perMinute(2))
	assert.True(t, take(t, rule, 2).Allowed)
	assert.Panics(t, func() { rule.Handler(okHandler) })
	assert.Panics(t, func() { ratelimit.All(rule).QuotaHandler() })
	assert.Panics(t, func() { ratelimit.FirstOf(ratelimit.ExplicitKeys()) })
}

func TestAReserveIsLeftForOthers(t *testing.T) {
	for _, text := range []string{"10/m", "10/h burst 10", "10/month", "10/m fixed"} {
		eachStore(t, func(t *testing.T, l *rig, _ bool) {
			rule := l.Rule("capacity", ratelimit.Everyone(), plan(t, text).Penalize(time.Minute, blockAtOnce))
			low := rule.Reserve(0.2).Handler(okHandler)
			assert.Equal(t, map[int]int{200: 8, 503: 4}, tally(low, 12), text)
			w := send(low)
			assert.Equal(t, ratelimit.ReasonReserved, reason(t, w))
			assert.NotEmpty(t, w.Header().Get("Retry-After"))
			assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(rule.Handler(okHandler), 3), "the refusals earned no strike")
		})
	}
}

func TestAReserveInFlight(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("capacity", byAccount, inFlight(5))
		byPath := rule.ReserveFunc(func(r *http.Request) float64 { return map[string]float64{"/report": 0.4, "/never": 7}[r.URL.Path] })
		for range 2 {
			require.True(t, tryPermit(t, rule.Reserve(0.4)).Allowed)
		}
		nested := rule.Handler(byPath.Handler(okHandler))
		assert.Equal(t, 200, send(nested, as("alice"), path("/report")).Code)
		require.True(t, tryPermit(t, rule).Allowed)
		assert.Equal(t, ratelimit.ReasonReserved, tryPermit(t, rule.Reserve(0.4)).Reason)
		for _, h := range []http.Handler{byPath.Handler(okHandler), nested} {
			assert.Equal(t, 503, send(h, as("alice"), path("/report")).Code)
			assert.Equal(t, 200, send(h, as("alice"), path("/checkout")).Code)
			assert.Equal(t, 503, send(h, as("bob"), path("/never")).Code)
		}
		assert.Equal(t, []int{3}, used(t, rule, alice))
	})
}

func TestAReserveInsideTheSameRule(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("capacity", ratelimit.Everyone(), perMinute(10))
		assert.Equal(t, map[int]int{200: 4, 503: 4}, tally(rule.Cost(2).Handler(rule.Reserve(0.2).Handler(okHandler)), 8))
		assert.Equal(t, []int{8}, used(t, rule, ratelimit.EveryoneKey()))
		assert.Equal(t, 503, send(rule.Reserve(0.1).Handler(rule.Cost(2).Handler(okHandler))).Code, "a higher cost keeps the reserve")
	})
}

func TestTheSmallerReserveGoesFirst(t *testing.T) {
	for _, highOn := range []int{0, 1} {
		bubble(t, func(t *testing.T) {
			fleet := instances(2, ratelimit.Config{}, plan(t, "10/s burst 10"))
			stop := keepBusy(t, fleet[0].rule.Reserve(0.1), 4, 0)
			defer stop()
			time.Sleep(3 * time.Second)
			d, err := fleet[highOn].rule.Wait(t.Context(), alice, 8)
			require.NoError(t, err)
			assert.Less(t, d.Waited, 2*time.Second)
		})
	}
}

// keepBusy has workers loop on Acquire until stop, which returns how often they were admitted.
func keepBusy(t *testing.T, rule *ratelimit.Rule, workers int, hold time.Duration) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	var admitted atomic.Int64
	for range workers {
		wg.Go(func() {
			for ctx.Err() == nil {
				if d, err := rule.Acquire(ctx, alice, 1); err == nil {
					admitted.Add(1)
					time.Sleep(hold)
					d.Release()
				}
			}
		})
	}
	return func() int {
		cancel()
		wg.Wait()
		return int(admitted.Load())
	}
}

func TestNoInstanceStarvesAnother(t *testing.T) {
	for name, c := range map[string]struct {
		policy        string
		workers, cost int
		within        time.Duration
	}{
		"in flight":                    {"2 in flight", 4, 1, 400 * time.Millisecond},
		"workers that never wait":      {"2 in flight", 2, 1, 400 * time.Millisecond},
		"a dear request at a bucket":   {"5/s burst 5", 4, 3, 2 * time.Second},
		"a dear request at a window":   {"5/s", 4, 5, 2100 * time.Millisecond},
		"a wait beyond a claim's life": {"6/m burst 6", 4, 5, 111 * time.Second}, // twice its own wait, and a turn
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				fleet := instances(2, ratelimit.Config{}, plan(t, c.policy))
				for _, in := range fleet {
					in.link.intercept(slowly)
				}
				defer time.Sleep(time.Minute) // A call that is cancelled is followed by a probe and a release.
				defer keepBusy(t, fleet[0].rule, c.workers, 73*time.Millisecond)()
				for trial := range 10 {
					time.Sleep(time.Second + time.Duration(trial)*7*time.Millisecond)
					d, err := fleet[1].rule.Delay(3*c.within).Acquire(t.Context(), alice, c.cost)
					require.NoError(t, err)
					assert.Less(t, d.Waited, c.within)
					d.Release()
				}
			})
		})
	}
}

func TestBusyInstancesShareAKeyAndKeepItInUse(t *testing.T) {
	for policy, most := range map[string]int{"2 in flight": 2 * 100 * 20, "100/s burst 1": 100 * 20} {
		bubble(t, func(t *testing.T) {
			var stops []func() int
			for _, in := range instances(3, ratelimit.Config{}, plan(t, policy)) {
				stops = append(stops, keepBusy(t, in.rule, 4, 10*time.Millisecond))
			}
			time.Sleep(20 * time.Second)
			total := 0
			for _, stop := range stops {
				admitted := stop()
				total += admitted
				assert.Greater(t, admitted, 4*20*2, "%s: each worker gets a turn twice a second", policy)
			}
			t.Logf("%s: %d of %d", policy, total, most)
			assert.Greater(t, total, most*6/10, policy)
		})
	}
}

func TestAKeyWithoutWaitersPaysNothingForFairness(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in := instances(1, ratelimit.Config{}, plan(t, "2/s"))[0]
		var ops []protocol.Op
		in.link.intercept(func(req store.Request) error {
			ops = append(ops, req.Op)
			return nil
		})
		for range 3 {
			_, err := in.rule.Wait(t.Context(), alice, 1)
			require.NoError(t, err)
		}
		assert.Equal(t, []protocol.Op{protocol.Take, protocol.Take, protocol.Take, protocol.Take}, ops, "nor does one whose waiter nobody overtakes")
	})
}

func TestAPermitsHolderDoesNotYieldToThoseWhoWaitForIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, plan(t, "1 in flight; 1000/s"))
		held := tryPermit(t, fleet[0].rule)
		defer keepBusy(t, fleet[1].rule, 1, 0)()
		for range 5 {
			time.Sleep(time.Second)
			d, err := fleet[0].rule.Wait(t.Context(), alice, 1)
			require.NoError(t, err)
			assert.Zero(t, d.Waited)
		}
		held.Release()
	})
}

func TestAPauseStopsEveryInstanceAndItsWaiters(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet, start := instances(2, ratelimit.Config{}, plan(t, "1/s burst 3")), time.Now()
		take(t, fleet[0].rule, 3)
		admitted := make(chan time.Duration, 4)
		for i := range 4 {
			go func() {
				_, err := fleet[i%2].rule.Wait(t.Context(), alice, 1)
				assert.NoError(t, err)
				admitted <- time.Since(start).Round(time.Second)
			}()
		}
		synctest.Wait()
		require.NoError(t, fleet[0].rule.Pause(t.Context(), alice, 30*time.Second))
		time.Sleep(1500 * time.Millisecond) // by when the waiters have asked again

		w := send(fleet[1].rule.Handler(okHandler), as("alice"))
		assert.Equal(t, []any{429, ratelimit.ReasonPaused, "29"}, []any{w.Code, reason(t, w), w.Header().Get("Retry-After")})
		assert.Equal(t, 200, send(fleet[1].rule.Handler(okHandler), as("bob")).Code)
		_, err := fleet[1].rule.Delay(10*time.Second).Wait(t.Context(), alice, 1)
		require.ErrorIs(t, err, ratelimit.ErrRefused)
		assert.Equal(t, 1500*time.Millisecond, time.Since(start), "one that cannot outlast it is refused at once")

		for want := 30; want < 34; want++ {
			assert.Equal(t, time.Duration(want)*time.Second, <-admitted, "they resume at the rule's pace")
		}
	})
}

func TestAPauseCanBeEndedAndHasACap(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, down bool) {
		rule := l.Rule("vendor", ratelimit.ExplicitKeys(), perMinute(10))
		require.ErrorContains(t, rule.Pause(t.Context(), alice, 365*24*time.Hour), "at most 24h")
		assert.Equal(t, down, rule.Pause(t.Context(), alice, time.Hour) != nil)
		d := take(t, rule, 1)
		assert.Equal(t, ratelimit.ReasonPaused, d.Reason)
		assert.WithinDuration(t, time.Now().Add(time.Hour), d.PausedUntil, time.Second)
		assert.Equal(t, down, rule.Resume(t.Context(), alice) != nil)
		assert.Equal(t, !down, take(t, rule, 1).Allowed)
		time.Sleep(time.Hour)
		assert.True(t, take(t, rule, 1).Allowed)
	})
}

func TestAPauseHoldsInEveryOutageMode(t *testing.T) {
	for _, mode := range []ratelimit.OutageMode{ratelimit.OutageLocal(2), ratelimit.OutageAllow(), ratelimit.OutageRefuse(), ratelimit.OutagePerIP(ratelimit.PerSecond(9))} {
		for _, downFirst := range []bool{false, true} {
			bubble(t, func(t *testing.T) {
				fleet := instances(2, ratelimit.Config{Outage: mode}, plan(t, "10/m; 2 in flight"))
				if downFirst {
					fleet[0].link.fail(fault.NotApplied(errDown))
				}
				_ = fleet[0].rule.Pause(t.Context(), alice, time.Minute)
				fleet[0].link.fail(fault.NotApplied(errDown))
				time.Sleep(10 * time.Second)
				d := tryPermit(t, fleet[0].rule)
				assert.Equal(t, []any{ratelimit.ReasonPaused, 50 * time.Second}, []any{d.Reason, d.RetryAfter.Round(time.Second)})

				fleet[0].link.fail(nil)
				time.Sleep(time.Second)
				assert.Equal(t, ratelimit.ReasonPaused, take(t, fleet[1].rule, 1).Reason, "the store has been told")
				time.Sleep(50 * time.Second)
				assert.True(t, take(t, fleet[0].rule, 1).Allowed)
			})
		}
	}
}

func TestWaitersFollowAResumeElsewhere(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, perMinute(10))
		require.NoError(t, fleet[0].rule.Pause(t.Context(), alice, time.Hour))
		time.AfterFunc(1500*time.Millisecond, func() { assert.NoError(t, fleet[0].rule.Resume(t.Context(), alice)) })
		d, err := fleet[1].rule.Wait(t.Context(), alice, 1)
		require.NoError(t, err)
		assert.Equal(t, 2*time.Second, d.Waited)
	})
}

func TestLowPriorityLeavesPlacesToWaitIn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{MaxWaiters: 20}, perMinute(10))[0].rule
		take(t, rule, 10)
		var wg sync.WaitGroup
		var admitted atomic.Int64
		for range 20 {
			wg.Go(func() {
				if _, err := rule.Reserve(0.5).Wait(t.Context(), alice, 1); err == nil {
					admitted.Add(1)
				}
			})
		}
		time.Sleep(time.Second)
		_, err := rule.Wait(t.Context(), alice, 1)
		require.NoError(t, err)
		wg.Wait()
		assert.EqualValues(t, 10, admitted.Load())
	})
}
