package stress

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/redisstore"
)

var all = flag.Bool("all", false, "run every case, which takes minutes")

func needAll(t *testing.T) {
	if !*all {
		t.Skip("this is for make stress")
	}
}

func saturated(store string, instances int) scenario {
	return scenario{
		name: "saturated CPU", store: store, instances: instances, burn: time.Millisecond,
		load: load{connections: 256, keys: 20, lasts: 4 * time.Second},
	}
}

func TestSaturation(t *testing.T) { t.Log("\n" + table(saturated("redis", 1).run(t))) }

func scenarios() (list []scenario) {
	for _, store := range []string{"redis", "redis, default options", "sentinel", "cluster", "ring", "memcached", "postgres", "mysql"} {
		list = append(list, saturated(store, 1), saturated(store, 3))
	}

	crowd := scenario{name: "5,000 connections", instances: 1, burn: time.Millisecond, load: load{connections: 5000, keys: 50, lasts: 8 * time.Second}}
	for _, crowd.store = range []string{"redis", "cluster", "memcached", "postgres"} {
		list = append(list, crowd)
	}
	crowd.store, crowd.instances = "redis", 3
	list = append(list, crowd)
	crowd.name, crowd.cores, crowd.instances = "5,000 connections, one core", 1, 1
	list = append(list, crowd)

	// These use the quota up about two thirds of the way through, so the trouble finds it partly used.
	steady := load{connections: 64, keys: 40, perSecond: 700, lasts: 9 * time.Second}
	for _, s := range []scenario{
		{name: "paused process", store: "redis", trouble: pauses, load: load{connections: 32, keys: 500, lasts: 8 * time.Second}},
		{name: "paused process, lone requests", store: "redis", trouble: pauses, load: load{connections: 1, keys: 50, lasts: 8 * time.Second}},
		{name: "paused process", store: "memcached", trouble: pauses, load: steady},
		{name: "60 ms away", store: "redis", roundTrip: 60 * time.Millisecond, load: load{connections: 256, keys: 40, perSecond: 1000, lasts: 6 * time.Second}},
		{name: "cut ten times", store: "redis", roundTrip: time.Microsecond, trouble: flaps, outage: true, load: steady},
		{name: "frozen for 3 s", store: "redis", trouble: freeze, outage: true, load: steady},
		{name: "frozen for 3 s", store: "postgres", trouble: freeze, outage: true, load: steady},
		{name: "killed for 3 s", store: "redis", trouble: kill, outage: true, load: steady},
		{name: "failover", store: "cluster", trouble: failover, outage: true, load: steady},
	} {
		for _, s.instances = range []int{1, 3} {
			list = append(list, s)
		}
	}
	return list
}

func TestStress(t *testing.T) {
	needAll(t)
	var rows []string
	for _, s := range scenarios() {
		t.Run(fmt.Sprintf("%s, %s, %d", s.name, s.store, s.instances), func(t *testing.T) { rows = append(rows, s.run(t)) })
	}
	fmt.Printf("\nThe limit is %d for each key.\n\n%s\n", limit, table(rows...))
}

func table(rows ...string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, heading+"\n"+strings.Join(rows, "\n"))
	_ = w.Flush()
	return text.String()
}

// pauses stops each instance for 120 ms, twice a second.
func pauses(ctx context.Context, w *world) {
	for ctx.Err() == nil {
		time.Sleep(380 * time.Millisecond)
		for _, a := range w.apps {
			a.Signal(syscall.SIGSTOP)
		}
		time.Sleep(120 * time.Millisecond)
		for _, a := range w.apps {
			a.Signal(syscall.SIGCONT)
		}
	}
}

func flaps(_ context.Context, w *world) {
	for range 10 {
		time.Sleep(450 * time.Millisecond)
		w.proxy.Cut()
		time.Sleep(200 * time.Millisecond)
		w.proxy.Mend()
	}
}

func interrupt(start, end func()) {
	time.Sleep(1500 * time.Millisecond)
	start()
	time.Sleep(3 * time.Second)
	end()
}

func freeze(_ context.Context, w *world)   { interrupt(w.server.Freeze, w.server.Thaw) }
func kill(_ context.Context, w *world)     { interrupt(w.server.Kill, w.server.Restart) }
func failover(_ context.Context, w *world) { interrupt(w.server.Kill, func() {}) }

func TestFloodOfKeysInAnOutage(t *testing.T) {
	needAll(t)
	server := testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer func() { _ = client.Close() }()
	limiter := ratelimit.New(ratelimit.Config{Store: redisstore.New(client), Logger: slog.New(slog.DiscardHandler)})
	rule := limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(limit)))
	measure := func(when string) (heapMB uint64) {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		_, _ = fmt.Fprintf(os.Stdout, "%s: %d MB of heap, %d goroutines\n", when, m.HeapAlloc>>20, runtime.NumGoroutine())
		assert.Less(t, runtime.NumGoroutine(), 100)
		return m.HeapAlloc >> 20
	}

	before := measure("before an outage")
	server.Freeze()
	for _, keys := range []int{300_000, 3_000_000} {
		var wg sync.WaitGroup
		for caller := range 100 {
			wg.Go(func() {
				for i := caller; i < keys; i += 100 {
					_, err := rule.Take(t.Context(), ratelimit.AccountKey(strconv.Itoa(keys+i)), 1)
					assert.NoError(t, err)
				}
			})
		}
		wg.Wait()
		assert.Less(t, measure(fmt.Sprint("after ", keys, " new keys in it")), before+80)
	}

	server.Thaw()
	thawed := time.Now()
	var stored int64
	require.Eventually(t, func() bool {
		last := stored
		stored = client.DBSize(t.Context()).Val()
		return stored > 10_000 && stored == last
	}, time.Minute, time.Second)
	assert.Less(t, measure(fmt.Sprintf("%v after it, with %d keys written back", time.Since(thawed).Round(time.Second), stored)), before+16)
}
