package fallback

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// A store that has just come back gets at most flushWorkers calls at once,
	// and the usage of flushChunk keys in each flushPause: 20,000 keys a second.
	flushWorkers = 16
	flushChunk   = 200
	flushPause   = 10 * time.Millisecond

	flushDelay = 240 * time.Millisecond // before a round; out of step with the probes, so that the two never race
	maxRetries = 240                    // rounds in a row in which a node that is up does not take everything
)

// A flusher flushes all keys in the background, one round at a time. It has no timer while nothing is pending.
type flusher struct {
	mu      sync.Mutex
	running bool
	again   bool // another round has been asked for since this one began
	retries int
}

// flushWhenUp follows new pending usage. If the key's node is failing, its recovery starts the flush.
func (l *Layer) flushWhenUp(key *protocol.Key) {
	if !l.Health(key).Failing {
		l.FlushSoon()
	}
}

// FlushSoon sees to it that a round of flushing starts from now on.
func (l *Layer) FlushSoon() {
	f := &l.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	f.again, f.retries = true, 0
	if !f.running && !l.counters.empty() {
		f.running = true
		time.AfterFunc(flushDelay, l.flushAll)
	}
}

// flushAll is one round. It leaves out the keys of a node that is failing, whose recovery starts another.
func (l *Layer) flushAll() {
	f := &l.flusher
	f.mu.Lock()
	f.again = false
	f.mu.Unlock()

	failing := func(key *protocol.Key) bool { return l.Health(key).Failing }
	var missed atomic.Bool
	var pause time.Duration
	for chunk := range slices.Chunk(slices.DeleteFunc(l.counters.keys(), failing), flushChunk) {
		time.Sleep(pause)
		pause = flushPause
		parallel.Each(chunk, flushWorkers, func(key *protocol.Key) {
			if !failing(key) && l.flush(context.Background(), key) != nil && !failing(key) {
				missed.Store(true)
			}
			l.dropIfRecovered(key)
		})
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.retries++
	f.running = f.again || missed.Load() && f.retries < maxRetries
	if f.running {
		time.AfterFunc(flushDelay, l.flushAll)
	}
}

// Flush sends all pending usage now, and returns how many keys still have some.
func (l *Layer) Flush(ctx context.Context) (left int) {
	var failed atomic.Int64
	parallel.Each(l.counters.keys(), flushWorkers, func(key *protocol.Key) {
		if l.flush(ctx, key) != nil {
			failed.Add(1)
		}
	})
	return int(failed.Load())
}

// keys returns the keys that have a counter, and drops the counters that have ended.
func (cs *counters) keys() (keys []*protocol.Key) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	now := cs.clock.now()
	for sum := range cs.bySum.All() {
		if c := cs.find(sum, now); c != nil {
			keys = append(keys, &c.key)
		}
	}
	return keys
}
