package apitest

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestIETFHeaders(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Headers: ratelimit.Headers{IETFDraft10: true, NoXRateLimit: true}})
		api := l.Rule("api", byAccount, perMinute(100))
		pay := l.Rule("api-pay", byAccount, ratelimit.Allow(ratelimit.Per(1, 500*time.Millisecond), ratelimit.PerDay(1000).Aligned(), ratelimit.PerSecond(2).Burst(10)))
		inner := api.Handler(api.Cost(10).Handler(pay.Handler(okHandler)))
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("RateLimit", `"edge";r=7`)
			inner.ServeHTTP(w, r)
		})
		policies := `"api-pay 500ms";q=1, "api-pay d aligned";q=1000;w=86400, "api-pay s burst";q=10;w=5`

		assert.Equal(t, http.Header{
			"Ratelimit-Policy": {`"api";q=100;w=60`, policies},
			"Ratelimit":        {`"edge";r=7`, `"api";r=90;t=60`, `"api-pay 500ms";r=0;t=1, "api-pay d aligned";r=999;t=86383, "api-pay s burst";r=9;t=1`},
		}, send(h, as("alice")).Header())

		refused := send(h, as("alice")).Header()
		assert.Equal(t, []string{policies}, refused.Values("RateLimit-Policy"))
		assert.Equal(t, []string{`"edge";r=7`, `"api-pay 500ms";r=0;t=1`}, refused.Values("RateLimit"))
	})
}

func TestNoHeaders(t *testing.T) {
	h := newRig(ratelimit.Config{Headers: ratelimit.Headers{NoXRateLimit: true, NoRetryAfter: true, Expose: true}}).Rule("api", byAccount, perMinute(1)).Handler(okHandler)
	assert.Empty(t, send(h).Header())
	assert.Equal(t, http.Header{"Cache-Control": {"no-store"}, "Content-Type": {"application/json"}}, send(h).Header())
}

func TestInsideCORS(t *testing.T) {
	l := newRig(ratelimit.Config{Headers: ratelimit.Headers{Expose: true, IETFDraft10: true}})
	inner := l.Rule("outer", byAccount, perMinute(9)).Handler(l.Rule("api", byAccount, perMinute(2)).Handler(okHandler))
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Expose-Headers", "ETag")
		if r.Method != http.MethodOptions {
			inner.ServeHTTP(w, r)
		}
	})
	for _, want := range []int{200, 200, 429} {
		send(h, func(r *http.Request) { r.Method = http.MethodOptions })
		w := send(h)
		assert.Equal(t, want, w.Code)
		assert.Equal(t, "*", w.Header().Get("Access-Control-Allow-Origin"))
		assert.Equal(t, []string{"ETag", "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy, Retry-After"},
			w.Header().Values("Access-Control-Expose-Headers"))
	}
}

func TestProblemJSON(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: s, OnRefused: ratelimit.ProblemJSON, Outage: ratelimit.OutageRefuse()}).
			Rule("api", byAccount, ratelimit.Allow(ratelimit.PerMinute(1), ratelimit.PerDay(9)))
		h := rule.Handler(okHandler)
		send(h)
		w := send(h)
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		assert.JSONEq(t, `{"type": "https://iana.org/assignments/http-problem-types#quota-exceeded", "title": "Quota exceeded", "status": 429,
			"detail": "Too many requests.", "violated-policies": ["api m"], "reason": "limit_exceeded", "retry_after": 60}`, w.Body.String())

		require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
		assert.Contains(t, send(h, as("alice")).Body.String(), "#abnormal-usage-detected")
		s.fail(errDown)
		w = send(h, as("bob"))
		assert.Equal(t, 503, w.Code)
		assert.Contains(t, w.Body.String(), `#temporary-reduced-capacity","title":"Temporarily reduced capacity","status":503`)
	})
}
