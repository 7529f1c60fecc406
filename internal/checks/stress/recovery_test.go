package stress

import (
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/redisstore"
)

// These tests have several limiters on one real Redis, which they freeze or cut
// off. Unlike a simulated store, a frozen server carries out what it was sent when it thaws.

var (
	alice     = ratelimit.AccountKey("alice")
	byAccount = ratelimit.ByAccount(func(*http.Request) string { return "alice" })
)

// connect returns a limiter with a client of its own, which has a connection open.
func connect(t *testing.T, addr string, mode ratelimit.OutageMode) *ratelimit.Limiter {
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = client.Close() })
	l := ratelimit.New(ratelimit.Config{Store: redisstore.New(client), Outage: mode, Logger: slog.New(slog.DiscardHandler)})
	_, err := l.Rule("warm-up", byAccount, ratelimit.Allow(ratelimit.PerSecond(1))).Peek(t.Context(), alice) // which starts no call in the background
	require.NoError(t, err)
	return l
}

// assertStored waits until the store holds the given usage for alice under the rule "api".
func assertStored(t *testing.T, addr string, policy ratelimit.Policy, within time.Duration, want ...int) {
	rule := connect(t, addr, ratelimit.OutageRefuse()).Rule("api", byAccount, policy)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		d, err := rule.Peek(t.Context(), alice)
		require.NoError(c, err)
		var used []int
		for _, u := range d.Limits {
			used = append(used, u.Used)
		}
		assert.Equal(c, want, used)
	}, within, 20*time.Millisecond)
}

func TestRecoveryKeepsEachInstanceToItsShare(t *testing.T) {
	for name, c := range map[string]struct {
		limit   ratelimit.Limit
		callers int // on each instance; the calls that they have under way all land when Redis thaws
	}{
		"in flight":               {ratelimit.InFlight(9), 1},
		"in flight, many callers": {ratelimit.InFlight(9), 8},
		"a rate":                  {ratelimit.PerHour(9), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, policy := testserver.Redis(t), ratelimit.Allow(c.limit)
			var rules []*ratelimit.Rule
			for range 3 {
				rules = append(rules, connect(t, server.Addr, ratelimit.OutageLocal(3)).Rule("api", byAccount, policy))
			}

			server.Freeze()
			var mu sync.Mutex
			var admitted []ratelimit.Decision
			var wg sync.WaitGroup
			end := time.Now().Add(4500 * time.Millisecond)
			for i := range len(rules) * c.callers {
				wg.Go(func() {
					for time.Sleep(time.Duration(i%3) * 80 * time.Millisecond); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
						if d, _ := rules[i%3].TryAcquire(t.Context(), alice, 1); d.Allowed {
							mu.Lock()
							admitted = append(admitted, d)
							mu.Unlock()
						}
					}
				})
			}
			time.Sleep(1500 * time.Millisecond)
			server.Thaw()
			wg.Wait()

			assert.Len(t, admitted, 9)
			assertStored(t, server.Addr, policy, 5*time.Second, 9)
			for _, d := range admitted {
				select {
				case <-d.Lost():
					t.Error("a permit was lost")
				default:
				}
				d.Release()
			}
		})
	}
}

func TestASettlementOutlastsAFreeze(t *testing.T) {
	for name, c := range map[string]struct {
		breakerOpen bool
		cost        int
	}{"as the first call": {false, 900}, "with the breaker open": {true, 900}, "at a lower cost": {true, 10}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, policy := testserver.Redis(t), ratelimit.Allow(ratelimit.PerHour(1000))
			l := connect(t, server.Addr, ratelimit.OutageLocal(1))
			rule := l.Rule("api", byAccount, policy)
			d, err := rule.Take(t.Context(), alice, 100)
			require.NoError(t, err)

			server.Freeze()
			for i := 0; c.breakerOpen && i < 3; i++ {
				_, _ = rule.Peek(t.Context(), alice)
			}
			require.NoError(t, d.Settle(t.Context(), c.cost))
			_, err = rule.Charge(t.Context(), alice, 5)
			require.NoError(t, err)
			server.Thaw()
			assertStored(t, server.Addr, policy, 5*time.Second, c.cost+5)
		})
	}
}

func TestWaitersOutlastAFreeze(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	var rules []*ratelimit.Rule
	for range 3 {
		rule := connect(t, server.Addr, ratelimit.OutageRefuse()).Rule("api", byAccount, ratelimit.Allow(ratelimit.PerSecond(100)))
		rules = append(rules, rule.Delay(10*time.Second))
	}
	_, err := rules[0].Take(t.Context(), alice, 100)
	require.NoError(t, err)

	var served atomic.Int64
	var wg sync.WaitGroup
	for i := range 9 {
		wg.Go(func() {
			if _, err := rules[i%3].Wait(t.Context(), alice, 1); assert.NoError(t, err) {
				served.Add(1)
			}
		})
	}
	time.Sleep(100 * time.Millisecond)
	server.Freeze()
	time.Sleep(3 * time.Second)
	assert.Zero(t, served.Load())
	server.Thaw()
	wg.Wait()
}

func TestAGroupWhoseReplyIsLost(t *testing.T) {
	t.Parallel()
	server, policy := testserver.Redis(t), ratelimit.Allow(ratelimit.InFlight(1), ratelimit.PerHour(5))
	proxy := testserver.NewProxy(t, server.Addr)
	l := connect(t, proxy.Addr, ratelimit.OutageRefuse())
	group := ratelimit.All(l.Rule("api", byAccount, policy), l.Rule("other", byAccount, ratelimit.Allow(ratelimit.PerHour(5))))

	proxy.LoseReplyTo("other", testserver.Swallow)
	d, err := group.TryAcquire(t.Context(), alice, alice)
	require.NoError(t, err)
	assert.False(t, d.Allowed)
	assertStored(t, server.Addr, policy, 10*time.Second, 0, 1) // long before the lease of 30 s ends
}

// Redis has the real time, so a short aligned window plays the part of the day.
func TestAnOutageOverTheEndOfAPeriod(t *testing.T) {
	t.Parallel()
	const period = 4 * time.Second
	server, policy := testserver.Redis(t), ratelimit.Allow(ratelimit.Per(1000, period).Aligned(), ratelimit.PerHour(1000))
	proxy := testserver.NewProxy(t, server.Addr)
	var rules []*ratelimit.Rule
	for range 3 {
		rules = append(rules, connect(t, proxy.Addr, ratelimit.OutageLocal(3)).Rule("api", byAccount, policy))
	}
	takeOnEach := func(cost int) {
		for _, rule := range rules {
			d, err := rule.Take(t.Context(), alice, cost)
			require.NoError(t, err)
			require.True(t, d.Allowed && d.Degraded)
		}
	}

	server.Kill()
	for _, rule := range rules { // A read finds the connection closed, so that no charge is in doubt.
		_, _ = rule.Peek(t.Context(), alice)
	}
	takeOnEach(40)
	takeOnEach(1)
	time.Sleep(time.Until(time.Now().Truncate(period).Add(period)))
	takeOnEach(50)
	server.Restart()
	assertStored(t, server.Addr, policy, period, 3*50, 3*91)
}
