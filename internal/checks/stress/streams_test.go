package stress

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

const (
	permits   = 2
	lease     = 1500 * time.Millisecond
	perSecond = 50
)

// mountStreams adds routes that last for the duration in their path, and tell when they began and ended.
func (a app) mountStreams(mux *http.ServeMux, limiter *ratelimit.Limiter) {
	everyone := ratelimit.ByAccount(func(*http.Request) string { return "everyone" })
	work := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		length, _ := time.ParseDuration(r.PathValue("length"))
		_ = http.NewResponseController(w).Flush()
		select {
		case <-time.After(length):
		case <-r.Context().Done():
		}
		_, _ = fmt.Fprintln(w, began.UnixMicro(), time.Now().UnixMicro())
	})
	streams := limiter.Rule("streams", everyone, ratelimit.Allow(ratelimit.InFlight(permits).Lease(lease)))
	mux.Handle("/refusing/{length}", streams.Handler(work))
	mux.Handle("/waiting/{length}", streams.Delay(time.Minute).Handler(work))
	mux.Handle("/paced/{length}", limiter.Rule("paced", everyone, ratelimit.Allow(ratelimit.PerSecond(perSecond))).Delay(time.Minute).Handler(work))
}

// A run is when a handler began and ended, in microseconds. All instances have this machine's clock.
type run struct{ began, ended int64 }

func openStream(ctx context.Context, c *http.Client, addr, path string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, nil)
	if err != nil {
		return nil, err
	}
	return c.Do(req)
}

// collectRuns keeps 48 callers at a route, and returns the handlers that ran to their end, in order.
func collectRuns(t *testing.T, addrs []string, route string, lasts time.Duration, length func(*rand.Rand) time.Duration) (runs []run) {
	ctx, cancel := context.WithTimeout(t.Context(), lasts)
	defer cancel()
	c := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 48}}
	defer c.CloseIdleConnections()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for caller := range 48 {
		wg.Go(func() {
			for rng := rand.New(rand.NewPCG(uint64(caller), 1)); ctx.Err() == nil; {
				resp, err := openStream(ctx, c, addrs[caller%len(addrs)], "/"+route+"/"+length(rng).String())
				if err != nil {
					continue
				}
				var r run
				if _, err = fmt.Fscanln(resp.Body, &r.began, &r.ended); err == nil {
					mu.Lock()
					runs = append(runs, r)
					mu.Unlock()
				}
				_ = resp.Body.Close()
				if err != nil {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	wg.Wait()
	slices.SortFunc(runs, func(a, b run) int { return cmp.Compare(a.began, b.began) })
	return runs
}

func mostAtOnce(runs []run) (most int) {
	var running []run
	for _, r := range runs {
		running = append(slices.DeleteFunc(running, func(earlier run) bool { return earlier.ended <= r.began }), r)
		most = max(most, len(running))
	}
	return most
}

// busyFleet starts three instances, and keeps their CPU saturated with other requests for a time.
func busyFleet(t *testing.T, store string, lasts time.Duration) (*world, []string) {
	s := scenario{store: store, instances: 3, burn: time.Millisecond}
	w := s.startStore(t)
	addrs := s.startApps(t, w)
	var wg sync.WaitGroup
	wg.Go(func() { load{connections: 48, keys: 1000, lasts: lasts}.run(t, addrs, "") })
	t.Cleanup(wg.Wait)
	return w, addrs
}

func TestStressInFlight(t *testing.T) {
	needAll(t)
	for _, store := range []string{"redis", "cluster", "memcached", "postgres", "mysql"} {
		t.Run(store, func(t *testing.T) {
			w, addrs := busyFleet(t, store, 12*lease)
			long, err := openStream(t.Context(), http.DefaultClient, addrs[0], "/waiting/"+(10*lease).String())
			require.NoError(t, err)
			defer func() { _ = long.Body.Close() }()

			short := func(rng *rand.Rand) time.Duration { return time.Duration(rng.IntN(20)) * time.Millisecond }
			refusing, waiting := collectRuns(t, addrs, "refusing", 6*lease, short), collectRuns(t, addrs, "waiting", 6*lease, short)
			var first run
			_, err = fmt.Fscanln(long.Body, &first.began, &first.ended)
			require.NoError(t, err)

			most := mostAtOnce(slices.Concat([]run{first}, refusing, waiting))
			assert.Equal(t, permits, most)
			assert.NotEmpty(t, refusing)
			assert.NotEmpty(t, waiting)
			assert.Zero(t, w.collect(t).Degraded)
			fmt.Printf("%d in flight, %s: at most %d at once, of %d that would not wait and %d that would\n", permits, store, most, len(refusing), len(waiting))
			fmt.Printf("%d in flight, %s: back %v after a kill, on a lease of %v\n", permits, store, permitsReturn(t, w.apps[0], w.apps[1]).Round(time.Millisecond), lease)
		})
	}
}

// permitsReturn kills the instance that holds every permit, and returns how long it is until the other gets one.
func permitsReturn(t *testing.T, holder, other *testserver.Process) time.Duration {
	for range permits {
		resp, err := openStream(t.Context(), http.DefaultClient, holder.Addr, "/waiting/1m")
		require.NoError(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
	}
	isFree := func() bool {
		resp, err := openStream(t.Context(), http.DefaultClient, other.Addr, "/refusing/0s")
		return assert.NoError(t, err) && assert.NoError(t, resp.Body.Close()) && resp.StatusCode == http.StatusOK
	}
	time.Sleep(lease + lease/2)
	require.False(t, isFree())
	holder.Kill()
	killed := time.Now()
	time.Sleep(lease / 3)
	require.Eventually(t, isFree, lease-lease/3, 10*time.Millisecond)
	return time.Since(killed)
}

func TestStressWaiting(t *testing.T) {
	needAll(t)
	const seconds = 8
	for _, store := range []string{"redis", "memcached", "postgres"} {
		t.Run(store, func(t *testing.T) {
			w, addrs := busyFleet(t, store, seconds*time.Second)
			runs := collectRuns(t, addrs, "paced", seconds*time.Second, func(*rand.Rand) time.Duration { return 0 })
			assert.LessOrEqual(t, len(runs), seconds*perSecond)
			assert.GreaterOrEqual(t, len(runs), (seconds-1)*perSecond)
			assert.Zero(t, w.collect(t).Degraded)
			fmt.Printf("%d a second with Delay, %s: %d served in %d s\n", perSecond, store, len(runs), seconds)
		})
	}
}
