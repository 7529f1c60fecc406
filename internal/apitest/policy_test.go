package apitest

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func tierByName(_ context.Context, key ratelimit.Key) (string, error) { return key.Account(), nil }

func TestTiers(t *testing.T) {
	s := newRemote()
	l := newRig(ratelimit.Config{Store: s})
	h := l.Rule("api", byAccount, ratelimit.Tiers{Of: tierByName, Default: "normal", Policies: map[string]ratelimit.Policy{
		"normal": perMinute(2), "vip": perMinute(5), "closed": perMinute(0), "staff": ratelimit.Unlimited(),
	}}).Handler(okHandler)

	w := send(h, as("staff"))
	assert.Equal(t, 200, w.Code)
	assert.Empty(t, w.Header())
	assert.Zero(t, s.calls.Load(), "unlimited costs no store call")

	assert.Equal(t, map[int]int{200: 5, 429: 1}, tally(h, 6, as("vip")))
	assert.Equal(t, map[int]int{429: 6}, tally(h, 6, as("closed")))
	assert.Equal(t, map[int]int{200: 2, 429: 4}, tally(h, 6), "anonymous")
	assert.Empty(t, l.seen(ratelimit.EventLookupError))
	assert.Equal(t, map[int]int{200: 2, 429: 4}, tally(h, 6, as("gold")))
	require.Len(t, l.seen(ratelimit.EventLookupError), 6)
	require.ErrorContains(t, l.seen(ratelimit.EventLookupError)[0].Err, `unknown tier "gold"`)
	assert.Equal(t, "vip", l.seen(ratelimit.EventDecision)[1].Decision.Tier)
}

func TestTierLookupDown(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var down error
		ban := ratelimit.Penalty{Strikes: 5, Duration: 24 * time.Hour}
		l := newRig(ratelimit.Config{})
		rule := l.Rule("api", byAccount, ratelimit.Tiers{
			Of: func(context.Context, ratelimit.Key) (string, error) { return "vip", down }, Default: "normal",
			Policies: map[string]ratelimit.Policy{
				"normal": perMinute(10).Penalize(time.Minute, ban),
				"vip":    ratelimit.Allow(ratelimit.PerMinute(100), ratelimit.PerDay(5000)).Penalize(time.Minute, ban),
			},
		})
		h := rule.Handler(okHandler)
		tally(h, 70, as("alice"))
		require.NoError(t, rule.SetPolicy(rule.Policy())) // It forgets the last tier, as a new instance has none.
		down = errDown
		for range 6 {
			time.Sleep(time.Minute)
			assert.Equal(t, map[int]int{200: 10, 429: 10}, tally(h, 20, as("alice")))
		}
		down = nil
		assert.Equal(t, 200, send(h, as("alice")).Code)
		assert.Equal(t, []int{11, 71}, used(t, rule, alice))
		assert.Equal(t, 6, l.logged("using the default policy"), "once a minute")
	})
}

func TestPerKey(t *testing.T) {
	l := newRig(ratelimit.Config{})
	h := l.Rule("api", byAccount, ratelimit.PerKey{Default: perMinute(1), Of: func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
		if key.Account() == "down" {
			return perMinute(9), errDown
		}
		return map[string]ratelimit.Policy{"big": perMinute(3), "bad": perMinute(-1)}[key.Account()], nil
	}}).Handler(okHandler)
	for account, passes := range map[string]int{"big": 3, "plain": 1, "bad": 1, "down": 1} {
		assert.Equal(t, passes, tally(h, 5, as(account))[200], account)
	}
	assert.Len(t, l.seen(ratelimit.EventLookupError), 10)
}

func TestSetPolicy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{Store: newRemote()}).Rule("api", byAccount, ratelimit.Allow(ratelimit.PerHour(10)))
		h := rule.Cost(1).Handler(okHandler)
		assert.Equal(t, 10, tally(h, 50)[200])
		require.NoError(t, rule.SetPolicy(ratelimit.Allow(ratelimit.PerHour(20))))
		assert.Equal(t, 10, tally(h, 15)[200], "at once, despite the refusal cache")
		require.NoError(t, rule.SetPolicy(ratelimit.Allow(ratelimit.PerHour(5))))
		require.EqualError(t, rule.SetPolicy(perMinute(-1)), `ratelimit: rule "api": limit -1/m: the count is negative`)
		assert.Equal(t, [3]string{"5", "0", "3600"}, shown(send(h)))
	})
}

func TestSetPolicyWhileServing(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(50))
	h := rule.Handler(okHandler)
	assert.Equal(t, 50, atOnce(200, func(i int) *httptest.ResponseRecorder {
		assert.NoError(t, rule.SetPolicy(ratelimit.Allow(ratelimit.PerMinute(50), ratelimit.PerHour(1000+i))))
		return send(h)
	})[200])
}

func TestOtherAlgorithms(t *testing.T) {
	bubble(t, func(t *testing.T) {
		throttle := func(l ratelimit.Limit) http.Handler { return ratelimit.Throttle(ratelimit.ByIP(), l)(okHandler) }
		daily := throttle(ratelimit.PerDay(1).Aligned())
		assert.Equal(t, "946771200", send(daily).Header().Get("X-RateLimit-Reset"), "midnight UTC")
		assert.Equal(t, [3]string{"1", "0", "86383"}, shown(send(daily)))

		bucket := throttle(ratelimit.PerMinute(6).Burst(3))
		assert.Equal(t, 3, tally(bucket, 5)[200])
		assert.Equal(t, [3]string{"3", "0", "10"}, shown(send(bucket)))

		fixed := throttle(ratelimit.PerMinute(2).Fixed())
		send(fixed)
		time.Sleep(59 * time.Second)
		assert.Equal(t, 1, tally(fixed, 3)[200])
		time.Sleep(time.Second)
		assert.Equal(t, 2, tally(fixed, 3)[200])
	})
}

func TestWiringMistakes(t *testing.T) {
	config := func(c ratelimit.Config) func() { return func() { ratelimit.New(c) } }
	rule := func() *ratelimit.Rule { return ratelimit.New(ratelimit.Config{}).Rule("api", byAccount, perMinute(1)) }
	policy := func(p ratelimit.PolicySource) func() {
		return func() { ratelimit.New(ratelimit.Config{}).Rule("api", byAccount, p) }
	}
	limits := func(l ...ratelimit.Limit) func() { return policy(ratelimit.Allow(l...)) }
	penalties := func(p ...ratelimit.Penalty) func() { return policy(perMinute(1).Penalize(time.Minute, p...)) }
	hour := ratelimit.Penalty{Strikes: 1, Duration: time.Hour}

	for want, mistake := range map[string]func(){
		`duplicate rule name "api"`: func() {
			l := ratelimit.New(ratelimit.Config{})
			l.Rule("api", byAccount, perMinute(1))
			l.Rule("api", byAccount, perMinute(2))
		},
		`rule name "a {b}"`:          func() { ratelimit.New(ratelimit.Config{}).Rule("a {b}", byAccount, perMinute(1)) },
		"has no key source":          func() { ratelimit.Throttle(ratelimit.KeySource{}, ratelimit.PerMinute(1)) },
		`rule "api": limit -1/m`:     limits(ratelimit.PerMinute(-1)),
		"window is zero":             limits(ratelimit.Limit{}),
		"60ns, is not whole":         limits(ratelimit.Per(1, 60)),
		"above ten years":            limits(ratelimit.Per(1, ratelimit.Forever)),
		"count is above":             limits(ratelimit.PerDay(math.MaxInt)),
		"burst is below 1":           limits(ratelimit.PerDay(1).Burst(0)),
		"burst is above 46296296":    limits(ratelimit.PerDay(1).Burst(1e9)),
		"1/m and 2/m have the same":  limits(ratelimit.PerMinute(1), ratelimit.PerMinute(2)),
		"has no limits":              limits(),
		"has 9 limits":               limits(make([]ratelimit.Limit, 9)...),
		"the policy is nil":          policy(nil),
		"the policy is empty":        policy(ratelimit.Policy{}),
		`default tier "gold"`:        policy(ratelimit.Tiers{Of: tierByName, Default: "gold", Policies: map[string]ratelimit.Policy{"vip": perMinute(1)}}),
		`tier "vip": limit -1/m`:     policy(ratelimit.Tiers{Of: tierByName, Default: "vip", Policies: map[string]ratelimit.Policy{"vip": perMinute(-1)}}),
		"Tiers.Of is nil":            policy(ratelimit.Tiers{}),
		"PerKey.Of is nil":           policy(ratelimit.PerKey{}),
		"has 0 penalties":            penalties(),
		"has 0 strikes":              penalties(ratelimit.Penalty{Duration: time.Hour}),
		"two penalties have 1":       penalties(hour, hour),
		"duration is zero":           penalties(ratelimit.Penalty{Strikes: 1}),
		"share is 50":                penalties(ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: 50}),
		"share is NaN":               penalties(ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: math.NaN()}),
		"period is zero":             policy(perMinute(1).Penalize(0, hour)),
		"unlimited policy cannot":    policy(ratelimit.Unlimited().Penalize(time.Minute, hour)),
		`"10.0.0/8" is neither`:      config(ratelimit.Config{TrustedProxies: []string{"10.0.0/8"}}),
		"every client choose":        config(ratelimit.Config{TrustedProxies: []string{"0.0.0.0/0"}}),
		"without TrustedProxies":     config(ratelimit.Config{ClientIPHeader: "X-Real-IP"}),
		"Forwarded is not supported": config(ratelimit.Config{ClientIPHeader: "forwarded", TrustedProxies: []string{"unix"}}),
		"IPv6Prefix is 129":          config(ratelimit.Config{IPv6Prefix: 129}),
		"Timeout is 100ns":           config(ratelimit.Config{Timeout: 100}),
		`"failed-auth": limit -1/m`:  config(ratelimit.Config{FailedAuth: ratelimit.PerMinute(-1)}),
		"are both set":               config(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1), NoFailedAuth: true}),
		"can never find an account": func() {
			ratelimit.New(ratelimit.Config{}).RequireAccount(ratelimit.FirstOf(ratelimit.ByIP()), okHandler)
		},
		"the cost is 0":               func() { rule().Cost(0) },
		`SkipIPs: "lan"`:              func() { rule().SkipIPs("lan") },
		"the handler is nil":          func() { rule().Handler(nil) },
		"needs one route":             func() { rule().PerRoute().QuotaHandler() },
		"needs a verifier":            func() { ratelimit.ByBasicAuth(nil) },
		`"API Key" is not a header`:   func() { ratelimit.ByAPIKey("API Key", new(accounts).forKey) },
		"FirstOf needs":               func() { ratelimit.FirstOf() },
		"key source 2 is empty":       func() { ratelimit.Join(byAccount, ratelimit.KeySource{}) },
		"instances is 0":              func() { ratelimit.OutageLocal(0) },
		"OutagePerIP: the policy has": func() { ratelimit.OutagePerIP() },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() { assert.Contains(t, recover(), want) }()
			mistake()
		})
	}
}

func TestAnOverrideHoldsWhenTheTierIsUnknown(t *testing.T) {
	for _, cacheFor := range []time.Duration{0, time.Minute} {
		l := newRig(ratelimit.Config{})
		h := l.Rule("api", byAccount, ratelimit.Tiers{
			Of:     func(context.Context, ratelimit.Key) (string, error) { return "", errDown },
			Anchor: func(context.Context, ratelimit.Key) (time.Time, error) { return time.Time{}, errDown },
			Override: func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
				return map[string]ratelimit.Policy{"acme": perMinute(0), "big": ratelimit.Allow(ratelimit.PerHour(5))}[key.Account()], nil
			},
			CacheFor: cacheFor, Default: "free", Policies: map[string]ratelimit.Policy{"free": perMinute(2)},
		}).Handler(okHandler)
		assert.Equal(t, map[int]int{429: 3}, tally(h, 3, as("acme")))
		assert.Equal(t, map[int]int{200: 5, 429: 1}, tally(h, 6, as("big")))
		assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(h, 3, as("alice")))
		assert.NotEmpty(t, l.seen(ratelimit.EventLookupError))
	}
}

func TestATrialHasTheCallersBillingAnchor(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		take(t, l.Rule("api", byAccount, ratelimit.Tiers{
			Of: func(context.Context, ratelimit.Key) (string, error) { return "", nil },
			Anchor: func(context.Context, ratelimit.Key) (time.Time, error) {
				return time.Date(1999, 5, 15, 0, 0, 0, 0, time.UTC), nil
			},
			Default: "free", Policies: map[string]ratelimit.Policy{"free": perMinute(5).Shadow(ratelimit.Allow(ratelimit.PerMonth(9)))},
		}), 1)
		assert.Equal(t, time.Date(2000, 1, 15, 0, 0, 0, 0, time.UTC), l.seen(ratelimit.EventDecision)[1].Decision.Reset.UTC())
	})
}
