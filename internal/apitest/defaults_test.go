package apitest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/store"
)

func TestACallerKeepsTheirLastTierWithoutACache(t *testing.T) {
	tier, failure, lookUps := "vip", error(nil), 0
	h := newRig(ratelimit.Config{}).Rule("api", byAccount, ratelimit.Tiers{
		Of:      func(context.Context, ratelimit.Key) (string, error) { lookUps++; return tier, failure },
		Default: "free", Policies: map[string]ratelimit.Policy{"free": perMinute(2), "vip": perMinute(100)},
	}).Handler(okHandler)
	send(h, as("vera"))
	failure = errDown
	assert.Equal(t, map[int]int{200: 10}, tally(h, 10, as("vera")))
	assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(h, 3, as("stranger")))
	assert.Equal(t, 14, lookUps, "it is still looked up for each request")

	tier, failure = "", nil
	assert.Equal(t, 429, send(h, as("vera")).Code)
	failure = errDown
	assert.Equal(t, 429, send(h, as("vera")).Code, "a tier that has been given up does not come back")
}

func TestAPercentageIsNoShare(t *testing.T) {
	soft := ratelimit.PerMonth(100).Soft(ratelimit.NoCap)
	require.ErrorContains(t, ratelimit.CheckPolicy(ratelimit.Allow(soft.Notify(80))), "for 80%, write 0.8")
	require.ErrorContains(t, ratelimit.CheckPolicy(ratelimit.Allow(ratelimit.PerMonth(100).Notify(0.5, 100))), "for 100%, write 1")
	require.NoError(t, ratelimit.CheckPolicy(ratelimit.Allow(soft.Notify(0.8, 2))))
	_, err := ratelimit.ParseLimit("100/month soft notify 8000%")
	require.NoError(t, err, "the sign leaves no doubt")
}

func TestCheckWithExplicitKeysIsAnError(t *testing.T) {
	l := newRig(ratelimit.Config{})
	v := l.Rule("jobs", ratelimit.ExplicitKeys(), perMinute(5)).Check(http.Header{}, httptest.NewRequest(http.MethodGet, "/", nil))
	defer v.Done()
	d, refused := v.Refusal()
	assert.True(t, refused)
	assert.Equal(t, ratelimit.ReasonUnavailable, d.Reason)
	assert.Equal(t, 1, l.logged("give it a key source"))
	require.Len(t, l.seen(ratelimit.EventLookupError), 1)
	assert.ErrorContains(t, l.seen(ratelimit.EventLookupError)[0].Err, "ExplicitKeys")
}

func TestAShadowCannotChangeWhatIsEnforced(t *testing.T) {
	api := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(5))
	require.ErrorContains(t, api.Shadow().SetPolicy(perMinute(1)), "Policy.Shadow")
	assert.Equal(t, map[int]int{200: 5}, tally(api.Handler(okHandler), 5))
}

func TestAnAllowedOriginCanReadTheHeaders(t *testing.T) {
	limited := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(1)).HeaderSuffix("Calls").Handler(okHandler)
	cors := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		limited.ServeHTTP(w, r)
	})
	for _, want := range []int{200, 429} {
		w := send(cors)
		assert.Equal(t, want, w.Code)
		assert.Equal(t, []string{
			"X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, Retry-After", "X-Ratelimit-Limit-Calls, X-Ratelimit-Remaining-Calls, X-Ratelimit-Reset-Calls",
		}, w.Header().Values("Access-Control-Expose-Headers"))
	}
	assert.Empty(t, send(limited).Header().Values("Access-Control-Expose-Headers"))
}

// A noting store is a wrapper that has only the methods of the interface, and notes what passes.
type noting struct {
	store.Store
	seen *[]string
}

func (s noting) Do(ctx context.Context, req store.Request) (store.Result, error) {
	*s.seen = append(*s.seen, fmt.Sprint(req.Op, " ", req.Key.Rule, " ", req.Key.ID, " ", req.Timeout))
	return s.Store.Do(ctx, req)
}

// emptyBackend forgets what it is given.
type emptyBackend struct{}

func (emptyBackend) Read(context.Context, string) (casstore.Snapshot, error) {
	return casstore.Snapshot{Now: time.Now()}, nil
}

func (emptyBackend) Swap(context.Context, string, casstore.Snapshot, []byte, time.Duration) error {
	return nil
}

func TestAWrapperSeesEachOperationAndKeepsItsStoresTimeout(t *testing.T) {
	for configured, want := range map[time.Duration]string{0: "7s", time.Minute: "1m0s"} {
		bubble(t, func(t *testing.T) { // Its clock stands still, so the limiter makes no calls of its own.
			var seen []string
			l := newRig(ratelimit.Config{Store: noting{casstore.New(emptyBackend{}, casstore.Config{Node: "db", Timeout: 7 * time.Second}), &seen}, Timeout: configured})
			send(l.Rule("api", byAccount, perMinute(1)).Handler(okHandler), as("alice"))
			assert.Equal(t, []string{"take api alice " + want}, seen[1:])
			assert.Equal(t, []ratelimit.Node{{Name: "db"}}, l.Nodes())
		})
	}
}

func TestNoLimitIsMistakenForAClaim(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const window = 2503 * time.Millisecond
		s, start := newRemote(), time.Now()
		var wg sync.WaitGroup
		for range 2 {
			rule := newRig(ratelimit.Config{Store: s}).Rule("api", byAccount, ratelimit.Allow(ratelimit.Per(10, window).Aligned()))
			for range 20 {
				wg.Go(func() {
					_, err := rule.Wait(t.Context(), alice, 1)
					assert.NoError(t, err)
				})
			}
		}
		wg.Wait()
		assert.Greater(t, time.Since(start), 2*window)
		assert.LessOrEqual(t, time.Since(start), 3*window)
	})
}

func TestNoLimitIsMistakenForTheEstimates(t *testing.T) {
	l := newRig(ratelimit.Config{})
	rule := l.Rule("api", byAccount, ratelimit.Allow(ratelimit.Per(1000, 299_993*time.Millisecond), ratelimit.PerMonth(100).Notify(0.5)))
	send(rule.Cost(60).Handler(okHandler), as("alice"))
	assert.Equal(t, []int{60, 60}, used(t, rule, alice))
	assert.Len(t, l.seen(ratelimit.EventThreshold), 1)
}
