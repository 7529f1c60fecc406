package apitest

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// An api is a rule behind authentication behind the auth throttle.
type api struct {
	http.Handler
	*rig
	accounts
}

// eachAPI runs f for each way to put authentication behind the auth throttle.
func eachAPI(t *testing.T, f func(t *testing.T, open func(store.Store) *api)) {
	for name, build := range map[string]func(a *api) http.Handler{
		"verifier": func(a *api) http.Handler {
			source := a.source()
			return a.RequireAccount(source, status(401))(a.Rule("api", source, perMinute(1000)).Handler(okHandler))
		},
		"own authentication": func(a *api) http.Handler {
			inner := a.Rule("api", byAccount, perMinute(1000)).Handler(okHandler)
			return a.FailedAuth().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				user, password, _ := r.BasicAuth()
				if account, ok, _ := a.forPassword(r.Context(), user, password); ok {
					r.Header.Set("Account", account)
					inner.ServeHTTP(w, r)
				} else {
					w.WriteHeader(http.StatusUnauthorized)
				}
			}))
		},
		"both, and twice": func(a *api) http.Handler {
			source := a.source()
			return a.FailedAuth().Handler(a.FailedAuth().Handler(a.RequireAccount(source, status(401))(a.Rule("api", source, perMinute(1000)).Handler(okHandler))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				f(t, func(s store.Store) *api {
					a := &api{rig: newRig(ratelimit.Config{Store: s, FailedAuth: ratelimit.PerMinute(5), Outage: ratelimit.OutageAllow()})}
					a.takes = 10 * time.Millisecond
					a.Handler = build(a)
					return a
				})
			})
		})
	}
}

var right = basic("alice", "right")

// wrong and wrongKey are a new guess each time, since one that is repeated counts once.
func wrong(r *http.Request)    { r.SetBasicAuth("alice", rand.Text()) }
func wrongKey(r *http.Request) { r.Header.Set("X-API-Key", rand.Text()) }

func TestGuessing(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		down := newRemote()
		down.fail(errDown)
		for _, s := range []store.Store{nil, newRemote(), down} {
			a := open(s)
			assert.Equal(t, 200, send(a, right).Code)
			assert.Equal(t, []int{401, 401, 401, 401, 401, 429, 429, 429, 429}, each(a, wrong, wrong, wrong, wrong, wrong, wrong, wrong, wrong, right))
			assert.EqualValues(t, 1+5, a.checks.Load())

			time.Sleep(30 * time.Second)
			w := send(a, right)
			assert.Equal(t, send(a, wrong), w, "the same answer")
			assert.Equal(t, ratelimit.ReasonFailedAuth, reason(t, w))
			assert.Equal(t, [3]string{"5", "0", "30"}, shown(w))
			assert.Equal(t, 200, send(a, right, from("192.0.2.2:1")).Code)
			time.Sleep(30 * time.Second)
			assert.Equal(t, 200, send(a, right).Code)
		}
	})
}

func TestAuthThrottleHoldsOnAnotherInstance(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		s := newRemote()
		a, b := open(s), open(s)
		tally(a, 5, wrong)
		assert.Equal(t, []int{429, 429}, each(b, right, wrong))
		assert.Zero(t, b.checks.Load())

		require.NoError(t, a.FailedAuth().Reset(t.Context(), a.IPKey(netip.MustParseAddr("192.0.2.1"))))
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, 200, send(b, right).Code)
	})
}

func TestValidTrafficPassesTheAuthThrottleForFree(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		s := newRemote()
		a := open(s)
		send(a, right)
		s.calls.Store(0)
		assert.Equal(t, map[int]int{200: 200}, atOnce(200, func(int) *httptest.ResponseRecorder { return send(a, right) }))
		assert.EqualValues(t, 200, s.calls.Load())
	})
}

func TestParallelGuessesOvershootLittle(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		a := open(newRemote())
		counts := atOnce(10_000, func(i int) *httptest.ResponseRecorder { return send(a, basic("alice", strconv.Itoa(i))) })
		assert.LessOrEqual(t, a.checks.Load(), int64(5+7))
		assert.Equal(t, map[int]int{401: int(a.checks.Load()), 429: 10_000 - int(a.checks.Load())}, counts)
		assert.Equal(t, []int{counts[401]}, used(t, a.FailedAuth(), a.IPKey(netip.MustParseAddr("192.0.2.1"))), "every failure counts once")
	})
}

func TestAuthThrottlePermits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5), MaxVerifications: 1})
		slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })

		start, h := time.Now(), l.FailedAuth().Handler(l.Rule("api", byAccount, perMinute(100)).Handler(slow))
		atOnce(10, func(int) *httptest.ResponseRecorder { return send(h, as("alice")) })
		assert.Equal(t, time.Minute, time.Since(start), "a request gives up its permit once it has an account")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, map[int]int{200: 1, 503: 2}, atOnce(3, func(int) *httptest.ResponseRecorder { return send(l.FailedAuth().Handler(slow), within(ctx)) }))

		assert.Panics(t, func() {
			send(l.FailedAuth().Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("x") })))
		})
		assert.Equal(t, 200, send(l.FailedAuth().Handler(okHandler)).Code, "no permit was lost")
	})
}

func TestAuthThrottleCoversQuotaAndRules(t *testing.T) {
	a, l := new(accounts), newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(2)})
	rule := l.Rule("api", a.source(), perMinute(100))
	assert.Equal(t, []int{200, 200, 429, 429, 200}, each(rule.QuotaHandler(), wrong, apiKey("wrong"), wrong, right, path("/")))
	assert.Equal(t, []int{429, 200}, each(rule.Handler(okHandler), right, path("/")), "a request with no credential is not its business")
	assert.Equal(t, 200, send(rule.Shadow().Handler(okHandler), right).Code)
	assert.EqualValues(t, 2, a.checks.Load())
}

func TestAuthThrottleOptions(t *testing.T) {
	throttle := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(2)}).FailedAuth()
	assert.Equal(t, map[int]int{401: 5}, tally(throttle.Shadow().Handler(status(401)), 5))
	assert.Equal(t, map[int]int{403: 5}, tally(throttle.Handler(status(403)), 5))
	assert.Equal(t, map[int]int{403: 2, 429: 3}, tally(throttle.CountIf(func(s int) bool { return s == 403 }).Handler(status(403)), 5))
}

func TestProofCoversOneCredential(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		s := newRemote()
		a, b := open(s), open(s)
		require.Equal(t, 200, send(b, right).Code)
		tally(a, 5, wrong)
		assert.Equal(t, 429, send(b, wrong).Code, "the user's right password proves nothing about another")
		assert.EqualValues(t, 1, b.checks.Load())
	})
}

// throttled returns a rule behind an auth throttle of 5 a minute, whose API keys verify decides.
func throttled(c ratelimit.Config, verify func(ctx context.Context, apiKey string) bool) (*rig, http.Handler) {
	c.FailedAuth = ratelimit.PerMinute(5)
	l := newRig(c)
	source := ratelimit.ByAPIKey("X-API-Key", func(ctx context.Context, apiKey string) (string, bool, error) {
		return apiKey, verify(ctx, apiKey), nil
	})
	return l, l.RequireAccount(source, status(401))(okHandler)
}

func failures(t *testing.T, l *rig) int {
	t.Helper()
	return used(t, l.FailedAuth(), l.IPKey(netip.MustParseAddr("192.0.2.1")))[0]
}

func TestAFailureEndsAProof(t *testing.T) {
	s, valid, checks := newRemote(), true, 0
	_, a := throttled(ratelimit.Config{Store: s}, func(context.Context, string) bool { return false })
	_, b := throttled(ratelimit.Config{Store: s}, func(context.Context, string) bool { checks++; return valid })
	require.Equal(t, 200, send(b, apiKey("k")).Code)
	valid = false
	require.Equal(t, 401, send(b, apiKey("k")).Code)
	tally(a, 4, wrongKey)
	assert.Equal(t, 429, send(b, apiKey("k")).Code)
	assert.Equal(t, 2, checks)
}

func TestAGuessCountsAfterADisconnect(t *testing.T) {
	for _, s := range []store.Store{nil, newRemote()} {
		ctx, hangUp := context.WithCancel(t.Context())
		l, h := throttled(ratelimit.Config{Store: s}, func(context.Context, string) bool { hangUp(); return false })
		send(h, wrongKey, within(ctx))
		assert.Equal(t, 1, failures(t, l))
	}
}

func TestAuthThrottleForgetsIdleAddresses(t *testing.T) {
	h := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)}).FailedAuth().Handler(okHandler)
	before := heap()
	for i := range 20_000 {
		send(h, from(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}).String()))
	}
	assert.Less(t, heap()-before, int64(1<<20))
	runtime.KeepAlive(h)
}

func TestAPanickingObserverCostsNoPermit(t *testing.T) {
	for _, panicsOn := range []ratelimit.EventKind{ratelimit.EventDecision, ratelimit.EventStoreError} {
		bubble(t, func(t *testing.T) {
			s, panics := newRemote(), false
			l := ratelimit.New(ratelimit.Config{
				Store: s, FailedAuth: ratelimit.PerMinute(1), RefusalCache: -1, Logger: slog.New(slog.DiscardHandler),
				Observer: func(_ context.Context, e ratelimit.Event) {
					if panics && e.Kind == panicsOn {
						panic("observer")
					}
				},
			})
			for _, h := range []http.Handler{l.RequireAccount(new(accounts).source(), status(401))(okHandler), l.FailedAuth().Handler(status(401))} {
				send(h, wrong)
				s.fail(store.ErrNewerFormat)
				panics = true
				for range 20 {
					assert.Panics(t, func() { send(h, wrong) })
				}
				panics = false
				s.fail(nil)
				start := time.Now()
				assert.Equal(t, 429, send(h, wrong).Code)
				assert.Zero(t, time.Since(start))
			}
		})
	}
}

func TestContentionLosesNoFailure(t *testing.T) {
	eachAPI(t, func(t *testing.T, open func(store.Store) *api) {
		s := newRemote()
		s.intercept(func(req store.Request) error {
			if req.Op == protocol.Charge {
				return store.ErrContention
			}
			return nil
		})
		a := open(s)
		assert.Equal(t, map[int]int{401: 5, 429: 95}, tally(a, 100, wrong))
		s.fail(nil)
		time.Sleep(time.Second)
		assert.Equal(t, 5, failures(t, open(s).rig), "they reach the store in the end")
	})
}

func TestAuthThrottleOptionsAreHonouredOrWarnedOf(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(20)})
	assert.Equal(t, map[int]int{401: 4, 429: 2}, tally(l.FailedAuth().Cost(5).Handler(status(401)), 6))
	assert.Zero(t, l.logged("\n"))

	send(l.FailedAuth().PerRoute().Handler(okHandler))
	assert.Equal(t, 1, l.logged("PerRoute"))
	require.NoError(t, l.FailedAuth().SetPolicy(perMinute(5).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour})))
	send(l.FailedAuth().Handler(okHandler))
	assert.Equal(t, 1, l.logged("penalties of the FailedAuth rule"))
}

func TestValidTrafficIsNeverThrottled(t *testing.T) {
	for _, s := range []func() store.Store{func() store.Store { return nil }, func() store.Store { return newRemote() }} {
		bubble(t, func(t *testing.T) {
			_, h := throttled(ratelimit.Config{Store: s()}, func(context.Context, string) bool { time.Sleep(100 * time.Millisecond); return true })
			const perSecond = 160
			counts := atOnce(10*perSecond, func(i int) *httptest.ResponseRecorder {
				time.Sleep(time.Duration(i) * time.Second / perSecond)
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				start := time.Now()
				w := send(h, apiKey(strconv.Itoa(i%50)), within(ctx))
				if i > 2*perSecond {
					assert.Equal(t, 100*time.Millisecond, time.Since(start), "a proven credential does not queue")
				}
				return w
			})
			assert.Equal(t, map[int]int{200: 10 * perSecond}, counts)
		})
	}
}

func TestTheLineIsBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, h := throttled(ratelimit.Config{}, func(context.Context, string) bool { time.Sleep(time.Minute); return true })
		var refusedAtOnce atomic.Int64
		counts := atOnce(10_108, func(i int) *httptest.ResponseRecorder {
			start := time.Now()
			w := send(h, apiKey(strconv.Itoa(i)))
			if w.Code == 503 && time.Since(start) == 0 {
				refusedAtOnce.Add(1)
			} else if w.Code == 503 {
				assert.Equal(t, 5*time.Second, time.Since(start))
			}
			return w
		})
		assert.Equal(t, map[int]int{200: 8, 503: 10_100}, counts)
		assert.EqualValues(t, 100, refusedAtOnce.Load())
		events := l.seen(ratelimit.EventDecision)
		require.Len(t, events, 10_100)
		assert.Equal(t, ratelimit.ReasonContended, events[0].Decision.Reason)
	})
}

func TestExemptNetworks(t *testing.T) {
	l, h := throttled(ratelimit.Config{FailedAuthExempt: []string{"192.0.2.0/24"}}, func(context.Context, string) bool { return false })
	for _, h := range []http.Handler{h, l.FailedAuth().Handler(status(401))} {
		assert.Equal(t, map[int]int{401: 20}, tally(h, 20, wrongKey))
	}
	assert.Equal(t, map[int]int{401: 5, 429: 15}, tally(h, 20, wrongKey, from("198.51.100.1:1")))
}

func TestARepeatedWrongCredentialCountsOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, h := throttled(ratelimit.Config{Store: newRemote()}, func(_ context.Context, key string) bool { return key == "valid" })
		assert.Equal(t, map[int]int{401: 5, 429: 15}, tally(h, 20, apiKey("expired")))
		assert.Equal(t, ratelimit.ReasonFailedAuth, reason(t, send(h, apiKey("expired"))))
		assert.Equal(t, 200, send(h, apiKey("valid")).Code)
		assert.Equal(t, 1, failures(t, l))
		require.NoError(t, l.FailedAuth().Reset(t.Context(), l.IPKey(netip.MustParseAddr("192.0.2.1"))))
		assert.Equal(t, 401, send(h, apiKey("expired")).Code, "a reset covers it too")

		atOnce(50, func(int) *httptest.ResponseRecorder { return send(h, apiKey("revoked")) })
		assert.Equal(t, 2, failures(t, l))
		assert.Equal(t, []int{401, 401, 401, 429, 429}, each(h, apiKey("a"), apiKey("b"), apiKey("c"), apiKey("d"), apiKey("valid")), "guesses count as ever")

		time.Sleep(time.Minute)
		tally(l.FailedAuth().Handler(status(401)), 3)
		assert.Equal(t, 3, failures(t, l), "the application's own credential may be in the body, so each attempt counts")
	})
}

func TestFailedAuthTakesOnlyRates(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)})
	ofCaller := func(context.Context, ratelimit.Key) (ratelimit.Policy, error) { return inFlight(1), nil }
	for _, policies := range []ratelimit.PolicySource{
		inFlight(1),
		ratelimit.PerKey{Of: ofCaller, Default: inFlight(1)},
		ratelimit.Tiers{Of: tierByName, Default: "a", Policies: map[string]ratelimit.Policy{"a": perMinute(1), "b": inFlight(1)}},
	} {
		require.ErrorContains(t, l.FailedAuth().SetPolicy(policies), "has to be a rate")
	}

	require.NoError(t, l.FailedAuth().SetPolicy(ratelimit.PerKey{Of: ofCaller, Default: perMinute(3)}))
	assert.Equal(t, map[int]int{401: 3, 429: 47}, tally(l.FailedAuth().Handler(status(401)), 50), "the default applies")
	assert.NotEmpty(t, l.seen(ratelimit.EventLookupError))
}

func TestGuessingIsThrottledByDefault(t *testing.T) {
	a := new(accounts)
	h := ratelimit.Throttle(a.source(), ratelimit.PerMinute(5000))(okHandler)
	assert.Equal(t, map[int]int{200: 20, 429: 980}, tally(h, 1000, wrong))
	assert.Equal(t, ratelimit.ReasonFailedAuth, reason(t, send(h, right)))
	assert.EqualValues(t, 20, a.checks.Load())

	h = ratelimit.New(ratelimit.Config{NoFailedAuth: true}).RequireAccount(a.source(), status(401))(okHandler)
	assert.Equal(t, map[int]int{401: 100}, tally(h, 100, wrong))
}

func TestTheDefaultThrottleCostsValidTrafficOneCallAndOtherRulesNone(t *testing.T) {
	for name, edits := range map[string][]edit{"direct": {right}, "behind a balancer": {right, via("10.0.0.1", "198.51.100.1")}, "behind a CDN": {right, via("192.0.2.1", "198.51.100.1")}} {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: s})
		tally(l.Rule("site", ratelimit.ByIP(), perMinute(100)).Handler(okHandler), 50, edits...)
		assert.EqualValues(t, 50, s.calls.Swap(0), name)
		assert.Len(t, l.Rules(), 1, "nothing needs the throttle yet")

		api := l.Rule("api", new(accounts).source(), perMinute(100))
		assert.Len(t, l.Rules(), 3)
		tally(api.Handler(okHandler), 50, edits...)
		assert.EqualValues(t, 1+50, s.calls.Load(), name)
	}
}

// via is a request from a client behind a peer.
func via(peer, client string) edit {
	return func(r *http.Request) {
		r.RemoteAddr = peer + ":1"
		r.Header.Set("X-Forwarded-For", client)
	}
}

func TestBehindAnUnlistedBalancerAGuesserLocksOutNobodyElse(t *testing.T) {
	for name, c := range map[string]struct {
		trusted []string
		chain   string
	}{
		"one balancer":           {chain: "%s"},
		"two":                    {chain: "%s, 10.0.0.2"},
		"only the inner trusted": {chain: "%s, 10.0.0.2", trusted: []string{"10.0.0.1"}},
		"a forged start":         {chain: "198.51.100.2, %s"},
	} {
		a := new(accounts)
		h := newRig(ratelimit.Config{Store: newRemote(), TrustedProxies: c.trusted}).RequireAccount(a.source(), status(401))(okHandler)
		guesser, other := via("10.0.0.1", fmt.Sprintf(c.chain, "198.51.100.1")), via("10.0.0.1", fmt.Sprintf(c.chain, "198.51.100.2"))
		assert.Equal(t, map[int]int{401: 20, 429: 980}, tally(h, 1000, wrong, guesser), name)
		assert.Equal(t, 429, send(h, right, guesser).Code, name)
		assert.Equal(t, 200, send(h, right, other).Code, name)
	}
}

func TestMadeUpClientsDoNotLiftTheThrottle(t *testing.T) {
	for peer, guesses := range map[string]int{"192.0.2.1": 20, "10.0.0.1": 200} {
		bubble(t, func(t *testing.T) {
			a := &accounts{takes: 10 * time.Millisecond}
			h := newRig(ratelimit.Config{Store: newRemote()}).RequireAccount(a.source(), status(401))(okHandler)
			customer := via(peer, "203.0.113.1")
			require.Equal(t, 200, send(h, right, customer).Code)

			counts := atOnce(1000, func(i int) *httptest.ResponseRecorder {
				return send(h, wrong, via(peer, fmt.Sprintf("198.18.%d.%d", i/256, i%256)))
			})
			assert.GreaterOrEqual(t, counts[401], guesses, peer)
			assert.Less(t, counts[401], guesses+guesses*8/20, "%s overshoots by its permits at most", peer)
			assert.Equal(t, 429, send(h, right, via(peer, "203.0.113.2")).Code, "a guess that is right looks like any other")
			assert.Equal(t, 200, send(h, right, customer).Code, "a client goes on with the credential that it has proven")

			assert.Equal(t, map[int]int{429: 20}, tally(h, 20, wrong, customer))
			assert.Equal(t, 429, send(h, right, customer).Code, "which does not let others guess at it")
		})
	}
}

func TestACredentialThatALaterVerifierAcceptsIsNoFailure(t *testing.T) {
	accepting := func(prefix string) ratelimit.KeySource {
		return ratelimit.ByAPIKey("X-API-Key", func(_ context.Context, key string) (string, bool, error) {
			return key, strings.HasPrefix(key, prefix), nil
		})
	}
	s := newRemote()
	l := newRig(ratelimit.Config{Store: s})
	h := l.RequireAccount(ratelimit.FirstOf(accepting("key-"), accepting("token-")), status(401))(okHandler)
	for i := range 30 {
		assert.Equal(t, map[int]int{200: 30}, tally(h, 30, apiKey(fmt.Sprint("token-", i))))
	}
	assert.EqualValues(t, 30, s.calls.Load())
	assert.Equal(t, map[int]int{401: 20, 429: 10}, tally(h, 30, wrongKey))
}
