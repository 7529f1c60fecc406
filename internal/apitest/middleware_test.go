package apitest

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestRefusal(t *testing.T) {
	bubble(t, func(t *testing.T) {
		h := ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(3))(okHandler)
		reset := strconv.FormatInt(time.Now().Unix()+61, 10)
		for i := range 3 {
			w := send(h)
			assert.Equal(t, [3]string{"3", strconv.Itoa(2 - i), ""}, shown(w))
			assert.Equal(t, reset, w.Header().Get("X-RateLimit-Reset"))
			time.Sleep(10 * time.Second)
		}
		time.Sleep(500 * time.Millisecond)

		w := send(h)
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, http.Header{
			"X-Ratelimit-Limit": {"3"}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {reset}, "Retry-After": {"30"},
			"Cache-Control": {"no-store"}, "Content-Type": {"application/json"},
		}, w.Header())
		assert.JSONEq(t, `{"error": "Too many requests.", "reason": "limit_exceeded", "retry_after": 30}`, w.Body.String())
	})
}

// The promise, through HTTP: no span of W holds more than N, and Retry-After
// is enough for the rules that the request reached.
func TestNoPatternBeatsTheLimit(t *testing.T) {
	for seed := range uint64(20) {
		bubble(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 3))
			n, window := 1+rng.IntN(400), time.Duration(200+rng.IntN(5000))*time.Millisecond
			l := newRig(ratelimit.Config{Store: newRemote()})
			inner := l.Rule("inner", byAccount, ratelimit.Allow(ratelimit.Per(n, window)))
			outer := l.Rule("outer", ratelimit.ByIP(), ratelimit.Allow(ratelimit.Per(2*n, 2*window)))
			h := outer.Handler(inner.Handler(okHandler))
			var admitted []time.Time
			for mustPass := 0; len(admitted) < 3*n+10; {
				l.events = nil
				w := send(h, as("alice"))
				reached := l.seen(ratelimit.EventDecision)
				for _, e := range reached[:min(mustPass, len(reached))] {
					require.True(t, e.Decision.Allowed, "seed %d: %s refused after Retry-After", seed, e.Decision.Rule)
				}
				if w.Code == 200 {
					if admitted = append(admitted, time.Now()); len(admitted) > n {
						require.GreaterOrEqual(t, time.Since(admitted[len(admitted)-1-n]), window, "seed %d", seed)
					}
				}
				pause := time.Duration(rng.Int64N(window.Milliseconds()/int64(n)+2)) * time.Millisecond
				if mustPass = 0; w.Code == 429 && rng.IntN(10) == 0 {
					mustPass = len(reached)
					seconds, err := strconv.Atoi(w.Header().Get("Retry-After"))
					require.NoError(t, err)
					pause = time.Duration(seconds) * time.Second
				}
				time.Sleep(pause)
			}
		})
	}
}

func TestRaceOverTwoLimiters(t *testing.T) {
	s := newRemote()
	var instances [2]http.Handler
	for i := range instances {
		instances[i] = ratelimit.New(ratelimit.Config{Store: s}).Rule("api", byAccount, perMinute(25)).Handler(okHandler)
	}
	assert.Equal(t, map[int]int{200: 25, 429: 175}, atOnce(200, func(i int) *httptest.ResponseRecorder { return send(instances[i%2], as("alice")) }))
}

func TestCost(t *testing.T) {
	bubble(t, func(t *testing.T) {
		h := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(10)).CostFunc(func(r *http.Request) int {
			cost, _ := strconv.Atoi(r.Header.Get("Cost"))
			return cost
		}).Handler(okHandler)
		costing := func(n int) *httptest.ResponseRecorder { return send(h, header("Cost", strconv.Itoa(n))) }

		assert.Equal(t, [3]string{"10", "2", ""}, shown(costing(8)))
		assert.Equal(t, [3]string{"10", "2", "60"}, shown(costing(5)))
		for _, cost := range []int{11, math.MaxInt} {
			w := costing(cost)
			assert.Equal(t, [3]string{"10", "2", ""}, shown(w))
			assert.JSONEq(t, `{"error": "This request costs more than the limit allows.", "reason": "cost_exceeds_limit", "retry_after": null}`, w.Body.String())
		}
		assert.Equal(t, []int{200, 200, 429}, []int{costing(0).Code, costing(math.MinInt).Code, costing(-1).Code}, "a cost below 1 counts as 1")
	})
}

func TestDoubleMount(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), perMinute(4))
	r := chi.NewRouter()
	r.Use(rule.Handler)
	r.Route("/sub", func(r chi.Router) {
		r.Use(rule.Handler)
		r.Get("/x", okHandler)
	})
	assert.Equal(t, map[int]int{200: 4, 429: 6}, tally(r, 10, path("/sub/x")))
}

func TestInnerCostIsTheTotal(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: newRemote()})
		rule, key := l.Rule("api", ratelimit.ByIP(), perMinute(25)), l.IPKey(netip.MustParseAddr("192.0.2.1"))
		h := rule.Handler(rule.Cost(10).Handler(rule.Cost(3).Handler(okHandler)))
		assert.Equal(t, [3]string{"25", "15", ""}, shown(send(h)))
		time.Sleep(10 * time.Second)
		assert.Equal(t, [3]string{"25", "5", ""}, shown(send(h)))
		for range 10 {
			assert.Equal(t, [3]string{"25", "5", "50"}, shown(send(h)))
		}
		assert.Equal(t, []int{20}, used(t, rule, key), "a rule that refuses charges nothing")
		assert.Contains(t, send(rule.Handler(rule.Cost(26).Handler(okHandler))).Body.String(), "cost_exceeds_limit")
	})
}

func TestNestedRulesShowOneLimit(t *testing.T) {
	for _, source := range []ratelimit.KeySource{ratelimit.ByIP(), byAccount} {
		for _, strictFirst := range []bool{true, false} {
			bubble(t, func(t *testing.T) {
				l := newRig(ratelimit.Config{})
				outer, inner := l.Rule("loose", source, perMinute(100)), l.Rule("strict", source, ratelimit.Allow(ratelimit.PerHour(1)))
				if strictFirst {
					outer, inner = inner, outer
				}
				h := outer.Handler(inner.Handler(okHandler))
				assert.Equal(t, [3]string{"1", "0", ""}, shown(send(h, as("alice"))))
				assert.Equal(t, [3]string{"1", "0", "3600"}, shown(send(h, as("alice"))))
			})
		}
	}
}

func TestFewestRequestsLeftCountsCost(t *testing.T) {
	l := newRig(ratelimit.Config{})
	h := l.Rule("tokens", byAccount, perMinute(1000)).Cost(400).Handler(l.Rule("requests", byAccount, perMinute(5)).Handler(okHandler))
	assert.Equal(t, [3]string{"1000", "600", ""}, shown(send(h)))
}

func TestInnerRefusalRefundsAccountsOnly(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		flood := l.Rule("flood", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(4)))
		api := l.Rule("api", byAccount, perMinute(10))
		h := flood.Handler(api.Handler(l.Rule("payments", byAccount, ratelimit.Allow(ratelimit.PerSecond(1))).Handler(okHandler)))

		assert.Equal(t, map[int]int{200: 1, 429: 2}, tally(h, 3, as("alice")))
		assert.Equal(t, []int{1}, used(t, api, alice))
		assert.Equal(t, []int{3}, used(t, flood, l.IPKey(netip.MustParseAddr("192.0.2.1"))))
		assert.Equal(t, [3]string{"4", "0", "3600"}, shown(send(h, as("alice"))), "the wait covers the address's last unit, which stands")
	})
}

func TestSkip(t *testing.T) {
	rule := newRig(ratelimit.Config{TrustedProxies: []string{"10.0.0.1"}}).Rule("api", ratelimit.ByIP(), perMinute(0))
	h := rule.SkipIPs("10.0.0.0/8", "2001:db8::1").Skip(func(r *http.Request) bool { return r.URL.Path == "/healthz" }).Handler(okHandler)
	assert.Equal(t, []int{200, 200, 200, 200, 429, 429},
		each(h, path("/healthz"), from("10.1.2.3:1"), from("[::ffff:10.1.2.3]:1"), from("[2001:db8::1]:1"), from("[2001:db8::2]:1"), header("X-Forwarded-For", "10.1.2.3")))
	assert.Equal(t, 429, send(h, from("10.0.0.1:1"), header("X-Forwarded-For", "198.51.100.1")).Code, "the client counts, not the proxy")
	assert.Equal(t, 429, send(h, from("10.0.0.1:1"), header("X-Forwarded-For", "unknown")).Code)
	assert.Equal(t, 429, send(rule.Handler(okHandler), path("/healthz")).Code, "the original is unchanged")
	assert.Empty(t, send(h, path("/healthz")).Header())
}

func TestOnRefused(t *testing.T) {
	answer := func(text string) func(http.ResponseWriter, *http.Request, ratelimit.Decision) {
		return func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
			http.Error(w, text+" "+d.Key.Account(), d.Status())
		}
	}
	rule := newRig(ratelimit.Config{OnRefused: answer("limiter")}).Rule("api", byAccount, perMinute(0))
	assert.Equal(t, "limiter alice\n", send(rule.Handler(okHandler), as("alice")).Body.String())
	w := send(rule.OnRefused(answer("rule")).Handler(okHandler), as("alice"))
	assert.Equal(t, "rule alice\n", w.Body.String())
	assert.Equal(t, 429, w.Code)
	assert.Equal(t, [3]string{"0", "0", ""}, shown(w))
}

func TestHandlersReadTheDecision(t *testing.T) {
	l := newRig(ratelimit.Config{})
	loose, strict, absent := l.Rule("loose", byAccount, perMinute(10)), l.Rule("strict", byAccount, perMinute(2)), l.Rule("absent", byAccount, perMinute(1))
	type key struct{}
	var ctx context.Context
	send(strict.Handler(loose.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.IsType(t, &httptest.ResponseRecorder{}, w, "the writer is not wrapped")
		ctx = r.Context()
	}))), as("alice"), within(context.WithValue(t.Context(), key{}, 7)))

	d, ok := ratelimit.DecisionFrom(ctx)
	require.True(t, ok)
	assert.Equal(t, "strict", d.Rule)
	assert.Equal(t, 1, d.Remaining)
	assert.Equal(t, 9, loose.Decision(ctx).Remaining)
	assert.Equal(t, ratelimit.Decision{Rule: "absent", Allowed: true}, absent.Decision(ctx))
	assert.Equal(t, "alice", ratelimit.AccountFrom(ctx))
	assert.Equal(t, 7, ctx.Value(key{}))
	_, ok = ratelimit.DecisionFrom(t.Context())
	assert.False(t, ok)
}

func TestShadow(t *testing.T) {
	l := newRig(ratelimit.Config{Headers: ratelimit.Headers{IETFDraft10: true, Expose: true}})
	rule := l.Rule("api", byAccount, perMinute(2).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour}))
	for range 4 {
		w := send(rule.Shadow().Handler(okHandler), as("alice"))
		assert.Equal(t, 200, w.Code)
		assert.Empty(t, w.Header())
	}
	var reasons []ratelimit.Reason
	for _, e := range l.seen(ratelimit.EventDecision) {
		assert.True(t, e.Decision.Shadow && e.Decision.Allowed)
		reasons = append(reasons, e.Decision.Reason)
	}
	assert.Equal(t, []ratelimit.Reason{"", "", ratelimit.ReasonBlocked, ratelimit.ReasonBlocked}, reasons)
	assert.Zero(t, l.logged("penalty"))
	assert.Equal(t, [3]string{"2", "1", ""}, shown(send(rule.Handler(rule.Shadow().Handler(okHandler)), as("alice"))), "the enforced rule is untouched")
}

func TestAllocations(t *testing.T) {
	h := ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(1_000_000))(okHandler)
	for addr, most := range map[string]float64{"192.0.2.1:1": 3, "[2001:db8::1]:1": 5} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = addr
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, r) }), most, addr)
	}
}

func TestAShadowRuleLengthensNoWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{})
		trial := l.Rule("trial", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1))).Shadow()
		h := trial.Handler(l.Rule("api", ratelimit.ByIP(), perMinute(1)).Handler(okHandler))
		send(h)
		assert.Equal(t, [3]string{"1", "0", "60"}, shown(send(h)))
	})
}
