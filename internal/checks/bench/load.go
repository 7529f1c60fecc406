package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A writer is the cheapest ResponseWriter, so that figures are the middleware's own.
type writer struct {
	header http.Header
	status int
}

func (w *writer) Header() http.Header         { return w.header }
func (w *writer) WriteHeader(status int)      { w.status = status }
func (w *writer) Write(b []byte) (int, error) { return len(b), nil }

// address returns the ith client. It is only ever a value in a request.
func address(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

func remoteAddrs(n int) []string {
	addrs := make([]string, n)
	for i := range addrs {
		addrs[i] = netip.AddrPortFrom(address(i), 40000).String()
	}
	return addrs
}

// A sample is what one run has measured so far.
type sample struct {
	requests, admitted int
	elapsed            time.Duration
	latencies          []time.Duration
	allocs             uint64
	redisCPU           float64 // microseconds
}

func (s *sample) perSecond() float64 { return float64(s.requests) / s.elapsed.Seconds() }

// percentile returns a latency in microseconds.
func (s *sample) percentile(p int) float64 {
	slices.Sort(s.latencies)
	return float64(s.latencies[len(s.latencies)*p/100]) / 1e3
}

// timeEvery is how rarely a request is timed, so that the timing costs little.
const timeEvery = 31

// load sends up to n more requests, round the addresses, for no longer than limit.
func (s *sample) load(h http.Handler, addrs []string, callers, n int, limit time.Duration) {
	var (
		mu            sync.Mutex
		wg            sync.WaitGroup
		before, after runtime.MemStats
	)
	runtime.GC() // of what the last contestant left
	runtime.ReadMemStats(&before)
	start := time.Now()
	for caller := range callers {
		wg.Go(func() {
			w, r := &writer{header: http.Header{}}, request("")
			var sent, admitted int
			var timed []time.Duration
			for i := caller; i < n; i += callers {
				clear(w.header)
				w.status, r.RemoteAddr = http.StatusOK, addrs[i%len(addrs)]
				if (sent+caller)%timeEvery != 0 {
					h.ServeHTTP(w, r)
				} else if t := time.Now(); t.Sub(start) < limit {
					h.ServeHTTP(w, r)
					timed = append(timed, time.Since(t))
				} else {
					break
				}
				sent++
				if w.status == http.StatusOK {
					admitted++
				} else if w.status != http.StatusTooManyRequests {
					check(fmt.Errorf("status %d", w.status))
				}
			}
			mu.Lock()
			defer mu.Unlock()
			s.requests, s.admitted, s.latencies = s.requests+sent, s.admitted+admitted, append(s.latencies, timed...)
		})
	}
	wg.Wait()
	s.elapsed += time.Since(start)
	runtime.ReadMemStats(&after)
	s.allocs += after.Mallocs - before.Mallocs
}

func median[T any](samples []T, figure func(T) float64) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, figure(s))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func request(remoteAddr string) *http.Request {
	r := must(http.NewRequest(http.MethodGet, "/", nil))
	r.RemoteAddr = remoteAddr
	return r
}
