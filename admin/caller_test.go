package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestCallerUnderEveryRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.api, alice, 3)
		d, err := in.reports.TryAcquire(t.Context(), alice, 3)
		require.NoError(t, err)
		defer d.Release()

		now := time.Now().Unix()
		want := fmt.Sprintf(`{"key": "account:alice", "similar": [], "quotas": [
			{"key": "account:alice", "rule": "api", "tier": "free", "reason": "blocked", "retry_at": %[1]d, "banned_until": %[1]d, "strikes": 1, "used_up": true,
				"limits": [{"rate": "2/m", "limit": 2, "used": 2, "remaining": 0, "reset": %[2]d}],
				"recent": {"admitted": 2, "units": 2, "refused": 1, "reason": "blocked"}},
			{"key": "account:alice", "rule": "reports",
				"limits": [{"rate": "5/month", "limit": 5, "used": 3, "remaining": 2, "reset": %d, "calendar": true},
					{"rate": "2 in flight", "limit": 2, "used": 1, "remaining": 1, "reset": %d, "in_flight": true}],
				"recent": {"admitted": 1, "units": 3, "refused": 0}}],
			"refusals": [{"key": "account:alice", "rule": "api", "tier": "free", "reason": "blocked", "retry_at": %[1]d, "banned_until": %[1]d, "strikes": 1,
				"limits": [{"rate": "2/m", "limit": 2, "used": 2, "remaining": 0, "reset": %[2]d}],
				"cost": 1, "last_at": %[5]d, "last_reason": "blocked"}]}`, now+3600, now+60, now+31*86400, unix(d.Limits[1].Reset), now)
		for range 2 { // Looking uses no quota.
			assert.JSONEq(t, want, send(in.handler, "GET /caller?key=alice", "").Body.String())
		}
		assert.True(t, in.caller("staff").Quotas[0].Unlimited)
	})
}

func TestKindsOfLimit(t *testing.T) {
	for text, want := range map[string][2]bool{ // in flight, calendar
		"5/s": {}, "5/d aligned": {}, "5/m burst 9": {}, "5/w fixed": {}, "5 in flight lease 3s": {true, false},
		"5/d in UTC": {false, true}, "5/w in Asia/Tokyo": {false, true}, "5/month from day 15": {false, true},
	} {
		limit, err := ratelimit.ParseLimit(text)
		require.NoError(t, err)
		u := newQuota(record{}, &ratelimit.Decision{Limits: []ratelimit.Usage{{Limit: limit}}}, nil).Limits[0]
		assert.Equal(t, want, [2]bool{u.InFlight, u.Calendar}, text)
	}
}

func TestWhatStaffType(t *testing.T) {
	in := newIndexed(t)
	for typed, key := range map[string]string{
		"alice@example.com":    "account:alice@example.com",
		"urn:user:7":           "account:urn:user:7",
		"account:192.0.2.1":    "account:192.0.2.1",
		"192.0.2.1":            "ip:192.0.2.1",
		"192.0.2.1:4711":       "ip:192.0.2.1",
		"::ffff:192.0.2.1":     "ip:192.0.2.1",
		"2001:DB8::1":          "ip:2001:db8::/64",
		"ip:2001:db8::1":       "ip:2001:db8::/64",
		"[2001:db8::1]:443":    "ip:2001:db8::/64",
		"[2001:db8::1]":        "ip:2001:db8::/64",
		"2001:db8::1/128":      "ip:2001:db8::/64",
		"ip:2001:db8::1/128":   "ip:2001:db8::/64",
		"2001:db8::/96":        "ip:2001:db8::/64",
		"192.0.2.1/32":         "ip:192.0.2.1",
		"2001:db8::/64":        "ip:2001:db8::/64",
		"custom.team:<script>": "custom.team:<script>",
		"=1+1":                 "account:=1+1",
	} {
		assert.Equal(t, key, in.caller(typed).Key)
		assert.Equal(t, key, in.caller(" "+typed+"\n").Key)
	}
}

func TestSimilarCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		address := in.limiter.IPKey(netip.MustParseAddr("192.0.2.1"))
		in.take(in.api, ratelimit.JoinKeys(address, ratelimit.CustomKey("user", "al@example.com")), 1)
		in.take(in.api, ratelimit.CustomKey("team", "Acme"), 1)
		joined := []string{"joined:ip=192.0.2.1&custom.user=al%40example.com"}
		assert.Equal(t, joined, in.caller("al@example.com").Similar)
		assert.Equal(t, joined, in.caller("192.0.2.1").Similar)
		assert.Equal(t, []string{"custom.team:Acme"}, in.caller("acme").Similar)
		assert.Empty(t, in.caller("idle").Similar)

		in.take(in.reports, ratelimit.CustomKey("team", "earlier"), 1)
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"custom.team:earlier"}, in.caller("earlier").Similar, "its usage is only in the store")
	})
}

func TestAnyKeyIsListedAndLiftedByItsText(t *testing.T) {
	for id, text := range map[string]string{
		"<script>alert(1)</script>": "account:<script>alert(1)</script>",
		"=1+1":                      "account:=1+1",
		`"q" & 日本 %41\`:             `account:"q" & 日本 %41\`,
		"bad\xff":                   `"account:bad\xff"`,
		"a\x00api\x00":              `"account:a\x00api\x00"`,
		"two\nlines":                `"account:two\nlines"`,
		"\u202eecila":               `"account:\u202eecila"`,
		"alice ":                    `"account:alice "`,
	} {
		synctest.Test(t, func(t *testing.T) {
			in, key := newIndexed(t), ratelimit.AccountKey(id)
			in.ban(key, time.Hour)
			require.Equal(t, []string{text + " api"}, in.listed())
			assert.NotContains(t, send(in.handler, "GET /bans", "").Body.String(), "<")
			assert.Len(t, in.bans("q="+url.QueryEscape(text)).Bans, 1, text)
			assert.NotZero(t, in.caller(text).Quotas[0].BannedUntil, text)

			body, err := json.Marshal(map[string]string{"key": text})
			require.NoError(t, err)
			in.post("unban", string(body))
			assert.False(t, in.isBanned(in.api, key), text)
		})
	}
}

func TestALookUpThatPanicsFailsOnlyItsRule(t *testing.T) {
	in := newIndexed(t)
	in.limiter.Rule("broken", ratelimit.ByIP(), ratelimit.PerKey{
		Default: ratelimit.Unlimited(),
		Of:      func(context.Context, ratelimit.Key) (ratelimit.Policy, error) { panic("no tenant") },
	})
	quotas := in.caller("alice").Quotas
	assert.Empty(t, quotas[0].Unchecked)
	assert.Equal(t, "panic: no tenant", quotas[1].Unchecked)
}

func TestAFailedLookUpIsNoted(t *testing.T) {
	for _, cacheFor := range []time.Duration{0, time.Minute} {
		in := newIndexed(t)
		in.limiter.Rule("billing", ratelimit.ByIP(), ratelimit.Tiers{
			Of:       func(context.Context, ratelimit.Key) (string, error) { return "", errDown },
			CacheFor: cacheFor,
			Default:  "free",
			Policies: map[string]ratelimit.Policy{"free": ratelimit.Allow(ratelimit.PerMinute(1))},
		})
		for range 2 {
			quotas := in.caller("alice").Quotas
			assert.Empty(t, quotas[0].LookupError)
			assert.Equal(t, "looking up the tier: it is down", quotas[1].LookupError)
		}
		assert.Contains(t, send(in.handler, "POST /grant", `{"key":"account:alice","rule":"billing","units":1}`).Body.String(), "could not be looked up")
	}
}

func TestThePagesOwnFailedLookUpIsNoRefusal(t *testing.T) {
	in := newIndexed(t)
	billing := in.limiter.Rule("billing", ratelimit.ByIP(), ratelimit.Tiers{
		Of: func(context.Context, ratelimit.Key) (string, error) { return "", errDown }, Default: "free",
		Policies: map[string]ratelimit.Policy{"free": ratelimit.Allow(ratelimit.PerHour(1)), "pro": ratelimit.Allow(ratelimit.PerHour(9))},
	})
	take := func() ratelimit.Reason {
		d, err := billing.Take(t.Context(), ratelimit.AccountKey("alice"), 1)
		require.NoError(t, err)
		return d.Reason
	}
	require.Empty(t, take())
	assert.Empty(t, in.caller("alice").Quotas[1].Reason, "their limit may be higher than the default")
	require.Equal(t, ratelimit.ReasonLookupFailed, take())
	assert.Equal(t, ratelimit.ReasonLookupFailed, in.caller("alice").Quotas[1].Reason)
}

func TestARangeIsNotTakenForACaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		assert.Contains(t, in.caller("2001:db8::/48").Warning, "ip:2001:db8::/64")

		earlier, err := ratelimit.ParseKey("ip:2001:db8::1/128")
		require.NoError(t, err)
		in.ban(earlier, time.Hour)
		synctest.Wait()
		assert.Equal(t, earlier.String(), in.caller(earlier.String()).Key, "a listed key is shown as it is")
	})
}

func TestSoftLimitsAndOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newInstance(t, nil, Config{})
		require.NoError(t, in.api.SetPolicy(ratelimit.Tiers{
			Of: func(context.Context, ratelimit.Key) (string, error) { return "", nil },
			Override: func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
				return map[ratelimit.Key]ratelimit.Policy{bob: ratelimit.Allow(ratelimit.PerMonth(2).Soft(9).Notify(0.8))}[key], nil
			},
			Default:  "free",
			Policies: map[string]ratelimit.Policy{"free": ratelimit.Allow(ratelimit.PerMonth(2).Soft(ratelimit.NoCap))},
		}))
		in.take(in.api, alice, 5)
		in.take(in.api, bob, 3)
		reset := time.Now().Unix() + 31*86400

		metered, capped := in.caller("alice").Quotas[0], in.caller("bob").Quotas[0]
		assert.Equal(t, []usage{{Rate: "2/month soft", Used: 5, Reset: reset, Calendar: true, Included: new(2), Overage: 3}}, metered.Limits)
		assert.Equal(t, []usage{{
			Rate: "2/month soft to 9 notify 80%", Limit: new(9), Used: 3, Remaining: new(6), Reset: reset, Calendar: true, Included: new(2), Overage: 1,
		}}, capped.Limits)
		assert.Equal(t, []bool{false, true}, []bool{metered.Override, capped.Override})
	})
}
