package main

import (
	"runtime"
	"slices"
	"time"
)

// manyCallers is how many requests are made at once, where not said otherwise.
const manyCallers = 64

type workload struct {
	job
	memory        bool
	noTimeouts    bool          // ContextTimeoutEnabled is off
	distance      time.Duration // by which a proxy holds back each of Redis's replies
	callers, keys int

	prefill int           // hits per key before the timing starts
	hits    int           // timed hits per key, all to be admitted
	lasts   time.Duration // instead of hits
	flood   bool          // all timed requests are to be refused
}

// An entry is a contestant with its work.
type entry struct {
	contestant
	workload
	variant string
}

// A contest's entries take turns, so that they all meet the same machine.
type contest struct {
	name     string
	headline bool
	entries  []entry
}

func against(peers []contestant, w workload) (entries []entry) {
	for _, c := range peers {
		entries = append(entries, entry{contestant: c, workload: w})
	}
	return entries
}

// scaling compares ratelimit with itself when the work grows.
func scaling(w workload) []entry {
	keys, limit, full := w, w, w
	keys.keys *= 10
	limit.count, limit.hits = 10*w.count, 10*w.hits
	// Every cell of this window is in use and expiring: the most work that a record can be.
	full.keys, full.count, full.window, full.hits, full.lasts = 100, 1_000_000, time.Second, 0, 2*time.Second
	return []entry{{ours, w, ""}, {ours, keys, ", keys x10"}, {ours, limit, ", limit x10"}, {ours, full, ", full windows"}}
}

func contests() []contest {
	perMinute := job{count: 100, window: time.Minute}
	concurrent := workload{job: perMinute, callers: manyCallers, keys: 1000, hits: 100}
	memory := workload{job: perMinute, memory: true, callers: runtime.GOMAXPROCS(0), keys: 10_000, hits: 100}
	flood := workload{job: perMinute, callers: manyCallers, keys: 1, prefill: 100, lasts: 500 * time.Millisecond, flood: true}
	large := workload{job: job{count: 1_000_000, window: time.Hour}, callers: manyCallers, keys: 10, hits: 3200}

	// These fill their limits as concurrent does, but on fewer keys, to be quick.
	filling := func(s shape, callers, keys int) workload {
		w := concurrent
		w.shape, w.callers, w.keys = s, callers, keys
		return w
	}
	// It refills too slowly to hide a request that Redis did not count.
	slowBucket := filling(bucket, manyCallers, usersPerBlock)
	slowBucket.window = 24 * time.Hour

	// One caller would take minutes to fill the keys, so it does the middle tenth.
	single := concurrent
	single.callers, single.prefill, single.hits = 1, 45, 10
	noTimeouts := single
	noTimeouts.noTimeouts = true

	groupFlood := flood
	groupFlood.shape = threeKeys

	// Each request takes a millisecond, so this has fewer keys.
	distant := filling(sliding, 4, 40)
	distant.distance = time.Millisecond

	// Fewer hits per key, so that the tenfold runs stay short.
	smallRedis, smallMemory := concurrent, memory
	smallRedis.hits, smallMemory.hits = 10, 20

	withFloor := append(slices.Clone(onRedis), commandsOnly)

	return []contest{
		{"redis-concurrent", true, against(onRedis, concurrent)},
		{"redis-two-limits", true, against(onRedis, filling(twoLimits, manyCallers, usersPerBlock))},
		{"redis-bucket", true, against([]contestant{ours, redisRate}, slowBucket)},
		{"redis-fixed", true, against(onRedis, filling(fixed, manyCallers, usersPerBlock))},
		{"redis-all", true, against(onRedis, filling(threeKeys, manyCallers, usersPerBlock))},
		{"redis-sixteen-callers", true, against(onRedis, filling(sliding, 16, 200))},
		{"redis-eight-callers", true, against(onRedis, filling(sliding, 8, 100))},
		{"redis-four-callers", true, against(withFloor, filling(sliding, 4, 100))},
		{"redis-two-callers", true, against(onRedis, filling(sliding, 2, 100))},
		{"redis-single", true, against(withFloor, single)},
		{"redis-single-two-limits", true, against(onRedis, filling(twoLimits, 1, 40))},
		{"redis-flood", true, against(onRedis, flood)},
		{"redis-group-flood", true, against(onRedis, groupFlood)},
		{"redis-distant", true, against(onRedis, distant)},
		{"redis-large", true, against(onRedis, large)},
		{"memory", true, against(inMemory, memory)},
		{"redis-single-no-timeouts", false, against(onRedis, noTimeouts)},
		{"redis-scaling", false, scaling(smallRedis)},
		{"memory-scaling", false, scaling(smallMemory)},
	}
}
