package apitest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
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

type slowStore struct{ *remote }

func (slowStore) DefaultTimeout() time.Duration { return time.Second }

func TestTheTimeoutSuitsTheStore(t *testing.T) {
	for configured, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: time.Minute} {
		s := slowStore{newRemote()}
		var timeout time.Duration
		s.intercept(func(req store.Request) error { timeout = req.Timeout; return nil })
		send(newRig(ratelimit.Config{Store: s, Timeout: configured}).Rule("api", byAccount, perMinute(1)).Handler(okHandler))
		assert.Equal(t, want, timeout)
	}
}
