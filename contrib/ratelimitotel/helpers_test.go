package ratelimitotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitotel"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// A fixture is a limiter whose metrics go to an SDK of their own.
type fixture struct {
	*ratelimit.Limiter
	t      *testing.T
	reader *sdk.ManualReader
}

func newFixture(t *testing.T, config ratelimit.Config) fixture {
	config.Logger = slog.New(slog.DiscardHandler)
	f := fixture{ratelimit.New(config), t, sdk.NewManualReader()}
	require.NoError(t, ratelimitotel.Instrument(f.Limiter, sdk.NewMeterProvider(sdk.WithReader(f.reader))))
	return f
}

// conventionalName is lower case, with dots between namespaces and underscores between words.
const conventionalName = `^[a-z]+([._][a-z]+)+$`

// points returns a metric's data points as sorted text, without the namespace of our attributes.
// It also holds every metric that it collects to the naming conventions.
func (f fixture) points(name string) (lines []string) {
	f.t.Helper()
	var collected metricdata.ResourceMetrics
	require.NoError(f.t, f.reader.Collect(f.t.Context(), &collected))
	require.Len(f.t, collected.ScopeMetrics, 1)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		assert.Regexp(f.t, conventionalName, m.Name)
		assert.NotRegexp(f.t, `total|seconds`, m.Name)
		if m.Name == name {
			lines = f.describe(m)
		}
	}
	slices.Sort(lines)
	return lines
}

func (f fixture) describe(m metricdata.Metrics) (lines []string) {
	add := func(attributes attribute.Set, value string) {
		var line strings.Builder
		for _, a := range attributes.ToSlice() {
			assert.Regexp(f.t, conventionalName, string(a.Key))
			fmt.Fprintf(&line, "%s=%v ", strings.TrimPrefix(string(a.Key), "ratelimit."), a.Value.AsInterface())
		}
		lines = append(lines, line.String()+value)
	}
	switch data := m.Data.(type) {
	case metricdata.Sum[int64]:
		assert.Regexp(f.t, `^\{[a-z]+([^s]|ss)\}$`, m.Unit, "a counter's unit is a singular noun in braces")
		for _, p := range data.DataPoints {
			add(p.Attributes, fmt.Sprint(p.Value))
		}
	case metricdata.Gauge[int64]:
		for _, p := range data.DataPoints {
			add(p.Attributes, fmt.Sprint(p.Value))
		}
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			add(p.Attributes, fmt.Sprintf("%d in %v%s", p.Count, p.Sum, m.Unit))
		}
	}
	return lines
}

func (f fixture) expect(name string, lines ...string) {
	f.t.Helper()
	assert.Equal(f.t, lines, f.points(name), name)
}

var alice = ratelimit.AccountKey("alice")

func take(t *testing.T, rule *ratelimit.Rule, times int) {
	for range times {
		_, err := rule.Take(t.Context(), alice, 1)
		assert.NoError(t, err)
	}
}

// inTier puts every caller in one tier.
func inTier(name string, policy ratelimit.Policy) ratelimit.Tiers {
	return ratelimit.Tiers{
		Of:       func(context.Context, ratelimit.Key) (string, error) { return name, nil },
		Default:  name,
		Policies: map[string]ratelimit.Policy{name: policy},
	}
}

func perMinute(n int) ratelimit.Policy { return ratelimit.Allow(ratelimit.PerMinute(n)) }

var block = ratelimit.Penalty{Strikes: 1, Duration: time.Hour}

// A remote is a store that is some way off, and can go down.
type remote struct {
	store.Store
	down atomic.Bool
}

const roundTrip = 2 * time.Millisecond

func newRemote() *remote { return &remote{Store: memstore.New()} }

func (r *remote) Node(store.Key) string { return "db:6379" }

func (r *remote) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if r.down.Load() {
		return store.Result{}, errors.New("connection refused")
	}
	time.Sleep(roundTrip)
	return r.Store.Do(ctx, req)
}
