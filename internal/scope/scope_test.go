package scope

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/auth"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// rules are those of one limiter, each with a limit of 100.
type rules struct {
	*Layer
	next *calltest.Fake
}

func newRules() rules {
	next := calltest.New()
	return rules{&Layer{Next: next, OnSettle: func(context.Context, *call.Member, *call.Member, int64) {}}, next}
}

func member(rule string, cost int64) *call.Member {
	m := calltest.Member("alice", cost, calltest.PerHour(100))
	m.Key.Rule = rule
	return m
}

func open(parent context.Context) *Entry {
	e := new(Entry)
	e.Open(parent, make([]Use, 1))
	return e
}

func (r rules) mount(parent context.Context, rule string, cost int64) *Entry {
	e := open(parent)
	own := &e.Use(0).Own
	own.First, own.Layer, own.Kept = *member(rule, cost), r.Layer, rule == "flood"
	e.Take(e.Use(0))
	return e
}

func (r rules) used(rule string) int64 { return r.next.Used(member(rule, 1))[0] }

func TestAHigherCostReplacesTheChargeInOneCall(t *testing.T) {
	r := newRules()
	r.mount(r.mount(r.mount(t.Context(), "api", 2), "api", 1), "api", 100)
	assert.Equal(t, []protocol.Op{protocol.Take, protocol.Take}, r.next.Ops())
	assert.EqualValues(t, 100, r.used("api"))
}

func TestARaiseThatNeverLeftStillRefunds(t *testing.T) {
	r := newRules()
	outer := r.mount(t.Context(), "api", 2)
	r.next.Before(func(req *protocol.Request) error {
		if req.Op == protocol.Take {
			return calltest.ErrDown
		}
		return nil
	})
	assert.True(t, r.mount(outer, "api", 5).Use(0).Asked().Refused())
	assert.Zero(t, r.used("api"))
}

func TestParallelMountsPayTheHighestCost(t *testing.T) {
	r := newRules()
	outer := r.mount(t.Context(), "api", 1)
	var wg sync.WaitGroup
	for cost := range int64(50) {
		wg.Go(func() { assert.False(t, r.mount(outer, "api", cost+1).Tightest().Member().Refused()) })
	}
	wg.Wait()
	assert.EqualValues(t, 50, r.used("api"))
	assert.NoError(t, outer.Use(0).Charge().Settle(outer, 7))
	assert.NoError(t, outer.Use(0).Charge().Settle(outer, 0))
	assert.EqualValues(t, 7, r.used("api"))
}

func TestTheLastRefusalRefunds(t *testing.T) {
	r := newRules()
	api := r.mount(r.mount(t.Context(), "flood", 1), "api", 1)
	first, second := r.mount(api, "export", 101), r.mount(api, "export", 101)
	assert.Empty(t, first.Refuse())
	assert.Equal(t, []*Charge{api.Use(0).Charge()}, second.Refuse())
	assert.Equal(t, [2]int64{1, 0}, [2]int64{r.used("flood"), r.used("api")})
}

func TestLimitersDoNotShareCharges(t *testing.T) {
	a, b := newRules(), newRules()
	inner := b.mount(a.mount(t.Context(), "api", 1), "api", 1)
	assert.EqualValues(t, 1, b.used("api"))
	assert.NotSame(t, inner.Find(a.Layer, "api"), inner.Find(b.Layer, "api"))
}

func TestVerificationsAreBounded(t *testing.T) {
	m, runs := open(t.Context()), 0
	verify := func(secret int) {
		m.Verify(auth.Credential{Secret: strconv.Itoa(secret)}, func() Verified { runs++; return Verified{} })
	}
	for i := range 1000 {
		verify(i)
		verify(i)
	}
	assert.Equal(t, 1000, runs)
	for i := range 1000 {
		verify(i)
	}
	assert.GreaterOrEqual(t, runs, 2000-maxVerified)
}

func TestAVerificationThatDidNotRunIsNotRemembered(t *testing.T) {
	m := open(t.Context())
	m.Verify(auth.Credential{}, func() Verified { return Verified{Barred: new(call.Member)} })
	assert.Panics(t, func() { m.Verify(auth.Credential{}, func() Verified { panic("verifier") }) })
	assert.Equal(t, "alice", m.Verify(auth.Credential{}, func() Verified { return Verified{Account: "alice"} }).Account)
}
