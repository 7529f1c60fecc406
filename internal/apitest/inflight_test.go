package apitest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

const lease = 3 * time.Second

func inFlight(n int, more ...ratelimit.Limit) ratelimit.Policy {
	return ratelimit.Allow(append([]ratelimit.Limit{ratelimit.InFlight(n).Lease(lease)}, more...)...)
}

// An instance is one of several that share a store. Its link to the store can be broken.
type instance struct {
	*rig
	link *remote
	rule *ratelimit.Rule
}

func instances(n int, c ratelimit.Config, policy ratelimit.PolicySource) (all []instance) {
	shared := memstore.New()
	for range n {
		link := &remote{Store: shared}
		c.Store = link
		r := newRig(c)
		all = append(all, instance{r, link, r.Rule("streams", byAccount, policy)})
	}
	return all
}

// tryPermit asks for a permit for alice, which is released when the test ends.
func tryPermit(t *testing.T, rule *ratelimit.Rule) ratelimit.Decision {
	t.Helper()
	d, err := rule.TryAcquire(t.Context(), alice, 1)
	require.NoError(t, err)
	t.Cleanup(d.Release)
	return d
}

func isLost(d ratelimit.Decision) bool {
	select {
	case <-d.Lost():
		return true
	default:
		return false
	}
}

// A gauge counts what runs at once.
type gauge struct{ now, most, total atomic.Int64 }

func (g *gauge) enter() (leave func()) {
	g.total.Add(1)
	for n := g.now.Add(1); g.most.Load() < n; {
		g.most.CompareAndSwap(g.most.Load(), n)
	}
	return func() { g.now.Add(-1) }
}

func TestNeverMoreInFlightThanTheLimit(t *testing.T) {
	for _, delay := range []time.Duration{0, 10 * time.Second} {
		t.Run(fmt.Sprint("delay ", delay), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				fleet := instances(3, ratelimit.Config{}, inFlight(2))
				var running gauge
				statuses := atOnce(600, func(i int) (w *httptest.ResponseRecorder) {
					rng := rand.New(rand.NewPCG(uint64(i), 1))
					time.Sleep(time.Duration(rng.IntN(1_000_000)) * time.Millisecond)
					rule := fleet[i%3].rule
					if i%50 == 0 {
						changed := ratelimit.Allow(ratelimit.PerMinute(1000+i), ratelimit.InFlight(2).Lease(lease+time.Duration(i%4)*time.Second))
						assert.NoError(t, rule.SetPolicy(changed))
					}
					if delay > 0 {
						rule = rule.Delay(delay)
					}
					ctx, hangUp := context.WithTimeout(t.Context(), time.Duration(1+rng.IntN(20))*time.Second)
					defer hangUp()
					defer func() {
						if recover() != nil {
							w = &httptest.ResponseRecorder{Code: http.StatusInternalServerError}
						}
					}()
					return send(rule.Handler(serving(func(*http.Request) {
						defer running.enter()()
						time.Sleep([]time.Duration{0, time.Second, lease, 10 * lease}[rng.IntN(4)]) // even if the client has gone
						if rng.IntN(4) == 0 {
							panic("handler")
						}
					})), as("alice"), within(ctx))
				})
				assert.EqualValues(t, 2, running.most.Load())
				assert.Greater(t, running.total.Load(), int64(120))
				assert.Positive(t, statuses[500])
				assert.Positive(t, statuses[429])
				assert.Zero(t, used(t, fleet[0].rule.Cost(1), alice)[1])
			})
		})
	}
}

func TestRefusalInFlight(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := inFlight(1, ratelimit.PerMinute(10)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour})
		fleet := instances(2, ratelimit.Config{}, policy)
		first := tryPermit(t, fleet[0].rule)
		h := fleet[1].rule.Handler(okHandler)

		w := send(h, as("alice"))
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
		assert.Contains(t, w.Body.String(), string(ratelimit.ReasonInFlight))
		assert.Equal(t, []int{1, 1}, used(t, fleet[0].rule, alice), "it uses no rate quota")

		first.Release()
		first.Release()
		assert.Equal(t, 200, send(h, as("alice")).Code, "it is not cached, and earns no strike")
		assert.Equal(t, []int{0, 2}, used(t, fleet[0].rule, alice))
	})
}

func TestPermitIsReleasedUnderAPolicyWithoutTheLimit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, inFlight(1))[0].rule
		d := tryPermit(t, rule)
		require.NoError(t, rule.SetPolicy(ratelimit.Unlimited()))
		time.Sleep(10 * lease)
		synctest.Wait() // for the renewal that is due at this very moment
		require.NoError(t, rule.SetPolicy(inFlight(1)))
		assert.False(t, tryPermit(t, rule).Allowed)
		require.NoError(t, rule.SetPolicy(perMinute(5)))
		d.Release()
		require.NoError(t, rule.SetPolicy(inFlight(1)))
		assert.True(t, tryPermit(t, rule).Allowed)
	})
}

func TestHijackedConnectionKeepsItsPermit(t *testing.T) {
	rule := ratelimit.New(ratelimit.Config{}).Rule("sockets", byAccount, inFlight(1))
	conns, returned := make(chan net.Conn, 1), make(chan struct{}, 1)
	h := rule.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err); r.URL.Path == "/panic" {
			panic(http.ErrAbortHandler)
		}
		conns <- conn
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { returned <- struct{}{} }()
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	open := func(path string) net.Conn {
		client, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		_, err = io.WriteString(client, "GET "+path+" HTTP/1.1\r\nHost: x\r\nAccount: alice\r\n\r\n")
		require.NoError(t, err)
		<-returned
		return client
	}

	open("/")
	assert.Equal(t, []int{1}, used(t, rule, alice), "after the handler has returned")
	require.NoError(t, (<-conns).Close())
	assert.Equal(t, []int{0}, used(t, rule, alice))

	_, err := open("/panic").Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []int{0}, used(t, rule, alice))

	open("/")
	<-conns
	assert.Eventually(t, func() bool { runtime.GC(); return used(t, rule, alice)[0] == 0 }, time.Minute, time.Millisecond, "dropped without a Close")
}

func TestPermitsOfAnInstanceThatIsCutOff(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, inFlight(2))
		kept, lost := tryPermit(t, fleet[0].rule), tryPermit(t, fleet[0].rule)
		time.Sleep(10 * lease)
		fleet[0].link.fail(errDown)
		assert.False(t, tryPermit(t, fleet[1].rule).Allowed)
		time.Sleep(lease)
		other := tryPermit(t, fleet[1].rule)
		assert.True(t, other.Allowed, "the permits are back within a lease")

		fleet[0].link.fail(nil)
		time.Sleep(5 * lease)
		assert.Equal(t, []bool{false, true}, []bool{isLost(kept), isLost(lost)}, "the older takes the one free permit")
		assert.Len(t, fleet[0].seen(ratelimit.EventLeaseLost), 1)
		assert.Equal(t, []int{2}, used(t, fleet[1].rule, alice))

		other.Release()
		time.Sleep(lease)
		assert.Equal(t, []int{2}, used(t, fleet[1].rule, alice), "work that goes on counts again once there is room")
	})
}

func TestInFlightInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		mode     ratelimit.OutageMode
		admitted int // of 10, with 1 of 6 permits held from before
		lost     int
	}{
		"local":       {ratelimit.OutageLocal(1), 5, 0},
		"local share": {ratelimit.OutageLocal(2), 2, 0},
		"allow":       {ratelimit.OutageAllow(), 10, 5},
		"per address": {ratelimit.OutagePerIP(ratelimit.PerMinute(8)), 8, 3},
		"refuse":      {ratelimit.OutageRefuse(), 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				fleet := instances(2, ratelimit.Config{Outage: c.mode}, inFlight(6))
				tryPermit(t, fleet[0].rule)
				fleet[0].link.fail(errDown)
				var running gauge
				end := make(chan struct{})
				h := fleet[0].rule.Handler(serving(func(*http.Request) {
					defer running.enter()()
					<-end
				}))
				for range 10 {
					go send(h, as("alice"))
					synctest.Wait()
				}
				assert.EqualValues(t, c.admitted, running.now.Load())

				time.Sleep(3 * lease)
				fleet[0].link.fail(nil)
				time.Sleep(3 * lease)
				assert.Equal(t, []int{min(1+c.admitted, 6)}, used(t, fleet[1].rule, alice), "the store learns of them")
				assert.Len(t, fleet[0].seen(ratelimit.EventLeaseLost), c.lost)

				close(end)
				synctest.Wait()
				assert.Equal(t, []int{1}, used(t, fleet[1].rule, alice))
			})
		})
	}
}

func TestFailedReleaseIsTriedAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, ratelimit.Allow(ratelimit.InFlight(1).Lease(time.Hour)))
		d := tryPermit(t, fleet[0].rule)
		fleet[0].link.fail(errDown)
		d.Release()
		fleet[0].link.fail(nil)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []int{0}, used(t, fleet[1].rule, alice))
	})
}

// lostReplies carries out takes, and then fails them.
type lostReplies struct{ *remote }

func (s lostReplies) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.remote.Do(ctx, req)
	if req.Op == protocol.Take || req.Op == protocol.TakeAll {
		return store.Result{}, errors.Join(err, io.ErrUnexpectedEOF)
	}
	return res, err
}

func TestPermitWhoseReplyIsLost(t *testing.T) {
	for _, mode := range []ratelimit.OutageMode{ratelimit.OutageLocal(1), ratelimit.OutageAllow(), ratelimit.OutageRefuse()} {
		bubble(t, func(t *testing.T) {
			policy := ratelimit.Allow(ratelimit.InFlight(5).Lease(time.Hour), ratelimit.PerHour(1))
			other := instances(1, ratelimit.Config{}, policy)[0]
			rule := newRig(ratelimit.Config{Store: lostReplies{other.link}, Outage: mode}).Rule("streams", byAccount, policy)
			first, second := tryPermit(t, rule), tryPermit(t, rule)
			first.Release()
			second.Release()
			time.Sleep(10 * time.Second)
			assert.Zero(t, used(t, other.rule, alice)[0])
		})
	}
}

func TestRenewalsAreShared(t *testing.T) {
	bubble(t, func(t *testing.T) {
		before := runtime.NumGoroutine()
		one := instances(1, ratelimit.Config{}, inFlight(1000))[0]
		var held []ratelimit.Decision
		for i := range 10_000 {
			d, err := one.rule.TryAcquire(t.Context(), ratelimit.AccountKey(fmt.Sprint(i%10)), 1)
			require.NoError(t, err)
			require.True(t, d.Allowed)
			held = append(held, d)
			time.Sleep(100 * time.Microsecond)
		}
		one.link.calls.Store(0)
		time.Sleep(10 * lease)
		synctest.Wait()
		assert.InDelta(t, 10*30, one.link.calls.Load(), 10, "a call for each key in a third of a lease")
		assert.LessOrEqual(t, runtime.NumGoroutine(), before+2)

		for _, d := range held {
			require.False(t, isLost(d))
			d.Release()
		}
		one.link.calls.Store(0)
		time.Sleep(10 * lease)
		assert.Zero(t, one.link.calls.Load())
	})
}

func TestInFlightUnderAll(t *testing.T) {
	bubble(t, func(t *testing.T) {
		limiter := ratelimit.New(ratelimit.Config{Store: newRemote()})
		user := limiter.Rule("user", byAccount, inFlight(1))
		org := limiter.Rule("org", ratelimit.ByFunc("org", func(*http.Request) string { return "acme" }), inFlight(2, ratelimit.PerMinute(10)))
		h := ratelimit.All(user, org).Handler(serving(func(*http.Request) { time.Sleep(5 * lease) }))
		statuses := atOnce(6, func(i int) *httptest.ResponseRecorder {
			time.Sleep(time.Duration(i) * time.Millisecond)
			return send(h, as([]string{"alice", "alice", "bob", "carol", "carol", "bob"}[i]))
		})
		assert.Equal(t, map[int]int{200: 2, 429: 4}, statuses)
		assert.Equal(t, []int{0, 2}, used(t, org, ratelimit.CustomKey("org", "acme")))
		assert.Equal(t, []int{0}, used(t, user, ratelimit.AccountKey("carol")))
	})
}

func TestInFlightInTiersAndShadows(t *testing.T) {
	tiers := ratelimit.Tiers{
		Policies: map[string]ratelimit.Policy{"free": inFlight(1), "pro": inFlight(3)}, Default: "free",
		Of: func(context.Context, ratelimit.Key) (string, error) { return "pro", nil },
	}
	for name, c := range map[string]struct {
		policy            ratelimit.PolicySource
		shadow            bool
		admitted, noticed int
	}{
		"tier":        {policy: tiers, admitted: 3},
		"shadow rule": {policy: inFlight(2), shadow: true, admitted: 5, noticed: 3},
		"trial":       {policy: inFlight(4).Shadow(inFlight(1)), admitted: 4, noticed: 3},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				one := instances(1, ratelimit.Config{}, c.policy)[0]
				if c.shadow {
					one.rule = one.rule.Shadow()
				}
				h := one.rule.Handler(serving(func(*http.Request) { time.Sleep(5 * lease) }))
				for round := 1; round <= 2; round++ { // the second finds every permit free again
					assert.Equal(t, c.admitted, atOnce(5, func(i int) *httptest.ResponseRecorder {
						time.Sleep(time.Duration(i) * lease)
						return send(h, as("alice"))
					})[200])
					noticed := 0
					for _, e := range one.seen(ratelimit.EventDecision) {
						if e.Decision.Shadow && e.Decision.Reason == ratelimit.ReasonInFlight {
							noticed++
						}
					}
					assert.Equal(t, round*c.noticed, noticed)
				}
			})
		})
	}
}

func TestRuleMountedTwiceHoldsOnePermit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, inFlight(1, ratelimit.PerMinute(10)))[0].rule
		h := rule.Handler(rule.Cost(3).Handler(serving(func(*http.Request) {
			time.Sleep(3*lease + time.Millisecond) // A release at the moment of a renewal may need a second try.
			assert.Equal(t, []int{1, 3}, used(t, rule, alice))
		})))
		assert.Equal(t, 200, send(h, as("alice")).Code)
		assert.Equal(t, []int{0, 3}, used(t, rule, alice))
	})
}

func TestInFlightAsText(t *testing.T) {
	for text, want := range map[string]ratelimit.Limit{
		"5 in flight":             ratelimit.InFlight(5),
		"5 IN-FLIGHT":             ratelimit.InFlight(5),
		"10 in flight lease 3s":   ratelimit.InFlight(10).Lease(lease),
		"0 in flight lease 100ms": ratelimit.InFlight(0).Lease(100 * time.Millisecond),
	} {
		got, err := ratelimit.ParseLimit(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
		again, err := ratelimit.ParseLimit(got.String())
		require.NoError(t, err)
		assert.Equal(t, want, again)
	}
	for text, cause := range map[string]string{
		"20001 in flight": "20000", "5 in flight lease 5ms": "at least 100ms", "5 in flight lease soon": "lease", "1 in flight; 2 in flight": "in flight",
	} {
		_, err := ratelimit.ParsePolicy(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestUnderRefuseAPermitIsLostBeforeOthersGetIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{Outage: ratelimit.OutageRefuse()}, inFlight(1))
		d := tryPermit(t, fleet[0].rule)
		time.Sleep(10 * lease)
		fleet[0].link.freeze()
		time.Sleep(lease / 3)
		assert.False(t, isLost(d))
		<-d.Lost()
		assert.False(t, tryPermit(t, fleet[1].rule).Allowed)
	})
}

func TestCallInDoubtMakesNoRoomInFlight(t *testing.T) {
	bubble(t, func(t *testing.T) {
		fleet := instances(2, ratelimit.Config{}, inFlight(4))
		for _, i := range []int{1, 1, 0} {
			tryPermit(t, fleet[i].rule)
		}
		fleet[0].link.fail(io.ErrUnexpectedEOF)
		var allowed []bool
		for range 4 {
			allowed = append(allowed, tryPermit(t, fleet[0].rule).Allowed)
		}
		assert.Equal(t, []bool{true, false, false, false}, allowed)
	})
}

func TestAGroupWhoseReplyIsLostFreesItsPermit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		policy := ratelimit.Allow(ratelimit.InFlight(1))
		other := instances(1, ratelimit.Config{}, policy)[0]
		l := newRig(ratelimit.Config{Store: lostReplies{other.link}, Outage: ratelimit.OutageRefuse()})
		group := ratelimit.All(l.Rule("streams", byAccount, policy), l.Rule("rate", byAccount, perMinute(5)))
		assert.Equal(t, 503, send(group.Handler(okHandler), as("alice")).Code)
		assert.Equal(t, []int{1}, used(t, other.rule, alice))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{0}, used(t, other.rule, alice))
	})
}

func TestWorkBegunBeforeALimitInFlightIsNotCounted(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := instances(1, ratelimit.Config{}, perMinute(90))[0].rule
		tryPermit(t, rule)
		require.NoError(t, rule.SetPolicy(inFlight(1, ratelimit.PerMinute(90))))
		assert.Equal(t, []bool{true, false}, []bool{tryPermit(t, rule).Allowed, tryPermit(t, rule).Allowed})
	})
}
