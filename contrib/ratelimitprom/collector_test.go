package ratelimitprom_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitprom"
)

func TestDecisionsAndPenalties(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	api := f.Rule("api", ratelimit.ByIP(), inTier("free", perMinute(2).Penalize(time.Minute, block)))
	take(t, api, 5)
	require.NoError(t, api.Ban(t.Context(), ratelimit.AccountKey("bob"), time.Hour))

	f.expect("ratelimit_decisions_total",
		`{degraded="false",outcome="allowed",reason="",rule="api",tier="free"} 2`,
		`{degraded="false",outcome="refused",reason="blocked",rule="api",tier="free"} 3`)
	f.expect("ratelimit_penalties_total", `{penalty="banned",rule="api"} 1`, `{penalty="blocked",rule="api"} 1`)
}

func TestShadowsAreCountedApart(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10).Shadow(perMinute(1))), 3)
	take(t, f.Rule("next", ratelimit.ByIP(), perMinute(1).Penalize(time.Minute, block)).Shadow(), 2)

	f.expect("ratelimit_decisions_total", `{degraded="false",outcome="allowed",reason="",rule="api",tier=""} 3`)
	f.expect("ratelimit_charged_units_total", `{rule="api",tier=""} 3`)
	f.expect("ratelimit_penalties_total")
	f.expect("ratelimit_shadow_decisions_total",
		`{degraded="false",outcome="allowed",reason="",rule="api",tier=""} 1`,
		`{degraded="false",outcome="allowed",reason="",rule="next",tier=""} 1`,
		`{degraded="false",outcome="refused",reason="blocked",rule="next",tier=""} 1`,
		`{degraded="false",outcome="refused",reason="limit_exceeded",rule="api",tier=""} 2`)
	f.expect("ratelimit_shadow_penalties_total", `{penalty="blocked",rule="next"} 1`)
}

func TestUnitsAddUpToUsage(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	tokens := f.Rule("tokens", ratelimit.ByIP(), perMinute(10_000))
	for _, settled := range []int{300, 1500} {
		d, err := tokens.Take(t.Context(), alice, 1000)
		require.NoError(t, err)
		require.NoError(t, d.Settle(t.Context(), settled))
	}
	d, err := tokens.Charge(t.Context(), alice, 40)
	require.NoError(t, err)

	f.expect("ratelimit_charged_units_total", `{rule="tokens",tier=""} 2540`)
	f.expect("ratelimit_refunded_units_total", `{rule="tokens",tier=""} 700`)
	assert.Equal(t, 2540-700, d.Limits[0].Used)
}

func TestAdjustments(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	withTrial := ratelimit.Allow(ratelimit.PerMonth(100)).Shadow(ratelimit.Allow(ratelimit.PerMonth(50)))
	api := f.Rule("api", ratelimit.ByIP(), inTier("free", withTrial))
	d, err := api.Take(t.Context(), alice, 10)
	require.NoError(t, err)
	require.NoError(t, d.Settle(t.Context(), 4))
	_, err = api.Charge(t.Context(), alice, 1)
	require.NoError(t, err)
	require.NoError(t, api.Grant(t.Context(), alice, 20))
	require.NoError(t, api.Grant(t.Context(), alice, 5))
	require.NoError(t, api.Unban(t.Context(), alice))
	require.NoError(t, api.Reset(t.Context(), alice))

	f.expect("ratelimit_adjustments_total",
		`{adjustment="charge",rule="api"} 1`,
		`{adjustment="grant",rule="api"} 2`,
		`{adjustment="reset",rule="api"} 1`,
		`{adjustment="settle",rule="api"} 1`,
		`{adjustment="unban",rule="api"} 1`)
	f.expect("ratelimit_granted_units_total", `{rule="api",tier="free"} 25`)
}

func TestChangesToAPlan(t *testing.T) {
	f, ctx := newFixture(t, ratelimit.Config{}), t.Context()
	api := f.Rule("api", ratelimit.ByIP(), inTier("pro", ratelimit.Allow(ratelimit.PerMonth(100))))
	require.NoError(t, errors.Join(api.Grant(ctx, alice, 20), api.Revoke(ctx, alice, 50),
		api.Boost(ctx, alice, 2, time.Hour), api.Pause(ctx, alice, time.Hour), api.Resume(ctx, alice)))

	f.expect("ratelimit_adjustments_total", `{adjustment="boost",rule="api"} 1`, `{adjustment="grant",rule="api"} 1`,
		`{adjustment="pause",rule="api"} 2`, `{adjustment="revoke",rule="api"} 1`)
	f.expect("ratelimit_revoked_units_total", `{rule="api",tier="pro"} 20`)
	f.expect("ratelimit_charged_units_total")
}

func TestPausedAndReservedAreReasons(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	api := f.Rule("api", ratelimit.ByIP(), perMinute(2))
	take(t, api.Reserve(0.5), 2)
	require.NoError(t, api.Pause(t.Context(), alice, time.Hour))
	take(t, api, 1)
	f.expect(`ratelimit_decisions_total{degraded="false",outcome="refused",`,
		`reason="paused",rule="api",tier=""} 1`, `reason="reserved",rule="api",tier=""} 1`)
}

func TestARefundAfterAResetLapses(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	api := f.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMonth(100)))
	d, err := api.Take(t.Context(), alice, 50)
	require.NoError(t, errors.Join(err, api.Reset(t.Context(), alice), d.Settle(t.Context(), 2)))
	f.expect("ratelimit_lapsed_units_total", `{rule="api",tier=""} 48`)
	f.expect("ratelimit_refunded_units_total")
}

func TestThresholdsPastTheBoundShareASeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, ratelimit.Config{})
		api := f.Rule("api", ratelimit.ByIP(), perMinute(1))
		for percent := 1; percent <= 40; percent++ {
			require.NoError(t, api.SetPolicy(ratelimit.Allow(ratelimit.PerMonth(100).Notify(float64(percent)/100))))
			_, err := api.Charge(t.Context(), ratelimit.AccountKey(fmt.Sprint(percent)), 100)
			require.NoError(t, err)
			synctest.Wait()
		}
		series := f.series("ratelimit_thresholds_total")
		assert.Len(t, series, 33)
		assert.Subset(t, series, []string{`{rule="api",threshold="0.07",tier=""} 1`, `{rule="api",threshold="(other)",tier=""} 8`})
	})
}

func TestDemotion(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(2).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: 0.5})), 4)
	f.expect("ratelimit_penalties_total", `{penalty="demoted",rule="api"} 1`)
}

func TestATrialHasItsOwnCallToTheStore(t *testing.T) {
	f := newFixture(t, ratelimit.Config{Store: newRemote()})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10).Shadow(perMinute(5))), 3)
	f.expect("ratelimit_store_latency_seconds_count", " 6")
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newRemote()
		f := newFixture(t, ratelimit.Config{Store: db})
		api := f.Rule("api", ratelimit.ByIP(), perMinute(100))
		take(t, api, 1)
		f.expect("ratelimit_store_latency_seconds_sum", " 0.002")
		f.expect("ratelimit_store_node_up", `{node="db:6379"} 1`)

		db.down.Store(true)
		take(t, api, 10)
		f.expect("ratelimit_store_node_up", `{node="db:6379"} 0`)
		f.expect("ratelimit_store_errors_total", `{rule="api"} 3`) // and then the breaker was open
		f.expect(`ratelimit_decisions_total{degraded="true",`, `outcome="allowed",reason="",rule="api",tier=""} 10`)

		db.down.Store(false)
		time.Sleep(10 * time.Second)
		take(t, api, 1)
		time.Sleep(10 * time.Second)
		f.expect("ratelimit_store_node_up", `{node="db:6379"} 1`)
	})
}

func TestLookupErrors(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	tiers := inTier("free", perMinute(10))
	tiers.Of = func(context.Context, ratelimit.Key) (string, error) { return "", errors.New("no database") }
	take(t, f.Rule("api", ratelimit.ByIP(), tiers), 2)
	f.expect("ratelimit_lookup_errors_total", `{rule="api"} 2`)
}

func TestOnlyRequestsThatWaitedAreTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, ratelimit.Config{})
		take(t, f.Rule("paced", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerSecond(1))).Delay(time.Minute), 3)
		f.expect("ratelimit_wait_duration_seconds_count", `{rule="paced"} 2`)
		f.expect("ratelimit_wait_duration_seconds_sum", `{rule="paced"} 2`)
	})
}

func TestLostLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, one := newRemote(), ratelimit.Allow(ratelimit.InFlight(1))
		f := newFixture(t, ratelimit.Config{Store: db})
		held, err := f.Rule("streams", ratelimit.ByIP(), one).TryAcquire(t.Context(), alice, 1)
		require.NoError(t, err)
		defer held.Release()

		// Another instance, which still reaches the store, takes the permit once its lease has run out.
		db.down.Store(true)
		taken, err := ratelimit.New(ratelimit.Config{Store: db.Store}).Rule("streams", ratelimit.ByIP(), one).Acquire(t.Context(), alice, 1)
		require.NoError(t, err)
		defer taken.Release()
		db.down.Store(false)
		time.Sleep(time.Minute)

		f.expect("ratelimit_lost_leases_total", `{rule="streams"} 1`)
	})
}

func TestCallersAddNoSeries(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	tiers := inTier("free", perMinute(10))
	tiers.Of = func(_ context.Context, key ratelimit.Key) (string, error) { return key.String(), nil } // an unknown tier
	h := f.Rule("api", ratelimit.ByIP(), tiers).PerRoute().Handler(http.NotFoundHandler())
	visit := func(i int) {
		r := httptest.NewRequest(http.MethodGet, "/"+strconv.Itoa(i), nil)
		r.RemoteAddr = fmt.Sprintf("192.0.2.%d:1234", i)
		h.ServeHTTP(httptest.NewRecorder(), r)
	}
	visit(0)
	first := f.series("ratelimit_")
	for i := 1; i < 200; i++ {
		visit(i)
	}
	assert.Len(t, f.series("ratelimit_"), len(first))
	f.expect("ratelimit_decisions_total", `{degraded="false",outcome="allowed",reason="",rule="api",tier="free"} 200`)
}

func TestRulesAndTiersPastTheBoundShareSeries(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	early := f.Rule("early", ratelimit.ByIP(), perMinute(10))
	take(t, early, 1)
	var wg sync.WaitGroup
	for i := range 1200 {
		wg.Go(func() { take(t, f.Rule("customer-"+strconv.Itoa(i), ratelimit.ByIP(), perMinute(10)), 1) })
	}
	wg.Wait()
	take(t, early, 1)

	assert.Len(t, f.series("ratelimit_decisions_total"), 1001)
	assert.Subset(t, f.series("ratelimit_charged_units_total"), []string{`{rule="(other)",tier=""} 201`, `{rule="early",tier=""} 2`})
}

func TestAnyTierNameIsALabelValue(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), inTier("caf\xe9 \"pro\"\n", perMinute(10))), 1)
	f.expect("ratelimit_charged_units_total", "{rule=\"api\",tier=\"caf\uFFFD \\\"pro\\\"\\n\"} 1")
}

func TestBesideOtherObservers(t *testing.T) {
	var before, after int
	f := newFixture(t, ratelimit.Config{Observer: func(context.Context, ratelimit.Event) { before++ }})
	f.Observe(func(context.Context, ratelimit.Event) { after++ })
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10)), 3)

	f.expect("ratelimit_charged_units_total", `{rule="api",tier=""} 3`)
	assert.Equal(t, []int{3, 3}, []int{before, after})
}

func TestTwoLimitersInOneRegistry(t *testing.T) {
	f := fixture{t: t, registry: prometheus.NewPedanticRegistry()}
	for i, name := range []string{"edge", "jobs"} {
		limiter := ratelimit.New(ratelimit.Config{})
		prometheus.WrapRegistererWith(prometheus.Labels{"limiter": name}, f.registry).MustRegister(ratelimitprom.NewCollector(limiter))
		take(t, limiter.Rule("api", ratelimit.ByIP(), perMinute(10)), i+1)
	}
	f.expect("ratelimit_charged_units_total", `{limiter="edge",rule="api",tier=""} 1`, `{limiter="jobs",rule="api",tier=""} 2`)
}

func TestNilLimiter(t *testing.T) {
	assert.PanicsWithValue(t, "ratelimitprom: NewCollector needs a limiter", func() { ratelimitprom.NewCollector(nil) })
}

func BenchmarkRequest(b *testing.B) {
	for _, observed := range []bool{false, true} {
		b.Run(fmt.Sprint("observed=", observed), func(b *testing.B) {
			limiter := ratelimit.New(ratelimit.Config{})
			if observed {
				ratelimitprom.NewCollector(limiter)
			}
			h := limiter.Rule("api", ratelimit.ByIP(), perMinute(1e9)).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			b.ReportAllocs()
			for b.Loop() {
				clear(w.Header())
				h.ServeHTTP(w, r)
			}
		})
	}
}
