package apitest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestEveryCallToAModelIsCharged(t *testing.T) {
	vendor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch tokens := strings.TrimPrefix(r.URL.Path, "/"); tokens {
		case "busy":
			w.WriteHeader(http.StatusTooManyRequests)
		case "reset":
			panic(http.ErrAbortHandler)
		case "silent", "count_tokens":
			_, _ = io.WriteString(w, "{}")
		default:
			_, _ = fmt.Fprintf(w, `{"usage": {"total_tokens": %s}}`, tokens)
		}
	}))
	defer vendor.Close()

	for calls, want := range map[string]int{"3000": 3000, "20": 20, "busy": 0, "busy 3000": 3000, "20 30 40": 90, "silent": 500, "20 silent": 520, "": 500, "reset": 0, "count_tokens": 0} {
		limiter := newRig(ratelimit.Config{})
		tokens := limiter.Rule("tokens", byAccount, ratelimit.Allow(ratelimit.PerMonth(1000)))
		client := &http.Client{Transport: tokens.LLMTransport(nil)}
		ask := func(ctx context.Context, call string) {
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, vendor.URL+"/"+call, nil)
			require.NoError(t, err)
			resp, err := client.Do(req)
			if call == "reset" {
				require.Error(t, err)
				return
			}
			require.NoError(t, err)
			_, err = io.Copy(io.Discard, resp.Body)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		}
		send(tokens.Cost(500).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for call := range strings.FieldsSeq(calls) {
				ask(r.Context(), call)
			}
		})), as("alice"))

		d, err := tokens.Peek(t.Context(), alice)
		require.NoError(t, err)
		assert.Equal(t, want, d.Limits[0].Used, calls)
		units, missing := 0, false
		for _, e := range limiter.events {
			units, missing = units+e.Units, missing || e.Kind == ratelimit.EventUsageMissing
		}
		assert.Equal(t, want, units, calls)
		assert.Equal(t, strings.Contains(calls, "silent"), missing, calls)
		assert.Equal(t, missing, strings.Contains(limiter.log.String(), "without its usage"), calls)

		ask(t.Context(), "7")
		assert.Contains(t, limiter.log.String(), "nobody is charged")
	}
}

func TestOnlyASpentCalendarQuotaSaysNotToRetry(t *testing.T) {
	for text, want := range map[string]string{"1/m; 5/month": "", "5/m; 1/month": "false", "1/m; 1/month": "false", "1/d": "", "1/month soft; 1/m": ""} {
		policy, err := ratelimit.ParsePolicy(text)
		require.NoError(t, err)
		h := ratelimit.New(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), policy).Handler(okHandler)
		assert.Empty(t, send(h).Header().Get("X-Should-Retry"), text)
		for range 2 { // The second refusal is remembered from the first.
			refused := send(h)
			require.Equal(t, http.StatusTooManyRequests, refused.Code)
			assert.Equal(t, want, refused.Header().Get("X-Should-Retry"), text)
		}
	}
}
