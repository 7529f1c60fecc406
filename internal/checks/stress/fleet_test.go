package stress

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// A member is a limiter with default settings, and a client of its own.
type member struct {
	limiter       *ratelimit.Limiter
	minute, month *ratelimit.Rule
	losses        atomic.Int64
	idle          atomic.Bool
}

func join(t *testing.T, b backend) *member {
	s, _, err := b.open(t.Cleanup)
	require.NoError(t, err)
	m := new(member)
	l := ratelimit.New(ratelimit.Config{Store: s, Logger: slog.New(slog.DiscardHandler), Observer: func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventDataLost {
			m.losses.Add(1)
			t.Log(e.Err)
		}
	}})
	m.limiter = l
	m.minute = l.Rule("minute", byAccount, ratelimit.Allow(ratelimit.PerMinute(100)))
	m.month = l.Rule("month", byAccount, ratelimit.Allow(ratelimit.PerMonth(1000)))
	return m
}

// busyMembers each have a new caller under both rules four times a second, until they are idle or the test ends.
func busyMembers(t *testing.T, b backend, n int) (fleet []*member) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for range n {
		m := join(t, b)
		fleet = append(fleet, m)
		wg.Go(func() {
			for ; t.Context().Err() == nil && !m.idle.Load(); time.Sleep(250 * time.Millisecond) {
				key := ratelimit.AccountKey(strconv.FormatInt(time.Now().UnixNano(), 10))
				_, _ = m.minute.Take(t.Context(), key, 1)
				_, _ = m.month.Take(t.Context(), key, 1)
			}
		})
	}
	return fleet
}

func byMinute(m *member) *ratelimit.Rule { return m.minute }
func byMonth(m *member) *ratelimit.Rule  { return m.month }

// spread sends n requests to the instances in turn, and counts those admitted.
func spread(t *testing.T, fleet []*member, rule func(*member) *ratelimit.Rule, caller string, n int) (admitted int) {
	for i := range n {
		d, err := rule(fleet[i%len(fleet)]).Take(t.Context(), ratelimit.AccountKey(caller), 1)
		require.NoError(t, err)
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

// checkShares stops the store, and sees what callers get.
func checkShares(t *testing.T, fleet []*member, stop func()) {
	require.Equal(t, 20, spread(t, fleet[:1], byMinute, "sticky", 20))
	stop()
	minute, month := spread(t, fleet, byMinute, "new", 600), spread(t, fleet, byMonth, "new", 6000)
	sticky := spread(t, fleet[:1], byMinute, "sticky", 200)
	fmt.Printf("%s: %d of 100, %d of 1,000, and %d more after 20 on one instance\n", t.Name(), minute, month, sticky)
	assert.InDelta(t, 100, minute, 10)
	assert.InDelta(t, 1000, month, 100)
	assert.Equal(t, 80, sticky)
}

func TestAFleetSharesItsLimits(t *testing.T) {
	needAll(t)
	for _, c := range []struct {
		store string
		size  int
	}{{"redis", 3}, {"redis", 6}, {"redis", 20}, {"sentinel", 6}, {"cluster", 6}, {"ring", 6}, {"memcached", 6}, {"postgres", 6}, {"mysql", 6}} {
		t.Run(fmt.Sprint(c.store, ", ", c.size), func(t *testing.T) {
			w := scenario{store: c.store}.startStore(t)
			fleet := busyMembers(t, w.backend, c.size)
			time.Sleep(3 * time.Second)
			checkShares(t, fleet, func() {
				for _, server := range w.servers {
					server.Kill()
				}
			})
		})
	}
}

func TestTheSharesFollowTheFleet(t *testing.T) {
	needAll(t)
	for name, change := range map[string]func(*testing.T, backend, []*member) []*member{
		"doubled": func(t *testing.T, b backend, fleet []*member) []*member {
			return append(fleet, busyMembers(t, b, 6)...)
		},
		"halved": func(_ *testing.T, _ backend, fleet []*member) []*member {
			for _, m := range fleet[3:] {
				m.idle.Store(true)
			}
			return fleet[:3]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			b := backend{"redis", []string{server.Addr}}
			fleet := busyMembers(t, b, 6)
			time.Sleep(7 * time.Second)
			fleet = change(t, b, fleet)
			time.Sleep(30 * time.Second)
			checkShares(t, fleet, server.Kill)
		})
	}
}
