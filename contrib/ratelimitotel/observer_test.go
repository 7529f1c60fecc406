package ratelimitotel_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitotel"
)

func TestDecisionsAndPenalties(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	api := f.Rule("api", ratelimit.ByIP(), inTier("free", perMinute(2).Penalize(time.Minute, block)))
	take(t, api, 5)
	require.NoError(t, api.Ban(t.Context(), ratelimit.AccountKey("bob"), time.Hour))

	f.expect("ratelimit.decisions",
		"decision.degraded=false decision.outcome=allowed rule.name=api tier.name=free 2",
		"decision.degraded=false decision.outcome=refused decision.reason=blocked rule.name=api tier.name=free 3")
	f.expect("ratelimit.penalties", "penalty.type=banned rule.name=api 1", "penalty.type=blocked rule.name=api 1")
}

func TestShadowsAreCountedApart(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10).Shadow(perMinute(1))), 3)
	take(t, f.Rule("next", ratelimit.ByIP(), perMinute(1).Penalize(time.Minute, block)).Shadow(), 2)

	f.expect("ratelimit.decisions", "decision.degraded=false decision.outcome=allowed rule.name=api 3")
	f.expect("ratelimit.charged_units", "rule.name=api 3")
	f.expect("ratelimit.penalties")
	f.expect("ratelimit.shadow.decisions",
		"decision.degraded=false decision.outcome=allowed rule.name=api 1",
		"decision.degraded=false decision.outcome=allowed rule.name=next 1",
		"decision.degraded=false decision.outcome=refused decision.reason=blocked rule.name=next 1",
		"decision.degraded=false decision.outcome=refused decision.reason=limit_exceeded rule.name=api 2")
	f.expect("ratelimit.shadow.penalties", "penalty.type=blocked rule.name=next 1")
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

	f.expect("ratelimit.charged_units", "rule.name=tokens 2540")
	f.expect("ratelimit.refunded_units", "rule.name=tokens 700")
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

	f.expect("ratelimit.adjustments",
		"adjustment.type=charge rule.name=api 1",
		"adjustment.type=grant rule.name=api 2",
		"adjustment.type=reset rule.name=api 1",
		"adjustment.type=settle rule.name=api 1",
		"adjustment.type=unban rule.name=api 1")
	f.expect("ratelimit.granted_units", "rule.name=api tier.name=free 25")
}

func TestAMonthOfBilling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t, ratelimit.Config{}), t.Context()
		api := f.Rule("api", ratelimit.ByIP(), inTier("pro", ratelimit.Allow(ratelimit.PerMonth(10).Soft(ratelimit.NoCap).Notify(0.8, 1))))
		take(t, api, 12)
		synctest.Wait()
		f.expect("ratelimit.thresholds", "rule.name=api threshold.share=0.8 tier.name=pro 1", "rule.name=api threshold.share=1 tier.name=pro 1")

		estimate, err := api.Take(ctx, alice, 50)
		require.NoError(t, err)
		time.Sleep(32 * 24 * time.Hour)
		require.NoError(t, estimate.Settle(ctx, 2))
		f.expect("ratelimit.lapsed_units", "rule.name=api tier.name=pro 48")
		f.expect("ratelimit.refunded_units")

		require.NoError(t, errors.Join(api.ReplaceGrant(ctx, alice, 0, 20), api.ReplaceGrant(ctx, alice, 20, 5),
			api.Boost(ctx, alice, 2, time.Hour), api.Pause(ctx, alice, time.Hour)))
		f.expect("ratelimit.revoked_units", "rule.name=api tier.name=pro 15")
		f.expect("ratelimit.charged_units", "rule.name=api tier.name=pro 62")
		for _, kind := range []string{"boost", "pause", "revoke"} {
			assert.Contains(t, f.points("ratelimit.adjustments"), "adjustment.type="+kind+" rule.name=api 1")
		}
		take(t, api, 1)
		assert.Contains(t, fmt.Sprint(f.points("ratelimit.decisions")), "decision.reason=paused")
	})
}

func TestDemotion(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(2).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: 0.5})), 4)
	f.expect("ratelimit.penalties", "penalty.type=demoted rule.name=api 1")
}

func TestATrialHasItsOwnCallToTheStore(t *testing.T) {
	f := newFixture(t, ratelimit.Config{Store: newRemote()})
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10).Shadow(perMinute(5))), 3)
	assert.Regexp(t, `^\[6 in `, fmt.Sprint(f.points("ratelimit.store.duration")))
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newRemote()
		f := newFixture(t, ratelimit.Config{Store: db})
		api := f.Rule("api", ratelimit.ByIP(), perMinute(100))
		take(t, api, 1)
		f.expect("ratelimit.store.duration", "1 in 0.002s")
		f.expect("ratelimit.store.node.up", "store.node.name=db:6379 1")

		db.down.Store(true)
		take(t, api, 10)
		f.expect("ratelimit.store.node.up", "store.node.name=db:6379 0")
		f.expect("ratelimit.store.errors", "rule.name=api 3") // and then the breaker was open
		f.expect("ratelimit.decisions",
			"decision.degraded=false decision.outcome=allowed rule.name=api 1",
			"decision.degraded=true decision.outcome=allowed rule.name=api 10")

		db.down.Store(false)
		time.Sleep(10 * time.Second)
		take(t, api, 1)
		time.Sleep(10 * time.Second)
		f.expect("ratelimit.store.node.up", "store.node.name=db:6379 1")
	})
}

func TestLookupErrors(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	tiers := inTier("free", perMinute(10))
	tiers.Of = func(context.Context, ratelimit.Key) (string, error) { return "", errors.New("no database") }
	take(t, f.Rule("api", ratelimit.ByIP(), tiers), 2)
	f.expect("ratelimit.lookup.errors", "rule.name=api 2")
}

func TestOnlyRequestsThatWaitedAreTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, ratelimit.Config{})
		take(t, f.Rule("paced", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerSecond(1))).Delay(time.Minute), 3)
		f.expect("ratelimit.wait.duration", "rule.name=paced 2 in 2s")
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

		f.expect("ratelimit.lost_leases", "rule.name=streams 1")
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
	for i := range 200 {
		visit(i)
	}
	f.expect("ratelimit.lookup.errors", "rule.name=api 200")
	f.expect("ratelimit.charged_units", "rule.name=api tier.name=free 200")
	f.expect("ratelimit.decisions", "decision.degraded=false decision.outcome=allowed rule.name=api tier.name=free 200")
}

func TestTheProviderBoundsRulesAndTiers(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	for i := range 2200 {
		take(t, f.Rule("customer-"+strconv.Itoa(i), ratelimit.ByIP(), perMinute(10)), 1)
	}
	points := f.points("ratelimit.decisions")
	assert.Len(t, points, 2000)
	assert.Contains(t, points, "otel.metric.overflow=true 201")
}

func TestTierNameThatIsNotUTF8(t *testing.T) {
	f := newFixture(t, ratelimit.Config{})
	take(t, f.Rule("api", ratelimit.ByIP(), inTier("caf\xe9", perMinute(10))), 1)
	f.expect("ratelimit.charged_units", "rule.name=api tier.name=caf\uFFFD 1")
}

func TestCanceledRequestIsCounted(t *testing.T) {
	f := newFixture(t, ratelimit.Config{Store: newRemote()})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.Rule("api", ratelimit.ByIP(), perMinute(10)).Take(ctx, alice, 1)
	require.ErrorIs(t, err, context.Canceled)
	f.expect("ratelimit.decisions", "decision.degraded=false decision.outcome=refused decision.reason=canceled rule.name=api 1")
}

func TestBesideOtherObservers(t *testing.T) {
	var before, after int
	f := newFixture(t, ratelimit.Config{Observer: func(context.Context, ratelimit.Event) { before++ }})
	f.Observe(func(context.Context, ratelimit.Event) { after++ })
	take(t, f.Rule("api", ratelimit.ByIP(), perMinute(10)), 3)

	f.expect("ratelimit.charged_units", "rule.name=api 3")
	assert.Equal(t, []int{3, 3}, []int{before, after})
}

func TestTwoLimitersOnOneProvider(t *testing.T) {
	f := fixture{t: t, reader: sdk.NewManualReader()}
	provider := sdk.NewMeterProvider(sdk.WithReader(f.reader))
	for i, name := range []string{"edge", "jobs"} {
		limiter := ratelimit.New(ratelimit.Config{})
		require.NoError(t, ratelimitotel.Instrument(limiter, provider, attribute.String("app.limiter", name)))
		take(t, limiter.Rule("api", ratelimit.ByIP(), perMinute(10)), i+1)
	}
	f.expect("ratelimit.charged_units", "app.limiter=edge rule.name=api 1", "app.limiter=jobs rule.name=api 2")
	f.expect("ratelimit.store.node.up", "app.limiter=edge store.node.name=memory 1", "app.limiter=jobs store.node.name=memory 1")
}

func TestMissingArguments(t *testing.T) {
	assert.ErrorContains(t, ratelimitotel.Instrument(nil, noop.NewMeterProvider()), "needs a limiter")
	assert.ErrorContains(t, ratelimitotel.Instrument(ratelimit.New(ratelimit.Config{}), nil), "a meter provider")
}

// A brokenProvider's meter makes no counters.
type (
	brokenProvider struct{ noop.MeterProvider }
	brokenMeter    struct{ noop.Meter }
)

var errNoCounters = errors.New("no counters")

func (brokenProvider) Meter(string, ...metric.MeterOption) metric.Meter { return brokenMeter{} }

func (brokenMeter) Int64Counter(string, ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return nil, errNoCounters
}

func TestProviderErrorLeavesTheLimiterAlone(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{})
	require.ErrorIs(t, ratelimitotel.Instrument(limiter, brokenProvider{}), errNoCounters)
	assert.NotPanics(t, func() { take(t, limiter.Rule("api", ratelimit.ByIP(), perMinute(10)), 1) })
}

func BenchmarkRequest(b *testing.B) {
	for _, observed := range []bool{false, true} {
		b.Run(fmt.Sprint("observed=", observed), func(b *testing.B) {
			limiter := ratelimit.New(ratelimit.Config{})
			if observed {
				require.NoError(b, ratelimitotel.Instrument(limiter, sdk.NewMeterProvider(sdk.WithReader(sdk.NewManualReader()))))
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
