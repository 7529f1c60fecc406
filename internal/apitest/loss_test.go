package apitest

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest/volatile"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// A shaky is two instances on a store that has been saved after alice's first 10 units.
type shaky struct {
	*volatile.Store
	t      *testing.T
	a, b   instance
	backup volatile.Backup
}

func newShaky(t *testing.T, limits string) *shaky {
	fleet, s := instances(2, ratelimit.Config{}, plan(t, limits)), &shaky{Store: new(volatile.Store), t: t}
	s.a, s.b = fleet[0], fleet[1]
	s.a.link.instead, s.b.link.instead = s.Store, s.Store
	take(t, s.a.rule, 5)
	take(t, s.b.rule, 5)
	time.Sleep(time.Second)
	s.backup = s.Save()
	time.Sleep(time.Second)
	return s
}

var alicesRecord = protocol.Key{Rule: "streams", Kind: "account", ID: "alice"}

// stored returns what the store says of alice, to an instance that remembers nothing.
func (s *shaky) stored() ratelimit.Decision {
	d, err := newRig(ratelimit.Config{Store: s.Store}).Rule("streams", byAccount, plan(s.t, "100/month")).Peek(s.t.Context(), alice)
	require.NoError(s.t, err)
	return d
}

// eachLoss runs f for each way to lose alice's record.
func eachLoss(t *testing.T, limits string, f func(t *testing.T, s *shaky, lose func())) {
	for name, lose := range map[string]func(*shaky){
		"flush":    func(s *shaky) { s.Restart(nil) },
		"rollback": func(s *shaky) { s.Restart(s.backup) },
		"eviction": func(s *shaky) { s.Evict(alicesRecord) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				s := newShaky(t, limits)
				f(t, s, func() {
					time.Sleep(10 * time.Millisecond)
					lose(s)
					time.Sleep(10 * time.Millisecond)
				})
			})
		})
	}
}

func TestASpentMonthStaysSpent(t *testing.T) {
	eachLoss(t, "100/month; 1000/m; 100 in flight", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 90)
		lose()
		s.a.link.intercept(slowly) // so that all of these are charged to what the loss has left
		h := s.a.rule.Handler(okHandler)
		assert.Equal(t, map[int]int{429: 50}, atOnce(50, func(int) *httptest.ResponseRecorder { return send(h, as("alice")) }))
		time.Sleep(time.Minute)
		assert.Equal(t, 100, s.stored().Limits[0].Used)
		assert.Zero(t, used(t, s.a.rule, alice)[2], "permits")
		assert.Equal(t, 1, s.a.logged("lost data"))
		assert.Len(t, s.a.seen(ratelimit.EventDataLost), 1)
	})
}

func TestTheRequestThatFindsALossIsCountedOnce(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 40)
		lose()
		d := take(t, s.a.rule, 20)
		assert.Equal(t, 30, d.Remaining)
		require.NoError(t, d.Settle(t.Context(), 15))
		assert.Equal(t, 34, take(t, s.b.rule, 1).Remaining)
	})
}

func TestAGroupThatFindsALossChargesAllOrNone(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		other := s.a.Rule("other", byAccount, perMinute(10))
		take(t, s.a.rule, 90)
		lose()
		d, err := ratelimit.All(other, s.a.rule).Take(t.Context(), alice, alice)
		require.NoError(t, err)
		assert.False(t, d.Allowed)
		assert.Equal(t, []int{0}, used(t, other, alice))
	})
}

func TestAChargeFromBeforeALossCanBeSettled(t *testing.T) {
	for _, restoredFirst := range []bool{false, true} {
		for _, cost := range []int{10, 60} {
			eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
				d := take(t, s.a.rule, 40)
				lose()
				if restoredFirst {
					used(t, s.a.rule, alice)
				}
				require.NoError(t, d.Settle(t.Context(), cost))
				time.Sleep(time.Minute)
				assert.Equal(t, 10+cost, s.stored().Limits[0].Used)
				assert.Zero(t, s.a.seen(ratelimit.EventSettle)[0].Lapsed)
			})
		}
	}
}

func TestUsageFromAnOutageIsAddedToWhatIsRestored(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 30)
		used(t, s.b.rule, alice)
		cutOff([]instance{s.a, s.b})
		lose()
		require.Equal(t, 20, spread([]instance{s.a, s.b}, "alice", 20))
		for _, in := range []instance{s.a, s.b} {
			in.link.fail(nil)
			time.Sleep(time.Second)
		}
		assert.Equal(t, 60, s.stored().Limits[0].Used)
	})
}

// Each instance knows something that the other does not, and either may notice the loss first.
func TestRestoringUndoesNothingThatStaffHaveDone(t *testing.T) {
	ctx := context.Background()
	type state struct {
		used, limit int
		banned      bool
	}
	for name, c := range map[string]struct {
		change func(*ratelimit.Rule) error
		want   state
	}{
		"nothing":   {func(*ratelimit.Rule) error { return nil }, state{50, 220, true}},
		"reset":     {func(r *ratelimit.Rule) error { return r.Reset(ctx, alice) }, state{0, 200, false}},
		"unban":     {func(r *ratelimit.Rule) error { return r.Unban(ctx, alice) }, state{50, 220, false}},
		"revoke":    {func(r *ratelimit.Rule) error { return r.Revoke(ctx, alice, 15) }, state{50, 205, true}},
		"end boost": {func(r *ratelimit.Rule) error { return r.EndBoost(ctx, alice) }, state{50, 120, true}},
		"grant":     {func(r *ratelimit.Rule) error { return r.Grant(ctx, alice, 5) }, state{50, 225, true}},
	} {
		for _, order := range []string{"ab", "ba", "a, once b is gone", "b changes it after the loss"} {
			t.Run(name+", "+order, func(t *testing.T) {
				eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
					take(t, s.a.rule, 40)
					require.NoError(t, s.a.rule.Grant(ctx, alice, 20))
					require.NoError(t, s.a.rule.Boost(ctx, alice, 2, time.Hour))
					require.NoError(t, s.a.rule.Ban(ctx, alice, ratelimit.Forever))
					used(t, s.b.rule, alice)
					if order == "b changes it after the loss" {
						lose()
						lose = func() {}
					}
					require.NoError(t, c.change(s.b.rule))
					if order == "a, once b is gone" {
						s.b.link.fail(errDown)
						giveTraffic([]instance{s.a}, 13*time.Second)
					}
					lose()
					if order == "ba" {
						used(t, s.b.rule, alice)
					}
					used(t, s.a.rule, alice)
					time.Sleep(time.Minute)
					d := s.stored()
					assert.Equal(t, c.want, state{d.Limits[0].Used, d.Limit, d.Reason == ratelimit.ReasonBanned})
				})
			})
		}
	}
}

func TestRestoringUndoesNoRefund(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		d := take(t, s.b.rule, 90)
		used(t, s.a.rule, alice)
		require.NoError(t, d.Refund(t.Context()))
		lose()
		used(t, s.a.rule, alice)
		used(t, s.b.rule, alice)
		time.Sleep(time.Minute)
		assert.Equal(t, 10, s.stored().Limits[0].Used)
	})
}

func TestNothingIsRestoredAcrossTheEndOfAPeriod(t *testing.T) {
	eachLoss(t, "100/d in UTC", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 90)
		lose()
		cutOff([]instance{s.a, s.b})
		time.Sleep(24 * time.Hour)
		s.a.link.fail(nil)
		assert.Equal(t, 99, take(t, s.a.rule, 1).Remaining)
		time.Sleep(time.Minute)
		assert.Equal(t, []int{1}, used(t, s.a.rule, alice))
	})
}

func TestALossIsFoundWithNoRequestForWhatWasLost(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 90)
		lose()
		other := []instance{{rule: s.a.Rule("other", byAccount, perMinute(10))}}
		giveTraffic(other, 13*time.Second)
		assert.Equal(t, 100, s.stored().Limits[0].Used)
	})
}

// The snapshot may be newer than the instance's witness, and its later writes all for other keys.
func TestARestartIsALossIfItCostsEvenOneWrite(t *testing.T) {
	for _, losesWrite := range []bool{true, false} {
		for before := range 12 {
			bubble(t, func(t *testing.T) {
				s := newShaky(t, "100/month")
				serveOthers := func(seconds int) {
					for range 4 * seconds {
						_, err := s.a.rule.Take(t.Context(), ratelimit.AccountKey(time.Now().String()), 1)
						require.NoError(t, err)
						time.Sleep(250 * time.Millisecond)
					}
				}
				serveOthers(before)
				backup := s.Save()
				time.Sleep(10 * time.Millisecond)
				take(t, s.a.rule, 75)
				time.Sleep(10 * time.Millisecond)
				if !losesWrite {
					backup = s.Save()
				}
				s.Restart(backup)
				serveOthers(11)
				assert.Equal(t, 85, s.stored().Limits[0].Used, "after %d s", before)
				assert.Equal(t, losesWrite, s.a.logged("lost data") == 1, "after %d s", before)
			})
		}
	}
}

func TestACallerWhoWasSpentIsRefusedIfRestoringFails(t *testing.T) {
	eachLoss(t, "100/month", func(t *testing.T, s *shaky, lose func()) {
		take(t, s.a.rule, 90)
		lose()
		s.a.link.upkeepErr.Store(&errDown)
		assert.False(t, take(t, s.a.rule, 1).Allowed)
		s.a.link.fail(nil)
		time.Sleep(time.Minute)
		assert.False(t, take(t, s.a.rule, 1).Allowed)
		assert.False(t, s.stored().Allowed)
	})
}

// An older release keeps no history, and deletes a record that it has emptied. So may an operator.
func TestAChangeThatLeavesNoTraceIsNoLoss(t *testing.T) {
	for name, req := range map[string]store.Request{"reset": {Op: protocol.Reset}, "unban": {Op: protocol.Unban}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				s := newShaky(t, "100/month")
				require.NoError(t, s.a.rule.Ban(t.Context(), alice, time.Hour))
				time.Sleep(time.Second)
				req.Key = alicesRecord
				_, err := s.Do(t.Context(), req)
				require.NoError(t, err)
				assert.True(t, take(t, s.a.rule, 1).Allowed)
				giveTraffic([]instance{s.a, s.b}, time.Minute)
				assert.True(t, s.stored().Allowed)
				assert.Zero(t, s.a.logged("lost data")+s.b.logged("lost data"))
			})
		})
	}
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := new(volatile.Store)
		rule := ratelimit.New(ratelimit.Config{Store: s, Logger: slog.New(slog.DiscardHandler)}).Rule("api", byAccount, plan(t, "100/month"))
		take(t, rule, 100)
		time.Sleep(time.Second)
		before, long := heap(), string(make([]byte, 4000))
		for i := range 40_000 {
			_, err := rule.Take(t.Context(), ratelimit.AccountKey(long+strconv.Itoa(i)), 1)
			require.NoError(t, err)
		}
		s.Restart(nil)
		assert.Less(t, heap()-before, int64(100<<20), "of 160 MB in keys")
		assert.False(t, take(t, rule, 1).Allowed, "a heavy user is not forgotten")
	})
}

func TestAFullMemoryStoreSaysSo(t *testing.T) {
	l := newRig(ratelimit.Config{Store: memstore.New(memstore.MaxKeys(100))})
	h := l.Rule("api", byAccount, perMinute(10)).Handler(okHandler)
	for i := range 130 {
		send(h, as(strconv.Itoa(i)))
	}
	assert.Len(t, l.seen(ratelimit.EventEviction), 30)
	assert.Empty(t, l.seen(ratelimit.EventStoreError))
	assert.Equal(t, 1, l.logged("memory store is full"))
}
