package apitest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// A manualClock moves only when it is told to.
type manualClock struct{ elapsed atomic.Int64 }

func (c *manualClock) now() time.Time {
	return time.Date(2019, 1, 31, 23, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

func (c *manualClock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }

func TestEverythingFollowsTheClock(t *testing.T) {
	for _, shared := range []bool{false, true} {
		clock, lookUps := new(manualClock), 0
		config := ratelimit.Config{Clock: clock.now, RefusalCache: time.Hour}
		if shared {
			config.Store = &remote{Store: memstore.New(memstore.Clock(clock.now))}
		}
		rule := newRig(config).Rule("api", byAccount, ratelimit.PerKey{
			Of: func(context.Context, ratelimit.Key) (ratelimit.Policy, error) {
				lookUps++
				return ratelimit.Policy{}, nil
			},
			CacheFor: time.Hour,
			Default:  ratelimit.Allow(ratelimit.PerMonth(2)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 2, Duration: 2 * time.Hour}),
		})
		assert.Equal(t, clock.now().Add(time.Hour), take(t, rule, 2).Reset.UTC())
		for _, step := range []struct {
			reason ratelimit.Reason
			then   time.Duration
		}{{ratelimit.ReasonLimit, time.Minute}, {ratelimit.ReasonBanned, time.Hour}, {ratelimit.ReasonBanned, time.Hour}, {"", 0}} {
			assert.Equal(t, step.reason, take(t, rule, 1).Reason)
			clock.advance(step.then)
		}
		assert.Equal(t, 3, lookUps)
	}
}

func TestAnOutageFollowsTheClock(t *testing.T) {
	clock := new(manualClock)
	s := &remote{Store: memstore.New(memstore.Clock(clock.now))}
	h := newRig(ratelimit.Config{Store: s, Clock: clock.now}).Rule("api", byAccount, perMinute(2)).Handler(okHandler)
	send(h)
	s.fail(errDown)
	assert.Equal(t, 1, tally(h, 3)[200])
	clock.advance(time.Minute)
	assert.Equal(t, 2, tally(h, 3)[200])
}

// traced counts its calls, and says that it adds no failures.
type traced struct{ *remote }

func (traced) InProcess(store.Store) bool { return true }

func TestAWrapperCanSayThatItIsInProcess(t *testing.T) {
	s := traced{newRemote()}
	tally(newRig(ratelimit.Config{Store: s}).Rule("api", byAccount, perMinute(1)).Handler(okHandler), 10)
	assert.EqualValues(t, 10, s.calls.Load(), "no refusal is cached")
}

func TestReplacingARuleKeepsWhatItHasCounted(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, inFlight(2, ratelimit.PerHour(4)))
		held := tryPermit(t, a.Rule)
		a.cut()
		take(t, a.Rule, 3)
		waiter := queue(t.Context(), a.Rule, 1)

		policy := inFlight(1, ratelimit.PerHour(6))
		rule, err := a.rig.ReplaceRule("api", byOrg, policy)
		require.NoError(t, err)
		assert.Equal(t, []*ratelimit.Rule{rule}, a.rig.Rules())
		assert.Zero(t, waiter()[0].at, "a waiter follows the new policy")
		assert.Equal(t, ratelimit.ReasonInFlight, tryPermit(t, rule).Reason)
		assert.Equal(t, 200, send(a, as("alice"), ofAcme).Code, "a handler from before has the new key")

		held.Release()
		a.mend()
		assert.Equal(t, []int{0, 5}, used(t, a.elsewhere(policy), alice))
		assert.Equal(t, []int{0, 1}, used(t, rule, acme))
	})
}

func TestARemovedRuleAdmitsEverything(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, inFlight(1, ratelimit.PerHour(5)))
		held := tryPermit(t, a.Cost(2))
		take(t, a.Rule, 4)
		waiter := queue(t.Context(), a.Rule, 1)

		require.NoError(t, a.rig.RemoveRule("api"))
		assert.Empty(t, a.rig.Rules())
		assert.Zero(t, waiter()[0].at)
		assert.Equal(t, map[int]int{200: 9}, tally(a, 9, as("alice")))
		require.ErrorContains(t, a.SetPolicy(perMinute(1)), "removed")
		require.NoError(t, held.Refund(t.Context()))

		time.Sleep(10 * lease)
		again := a.rig.Rule("api", byAccount, inFlight(1, ratelimit.PerHour(5)))
		assert.Equal(t, []int{1, 4}, used(t, again, alice))
		assert.Equal(t, 429, send(a, as("alice")).Code, "a handler from before is limited again")
	})
}

func TestMistakesInChangingRules(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1)})
	rule := l.Rule("api", byAccount, perMinute(1))
	replace := func(name string, key ratelimit.KeySource, policy ratelimit.Policy) error {
		_, err := l.ReplaceRule(name, key, policy)
		return err
	}
	for want, err := range map[string]error{
		"is not 1 to 48":     replace("a b", byAccount, perMinute(1)),
		"no key source":      replace("api", ratelimit.KeySource{}, perMinute(1)),
		"negative":           replace("api", byOrg, perMinute(-1)),
		"empty":              replace("new", byOrg, ratelimit.Policy{}),
		"cannot be replaced": replace("failed-auth", byAccount, perMinute(1)),
		"cannot be removed":  l.RemoveRule("failed-auth"),
		`no rule "new"`:      l.RemoveRule("new"),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, []int{200, 429, 200}, each(rule.Handler(okHandler), as("alice"), as("alice"), as("bob")), "nothing has changed")
}

func TestAClockThatWasNeverSetStillLimits(t *testing.T) {
	rate := ratelimit.PerMinute(2)
	for _, limit := range []ratelimit.Limit{rate, rate.Fixed(), rate.Aligned(), rate.Burst(2), ratelimit.PerMonth(2)} {
		rule := newRig(ratelimit.Config{Clock: func() time.Time { return time.Time{} }}).Rule("api", byAccount, ratelimit.Allow(limit))
		assert.Equal(t, map[int]int{200: 2, 429: 3}, tally(rule.Handler(okHandler), 5), limit)
	}
}
