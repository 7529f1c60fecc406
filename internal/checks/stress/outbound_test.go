package stress

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// The test binary is an instance of these tests when its arguments are this, its own address and that of Redis.
const beOutbound = "outbound"

const (
	vendorPace = 100 * time.Millisecond // between requests, once a burst of five is spent
	shedHold   = 200 * time.Millisecond // how long a request under a reserve takes
	workerHold = 73 * time.Millisecond  // how long a worker keeps its permit
)

// In each of these, a fifth is reserved.
var capacities = map[string]ratelimit.Limit{
	"in-flight": ratelimit.InFlight(10),
	"window":    ratelimit.PerSecond(50),
	"bucket":    ratelimit.PerSecond(50).Burst(50),
}

// contested are the limits at which a lone waiter competes with another instance's workers, who cost 1.
var contested = map[string]struct {
	limit ratelimit.Limit
	cost  int
}{
	"in-flight": {ratelimit.InFlight(2), 1},
	"bucket":    {ratelimit.PerSecond(5).Burst(5), 3},
}

func serveOutbound(addr, redisAddr string) error {
	s, _, err := backend{Kind: "redis", Addrs: []string{redisAddr}}.open(untilExit)
	if err != nil {
		return err
	}
	// The timeout is long, so that a busy machine is not taken for an outage.
	limiter := ratelimit.New(ratelimit.Config{Store: s, Timeout: 2 * time.Second})
	mux := http.NewServeMux()
	mountSender(mux, limiter)
	mountShedder(mux, limiter)
	mountWaiters(mux, limiter)
	return (&http.Server{Addr: addr, Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

// A stampingTransport tells the vendor when each request left.
type stampingTransport struct{}

func (stampingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Left", strconv.FormatInt(time.Now().UnixNano(), 10))
	return http.DefaultTransport.RoundTrip(r)
}

// mountSender adds a route that makes one call to a vendor.
func mountSender(mux *http.ServeMux, limiter *ratelimit.Limiter) {
	rule := limiter.Rule("vendor", ratelimit.ExplicitKeys(), ratelimit.Allow(ratelimit.Per(1, vendorPace).Burst(5)))
	c := &http.Client{Transport: &client.Transport{Base: &client.Paced{Rule: rule, Base: stampingTransport{}}}}
	mux.HandleFunc("/send/{port}", func(w http.ResponseWriter, r *http.Request) {
		status, _ := fetch(r.Context(), c, "127.0.0.1:"+r.PathValue("port"), "/")
		w.WriteHeader(cmp.Or(status, http.StatusBadGateway))
	})
}

func mountShedder(mux *http.ServeMux, limiter *ratelimit.Limiter) {
	work := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(shedHold) })
	for name, capacity := range capacities {
		rule := limiter.Rule("capacity-"+name, ratelimit.Everyone(), ratelimit.Allow(capacity))
		mux.Handle("/high/"+name, rule.Handler(work))
		mux.Handle("/low/"+name, rule.Reserve(0.2).Handler(work))
	}
}

// mountWaiters adds routes that answer with Unix times in nanoseconds. A worker loops on Acquire until its
// request ends, and /turns gives the times at which workers were admitted. A lone waiter gives the start and end of its wait.
func mountWaiters(mux *http.ServeMux, limiter *ratelimit.Limiter) {
	for name, c := range contested {
		rule := limiter.Rule("contested-"+name, ratelimit.ExplicitKeys(), ratelimit.Allow(c.limit)).Delay(6 * time.Second)
		mux.HandleFunc("/lone/"+name, func(w http.ResponseWriter, r *http.Request) {
			began := time.Now()
			d, err := rule.Acquire(r.Context(), alice, c.cost)
			if err != nil {
				http.Error(w, err.Error(), http.StatusTooManyRequests)
				return
			}
			defer d.Release()
			_, _ = fmt.Fprintln(w, began.UnixNano(), time.Now().UnixNano())
		})

		var mu sync.Mutex
		var turns []any
		mux.HandleFunc("/worker/"+name, func(_ http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				if d, err := rule.Acquire(r.Context(), alice, 1); err == nil {
					mu.Lock()
					turns = append(turns, time.Now().UnixNano())
					mu.Unlock()
					time.Sleep(workerHold)
					d.Release()
				}
			}
		})
		mux.HandleFunc("/turns/"+name, func(w http.ResponseWriter, _ *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			_, _ = fmt.Fprintln(w, turns...)
		})
	}
}

// An outboundFleet is three processes on one Redis.
type outboundFleet struct {
	addrs  []string
	client *http.Client
}

func startOutboundFleet(t *testing.T) outboundFleet {
	self, err := os.Executable()
	require.NoError(t, err)
	server, f := testserver.Redis(t), outboundFleet{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}}
	t.Cleanup(f.client.CloseIdleConnections)
	for range 3 {
		addr := testserver.FreeAddr(t)
		f.addrs = append(f.addrs, testserver.Start(t, addr, self, beOutbound, addr, server.Addr).Addr)
	}
	return f
}

// get asks an instance for a path. Any number stands for an instance, so that callers can be spread over them.
func (f outboundFleet) get(ctx context.Context, instance int, path string) (status int, body string) {
	return fetch(ctx, f.client, f.addrs[instance%len(f.addrs)], path)
}

// fetch returns the status 0 if the request failed.
func fetch(ctx context.Context, c *http.Client, addr, path string) (status int, body string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, nil)
	if err != nil {
		return 0, err.Error()
	}
	resp, err := c.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

func parseTimes(t *testing.T, text string) (times []time.Time) {
	for field := range strings.FieldsSeq(text) {
		nanoseconds, err := strconv.ParseInt(field, 10, 64)
		assert.NoError(t, err)
		times = append(times, time.Unix(0, nanoseconds))
	}
	return times
}

// between returns the times from start to before end, in order.
func between(times []time.Time, start, end time.Time) []time.Time {
	inside := slices.DeleteFunc(slices.Clone(times), func(at time.Time) bool { return at.Before(start) || !at.Before(end) })
	slices.SortFunc(inside, time.Time.Compare)
	return inside
}

func TestAVendorsRefusalPausesTheFleet(t *testing.T) {
	const pause, refusedRequest, requests = 4 * time.Second, 15, 36
	f := startOutboundFleet(t)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()

	var mu sync.Mutex
	var refusedAt time.Time
	left := map[string][]time.Time{}
	vendor := func(name string) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			left[name] = append(left[name], parseTimes(t, r.Header.Get("Left"))...)
			if name == "strict" && len(left[name]) == refusedRequest {
				refusedAt = time.Now()
				w.Header().Set("Retry-After", "4")
				w.WriteHeader(http.StatusTooManyRequests)
			} else if name == "strict" && len(left[name]) == requests {
				cancel()
			}
		}))
	}
	var wg sync.WaitGroup
	for _, v := range []*httptest.Server{vendor("strict"), vendor("other")} {
		t.Cleanup(v.Close)
		for caller := range 12 {
			wg.Go(func() {
				for ctx.Err() == nil {
					status, body := f.get(ctx, caller, "/send/"+testserver.Port(v.Listener.Addr().String()))
					if ctx.Err() == nil && !assert.Equal(t, http.StatusOK, status, body) {
						return
					}
				}
			})
		}
	}
	wg.Wait()

	mu.Lock()
	defer mu.Unlock()
	require.GreaterOrEqual(t, len(left["strict"]), requests)
	end := refusedAt.Add(pause)
	// A request may be admitted while the refusal is on its way to the store.
	during := between(left["strict"], refusedAt, end)
	assert.LessOrEqual(t, len(during), 2)
	assert.Empty(t, between(during, refusedAt.Add(500*time.Millisecond), end))

	// A busy machine can only make a request later, so each is held to its earliest time. A full bucket would send five at once.
	resumed := between(left["strict"], end, time.Now())
	require.NotEmpty(t, resumed)
	for i, at := range resumed {
		assert.GreaterOrEqual(t, at.Sub(end), time.Duration(i-1)*vendorPace, "request %d after the pause", i+1)
	}
	assert.Less(t, resumed[0].Sub(end), 2*time.Second)

	others := between(left["other"], refusedAt, end)
	assert.Greater(t, len(others), 15, "of about 40")
	t.Logf("%d left during the pause, and %d for another key; the first after it left %v late, and %d in its first second",
		len(during), len(others), resumed[0].Sub(end).Round(time.Millisecond), len(between(resumed, end, end.Add(time.Second))))
}

// A hundred callers of low priority offer ten times each capacity. Two of high priority just fill the reserve.
func TestAReserveKeepsRoomUnderAFlood(t *testing.T) {
	lasts := 2 * time.Second
	if *all {
		lasts = 10 * time.Second
	}
	f := startOutboundFleet(t)
	for _, name := range slices.Sorted(maps.Keys(capacities)) {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var wg sync.WaitGroup
			low, high, start := map[int]int{}, map[int]int{}, time.Now()
			call := func(instance int, priority string, statuses map[int]int) {
				status, _ := f.get(t.Context(), instance, "/"+priority+"/"+name)
				mu.Lock()
				defer mu.Unlock()
				statuses[status]++
			}
			for caller := range 100 {
				wg.Go(func() {
					time.Sleep(time.Duration(caller) * shedHold / 100)
					for tick := time.Tick(shedHold); time.Since(start) < lasts; <-tick {
						call(caller, "low", low)
					}
				})
			}
			for caller := range 2 {
				wg.Go(func() {
					for instance := caller; time.Since(start) < lasts; instance++ {
						call(instance, "high", high)
					}
				})
			}
			wg.Wait()

			t.Logf("by status in %v: high %v, low %v", lasts, high, low)
			assert.Equal(t, []int{http.StatusOK}, slices.Collect(maps.Keys(high)))
			assert.Positive(t, low[http.StatusOK])
			assert.Greater(t, low[http.StatusServiceUnavailable], low[http.StatusOK], "the flood was shed")
		})
	}
}

func TestALoneWaiterGetsItsTurn(t *testing.T) { loneWaiterTrials(t, 2) }

func TestStressLoneWaiter(t *testing.T) {
	needAll(t)
	loneWaiterTrials(t, 10)
}

func loneWaiterTrials(t *testing.T, trials int) {
	// In the 6 s that the lone waiter has, the workers would take 160 turns in flight, or 30 at the bucket.
	const mostTurns = 15
	f := startOutboundFleet(t)
	for name := range contested {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var wg sync.WaitGroup
			t.Cleanup(wg.Wait) // The test's context ends first, and with it the workers.
			for range 4 {
				wg.Go(func() { f.get(t.Context(), 0, "/worker/"+name) })
			}

			var overtaken []int
			var waits []time.Duration
			for trial := range trials {
				time.Sleep(700*time.Millisecond + time.Duration(trial)*17*time.Millisecond)
				status, body := f.get(t.Context(), 1+trial%2, "/lone/"+name)
				require.Equal(t, http.StatusOK, status, body)
				wait := parseTimes(t, body)
				_, turns := f.get(t.Context(), 0, "/turns/"+name)
				require.NotEmpty(t, parseTimes(t, turns), "the workers are running")
				overtaken = append(overtaken, len(between(parseTimes(t, turns), wait[0], wait[1])))
				waits = append(waits, wait[1].Sub(wait[0]).Round(time.Millisecond))
			}
			t.Logf("overtaken %v times, in waits of %v", overtaken, waits)
			assert.LessOrEqual(t, slices.Max(overtaken), mostTurns)
		})
	}
}
