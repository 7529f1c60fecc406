package apitest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func reason(t *testing.T, w *httptest.ResponseRecorder) ratelimit.Reason {
	t.Helper()
	var body struct{ Reason ratelimit.Reason }
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &body))
	return body.Reason
}

func TestTakeSharesTheQuotaWithHTTP(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(5))
		d, err := rule.Take(t.Context(), alice, 4)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
		assert.Equal(t, map[int]int{200: 1, 429: 1}, tally(rule.Handler(okHandler), 2, as("alice")))

		d, err = rule.Take(t.Context(), alice, 0)
		require.NoError(t, err)
		assert.False(t, d.Allowed)
		assert.Equal(t, time.Minute, d.RetryAfter)

		_, err = rule.Take(t.Context(), ratelimit.AccountKey(""), 1)
		require.ErrorContains(t, err, "the key is empty")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		d, err = rule.Take(ctx, ratelimit.AccountKey("bob"), 1)
		require.ErrorIs(t, err, context.Canceled)
		assert.False(t, d.Allowed)
	})
}

func TestEscalation(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: newRemote()})
		rule := l.Rule("api", byAccount, perMinute(4).Penalize(time.Minute,
			ratelimit.Penalty{Strikes: 3, Duration: 24 * time.Hour},
			ratelimit.Penalty{Strikes: 1, Duration: 5 * time.Minute},
			ratelimit.Penalty{Strikes: 2, Duration: time.Hour, Share: 0.5},
		))
		h := rule.Handler(okHandler)
		for _, stage := range []struct {
			passes int
			reason ratelimit.Reason
			shown  [3]string
			wait   time.Duration
		}{
			{4, ratelimit.ReasonBlocked, [3]string{"4", "0", "300"}, 5 * time.Minute},
			{4, ratelimit.ReasonDemoted, [3]string{"2", "0", "60"}, time.Minute},
			{2, ratelimit.ReasonBanned, [3]string{"2", "0", "86400"}, 15 * time.Second},
		} {
			assert.Equal(t, stage.passes, tally(h, 10, as("alice"))[200])
			w := send(h, as("alice"))
			assert.Equal(t, stage.reason, reason(t, w))
			assert.Equal(t, stage.shown, shown(w))
			time.Sleep(stage.wait)
		}
		assert.Len(t, l.seen(ratelimit.EventPenalty), 3)
		assert.Equal(t, 3, l.logged("key=account:alice"))

		d, err := rule.Peek(t.Context(), alice)
		require.NoError(t, err)
		assert.Equal(t, 3, d.Strikes)
		assert.Equal(t, 24*time.Hour-15*time.Second, time.Until(d.BannedUntil))
		assert.Equal(t, 59*time.Minute-15*time.Second, time.Until(d.DemotedUntil))
		assert.Equal(t, 2, d.Limits[0].Used)
	})
}

func TestBanUnbanReset(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: newRemote()})
		rule := l.Rule("api", byAccount, ratelimit.Allow(ratelimit.PerMinute(2), ratelimit.PerDay(2)))
		h := rule.Handler(okHandler)
		tally(h, 2, as("bob"))
		send(h, as("alice"))

		require.NoError(t, rule.Ban(t.Context(), alice, ratelimit.Forever))
		require.NoError(t, rule.Ban(t.Context(), alice, time.Minute-time.Nanosecond))
		require.ErrorContains(t, rule.Ban(t.Context(), alice, 0), "zero or negative")
		require.ErrorContains(t, rule.Ban(t.Context(), alice, 3600), "3.6µs")
		assert.Len(t, l.seen(ratelimit.EventPenalty), 1)
		time.Sleep(23 * time.Hour)
		w := send(h, as("alice"))
		assert.Equal(t, ratelimit.ReasonBanned, reason(t, w))
		assert.Equal(t, [3]string{"2", "0", ""}, shown(w))

		require.NoError(t, rule.Unban(t.Context(), alice))
		assert.Equal(t, map[int]int{200: 1, 429: 2}, tally(h, 3, as("alice")), "usage stays")

		require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
		send(h, as("alice"))
		require.NoError(t, rule.Reset(t.Context(), alice))
		assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(h, 3, as("alice")))
		assert.Equal(t, 429, send(h, as("bob")).Code)
	})
}

func TestKeysStayTextInTheLog(t *testing.T) {
	l := newRig(ratelimit.Config{})
	require.NoError(t, l.Rule("api", byAccount, perMinute(1)).Ban(t.Context(), ratelimit.AccountKey("a\nlevel=ERROR"), time.Hour))
	assert.Equal(t, 1, l.logged("\n"))
}

func TestQuotaHandler(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: s, Outage: ratelimit.OutageAllow()}).Rule("api", byAccount, ratelimit.Tiers{
			Of: tierByName, Default: "alice",
			Policies: map[string]ratelimit.Policy{"alice": ratelimit.Allow(ratelimit.PerMinute(10), ratelimit.PerDay(99)), "staff": ratelimit.Unlimited()},
		})
		tally(rule.Handler(okHandler), 3, as("alice"))
		for _, h := range []http.Handler{rule.QuotaHandler(), rule.Handler(rule.QuotaHandler()), rule.QuotaHandler()} {
			w := send(h, as("alice"))
			assert.JSONEq(t, `{"rule": "api", "tier": "alice", "limit": 10, "remaining": 7, "reset": 946684878, "limits": [
				{"rate": "10/m", "used": 3, "limit": 10, "remaining": 7, "reset": 946684878},
				{"rate": "99/d", "used": 3, "limit": 99, "remaining": 96, "reset": 946771218}]}`, w.Body.String())
			assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		}
		assert.JSONEq(t, `{"rule": "api", "tier": "staff", "unlimited": true, "limits": []}`, send(rule.QuotaHandler(), as("staff")).Body.String())

		require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
		w := send(rule.QuotaHandler(), as("alice"))
		assert.Equal(t, 200, w.Code)
		assert.Contains(t, w.Body.String(), `"reason":"banned","retry_after":3600,"banned_until":946688418`)

		s.fail(errDown)
		assert.Equal(t, 503, send(rule.QuotaHandler(), as("bob")).Code, "there is no count to show")
	})
}
