package client_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/client"
)

const noTokens = "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: "

func TestARefusalForTokensIsRetriedAtTheirReset(t *testing.T) {
	const anthropic = "anthropic-ratelimit-"
	for name, c := range map[string]struct {
		headers string
		seconds float64
	}{
		"none left":          {noTokens + "1s", 1},
		"in seconds":         {noTokens + "7", 7},
		"with requests left": {noTokens + "3s\nx-ratelimit-remaining-requests: 9\nx-ratelimit-reset-requests: 20s", 3},
		"no requests either": {noTokens + "3s\nx-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 20s", 20},
		"with a limit":       {noTokens + "6s\nx-ratelimit-limit-tokens: 30000", 6},
		"too few left":       {"x-ratelimit-remaining-tokens: 120\nx-ratelimit-reset-tokens: 2s", 2},
		"only a reset":       {"x-rate-limit-reset-tokens: 55", 55},
		"Retry-After wins":   {noTokens + "9s\nRetry-After: 2", 2},
		"the one that is empty": {
			ahead + anthropic + "input-tokens-remaining: 9\n" + anthropic + "input-tokens-reset: 2031-01-01T00:00:02Z\n" +
				anthropic + "output-tokens-remaining: 0\n" + anthropic + "output-tokens-reset: 2031-01-01T00:00:05Z", 5,
		},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			assert.Equal(t, 200, get(t, &client.Transport{Base: saying(429, c.headers)}))
			assert.InDelta(t, c.seconds, elapsed(), 0.03)
		})
	}
}

func TestRetryAfter(t *testing.T) {
	const noRequests = "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 4"
	for _, c := range []struct {
		status  int
		headers string
		want    time.Duration
	}{
		{429, "Retry-After: 2", 2 * time.Second},
		{503, "Retry-After: 0", time.Second},
		{429, noRequests, 4 * time.Second},
		{403, noRequests, 4 * time.Second},
		{200, noRequests, 0},
		{503, noTokens + "4s", 0},
		{429, noTokens + "4s\nAge: 60", 0},
		{429, noTokens + "soon", 0},
		{429, "x-ratelimit-remaining-tokens: -1\nx-ratelimit-reset-tokens: 0", 0},
		{400, "x-ratelimit-remaining-tokens: 120\nx-ratelimit-reset-tokens: 2s", 0},
	} {
		bubble(t, c.headers, func(t *testing.T, _ func() float64) {
			resp, err := saying(c.status, c.headers).RoundTrip(toVendor(t.Context(), nil))
			require.NoError(t, err)
			wait, ok := client.RetryAfter(resp)
			assert.Equal(t, c.want, wait)
			assert.Equal(t, c.want > 0, ok)
		})
	}
	for _, resp := range []*http.Response{nil, {StatusCode: 429}} {
		_, ok := client.RetryAfter(resp)
		assert.False(t, ok)
	}
}
