package apitest

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// A sender sends n requests, and counts the statuses.
type sender func(h http.Handler, n int, edits ...edit) map[int]int

// eachWay runs f with a way to send requests in turn, and one to send them at once.
func eachWay(t *testing.T, f func(t *testing.T, sendAll sender)) {
	bubble(t, func(t *testing.T) { f(t, tally) })
	bubble(t, func(t *testing.T) {
		f(t, func(h http.Handler, n int, edits ...edit) map[int]int {
			return atOnce(n, func(int) *httptest.ResponseRecorder { return send(h, edits...) })
		})
	})
}

func slowly(store.Request) error {
	time.Sleep(time.Millisecond)
	return nil
}

func TestSubRequestsCostTheHighestInAll(t *testing.T) {
	eachWay(t, func(t *testing.T, sendAll sender) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.store.intercept(slowly)
		decided := func(r *http.Request) {
			d, ok := ratelimit.DecisionFrom(r.Context())
			assert.True(t, ok)
			assert.Equal(t, 90, d.Remaining)
		}
		send(a.Handler(serving(func(r *http.Request) {
			assert.Equal(t, map[int]int{200: 3}, sendAll(a.Cost(10).Handler(serving(decided)), 3, as("alice"), within(r.Context())))
			decided(r)
		})), as("alice"))
		assert.Equal(t, []int{10}, used(t, a.Rule, alice))
	})
}

func TestSubRequestsAreEachCountedByARuleThatTheParentDidNotPass(t *testing.T) {
	eachWay(t, func(t *testing.T, sendAll sender) {
		l := newRig(ratelimit.Config{})
		api, login := l.Rule("api", byAccount, perMinute(100)), l.Rule("login", byAccount, perMinute(3))
		send(api.Handler(serving(func(r *http.Request) {
			assert.Equal(t, map[int]int{200: 3, 429: 17}, sendAll(login.Handler(okHandler), 20, as("alice"), within(r.Context())))
		})), as("alice"))
		assert.Equal(t, []int{1}, used(t, api, alice), "the refused ones do not make the others free")
	})
}

func TestASubRequestFreesNothingThatAnotherWasServedOn(t *testing.T) {
	for name, second := range map[string]func(*ratelimit.Rule) http.Handler{
		"refused":     func(r *ratelimit.Rule) http.Handler { return r.Cost(101).Handler(okHandler) },
		"not counted": func(r *ratelimit.Rule) http.Handler { return r.Cost(10).CountIf(is401).Handler(okHandler) },
		"the quota":   (*ratelimit.Rule).QuotaHandler,
	} {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		send(a.Handler(serving(func(r *http.Request) {
			send(a.Cost(10).Handler(okHandler), as("alice"), within(r.Context()))
			send(second(a.Rule), as("alice"), within(r.Context()))
		})), as("alice"))
		assert.Equal(t, []int{10}, used(t, a.Rule, alice), name)
	}
}

func TestDetachedSubRequestsAreEachCounted(t *testing.T) {
	eachWay(t, func(t *testing.T, sendAll sender) {
		verifier := &accounts{takes: time.Millisecond}
		l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5), MaxVerifications: 1})
		rule := l.Rule("api", verifier.source(), perMinute(3))
		send(rule.Handler(serving(func(r *http.Request) {
			ctx := ratelimit.Detach(r.Context())
			assert.Equal(t, "alice", ratelimit.AccountFrom(ctx))
			assert.Equal(t, map[int]int{200: 2, 429: 18}, sendAll(rule.Handler(okHandler), 20, right, within(ctx)))
		})), right)
		assert.Equal(t, []int{3}, used(t, rule, alice))
		assert.EqualValues(t, 1, verifier.checks.Load())

		send(l.FailedAuth().Handler(serving(func(r *http.Request) {
			assert.Equal(t, map[int]int{401: 5, 429: 15}, sendAll(l.FailedAuth().Handler(status(401)), 20, within(ratelimit.Detach(r.Context()))))
		})))
	})
}

func TestSubRequestsShareAVerification(t *testing.T) {
	eachWay(t, func(t *testing.T, sendAll sender) {
		verifier, l := &accounts{takes: time.Millisecond}, newRig(ratelimit.Config{})
		sub := l.RequireAccount(verifier.source(), status(401))(okHandler)
		send(l.Rule("flood", ratelimit.ByIP(), perMinute(5)).Handler(serving(func(r *http.Request) {
			assert.Equal(t, map[int]int{200: 5}, sendAll(sub, 5, right, within(r.Context())))
			assert.EqualValues(t, 1, verifier.checks.Load())
			time.Sleep(time.Minute)
			send(sub, right, within(r.Context()))
			assert.EqualValues(t, 2, verifier.checks.Load(), "a long request notices a revoked credential")
		})))
	})
}

func TestContentionOnAHigherCostChargesNothing(t *testing.T) {
	s := newRemote()
	s.intercept(func(req store.Request) error {
		if req.Cost == 10 {
			return store.ErrContention
		}
		return nil
	})
	l := newRig(ratelimit.Config{Store: s})
	rule := l.Rule("api", byAccount, perMinute(100))
	h := rule.Cost(5).Handler(rule.Cost(10).Handler(okHandler))
	assert.Equal(t, []int{503, 503}, each(h, as("alice"), path("/")))
	assert.Equal(t, []int{0}, used(t, rule, alice))
	assert.Equal(t, []int{0}, used(t, rule, l.IPKey(netip.MustParseAddr("192.0.2.1"))))
}
