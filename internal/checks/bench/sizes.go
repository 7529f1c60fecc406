package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
)

// keySizes prints MEMORY USAGE for one caller. Hits are spaced so that none merge.
func keySizes(out io.Writer, s *server) {
	ctx := context.Background()
	row(out, "bytes per Redis key", "10 hits", "100 hits", "full window at 1,000,000")
	for _, c := range onRedis {
		cells := []string{c.name}
		for _, k := range []struct {
			count, burst, times int
			window              time.Duration
		}{{10, 1, 10, time.Minute}, {100, 1, 100, time.Minute}, {1_000_000, 2, 600, time.Second}} {
			s.flush()
			h, stop := c.build(s.admin, "api", job{count: k.count, window: k.window})
			var most int64
			for range k.times {
				w := &writer{header: map[string][]string{}}
				for range k.burst {
					h.ServeHTTP(w, request(address(0).String()+":1"))
				}
				for _, key := range must(s.admin.Keys(ctx, "*").Result()) {
					most = max(most, s.admin.MemoryUsage(ctx, key).Val())
				}
				time.Sleep(time.Millisecond)
			}
			stop()
			cells = append(cells, fmt.Sprint(most))
		}
		row(out, cells...)
	}
}

// heapPerKey returns the bytes of heap per key, with a million keys of one hit each.
func heapPerKey() float64 {
	const keys = 1_000_000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	addrs := remoteAddrs(keys)
	before, store := heap(), memstore.New(memstore.MaxKeys(keys))
	rule := ratelimit.New(ratelimit.Config{Store: store}).Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(100)))
	new(sample).load(rule.Handler(nothing), addrs, 1, keys, time.Minute)
	perKey := (heap() - before) / keys
	if store.Len() != len(addrs) {
		check(fmt.Errorf("the store holds %d keys", store.Len()))
	}
	runtime.KeepAlive(addrs)
	return perKey
}
