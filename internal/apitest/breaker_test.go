package apitest

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/store"
)

// A sharedRule is one rule by account, on a store that the test can break.
type sharedRule struct {
	*ratelimit.Rule
	rig   *rig
	store *remote
}

func newSharedRule(c ratelimit.Config, policy ratelimit.PolicySource) sharedRule {
	s := newRemote()
	c.Store = s
	l := newRig(c)
	rule := l.Rule("api", byAccount, policy)
	return sharedRule{rule, l, s}
}

func (a sharedRule) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.Handler(okHandler).ServeHTTP(w, r)
}

// cut fails the store, and opens its breaker with requests from a bystander.
func (a sharedRule) cut() {
	a.store.fail(errDown)
	tally(a, 3, as("bystander"))
}

// mend brings the store back, and waits until the limiter has caught up.
func (a sharedRule) mend() {
	a.store.fail(nil)
	time.Sleep(time.Second)
}

func TestThreeFailuresInARowOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		for range 5 {
			a.store.fail(errDown)
			tally(a, 2)
			a.store.fail(nil)
			send(a)
		}
		assert.Zero(t, a.rig.logged("outage"), "a write clears the failures before it")
		a.cut()
		assert.Equal(t, 1, a.rig.logged("outage started"))
	})
}

func TestFailuresFromBeforeARecoveryDoNotCount(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.store.intercept(func(store.Request) error {
			time.Sleep(time.Minute)
			return errDown
		})
		for range 3 {
			go send(a)
		}
		synctest.Wait()
		a.cut()
		a.mend()
		time.Sleep(2 * time.Minute)
		assert.Equal(t, [2]int{1, 1}, [2]int{a.rig.logged("outage started"), a.rig.logged("outage ended")})
	})
}

func TestAnOperatorIsNotStoppedByTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.cut()
		require.ErrorIs(t, a.Ban(t.Context(), alice, time.Hour), errDown)
		a.store.fail(nil)
		require.NoError(t, a.Ban(t.Context(), alice, time.Hour))
		require.NoError(t, a.Unban(t.Context(), alice))
		require.NoError(t, a.Reset(t.Context(), alice))
	})
}

func TestAPermanentErrorIsNoOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		bucket := a.rig.Rule("bucket", byAccount, ratelimit.Allow(ratelimit.PerMinute(2).Burst(2)))
		a.store.intercept(func(req store.Request) error {
			if req.Key.Rule == "bucket" {
				return fmt.Errorf("no buckets here: %w", store.ErrNewerFormat)
			}
			return nil
		})
		assert.Equal(t, map[int]int{200: 2, 429: 8}, tally(bucket.Handler(okHandler), 10, as("alice")), "that rule gets the outage mode")
		require.ErrorIs(t, bucket.Ban(t.Context(), alice, time.Hour), store.ErrNewerFormat)

		d, err := a.Take(t.Context(), alice, 1)
		require.NoError(t, err)
		assert.False(t, d.Degraded)
		assert.Equal(t, [2]int{0, 1}, [2]int{a.rig.logged("outage"), a.rig.logged("no buckets here")})
	})
}

func TestALongRequestAsksTheStoreAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.store.fail(errDown)
		send(a.Handler(serving(func(r *http.Request) {
			a.store.fail(nil)
			for range 60 {
				time.Sleep(time.Minute)
				d, err := a.Take(r.Context(), alice, 1)
				require.NoError(t, err)
				assert.False(t, d.Degraded)
			}
		})))
	})
}

// silent is a store that never answers, and heeds its caller's context.
type silent struct{ *remote }

func (silent) Do(ctx context.Context, req store.Request) (store.Result, error) {
	select {
	case <-ctx.Done():
		return store.Result{}, ctx.Err()
	case <-time.After(req.Timeout):
		return store.Result{}, errDown
	}
}

func TestDeadlinesBelowTheTimeoutOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: silent{newRemote()}})
		h := http.TimeoutHandler(l.Rule("api", byAccount, perMinute(100)).Handler(okHandler), 80*time.Millisecond, "")
		counts := tally(h, 150)
		assert.LessOrEqual(t, counts[503], 5)
		assert.Equal(t, 100, counts[200])
		assert.Equal(t, 1, l.logged("outage started"))
		time.Sleep(2 * time.Hour) // for the probes to stop
	})
}

func TestClientsThatLeaveAHealthyStoreOpenNoBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.store.intercept(func(store.Request) error { time.Sleep(20 * time.Millisecond); return nil })
		assert.Equal(t, map[int]int{503: 20}, tally(http.TimeoutHandler(a, 5*time.Millisecond, ""), 20))
		time.Sleep(time.Second)
		assert.Zero(t, a.rig.logged("outage"))
	})
}

func TestAFailedCountAtTheAuthThrottleSparesTheRuleItsWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: s, FailedAuth: ratelimit.PerMinute(5)})
		source := ratelimit.ByAPIKey("X-API-Key", func(context.Context, string) (string, bool, error) { s.freeze(); return "", false, nil })
		start := time.Now()
		send(l.Rule("api", source, perMinute(5)).Handler(okHandler), apiKey("wrong"))
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}

func TestABusyStoreGivesNoFreshQuota(t *testing.T) {
	for name, c := range modes {
		bubble(t, func(t *testing.T) {
			a := newSharedRule(ratelimit.Config{Outage: c.mode}, perMinute(2))
			a.store.fail(fault.ErrBusy)
			if name == "allow" {
				assert.Equal(t, map[int]int{200: 5}, tally(a, 5))
			} else {
				assert.Equal(t, map[int]int{503: 5}, tally(a, 5), name)
				assert.Equal(t, ratelimit.ReasonContended, reason(t, send(a)), name)
			}
			assert.Zero(t, a.rig.logged("outage"))
		})
	}
}

func TestAWindowThatKeepsChangingIsWarnedOf(t *testing.T) {
	window := time.Hour
	a := newSharedRule(ratelimit.Config{}, ratelimit.PerKey{Default: perMinute(1), Of: func(context.Context, ratelimit.Key) (ratelimit.Policy, error) {
		window -= time.Second
		return ratelimit.Allow(ratelimit.PerDay(100), ratelimit.Per(5, window)), nil
	}})
	assert.Equal(t, map[int]int{200: 100, 429: 100}, tally(a, 200))
	assert.Equal(t, 1, a.rig.logged("too many windows"))
}

func TestAReadEndsAnOutageThatIsNoLongerProbed(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.cut()
		time.Sleep(10 * time.Minute)
		a.store.fail(nil)
		time.Sleep(time.Hour)
		used(t, a.Rule, alice)
		assert.Equal(t, []ratelimit.Node{{Name: "memory"}}, a.rig.Nodes())
	})
}
