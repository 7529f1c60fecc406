package apitest

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

var modes = map[string]struct {
	mode ratelimit.OutageMode
	want []int // for alice three times and then bob, from one address, under 2/m
}{
	"local":   {ratelimit.OutageMode{}, []int{200, 200, 429, 200}},
	"divided": {ratelimit.OutageLocal(3), []int{200, 429, 429, 200}},
	"per IP":  {ratelimit.OutagePerIP(ratelimit.PerMinute(3)), []int{200, 200, 200, 429}},
	"allow":   {ratelimit.OutageAllow(), []int{200, 200, 200, 200}},
	"refuse":  {ratelimit.OutageRefuse(), []int{503, 503, 503, 503}},
}

func TestDownAtStart(t *testing.T) {
	for name, c := range modes {
		for _, perRule := range []bool{false, true} {
			bubble(t, func(t *testing.T) {
				s := newRemote()
				s.fail(errDown)
				config := ratelimit.Config{Store: s, Outage: c.mode}
				if perRule {
					config.Outage = ratelimit.OutageRefuse()
				}
				l := newRig(config)
				rule := l.Rule("api", byAccount, perMinute(2))
				if perRule {
					rule = rule.OnOutage(c.mode)
				}
				h := rule.Handler(okHandler)
				assert.Equal(t, c.want, each(h, as("alice"), as("alice"), as("alice"), as("bob")), name)
				assert.NotContains(t, send(h, as("alice")).Body.String(), "secret-host")
				assert.Equal(t, 429, send(rule.Cost(3).Handler(okHandler), as("carol")).Code, "%s: a cost above the limit", name)
				for _, e := range l.seen(ratelimit.EventDecision) {
					assert.True(t, e.Decision.Degraded && e.Err != nil, name)
				}

				s.fail(nil)
				if time.Sleep(300 * time.Millisecond); name == "divided" {
					assert.Equal(t, 429, send(h, as("alice")).Code, "the other instances may not have written their shares back")
					time.Sleep(2 * time.Second)
				}
				assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(h, 3, as("alice")), "%s: her calls were in doubt, and are not sent again", name)

				time.Sleep(time.Second)
				owed := map[string]int{"local": 1, "divided": 1}[name]
				assert.Equal(t, []int{owed}, used(t, rule, ratelimit.AccountKey("bob")), name)
			})
		}
	}
}

func TestKnownRefusalsOutlastTheStore(t *testing.T) {
	for name, c := range modes {
		for _, cache := range []time.Duration{0, -1} {
			bubble(t, func(t *testing.T) {
				s := newRemote()
				rule := newRig(ratelimit.Config{Store: s, Outage: c.mode, RefusalCache: cache}).Rule("api", byAccount, perMinute(2))
				h := rule.Handler(okHandler)
				tally(h, 3, as("refused"))
				tally(h, 2, as("exhausted"))
				require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))

				s.fail(errDown)
				time.Sleep(45 * time.Second)
				assert.Equal(t, [3]string{"2", "0", "15"}, shown(send(h, as("refused"))), name)
				assert.Equal(t, [3]string{"2", "0", "15"}, shown(send(rule.Cost(2).Handler(okHandler), as("exhausted"))), name)
				assert.Equal(t, [3]string{"2", "0", "3555"}, shown(send(h, as("alice"))), name)

				require.NoError(t, rule.SetPolicy(perMinute(1)))
				assert.Equal(t, 429, send(h, as("refused")).Code, "%s: a lower limit", name)
				require.NoError(t, rule.SetPolicy(perMinute(3)))
				assert.Equal(t, []int{c.want[0], 429}, each(h, as("exhausted"), as("alice")), "%s: a higher limit", name)
				require.NoError(t, rule.SetPolicy(perMinute(2)))
				time.Sleep(15 * time.Second)
				assert.Equal(t, c.want[0], send(h, as("refused")).Code, name)
			})
		}
	}
}

func TestDividedLimitFitsOneRequest(t *testing.T) {
	s := newRemote()
	s.fail(errDown)
	h := newRig(ratelimit.Config{Store: s, Outage: ratelimit.OutageLocal(4)}).Rule("api", byAccount, perMinute(10)).Cost(10).Handler(okHandler)
	assert.Equal(t, map[int]int{200: 1, 429: 1}, tally(h, 2))
}

func TestOutageIsLoggedTwice(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: s})
		h := l.Rule("api", byAccount, perMinute(1000)).Handler(okHandler)
		s.freeze()
		atOnce(100, func(int) *httptest.ResponseRecorder { return send(h) })
		require.Len(t, l.seen(ratelimit.EventStoreError), 100)
		assert.Equal(t, 100*time.Millisecond, l.seen(ratelimit.EventStoreError)[0].Latency)

		for range 10 { // longer than probing goes on unasked
			time.Sleep(30 * time.Second)
			start := time.Now()
			assert.Equal(t, 200, send(h).Code)
			assert.Zero(t, time.Since(start), "nobody waits once the breaker is open")
		}
		time.Sleep(time.Hour)
		tally(h, 5)
		assert.EqualValues(t, 101, s.calls.Load(), "after a long silence, one request finds out")

		s.fail(nil)
		time.Sleep(time.Second)
		assert.Equal(t, [3]int{1, 1, 2}, [3]int{l.logged("outage started"), l.logged("outage ended"), l.logged("\n")})
	})
}

func TestARequestWaitsOutOneDeadline(t *testing.T) {
	for _, credential := range []edit{right, wrong} {
		bubble(t, func(t *testing.T) {
			s := newRemote()
			s.freeze()
			l, source := newRig(ratelimit.Config{Store: s, FailedAuth: ratelimit.PerMinute(5)}), new(accounts).source()
			start := time.Now()
			assert.Equal(t, 200, send(l.Rule("outer", source, perMinute(5)).Handler(l.Rule("inner", source, perMinute(5)).Handler(okHandler)), credential).Code)
			assert.Equal(t, 100*time.Millisecond, time.Since(start))
		})
	}
}

// One failure frees a permit, and does not yet open the breaker.
func TestWaitingAtTheAuthThrottleCountsAsTheDeadline(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		s.freeze()
		l := newRig(ratelimit.Config{Store: s, FailedAuth: ratelimit.PerMinute(5), MaxVerifications: 1})
		h := l.Rule("api", new(accounts).source(), perMinute(20)).Handler(okHandler)
		start := time.Now()
		assert.Equal(t, map[int]int{200: 20}, atOnce(20, func(int) *httptest.ResponseRecorder { return send(h, right) }))
		assert.Equal(t, 100*time.Millisecond, time.Since(start))

		s.fail(nil)
		atOnce(20, func(int) *httptest.ResponseRecorder { return send(h, right) })
		assert.Len(t, l.seen(ratelimit.EventDecision), 40)
		for _, e := range l.seen(ratelimit.EventDecision)[20:] {
			assert.False(t, e.Decision.Degraded, "a failure before its wait does not keep a request from the store")
		}
	})
}

func TestOnlyAWriteEndsAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: s})
		rule := l.Rule("api", byAccount, perMinute(100))
		s.intercept(func(req store.Request) error {
			if req.Op == protocol.Peek {
				return nil
			}
			return errDown
		})
		for range 20 {
			send(rule.Handler(okHandler))
			used(t, rule, alice)
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, [2]int{1, 0}, [2]int{l.logged("outage started"), l.logged("outage ended")})
	})
}

func TestWhatIsNotAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		l := newRig(ratelimit.Config{Store: s})
		reached := 0
		h := l.Rule("api", byAccount, perMinute(2).Penalize(time.Minute, ratelimit.Penalty{Strikes: 2, Duration: time.Hour})).
			Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached++ }))

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, map[int]int{503: 50}, tally(h, 50, within(ctx)))
		assert.Zero(t, reached)
		assert.Empty(t, l.seen(ratelimit.EventStoreError))

		s.fail(store.ErrContention)
		assert.Equal(t, map[int]int{503: 10}, tally(h, 10))
		w := send(h)
		assert.Equal(t, ratelimit.ReasonContended, reason(t, w))
		assert.Equal(t, [3]string{"", "", "1"}, shown(w))

		s.fail(store.ErrNewerFormat)
		assert.Equal(t, map[int]int{200: 2, 429: 8}, tally(h, 10), "that key gets the outage mode")

		s.fail(nil)
		assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(h, 3))
		assert.Zero(t, l.logged("outage"))
	})
}

func TestAHangingKeyHoldsUpNoOther(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s, release := newRemote(), make(chan struct{})
		s.intercept(func(req store.Request) error {
			if req.Key.ID == "stuck" {
				<-release
			}
			return nil
		})
		h := newRig(ratelimit.Config{Store: s}).Rule("api", byAccount, perMinute(2)).Handler(okHandler)
		go send(h, as("stuck"))
		synctest.Wait()
		assert.Equal(t, 200, send(h, as("alice")).Code)
		close(release)
	})
}

func TestRefusalCache(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: s}).Rule("api", byAccount, ratelimit.Allow(ratelimit.Per(3, 2050*time.Millisecond)))
		one, two := rule.Handler(okHandler), rule.Cost(2).Handler(okHandler)
		assert.Equal(t, map[int]int{200: 1, 429: 99}, tally(two, 100))
		assert.EqualValues(t, 2, s.calls.Load())
		assert.Equal(t, 200, send(one).Code, "a smaller cost still fits")

		first := send(one)
		time.Sleep(99 * time.Millisecond)
		s.calls.Store(0)
		cached := send(one)
		assert.Zero(t, s.calls.Load())
		assert.Equal(t, [2]string{"3", "2"}, [2]string{shown(first)[2], shown(cached)[2]})
		assert.Equal(t, first.Header().Get("X-RateLimit-Reset"), cached.Header().Get("X-RateLimit-Reset"))
		time.Sleep(time.Millisecond)
		send(one)
		assert.EqualValues(t, 1, s.calls.Load())

		time.Sleep(1940 * time.Millisecond)
		assert.Equal(t, 429, send(one).Code)
		time.Sleep(10 * time.Millisecond)
		assert.Equal(t, 200, send(one).Code, "the cache never outlasts the wait")
	})
}

func TestRefusalCacheOff(t *testing.T) {
	s := newRemote()
	tally(newRig(ratelimit.Config{Store: s, RefusalCache: -1}).Rule("api", byAccount, perMinute(1)).Handler(okHandler), 10)
	assert.EqualValues(t, 10, s.calls.Load())
}

func TestRefusalCacheHidesNoStrike(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := perMinute(1).Penalize(time.Second, ratelimit.Penalty{Strikes: 3, Duration: time.Hour})
		h := newRig(ratelimit.Config{Store: newRemote(), RefusalCache: time.Minute}).Rule("api", byAccount, policy).Handler(okHandler)
		send(h)
		for _, want := range []ratelimit.Reason{ratelimit.ReasonLimit, ratelimit.ReasonLimit, ratelimit.ReasonBanned} {
			assert.Equal(t, want, reason(t, send(h)))
			time.Sleep(time.Second)
		}
	})
}

// slowReply delays the answer to a refusal, after the store has decided.
type slowReply struct{ *remote }

func (s slowReply) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.remote.Do(ctx, req)
	if req.Op == protocol.Take && !res.Allowed {
		time.Sleep(10 * time.Millisecond)
	}
	return res, err
}

func TestLateRefusalDoesNotUndoAReset(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{Store: slowReply{newRemote()}}).Rule("api", byAccount, perMinute(1))
		h := rule.Handler(okHandler)
		go tally(h, 2, as("alice"))
		synctest.Wait()
		require.NoError(t, rule.Reset(t.Context(), alice))
		time.Sleep(20 * time.Millisecond)
		assert.Equal(t, 200, send(h, as("alice")).Code)
	})
}

func TestFloodOfRefusalsSparesABan(t *testing.T) {
	s := newRemote()
	rule := ratelimit.New(ratelimit.Config{Store: s, Logger: slog.New(slog.DiscardHandler)}).Rule("api", byAccount, perMinute(1))
	require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
	for i := range 100_000 {
		_, err := rule.Take(t.Context(), ratelimit.AccountKey(strconv.Itoa(i)), 1)
		require.NoError(t, err)
	}
	s.fail(errDown)
	assert.Equal(t, 429, send(rule.Handler(okHandler), as("alice")).Code)
}

func TestRefusalCacheLosesNoRefund(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newRig(ratelimit.Config{Store: newRemote()})
		rule, key := l.Rule("api", ratelimit.ByIP(), perMinute(15)), l.IPKey(netip.MustParseAddr("192.0.2.1"))
		export := rule.Cost(10).Handler(okHandler)
		send(export)
		send(rule.Handler(serving(func(r *http.Request) {
			assert.Equal(t, 429, send(export).Code, "another request leaves its refusal in the cache")
			assert.Equal(t, 429, send(export, within(r.Context())).Code)
		})))
		assert.Equal(t, []int{10}, used(t, rule, key))
	})
}

func TestACheaperRequestWaitsLessInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(3))
		send(a, as("alice"))
		time.Sleep(20 * time.Second)
		tally(a, 2, as("alice"))
		require.Equal(t, [3]string{"3", "0", "60"}, shown(send(a.Cost(3).Handler(okHandler), as("alice"))))
		a.cut()
		assert.Equal(t, [3]string{"3", "0", "40"}, shown(send(a, as("alice"))))
		time.Sleep(40 * time.Second)
		assert.Equal(t, 200, send(a, as("alice")).Code)
	})
}

func TestLateRefusalDoesNotUndoABan(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: slowReply{s}}).Rule("api", byAccount, perMinute(1))
		h := rule.Handler(okHandler)
		go tally(h, 2, as("alice"))
		synctest.Wait()
		require.NoError(t, rule.Ban(t.Context(), alice, time.Hour))
		time.Sleep(2 * time.Minute)
		s.fail(errDown)
		assert.Equal(t, 429, send(h, as("alice")).Code)
	})
}

func TestInnerCostIsTheTotalInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{}, perMinute(100))
		a.cut()
		send(a.Cost(5).Handler(a.Cost(10).Handler(okHandler)), as("alice"))
		assert.Equal(t, []int{10}, used(t, a.Rule, alice))
	})
}

func TestAChangeThatFailsChangesNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		in := instances(1, ratelimit.Config{}, perMinute(2))[0]
		bob := ratelimit.AccountKey("bob")
		require.NoError(t, in.rule.Ban(t.Context(), bob, time.Hour))
		h := in.rule.Handler(okHandler)
		in.link.fail(fault.NotApplied(errDown))
		require.Equal(t, 2, tally(h, 3, as("alice"))[200])

		require.ErrorIs(t, in.rule.Reset(t.Context(), alice), store.ErrNotApplied)
		require.ErrorIs(t, in.rule.Unban(t.Context(), bob), store.ErrNotApplied)
		assert.Equal(t, []int{429, 429}, each(h, as("alice"), as("bob")))

		in.link.fail(nil)
		require.NoError(t, in.rule.Reset(t.Context(), alice))
		time.Sleep(5 * time.Second)
		assert.Equal(t, []int{0}, used(t, in.rule, alice), "usage from the outage does not follow the reset")
	})
}

func TestABurstIsDivided(t *testing.T) {
	bubble(t, func(t *testing.T) {
		a := newSharedRule(ratelimit.Config{Outage: ratelimit.OutageLocal(4)}, ratelimit.Allow(ratelimit.PerMinute(8).Burst(20)))
		a.cut()
		assert.Equal(t, 5, tally(a, 30, as("alice"))[200])
		time.Sleep(time.Minute)
		assert.Equal(t, 2, tally(a, 30, as("alice"))[200])
	})
}

func TestFlushWaitsForTheStore(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, perMinute(100))
		fleet[0].link.fail(fault.NotApplied(errDown))
		take(t, fleet[0].rule, 7)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, fleet[0].Flush(ctx), "lacks the usage of 1 keys")

		time.AfterFunc(time.Second, func() { fleet[0].link.fail(nil) })
		require.NoError(t, fleet[0].Flush(t.Context()))
		assert.Equal(t, []int{7}, used(t, fleet[1].rule, alice))
	})
}
