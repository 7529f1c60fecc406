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
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

var (
	byOrg = ratelimit.ByFunc("org", func(r *http.Request) string { return r.Header.Get("Org") })
	acme  = ratelimit.CustomKey("org", "acme")
)

func ofAcme(r *http.Request) { r.Header.Set("Org", "acme") }

// eachStore runs f on memory, on a shared store that decides keys together, on
// one whose keys live apart, and in an outage.
func eachStore(t *testing.T, f func(t *testing.T, l *rig, down bool)) {
	for _, name := range []string{"memory", "together", "apart", "down"} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				s := newRemote()
				if s.intercept(slowly); name == "down" {
					s.fail(fault.NotApplied(errDown))
				}
				stores := map[string]store.Store{"together": s, "down": s, "apart": struct{ store.Store }{s}}
				f(t, newRig(ratelimit.Config{Store: stores[name]}), name == "down")
			})
		})
	}
}

var blockAtOnce = ratelimit.Penalty{Strikes: 1, Duration: time.Hour}

func TestASpentRuleDoesNotTouchTheOthers(t *testing.T) {
	for _, left := range []int{0, 1} {
		eachStore(t, func(t *testing.T, l *rig, _ bool) {
			user := l.Rule("user", byAccount, ratelimit.Allow(ratelimit.PerDay(5)).Penalize(time.Minute, blockAtOnce))
			h := ratelimit.All(user, l.Rule("org", byOrg, perMinute(1))).Handler(okHandler)
			tally(h, 1-left, as("bob"), ofAcme)
			counts := atOnce(10, func(int) *httptest.ResponseRecorder {
				w := send(h, as("alice"), ofAcme)
				if w.Code == 429 {
					assert.Equal(t, [3]string{"1", "0", "60"}, shown(w))
				}
				return w
			})
			assert.Equal(t, 10-left, counts[429])
			assert.Equal(t, []int{left}, used(t, user, alice))
			assert.Empty(t, l.seen(ratelimit.EventPenalty))
		})
	}
}

func TestAGroupWaitsForTheSlowestAndStrikesTheSpent(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, down bool) {
		second := ratelimit.Penalty{Strikes: 2, Duration: time.Hour}
		rule := func(name string, limit ratelimit.Limit) *ratelimit.Rule {
			return l.Rule(name, byAccount, ratelimit.Allow(limit).Penalize(time.Hour, second))
		}
		group := ratelimit.All(rule("minute", ratelimit.PerMinute(1)), rule("hour", ratelimit.PerHour(1)), rule("roomy", ratelimit.PerDay(9)))
		h := group.Handler(okHandler)
		assert.Equal(t, [3]string{"1", "0", ""}, shown(send(h, as("alice"))))
		assert.Equal(t, [3]string{"1", "0", "3600"}, shown(send(h, as("alice"))))

		d, err := group.Peek(t.Context(), alice, alice, alice)
		require.NoError(t, err)
		assert.Equal(t, ratelimit.ReasonLimit, d.Reason)
		assert.InDelta(t, time.Hour, d.RetryAfter, float64(time.Second))
		if !down {
			assert.Equal(t, [3]int{1, 1, 0}, [3]int{d.Rules[0].Strikes, d.Rules[1].Strikes, d.Rules[2].Strikes})
		}
		time.Sleep(d.RetryAfter)
		assert.Equal(t, 200, send(h, as("alice")).Code)
	})
}

func TestVariantsInAGroup(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		tokens, failures := l.Rule("tokens", byAccount, perMinute(100)), l.Rule("failures", byAccount, perMinute(5))
		org, trial := l.Rule("org", byOrg, perMinute(1)), l.Rule("trial", byAccount, perMinute(1)).Shadow()
		never := l.Rule("never", byAccount, perMinute(0)).Skip(func(r *http.Request) bool { return r.URL.Path != "/never" })
		group := ratelimit.All(tokens.Cost(30), failures.CountIf(is401), org.SkipAnonymous(), trial, never, l.Rule("free", byAccount, ratelimit.Unlimited()))
		h := tokens.Handler(group.Handler(serving(func(r *http.Request) {
			assert.NoError(t, tokens.Decision(r.Context()).Settle(r.Context(), 10))
		})))

		assert.Equal(t, map[int]int{200: 3}, tally(h, 3, as("alice")), "she has no organisation")
		assert.Equal(t, map[int]int{200: 1, 429: 2}, tally(h, 3, as("alice"), ofAcme))
		assert.Equal(t, 429, send(h, as("alice"), path("/never")).Code)
		assert.Equal(t, [3][]int{{40}, {0}, {1}}, [3][]int{used(t, tokens, alice), used(t, failures, alice), used(t, trial, alice)})
	})
}

func TestEachRuleOfAGroupHasItsOutageMode(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(3))
		org := a.rig.Rule("org", byOrg, perMinute(1))
		a.store.freeze()
		start := time.Now()
		assert.Equal(t, 503, send(ratelimit.All(a.Rule, org.OnOutage(ratelimit.OutageRefuse())).Handler(okHandler), as("alice"), ofAcme).Code)
		assert.Equal(t, 100*time.Millisecond, time.Since(start), "one timeout for all")
		a.cut()
		assert.Equal(t, map[int]int{200: 3, 429: 2}, tally(ratelimit.All(a.Rule, org.OnOutage(ratelimit.OutageAllow())).Handler(okHandler), 5, as("alice"), ofAcme))
	})
}

func TestAGroupWithoutHTTP(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		tokens := l.Rule("tokens", byAccount, perMinute(100))
		group := ratelimit.All(tokens.Cost(40), l.Rule("org", byOrg, perMinute(1)).SkipAnonymous())
		d, err := group.Take(t.Context(), alice, acme)
		require.NoError(t, err)
		require.True(t, d.Allowed)
		require.NoError(t, d.Rules[0].Settle(t.Context(), 15))

		d, err = group.Take(t.Context(), alice, acme)
		require.NoError(t, err)
		assert.Equal(t, [3]bool{false, true, false}, [3]bool{d.Allowed, d.Rules[0].Allowed, d.Rules[1].Allowed})
		require.NoError(t, d.Rules[0].Settle(t.Context(), 90), "there is nothing to settle")
		d, err = group.Take(t.Context(), alice, ratelimit.Key{})
		require.NoError(t, err)
		assert.True(t, d.Allowed)

		_, err = group.Take(t.Context(), alice)
		require.ErrorContains(t, err, "2 rules got 1 keys")
		_, err = group.Take(t.Context(), ratelimit.Key{}, acme)
		require.ErrorContains(t, err, `rule "tokens": the key is empty`)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = group.Take(ctx, alice, ratelimit.CustomKey("org", "other"))
		if err != nil {
			require.ErrorIs(t, err, context.Canceled)
			assert.Equal(t, []int{55}, used(t, tokens, alice))
		}
	})
}

func TestAGroupsQuota(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		user := l.Rule("user", byAccount, ratelimit.Allow(ratelimit.PerMonth(10)))
		group := ratelimit.All(user, l.Rule("org", byOrg, perMinute(1)).SkipAnonymous(), l.Rule("trial", byAccount, perMinute(1)).Shadow())
		require.NoError(t, user.Grant(t.Context(), alice, 5))
		send(group.Handler(okHandler), as("alice"), ofAcme)
		const own = `{"rule": "user", "limit": 15, "remaining": 14, "reset": 949363200,
			"limits": [{"rate": "10/month", "used": 1, "granted": 5, "limit": 15, "remaining": 14, "reset": 949363200}]}`
		assert.JSONEq(t, `{"rules": [`+own+`]}`, send(group.QuotaHandler(), as("alice")).Body.String())
		w := send(group.QuotaHandler(), as("alice"), ofAcme)
		assert.JSONEq(t, `{"rules": [`+own+`, {"rule": "org", "limit": 1, "remaining": 0, "reset": 946684878, "reason": "limit_exceeded", "retry_after": 60,
			"limits": [{"rate": "1/m", "used": 1, "limit": 1, "remaining": 0, "reset": 946684878}]}]}`, w.Body.String())
		assert.Equal(t, [3]string{"1", "0", ""}, shown(w))
	})
}

func TestHeadersOfOneRule(t *testing.T) {
	for name, combine := range map[string]func(a, b *ratelimit.Rule) http.Handler{
		"a group": func(a, b *ratelimit.Rule) http.Handler { return ratelimit.All(a, b).Handler(okHandler) },
		"nested":  func(a, b *ratelimit.Rule) http.Handler { return a.Handler(b.Handler(okHandler)) },
	} {
		l := newRig(ratelimit.Config{Headers: ratelimit.Headers{Expose: true}})
		h := combine(
			l.Rule("requests", byAccount, perMinute(60)).HeaderSuffix("Requests"),
			l.Rule("tokens", byAccount, perMinute(100)).Cost(70).HeaderSuffix("tokens").
				HeaderFunc(func(h http.Header, d ratelimit.Decision) { h.Set("Why", string(d.Reason)) }))
		for _, why := range []string{"", "limit_exceeded"} {
			header := send(h, as("alice")).Header()
			assert.Equal(t, []string{"59"}, header.Values("X-RateLimit-Remaining-Requests"), name)
			assert.Equal(t, []string{"30"}, header.Values("X-RateLimit-Remaining-Tokens"), name)
			assert.Equal(t, [2]string{"100", why}, [2]string{header.Get("X-RateLimit-Limit-Tokens"), header.Get("Why")}, name)
			assert.NotEmpty(t, header.Get("X-RateLimit-Reset-Requests"), name)
			assert.Len(t, header.Values("Access-Control-Expose-Headers"), 3, name)
		}
	}
}

func TestGroupWiringMistakes(t *testing.T) {
	l := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1)})
	rule := l.Rule("api", byAccount, perMinute(1))
	for want, mistake := range map[string]func(){
		"got 0":              func() { ratelimit.All() },
		"got 9":              func() { ratelimit.All(make([]*ratelimit.Rule, 9)...) },
		"rule 2 is nil":      func() { ratelimit.All(rule, nil) },
		"there twice":        func() { ratelimit.All(rule, rule.Cost(2)) },
		"FailedAuth":         func() { ratelimit.All(l.FailedAuth()) },
		"different limiters": func() { ratelimit.All(rule, ratelimit.New(ratelimit.Config{}).Rule("b", byAccount, perMinute(1))) },
		"needs one route":    func() { ratelimit.All(rule.PerRoute()).QuotaHandler() },
		`suffix "a b"`:       func() { rule.HeaderSuffix("a b") },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() { assert.Contains(t, recover(), want) }()
			mistake()
		})
	}
}

func TestAPassingChargeEarnsNoStrike(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: struct{ store.Store }{newRemote()}})
		user := l.Rule("user", byAccount, perMinute(1).Penalize(time.Minute, blockAtOnce))
		passing := take(t, user, 1)
		time.AfterFunc(5*time.Millisecond, func() { assert.NoError(t, passing.Refund(t.Context())) })
		d, err := ratelimit.All(user, l.Rule("org", byOrg, perMinute(5))).Take(t.Context(), alice, acme)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
		assert.Empty(t, l.seen(ratelimit.EventPenalty))
	})
}

func TestAFailedVerifierIsNotAnonymous(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", new(accounts).source(), perMinute(1)).SkipAnonymous()
	assert.Equal(t, map[int]int{200: 5}, tally(rule.Handler(okHandler), 5))
	assert.Equal(t, map[int]int{200: 1, 429: 4}, tally(rule.Handler(okHandler), 5, basic("broken", "x")))
	assert.Equal(t, 429, send(ratelimit.All(rule).Handler(okHandler), basic("broken", "x")).Code)
}

func TestAFloodAtASpentGroupDoesNotReachTheStore(t *testing.T) {
	for _, together := range []bool{true, false} {
		bubble(t, func(t *testing.T) {
			s := newRemote()
			l := newRig(ratelimit.Config{Store: map[bool]store.Store{true: s, false: struct{ store.Store }{s}}[together]})
			user, org := l.Rule("user", byAccount, perMinute(1)), l.Rule("org", byOrg, perMinute(1000)).HeaderSuffix("Org")
			h := ratelimit.All(user, org).Handler(okHandler)
			tally(h, 2, as("alice"), ofAcme)
			assert.Equal(t, 200, send(h, as("bob"), ofAcme).Code, "the refusal is not the organisation's")
			send(h, as("alice"), ofAcme)

			s.calls.Store(0)
			assert.Equal(t, map[int]int{429: 1000}, tally(h, 1000, as("alice"), ofAcme))
			w := send(h, as("alice"), ofAcme)
			assert.Equal(t, [3]string{"1", "0", "60"}, shown(w))
			assert.Equal(t, "1000", w.Header().Get("X-RateLimit-Limit-Org"))
			assert.Zero(t, s.calls.Load())

			require.NoError(t, user.Reset(t.Context(), alice))
			assert.Equal(t, 200, send(h, as("alice"), ofAcme).Code)
		})
	}
}

func TestAGroupThatLosesARaceKeepsNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: struct{ store.Store }{s}})
		user, org := l.Rule("user", byAccount, inFlight(1, ratelimit.PerMinute(2))), l.Rule("org", byOrg, perMinute(5))
		s.intercept(func(req store.Request) error {
			if req.Op == protocol.Take && req.Key.Rule == "org" {
				_, _ = s.Store.Do(t.Context(), store.Request{Op: protocol.Charge, Key: req.Key, Limits: req.Limits, Cost: 5})
			}
			return nil
		})
		d, err := ratelimit.All(user, org).TryAcquire(t.Context(), alice, acme)
		require.NoError(t, err)
		assert.False(t, d.Allowed)
		assert.Equal(t, []int{0, 0}, used(t, user, alice))
	})
}

func TestACachedGroupRefusalEndsWhenOneOfItsKeysIsCharged(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: newRemote()})
		user, org := l.Rule("user", byAccount, ratelimit.Allow(ratelimit.PerHour(3))), l.Rule("org", byOrg, perMinute(1))
		h := ratelimit.All(user.Cost(2), org).Handler(okHandler)
		send(org.Handler(okHandler), ofAcme)
		assert.Equal(t, "60", shown(send(h, as("alice"), ofAcme))[2])
		take(t, user, 1)
		take(t, user, 1)
		assert.Equal(t, "3600", shown(send(h, as("alice"), ofAcme))[2])
	})
}

func TestARefusedRequestLeavesNothingForTheNext(t *testing.T) {
	l := ratelimit.New(ratelimit.Config{})
	var contexts []context.Context
	byUser := l.Rule("user", ratelimit.ByAccount(func(r *http.Request) string {
		contexts = append(contexts, r.Context())
		return r.Header.Get("User")
	}), ratelimit.Allow(ratelimit.PerHour(1)))
	h := ratelimit.All(byUser, l.Rule("ip", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(100)))).Handler(okHandler)
	for i, user := range []string{"alice", "alice", "bob", "bob", "carol"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("User", user)
		h.ServeHTTP(w, r)
		assert.Equal(t, []int{http.StatusOK, http.StatusTooManyRequests}[i%2], w.Code)
	}
	for i, want := range []string{"alice", "", "bob", "", "carol"} {
		assert.Equal(t, want, byUser.Decision(contexts[i]).Key.Account(), "a context that is kept shows nobody else's decision")
	}
}
