package stress

import (
	"context"
	"database/sql"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func command(t *testing.T, addr string, args ...any) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { _ = client.Close() }()
	require.NoError(t, client.Do(t.Context(), args...).Err())
}

func flush(t *testing.T, w *world) {
	for _, server := range w.servers {
		command(t, server.Addr, "flushall")
	}
}

func crash(_ *testing.T, w *world) {
	w.server.Kill()
	time.Sleep(2 * time.Second)
	w.server.Restart()
}

// crowdOut fills a cache with another application's keys, five times over.
func crowdOut(t *testing.T, w *world) {
	command(t, w.server.Addr, "config", "set", "maxmemory-policy", "allkeys-lru")
	command(t, w.server.Addr, "config", "set", "maxmemory", "8mb")
	client := redis.NewClient(&redis.Options{Addr: w.server.Addr})
	defer func() { _ = client.Close() }()
	for i := range 4000 {
		require.NoError(t, client.Set(t.Context(), strconv.Itoa(i), strings.Repeat("x", 10_000), 0).Err())
		time.Sleep(500 * time.Microsecond)
	}
}

// crowdOutMemcached uses items of every size that a record may have, since each size is evicted by itself.
func crowdOutMemcached(_ *testing.T, w *world) {
	client := memcache.New(w.server.Addr)
	client.MaxIdleConns = 8
	parallel.Times(80_000, 8, func(i int) { _ = client.Set(&memcache.Item{Key: strconv.Itoa(i), Value: make([]byte, 60+i%300)}) })
}

func emptyTable(t *testing.T, w *world) {
	db, err := sql.Open("pgx", "postgres://test@"+w.server.Addr+"/postgres?sslmode=disable")
	require.NoError(t, err)
	defer func() { _ = db.Close() }()
	_, err = db.ExecContext(t.Context(), "TRUNCATE ratelimit_records")
	require.NoError(t, err)
}

func failOver(t *testing.T, w *world) {
	command(t, w.backend.Addrs[0], "sentinel", "failover", "main")
	time.Sleep(3 * time.Second)
}

// usage returns what an instance that knows nothing else finds in the store.
func usage(t *testing.T, w *world, caller string) ratelimit.Decision {
	d, err := join(t, w.backend).month.Peek(t.Context(), ratelimit.AccountKey(caller))
	require.NoError(t, err)
	return d
}

func TestWhatLastsIsPutBack(t *testing.T) {
	needAll(t)
	for _, c := range []struct {
		name, store string
		lose        func(*testing.T, *world)
	}{
		{"killed, with an old snapshot", "redis", crash}, {"flushed", "redis", flush}, {"allkeys-lru", "redis", crowdOut},
		{"failover", "sentinel", failOver}, {"flushed", "cluster", flush}, {"flushed", "ring", flush},
		{"killed", "memcached", crash}, {"full", "memcached", crowdOutMemcached}, {"emptied", "postgres", emptyTable},
	} {
		t.Run(c.store+", "+c.name, func(t *testing.T) {
			w, ctx := scenario{store: c.store}.startStore(t), t.Context()
			if c.name == "full" {
				w.server = testserver.Memcached(t, "-m", "8")
				w.backend.Addrs = []string{w.server.Addr}
			}
			fleet := busyMembers(t, w.backend, 3)
			stop := spendSteadily(t, fleet)
			require.Equal(t, 1000, spread(t, fleet, byMonth, "reset", 1000))
			if c.store == "redis" {
				command(t, w.server.Addr, "save")
			}
			require.Equal(t, 1000, spread(t, fleet, byMonth, "spent", 1010))
			require.NoError(t, fleet[0].month.Grant(ctx, ratelimit.AccountKey("granted"), 5000))
			require.NoError(t, fleet[1].month.Ban(ctx, ratelimit.AccountKey("banned"), ratelimit.Forever))
			require.NoError(t, fleet[2].month.Reset(ctx, ratelimit.AccountKey("reset")))

			c.lose(t, w)
			assert.Zero(t, spread(t, fleet, byMonth, "spent", 300))
			time.Sleep(5 * time.Second)
			admitted := stop()
			time.Sleep(time.Second)

			assert.Equal(t, 1000, usage(t, w, "spent").Limits[0].Used)
			assert.Equal(t, 6000, usage(t, w, "granted").Remaining)
			assert.Equal(t, ratelimit.ReasonBanned, usage(t, w, "banned").Reason)
			assert.Equal(t, 1000, usage(t, w, "reset").Remaining)
			stored := usage(t, w, "steady").Limits[0].Used
			fmt.Printf("%s: %d of %d units are in the store\n", t.Name(), stored, admitted)
			assert.LessOrEqual(t, stored, admitted)
			assert.GreaterOrEqual(t, stored, admitted-steadyRate/4)
			var losses int64
			nodes := len(fleet[0].limiter.Nodes())
			for _, m := range fleet {
				assert.LessOrEqual(t, m.losses.Load(), int64(nodes), "each node is flushed at a moment of its own")
				losses += m.losses.Load()
			}
			assert.Positive(t, losses)
		})
	}
}

const steadyRate = 300 // a second

// spendSteadily has a caller with a large grant use all three instances. The function that it returns stops that, and says how much was admitted.
func spendSteadily(t *testing.T, fleet []*member) (stop func() int) {
	key := ratelimit.AccountKey("steady")
	require.NoError(t, fleet[0].month.Grant(t.Context(), key, 1_000_000))
	ctx, cancel := context.WithCancel(t.Context())
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for _, m := range fleet {
		wg.Go(func() {
			for range time.Tick(time.Second * time.Duration(len(fleet)) / steadyRate) {
				if ctx.Err() != nil {
					return
				}
				if d, _ := m.month.Take(context.WithoutCancel(ctx), key, 1); d.Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	return func() int {
		cancel()
		wg.Wait()
		return int(admitted.Load())
	}
}

func heapMB() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc >> 20)
}

func TestManyAccountsAreRestored(t *testing.T) {
	needAll(t)
	const accounts = 50_000
	for store, lose := range map[string]func(*testing.T, *world){"redis": flush, "cluster": flush, "memcached": crash, "postgres": emptyTable} {
		t.Run(store, func(t *testing.T) {
			w, before := scenario{store: store}.startStore(t), heapMB()
			m := busyMembers(t, w.backend, 1)[0]
			each := func(f func(key ratelimit.Key)) {
				parallel.Times(accounts, 32, func(i int) { f(ratelimit.AccountKey(strconv.Itoa(i))) })
			}
			each(func(key ratelimit.Key) { _, _ = m.month.Take(t.Context(), key, 7) })
			held := heapMB() - before

			lose(t, w)
			lost, auditor := time.Now(), join(t, w.backend).month
			isBack := func(key ratelimit.Key) bool {
				d, err := auditor.Peek(t.Context(), key)
				return err == nil && d.Remaining == 1000-7
			}
			for i := 0; i < accounts; i += 50 { // The order of restoring is random, so the last of these is among the very last.
				for !isBack(ratelimit.AccountKey(strconv.Itoa(i))) {
					require.Less(t, time.Since(lost), 2*time.Minute)
					time.Sleep(20 * time.Millisecond)
				}
			}
			fmt.Printf("%s: %d accounts are back %v after the loss, from %d MB of heap\n", t.Name(), accounts, time.Since(lost).Round(100*time.Millisecond), held)
			time.Sleep(time.Second)
			each(func(key ratelimit.Key) { assert.True(t, isBack(key), key) })
		})
	}
}
