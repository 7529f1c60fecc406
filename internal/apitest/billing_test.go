package apitest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

func plan(t *testing.T, text string) ratelimit.Policy {
	t.Helper()
	p, err := ratelimit.ParsePolicy(text)
	require.NoError(t, err)
	return p
}

func TestBillingText(t *testing.T) {
	month := ratelimit.PerMonth(100)
	for text, want := range map[string]ratelimit.Limit{
		"100/month soft":                             month.Soft(ratelimit.NoCap),
		"100/month soft to 150":                      month.Soft(150),
		"100 per Month, SOFT up to 150":              month.Soft(150),
		"0/month soft":                               ratelimit.PerMonth(0).Soft(ratelimit.NoCap),
		"100/month notify 80% 100%":                  month.Notify(1, 0.8),
		"100/month notify at 80 %, 99.5% and 100%":   month.Notify(0.8, 0.995, 1),
		"100/month notify 120% soft to 150":          month.Soft(150).Notify(1.2),
		"100/d in UTC soft to 150 notify 80%":        ratelimit.PerDay(100).Soft(150).Notify(0.8).In(time.UTC),
		"100/month soft in Asia/Tokyo":               month.In(zone(t, "Asia/Tokyo")).Soft(ratelimit.NoCap),
		"100/month from day 15 at 09:30 soft to 150": month.From(time.Date(2027, 1, 15, 9, 30, 0, 0, time.UTC)).Soft(150),
	} {
		got, err := ratelimit.ParseLimit(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, "5/s; "+want.String()+"; 9/h", plan(t, "5/s, "+text+", 9/h").String(), text)
		again, err := ratelimit.ParseLimit(want.String())
		require.NoError(t, err, text)
		assert.Equal(t, want, again, text)
	}

	for text, cause := range map[string]string{
		"100/month soft to 50":              "the cap, 50, is under the limit, 100",
		"100/month soft to 0":               "the cap, 0, is under the limit",
		"100/month soft to 1,500":           "the cap \"1,500\" is ambiguous",
		"100/month soft to 2k":              "the cap \"2k\" is ambiguous",
		"100/month soft to":                 `"soft to CAP"`,
		"100/month soft 150":                `"soft to CAP"`,
		"100/month soft soft":               `"soft to CAP"`,
		"100/m soft":                        "only a calendar limit",
		"100/d soft to 150":                 "only a calendar limit",
		"5 in flight soft":                  "only a calendar limit",
		"100/h notify 80%":                  "needs a calendar limit",
		"100/month notify 0%":               "a threshold is 0%",
		"100/month notify 0":                "a threshold is 0%",
		"100/month notify -5%":              "a threshold is -5%",
		"100/month notify 0.8":              "no percentage",
		"100/month notify":                  "0 thresholds",
		"100/month notify 80% 80%":          "80% is there twice",
		"100/month notify 120%":             "past the point at which requests are refused",
		"100/month soft to 110 notify 120%": "past the point at which requests are refused",
	} {
		_, err := ratelimit.ParseLimit(text)
		require.ErrorContains(t, err, cause, text)
		_, err = ratelimit.ParsePolicy("5/s; " + text)
		require.ErrorContains(t, err, cause, text)
	}
	require.ErrorContains(t, ratelimit.CheckPolicy(ratelimit.Allow(ratelimit.PerMinute(5).Soft(9))), "only a calendar limit")
}

func TestASoftLimitAdmitsUpToItsCap(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("api", byAccount, plan(t, "100/month soft to 150"))
		assert.Zero(t, take(t, rule, 100).Overage)
		d := take(t, rule, 30)
		assert.Equal(t, []int{30, 150, 20, 100}, []int{d.Overage, d.Limit, d.Remaining, d.Limits[0].Included})
		assert.Equal(t, ratelimit.ReasonLimit, take(t, rule, 21).Reason)
		assert.Equal(t, 30, l.seen(ratelimit.EventDecision)[1].Decision.Overage)

		after, err := d.SettleAndPeek(t.Context(), 10)
		require.NoError(t, err)
		assert.Equal(t, []int{10, 40, 10}, []int{after.Overage, after.Remaining, after.Cost})
		assert.True(t, after.Allowed)

		var body struct {
			Overage int
			Limits  []map[string]any
		}
		require.NoError(t, json.Unmarshal(send(rule.QuotaHandler(), as("alice")).Body.Bytes(), &body))
		assert.Equal(t, 10, body.Overage)
		assert.Subset(t, body.Limits[0], map[string]any{"rate": "100/month soft to 150", "used": 110., "included": 100., "overage": 10., "limit": 150.})
	})
}

func TestAMeterRefusesNothingAndShowsNoLimit(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("api", byAccount, plan(t, "0/month soft")).OnOutage(ratelimit.OutageLocal(1))
		assert.Equal(t, 1_000_000, take(t, rule, 1_000_000).Overage)
		w := send(rule.HeaderSuffix("Calls").Handler(okHandler), as("alice"))
		assert.Equal(t, http.StatusOK, w.Code)
		assert.Empty(t, w.Header())
		assert.NotContains(t, send(rule.QuotaHandler(), as("alice")).Body.String(), "remaining")

		require.NoError(t, rule.SetPolicy(plan(t, "0/month soft; 5/s")))
		assert.Equal(t, [3]string{"5", "4", ""}, shown(send(rule.Handler(okHandler), as("alice"))))
	})
}

// unitsByMonth sums the events' units.
func unitsByMonth(l *rig) map[time.Month]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	sums := map[time.Month]int{}
	for _, e := range l.events {
		if e.Units != 0 {
			sums[e.Period.Start.Month()] += e.Units
		}
	}
	return sums
}

func TestEventsNameTheirPeriod(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("api", byAccount, plan(t, "1000/h; 500/d in UTC; 1000/month"))
		sleepUntil(time.Date(2027, time.January, 31, 23, 59, 0, 0, time.UTC))
		lowered, raised := take(t, rule, 50), take(t, rule, 5)
		time.Sleep(2 * time.Minute)
		take(t, rule, 10)
		require.NoError(t, lowered.Settle(t.Context(), 2))
		require.NoError(t, raised.Settle(t.Context(), 8))

		assert.Equal(t, map[time.Month]int{time.January: 55, time.February: 13}, unitsByMonth(l))
		assert.Equal(t, 13, used(t, rule, alice)[2])
		late := l.seen(ratelimit.EventSettle)[0]
		assert.Equal(t, []int{0, 48}, []int{late.Units, late.Lapsed})
		assert.Equal(t, ratelimit.Period{Start: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), End: time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)}, late.Period)
	})
}

func TestARefundAfterAResetCountsAgainstNothing(t *testing.T) {
	for _, text := range []string{"100/month", "100/h", "100/h fixed", "100/h burst 100"} {
		bubble(t, func(t *testing.T) {
			fleet := instances(2, ratelimit.Config{}, plan(t, text))
			d := take(t, fleet[0].rule, 50)
			require.NoError(t, fleet[1].rule.Reset(t.Context(), alice))
			take(t, fleet[1].rule, 3)
			require.NoError(t, d.Settle(t.Context(), 2))
			e := fleet[0].seen(ratelimit.EventSettle)[0]
			assert.Equal(t, []int{0, 48}, []int{e.Units, e.Lapsed}, text)
		})
	}
}

func TestARefundOfAChargeThatHasLeftItsWindowIsStillReported(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		d := take(t, l.Rule("api", byAccount, perMinute(100)), 50)
		time.Sleep(time.Hour)
		require.NoError(t, d.Settle(t.Context(), 2))
		assert.Equal(t, -48, l.seen(ratelimit.EventSettle)[0].Units)
	})
}

func TestAnotherNameForAZoneKeepsTheUsage(t *testing.T) {
	for before, after := range map[string]string{"4/month": "4/month in Etc/UTC", "4/month in Asia/Kolkata": "4/month in Asia/Calcutta", "4/d in Etc/GMT": "4/d in UTC"} {
		eachStore(t, func(t *testing.T, l *rig, _ bool) {
			rule := l.Rule("api", byAccount, plan(t, before))
			take(t, rule, 4)
			require.NoError(t, rule.SetPolicy(plan(t, after)))
			assert.False(t, take(t, rule, 1).Allowed, after)
		})
	}
}

func TestAFailedLookUpHasItsOwnReason(t *testing.T) {
	var failure error
	rule := newRig(ratelimit.Config{}).Rule("api", byAccount, ratelimit.Tiers{
		Of:      func(context.Context, ratelimit.Key) (string, error) { return "enterprise", failure },
		Default: "free", Policies: map[string]ratelimit.Policy{"free": plan(t, "10/month"), "enterprise": plan(t, "1000/month")},
	})
	take(t, rule, 50)
	require.NoError(t, rule.SetPolicy(rule.Policy())) // It forgets the last tier, as a new instance has none.
	failure = errDown
	w := send(rule.Handler(okHandler), as("alice"))
	assert.Equal(t, ratelimit.ReasonLookupFailed, reason(t, w))
	assert.NotContains(t, w.Body.String(), "Too many")
	assert.Equal(t, ratelimit.ReasonLookupFailed, take(t, rule, 500).Reason, "nor is the cost at fault")
	all, err := ratelimit.All(rule).Take(t.Context(), alice)
	require.NoError(t, err)
	assert.Equal(t, ratelimit.ReasonLookupFailed, all.Reason)
	assert.Contains(t, send(rule.QuotaHandler(), as("alice")).Body.String(), `"lookup_failed":true`)
}

// raised returns the thresholds that the instances have raised.
func raised(fleet ...instance) (shares []float64) {
	for _, in := range fleet {
		for _, e := range in.seen(ratelimit.EventThreshold) {
			shares = append(shares, e.Threshold)
		}
	}
	return shares
}

func TestAThresholdIsRaisedOnceInAPeriod(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(3, ratelimit.Config{}, plan(t, "100/month notify 80% 100%"))
		for i := range 79 {
			take(t, fleet[i%3].rule, 1)
		}
		assert.Empty(t, raised(fleet...))
		d := take(t, fleet[0].rule, 1)
		require.Equal(t, []float64{0.8}, raised(fleet...))
		e := fleet[0].seen(ratelimit.EventThreshold)[0]
		assert.Equal(t, []any{alice, 80, 1}, []any{e.Decision.Key, e.Decision.Limits[0].Used, len(e.Decision.Limits)})

		require.NoError(t, d.Refund(t.Context()))
		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() { take(t, fleet[i%3].rule, 1) })
		}
		wg.Wait()
		time.Sleep(time.Hour)
		assert.ElementsMatch(t, []float64{0.8, 1}, raised(fleet...))

		sleepUntil(e.Period.End)
		_, err := fleet[1].rule.Charge(t.Context(), alice, 100)
		require.NoError(t, err)
		assert.ElementsMatch(t, []float64{0.8, 1, 0.8, 1}, raised(fleet...))
	})
}

func TestAnEstimateRaisesNoThreshold(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, plan(t, "1200/month notify 80%"))
		estimate := take(t, fleet[0].rule, 1000)
		take(t, fleet[1].rule, 1) // Another instance cannot be misled either.
		assert.Equal(t, 200, send(fleet[1].rule.Cost(100).Handler(okHandler), as("alice")).Code)
		time.Sleep(3 * time.Minute)
		require.NoError(t, estimate.Settle(t.Context(), 10))
		time.Sleep(time.Hour)
		assert.Empty(t, raised(fleet...))

		require.NoError(t, take(t, fleet[0].rule, 1000).Settle(t.Context(), 849))
		assert.Equal(t, []float64{0.8}, raised(fleet...))
	})
}

func TestAnEstimateThatNobodySettlesStands(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(1, ratelimit.Config{}, plan(t, "100/month notify 50% 80%"))
		var d ratelimit.Decision
		send(fleet[0].rule.Cost(50).Handler(serving(func(r *http.Request) {
			d = fleet[0].rule.Decision(r.Context())
			assert.Empty(t, raised(fleet...))
		})), as("alice"))
		assert.Equal(t, []float64{0.5}, raised(fleet...), "when its request ends")

		take(t, fleet[0].rule, 40)
		require.NoError(t, d.Settle(t.Context(), 45))
		time.Sleep(4 * time.Minute)
		assert.Len(t, raised(fleet...), 1)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, []float64{0.5, 0.8}, raised(fleet...), "without HTTP, after five minutes")
	})
}

func TestARequestThatIsRefundedRaisesNoThreshold(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(1, ratelimit.Config{}, plan(t, "10/month notify 10%"))
		rule, closed := fleet[0].rule, fleet[0].Rule("closed", byAccount, perMinute(0))
		send(rule.CountIf(func(status int) bool { return status < 500 }).Handler(status(500)), as("alice"))
		send(rule.Handler(closed.Handler(okHandler)), as("alice"))
		send(rule.Handler(rule.Cost(3).Handler(closed.Handler(okHandler))), as("alice"))
		send(rule.Shadow().Handler(okHandler), as("alice"))
		time.Sleep(time.Hour)
		assert.Empty(t, raised(fleet...))
		send(rule.Handler(rule.Cost(3).Handler(okHandler)), as("alice"))
		assert.Equal(t, []float64{0.1}, raised(fleet...))
	})
}

func TestAThresholdIsArmedAgainOnlyOnceUsageIsUnderIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, plan(t, "100/month soft notify 80%"))
		a, b := fleet[0].rule, fleet[1].rule
		charge := func(rule *ratelimit.Rule, units, want int) {
			t.Helper()
			_, err := rule.Charge(t.Context(), alice, units)
			require.NoError(t, err)
			time.Sleep(time.Minute)
			assert.Len(t, raised(fleet...), want)
		}
		charge(a, 95, 1)
		require.NoError(t, a.Grant(t.Context(), alice, 5))
		charge(b, 1, 1)
		require.NoError(t, a.Grant(t.Context(), alice, 95))
		charge(b, 63, 1)

		fleet[1].link.fail(fault.NotApplied(errDown)) // so that nobody sees usage cross
		charge(b, 10, 1)
		fleet[1].link.fail(nil)
		time.Sleep(2 * time.Minute)
		charge(a, 1, 2)

		require.NoError(t, a.SetPolicy(plan(t, "1000/month soft notify 80%")))
		charge(a, 700, 2)
		charge(a, 10, 3)
	})
}

func TestAThresholdHasTheUsageThatReachedIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in, ctx := instances(1, ratelimit.Config{}, plan(t, "100/month soft notify 80%"))[0], t.Context()
		require.NoError(t, in.rule.Grant(ctx, alice, 100))
		_, err := in.rule.Charge(ctx, alice, 160)
		require.NoError(t, err)
		require.NoError(t, in.rule.Revoke(ctx, alice, 100))
		require.NoError(t, in.rule.Reset(ctx, alice))
		_, err = in.rule.Charge(ctx, alice, 80)
		require.NoError(t, err)

		events := in.seen(ratelimit.EventThreshold)
		require.Len(t, events, 2)
		assert.Equal(t, []int{80, 0}, []int{events[1].Decision.Limits[0].Used, events[1].Decision.Overage})
	})
}

// losesAReply is a store that applies the next Take on a marker, and then fails it.
type losesAReply struct {
	store.Store
	lose atomic.Bool
}

func (s *losesAReply) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.Store.Do(ctx, req)
	if (req.Op == protocol.Regrant || req.Op == protocol.Take && req.Key.Rule == "api~notify") && s.lose.Swap(false) {
		return store.Result{}, errors.New("no answer")
	}
	return res, err
}

func TestAThresholdOutlastsALostReply(t *testing.T) {
	bubble(t, func(t *testing.T) {
		shared := newRemote()
		lossy := &losesAReply{Store: shared}
		lossy.lose.Store(true)
		a, b := newRig(ratelimit.Config{Store: lossy}), newRig(ratelimit.Config{Store: shared})
		for _, l := range []*rig{a, b} {
			take(t, l.Rule("api", byAccount, plan(t, "10/month notify 10%")), 1)
		}
		time.Sleep(time.Minute)
		assert.Len(t, a.seen(ratelimit.EventThreshold), 1)
		assert.Empty(t, b.seen(ratelimit.EventThreshold))
	})
}

func TestABoostEndsByItself(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, plan(t, "10/m; 2 in flight"))
		a, h := fleet[0].rule, fleet[1].rule.Handler(okHandler)
		require.Equal(t, 10, tally(h, 11, as("alice"))[200])
		require.NoError(t, a.Boost(t.Context(), alice, 3, 24*time.Hour))
		time.Sleep(100 * time.Millisecond)
		calls := fleet[1].link.calls.Load()
		d := take(t, fleet[1].rule, 15)
		assert.Equal(t, calls+1, fleet[1].link.calls.Load())
		assert.Equal(t, []any{true, 3., 30, 6}, []any{d.Allowed, d.Boost, d.Limit, d.Limits[1].Capacity})
		assert.WithinDuration(t, time.Now().Add(24*time.Hour), d.BoostedUntil, time.Second)
		assert.Equal(t, 10, tally(h, 11, as("bob"))[200])

		fleet[1].link.fail(fault.NotApplied(errDown))
		assert.Equal(t, 5, tally(h, 11, as("alice"))[200], "it holds in an outage")
		time.Sleep(2 * time.Minute)
		assert.True(t, take(t, fleet[1].rule, 25).Allowed)
		fleet[1].link.fail(nil)

		time.Sleep(24 * time.Hour)
		assert.Equal(t, 10, tally(h, 11, as("alice"))[200])
	})
}

func TestABoostCanBeEndedAndWaitedUnder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in := instances(1, ratelimit.Config{}, perMinute(10))[0]
		require.NoError(t, in.rule.Boost(t.Context(), alice, 2.5, time.Hour))
		take(t, in.rule, 25)
		d, err := in.rule.Wait(t.Context(), alice, 20)
		require.NoError(t, err)
		assert.Equal(t, time.Minute, d.Waited.Round(time.Second))
		require.NoError(t, in.rule.EndBoost(t.Context(), alice))
		assert.Equal(t, 10, take(t, in.rule, 1).Limit)
		assert.Len(t, in.seen(ratelimit.EventBoost), 2)

		for _, factor := range []float64{0, 0.5, 1, 1001, -3} {
			err := in.rule.Boost(t.Context(), alice, factor, time.Hour)
			require.ErrorContains(t, err, fmt.Sprint("factor is ", factor))
			require.ErrorIs(t, err, store.ErrNotApplied)
		}
		require.ErrorContains(t, in.rule.Boost(t.Context(), alice, 2, ratelimit.Forever), "above ten years")
	})
}

func TestAWaitThatOutlastsABoostHolds(t *testing.T) {
	for _, text := range []string{"10/m burst 10", "10/m", "10/m fixed"} {
		bubble(t, func(t *testing.T) {
			rule := instances(1, ratelimit.Config{}, plan(t, text))[0].rule
			require.NoError(t, rule.Boost(t.Context(), alice, 3, time.Second))
			require.True(t, take(t, rule, 30).Allowed)
			promised := time.Now().Add(take(t, rule, 1).RetryAfter)
			time.Sleep(time.Second)
			assert.Equal(t, promised, time.Now().Add(take(t, rule, 1).RetryAfter), text)
			sleepUntil(promised)
			assert.True(t, take(t, rule, 1).Allowed, text)
		})
	}
}

func TestAGrantCanBeTakenBack(t *testing.T) {
	s := &losesAReply{Store: newRemote()}
	l, ctx := newRig(ratelimit.Config{Store: s}), t.Context()
	rule := l.Rule("api", byAccount, plan(t, "100/month"))
	granted := func() int { return take(t, rule, 1).Limits[0].Granted }
	require.NoError(t, rule.Grant(ctx, alice, 5000))
	require.NoError(t, rule.Revoke(ctx, alice, 4500))
	assert.Equal(t, 500, granted())
	assert.Equal(t, 4500, l.seen(ratelimit.EventRevoke)[0].Decision.Cost)

	s.lose.Store(true)
	err := rule.ReplaceGrant(ctx, alice, 500, 800)
	require.Error(t, err)
	require.NotErrorIs(t, err, store.ErrNotApplied)
	require.NoError(t, rule.ReplaceGrant(ctx, alice, 500, 800))
	assert.Equal(t, 800, granted())

	err = rule.ReplaceGrant(ctx, alice, 500, 0)
	require.ErrorIs(t, err, ratelimit.ErrGrantChanged)
	require.ErrorIs(t, err, store.ErrNotApplied)
	require.NoError(t, rule.Revoke(ctx, alice, 9000))
	assert.Zero(t, granted())
	assert.Equal(t, []int{3}, used(t, rule, alice))
}

func TestAGroupTakesCostsPerCall(t *testing.T) {
	l := newRig(ratelimit.Config{})
	requests, tokens := l.Rule("requests", byAccount, perMinute(10)), l.Rule("tokens", byAccount, perMinute(1000))
	group, team := ratelimit.All(requests, tokens.Cost(7)), ratelimit.CustomKey("team", "acme")
	for _, want := range []bool{true, false} {
		d, err := group.Costs(1, 600).Take(t.Context(), alice, team)
		require.NoError(t, err)
		assert.Equal(t, want, d.Allowed)
	}
	assert.Equal(t, [][]int{{1}, {600}}, [][]int{used(t, requests, alice), used(t, tokens, team)})
	assert.Equal(t, []ratelimit.Key{alice}, l.seen(ratelimit.EventDecision)[2].Related())
	assert.PanicsWithValue(t, "ratelimit: Costs: a group of 2 rules got 1 costs", func() { group.Costs(1) })
}

func TestADecisionSaysWhoBanned(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(1).Penalize(time.Second, ratelimit.Penalty{Strikes: 2, Duration: time.Hour}))
		for range 3 {
			take(t, rule, 1)
			time.Sleep(time.Second)
		}
		d := take(t, rule, 1)
		require.Equal(t, ratelimit.ReasonBanned, d.Reason)
		assert.False(t, d.BannedByHand)
		require.NoError(t, rule.Ban(t.Context(), alice, 2*time.Hour))
		assert.True(t, take(t, rule, 1).BannedByHand)
	})
}

func TestAProbeFindsAnOutageThatNoRequestHas(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in := instances(1, ratelimit.Config{}, perMinute(1))[0]
		require.NoError(t, in.ProbeNodes(t.Context())[0].Err)
		in.link.fail(errDown)
		require.ErrorIs(t, in.ProbeNodes(t.Context())[0].Err, errDown)
		time.Sleep(time.Second)
		assert.NotZero(t, in.Nodes()[0].DownSince)
		in.link.fail(nil)
		time.Sleep(time.Second)
		assert.Equal(t, []ratelimit.Node{{Name: "memory"}}, in.ProbeNodes(t.Context()))
	})
}

func TestUsageInTheFirstMomentOfAPeriodOutlastsAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: lateReplies{s}}).Rule("api", byAccount, plan(t, "100/month"))
		end := take(t, rule, 5).Reset
		s.fail(fault.NotApplied(errDown))
		sleepUntil(end)
		take(t, rule, 1)
		s.fail(nil)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []int{1}, used(t, rule, alice))
	})
}

type lateReplies struct{ store.Store }

func (s lateReplies) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.Store.Do(ctx, req)
	if err == nil && !isUpkeep(req) {
		time.Sleep(20 * time.Millisecond)
	}
	return res, err
}
