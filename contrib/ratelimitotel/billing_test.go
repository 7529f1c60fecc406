package ratelimitotel_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest/volatile"
	"github.com/ratelimit/ratelimit/memstore"
)

func TestALossAndTheLedgersBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := new(volatile.Store)
		f := newFixture(t, ratelimit.Config{Store: shared, Ledger: memstore.NewLedger()})
		plan := f.Rule("plan", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMonth(9)))
		take(t, plan, 2)
		f.expect("ratelimit.ledger.backlog", "1")
		time.Sleep(time.Second)
		f.expect("ratelimit.ledger.backlog", "0")

		shared.Restart(nil)
		take(t, plan, 1)
		time.Sleep(time.Minute)
		f.expect("ratelimit.store.losses", "1")
	})
}

func TestEvictions(t *testing.T) {
	f := newFixture(t, ratelimit.Config{Store: memstore.New(memstore.MaxKeys(100))})
	api := f.Rule("api", ratelimit.ByIP(), perMinute(1))
	for i := range 1000 {
		_, err := api.Take(t.Context(), ratelimit.AccountKey(strconv.Itoa(i)), 1)
		require.NoError(t, err)
	}
	assert.Len(t, f.points("ratelimit.store.evictions"), 1)
}

func TestAReplyWithoutUsage(t *testing.T) {
	vendor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer vendor.Close()
	f := newFixture(t, ratelimit.Config{})
	tokens := f.Rule("tokens", ratelimit.ByIP(), perMinute(9))
	tokens.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		call, err := http.NewRequestWithContext(r.Context(), http.MethodPost, vendor.URL, nil)
		require.NoError(t, err)
		resp, err := tokens.LLMTransport(nil).RoundTrip(call)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	f.expect("ratelimit.missing_usage", "rule.name=tokens 1")
}
