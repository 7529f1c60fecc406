package apitest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// A planDatabase takes a second to say which tier everyone has.
type planDatabase struct {
	calls atomic.Int64
	tier  atomic.Pointer[string] // nil while it is down
}

func (db *planDatabase) tiers(cacheFor time.Duration) ratelimit.Tiers {
	db.tier.Store(new("pro"))
	return ratelimit.Tiers{
		Of: func(ctx context.Context, _ ratelimit.Key) (string, error) {
			db.calls.Add(1)
			tier := db.tier.Load()
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return "", ctx.Err()
			}
			if tier == nil {
				return "", errDown
			}
			return *tier, nil
		},
		CacheFor: cacheFor, Default: "free",
		Policies: map[string]ratelimit.Policy{
			"free": ratelimit.Allow(ratelimit.PerDay(2)),
			"pro":  ratelimit.Allow(ratelimit.PerDay(1000)).Penalize(time.Minute, blockAtOnce),
		},
	}
}

func TestTiersAreCached(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, l := new(planDatabase), newRig(ratelimit.Config{})
		rule := l.Rule("api", byAccount, db.tiers(time.Minute))
		wave := func() map[int]int {
			return atOnce(50, func(int) *httptest.ResponseRecorder { return send(rule.Handler(okHandler), as("alice")) })
		}
		assert.Equal(t, map[int]int{200: 50}, wave())
		assert.Equal(t, map[int]int{200: 50}, wave())
		assert.EqualValues(t, 1, db.calls.Load())

		db.tier.Store(nil)
		time.Sleep(time.Hour)
		assert.Equal(t, map[int]int{200: 50}, wave(), "the last answer outlasts errors")
		assert.Equal(t, map[int]int{200: 50}, wave())
		assert.EqualValues(t, 2, db.calls.Load())
		assert.Len(t, l.seen(ratelimit.EventLookupError), 1)

		db.tier.Store(new("free"))
		l.Forget(alice)
		assert.Equal(t, map[int]int{429: 50}, wave())
	})
}

func TestForgettingOutdatesALookUpInFlight(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, l := new(planDatabase), newRig(ratelimit.Config{})
		rule := l.Rule("api", byAccount, db.tiers(time.Hour))
		go take(t, rule, 1)
		synctest.Wait()
		db.tier.Store(new("free"))
		l.Forget(alice)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "free", take(t, rule, 1).Tier)
	})
}

func TestAClientThatLeavesFailsNobodyElsesLookUp(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{}).Rule("api", byAccount, new(planDatabase).tiers(time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go send(rule.Handler(okHandler), as("alice"), within(ctx))
		synctest.Wait()
		assert.Equal(t, "pro", take(t, rule, 1).Tier)
	})
}

func TestAStandInAsksForAShortWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(planDatabase)
		rule := newRig(ratelimit.Config{Headers: ratelimit.Headers{IETFDraft10: true}}).Rule("api", byAccount, db.tiers(0))
		tally(rule.Handler(okHandler), 5, as("alice"))
		require.NoError(t, rule.SetPolicy(rule.Policy())) // It forgets the last tier, as a new instance has none.
		db.tier.Store(nil)
		for _, h := range []http.Handler{rule.Handler(okHandler), rule.Cost(10).Handler(okHandler), ratelimit.All(rule).Handler(okHandler)} {
			w := send(h, as("alice"))
			assert.Equal(t, [3]string{"2", "0", "10"}, shown(w))
			assert.Equal(t, `"api";r=0;t=10`, w.Header().Get("RateLimit"))
		}
		require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
		assert.Equal(t, "3599", shown(send(rule.Handler(okHandler), as("alice")))[2], "a ban is no guess")
	})
}

func TestOverride(t *testing.T) {
	bubble(t, func(t *testing.T) {
		tiers := new(planDatabase).tiers(time.Minute)
		tiers.Override = func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
			return map[string]ratelimit.Policy{"alice": perMinute(1), "staff": ratelimit.Unlimited(), "typo": perMinute(-1)}[key.Account()], nil
		}
		l := newRig(ratelimit.Config{})
		rule := l.Rule("api", byAccount, tiers)
		d := take(t, rule, 1)
		assert.Equal(t, [2]any{"pro", 1}, [2]any{d.Tier, d.Limit})
		assert.Equal(t, ratelimit.ReasonBlocked, take(t, rule, 1).Reason, "the tier's penalties stay")
		for account, limit := range map[string]string{"bob": "1000", "staff": "", "typo": "2"} {
			assert.Equal(t, limit, shown(send(rule.Handler(okHandler), as(account)))[0], account)
		}
		assert.ErrorContains(t, l.seen(ratelimit.EventLookupError)[0].Err, "override: limit -1/m")
	})
}
