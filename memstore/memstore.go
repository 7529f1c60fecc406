// Package memstore keeps usage in this process. It is the limiter's default
// store, and gives the same answers as the shared ones.
//
// It runs no goroutine and needs no closing: the memory of expired keys is
// given back as calls go on.
package memstore

import (
	"context"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

const (
	defaultMaxKeys = 250_000
	maxShards      = 64
	minShardKeys   = 64 // eviction picks within a shard, so it needs some choice there
)

// A Store is a [store.Store] in memory.
type Store struct {
	maxKeys int64
	start   time.Time
	now     func() time.Time // nil for the system's clock
	shards  []shard
	due     []atomic.Int64 // when each shard is next worth sweeping

	groupNames sync.Map // the position of each group
	groupCount atomic.Int64

	_         [64]byte     // keeps the counters' cache line apart from the fields above
	keys      atomic.Int64 // entries in all shards
	evictions atomic.Int64
	groups    [maxGroups]group
}

// An Option configures a [Store].
type Option func(*Store)

// MaxKeys caps the number of keys, 250,000 by default. A key with one hit takes
// about 140 bytes.
//
// A full store makes room for a new key by forgetting one of the same rule and kind that has
// used little. Sooner than take from another rule, or from an account's calendar quota,
// it goes up to an eighth over the cap. MaxKeys panics if n is below 1.
func MaxKeys(n int) Option {
	if n < 1 {
		panic(fmt.Sprintf("memstore: MaxKeys is %d, and must be at least 1", n))
	}
	return func(s *Store) { s.maxKeys = int64(n) }
}

// Clock makes the store read the time from now, in place of the system's clock,
// as for replaying a log or for a test. The function has to be safe for
// concurrent use. Any time before 1970 counts as the start of that year. Clock panics if it is nil.
func Clock(now func() time.Time) Option {
	if now == nil {
		panic("memstore: Clock needs a function")
	}
	return func(s *Store) { s.now = now }
}

// New returns an empty store.
func New(options ...Option) *Store {
	s := &Store{maxKeys: defaultMaxKeys, start: time.Now()}
	for _, option := range options {
		option(s)
	}
	// Starting on a whole millisecond makes the two clocks tick together.
	s.start = s.start.Add(-time.Duration(s.start.Nanosecond()) % time.Millisecond)
	n := 1 << (bits.Len64(uint64(min(max(s.maxKeys/minShardKeys, 1), maxShards))) - 1)
	s.shards, s.due = make([]shard, n), make([]atomic.Int64, n)
	return s
}

// Len returns the number of keys in memory, with expired ones that are yet to be swept.
func (s *Store) Len() int { return int(s.keys.Load()) }

// Node implements [store.Store].
func (s *Store) Node(protocol.Key) string { return "memory" }

// InProcess implements [store.InProcess]. It vouches for the store itself, and not for a wrapper around it.
func (s *Store) InProcess(given store.Store) bool { return given == store.Store(s) }

// Do implements [store.Store].
func (s *Store) Do(ctx context.Context, req protocol.Request) (res protocol.Result, err error) {
	switch {
	case ctx.Err() != nil:
		return res, ctx.Err()
	case req.Op == protocol.Describe:
		return protocol.Result{Description: protocol.OneNode(protocol.QuickTimeout)}, nil
	case req.Op == protocol.CountEvictions:
		return protocol.Result{Evictions: s.evictions.Load()}, nil
	case req.Op == protocol.TakeAll:
		return s.takeAll(req.Members), nil
	}
	sum := keyhash.Of(&req.Key)
	index := s.shardOf(sum)
	sh := &s.shards[index]

	sh.mu.Lock()
	clock := s.clock(sh) // under the lock, so that a record sees time in order
	s.apply(index, sum, clock, &req, &res)
	turn, sweep := sh.tick(clock.Now)
	sh.mu.Unlock()

	if sweep {
		s.sweep(index+turn, clock.Now)
	}
	return res, nil
}

func (s *Store) shardOf(sum keyhash.Sum) int { return int(sum[0]) & (len(s.shards) - 1) }

// clock reads the monotonic clock. The wall clock costs as much again, so a
// shard checks only once a second whether that has been set.
func (s *Store) clock(sh *shard) algo.Clock {
	if s.now != nil {
		now := max(s.now().UnixMilli(), 0) // A record cannot hold an earlier time.
		return algo.Clock{Now: now, Wall: now}
	}
	now := s.start.UnixMilli() + time.Since(s.start).Milliseconds()
	if now < sh.wallChecked || now >= sh.wallChecked+1000 {
		t := time.Now()
		sh.wallChecked, sh.wallAhead = now, (t.Round(0).Sub(s.start) - t.Sub(s.start)).Round(time.Millisecond).Milliseconds()
	}
	return algo.Clock{Now: now, Wall: now + sh.wallAhead}
}

// apply runs req in a locked shard.
func (s *Store) apply(index int, sum keyhash.Sum, clock algo.Clock, req *protocol.Request, res *protocol.Result) {
	sh := &s.shards[index]
	record, e := &sh.scratch, sh.find(sum)
	if e != nil {
		if data, ok := algo.Admit(e.data, clock, req, res); ok {
			e.data, e.expires = data, clock.Now+req.Limits[0].Window.Milliseconds()
			s.weigh(e, res, clock.Now)
			return
		}
	}
	load(record, e, clock)
	record.Apply(req, res)
	if added := s.save(index, sum, e, record, clock.Now, req, res); added != nil {
		res.Evicted = s.makeRoom(sh, added, clock.Now)
	}
}

// reportsQuota reports whether the result of op tells if the key is out of quota.
func reportsQuota(op protocol.Op) bool {
	return op != protocol.Peek && op != protocol.Probe && op != protocol.Renew && op != protocol.Release
}

// load reads e, which may be nil. Its bytes are our own, so they load.
func load(record *algo.Record, e *entry, clock algo.Clock) {
	if e != nil {
		_ = record.Load(e.data, clock, 0)
	} else {
		_ = record.Load(nil, clock, rand.Uint32())
	}
}

// save writes record to e, which may be nil, and returns the entry if it is new.
func (s *Store) save(index int, sum keyhash.Sum, e *entry, record *algo.Record, now int64, req *protocol.Request, res *protocol.Result) (added *entry) {
	if sh := &s.shards[index]; record.Changed() {
		ttl := record.TTL()
		if ttl == 0 {
			if e != nil {
				s.remove(sh, e)
			}
			return nil
		}
		if e == nil {
			e = sh.insert(sum)
			e.group, added = s.groupOf(&req.Key), e
			s.keys.Add(1)
			s.groups[e.group].size.Add(1)
		}
		e.write(record)
		e.expires, e.paidFor = now+ttl, req.Key.Kind != "ip" && record.LastsFor() > 0
		s.expect(index, e.expires)
	}
	if e != nil && reportsQuota(req.Op) {
		s.weigh(e, res, now)
	}
	return added
}

func (s *Store) remove(sh *shard, e *entry) {
	s.hold(e, 0)
	sh.remove(e)
	s.keys.Add(-1)
	s.groups[e.group].size.Add(-1)
}
