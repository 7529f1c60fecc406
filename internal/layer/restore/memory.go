package restore

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxBytes = 64 << 20
	shards   = 32

	// An older copy could undo a change whose stamp has expired.
	maxAge = algo.MaxStampLife
)

// An entry is what lasts of one record, as the store last showed it. It never changes.
type entry struct {
	key    protocol.Key
	digest uint64 // the key's name in the list of changes
	record *protocol.Copy
	policy *call.Policy // the last that had a calendar limit, or nil
	seen   time.Time
	worth  int64
}

func (e *entry) hasEnded() bool {
	return time.Since(e.seen) >= min(algo.Duration(e.record.Life), maxAge)
}

// Worth implements [bounded.Value].
func (e *entry) Worth() float64 {
	if e.hasEnded() {
		return -1
	}
	return float64(e.worth)
}

// bytes is an estimate of the memory that the entry takes.
func (e *entry) bytes() int {
	const overhead = 290
	return overhead + len(e.key.ID) + len(e.key.Route) + cap(e.record.Data)
}

// memory is the table of entries. A full one forgets keys that have used little.
type memory struct {
	size   atomic.Int64
	shards [shards]shard
}

type shard struct {
	mu      sync.Mutex
	entries bounded.Map[keyhash.Sum, *entry]
	bytes   int
	latest  keyhash.Sum // of the record that this instance wrote last
}

func (m *memory) isEmpty() bool { return m.size.Load() == 0 }

func (m *memory) lock(key *protocol.Key) (*shard, keyhash.Sum) {
	sum := keyhash.Of(key)
	sh := &m.shards[sum[0]%shards]
	sh.mu.Lock()
	return sh, sum
}

// find returns the key's entry, or nil.
func (m *memory) find(key *protocol.Key) *entry {
	if m.isEmpty() {
		return nil
	}
	sh, sum := m.lock(key)
	defer sh.mu.Unlock()
	if e := sh.entries.Get(sum); e != nil && time.Since(e.seen) < maxAge {
		return e
	}
	m.remove(sh, sum)
	return nil
}

// learn remembers an answer, which is known to have all that is in the entry before. That and the policy may be nil.
// Answers may arrive out of order, so any other entry stays if it has more.
func (m *memory) learn(key *protocol.Key, policy *call.Policy, before *entry, answer *protocol.Copy) {
	sh, sum := m.lock(key)
	defer sh.mu.Unlock()
	old := sh.entries.Get(sum)
	if old != nil && old != before && algo.GapBetween(old.record, answer) != algo.NoGap {
		return
	}
	if !answer.Lasts {
		m.remove(sh, sum)
		return
	}

	e := &entry{seen: time.Now()}
	e.record, e.worth = algo.Lasting(answer)
	if old == nil {
		e.key, e.digest = key.Clone(), digestOf(key)
		m.size.Add(1)
	} else {
		e.key, e.digest, e.policy = old.key, old.digest, old.policy
		sh.bytes -= old.bytes()
	}
	if policy != nil && algo.LongestCalendar(policy.Limits) >= 0 {
		e.policy = policy
	}
	sh.entries.Put(sum, e, math.MaxInt)
	sh.bytes += e.bytes()
	if answer.Written != answer.Found {
		sh.latest = sum
	}
	for sh.bytes > maxBytes/shards && sh.entries.Len() > 1 {
		sh.bytes -= sh.entries.Evict(sum).bytes()
		m.size.Add(-1)
	}
}

// forget drops an entry, unless it has been replaced.
func (m *memory) forget(e *entry) {
	sh, sum := m.lock(&e.key)
	defer sh.mu.Unlock()
	if sh.entries.Get(sum) == e {
		m.remove(sh, sum)
	}
}

// remove needs the shard's lock.
func (m *memory) remove(sh *shard, sum keyhash.Sum) {
	if e := sh.entries.Get(sum); e != nil {
		sh.entries.Delete(sum)
		sh.bytes -= e.bytes()
		m.size.Add(-1)
	}
}

// matching returns the entries that include accepts. It drops those that have ended.
func (m *memory) matching(include func(*entry) bool) (entries []*entry) {
	for i := range m.shards {
		entries = m.appendMatching(entries, &m.shards[i], include)
	}
	return entries
}

func (m *memory) appendMatching(entries []*entry, sh *shard, include func(*entry) bool) []*entry {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for sum, e := range sh.entries.All() {
		if e.hasEnded() {
			m.remove(sh, sum)
		} else if include(e) {
			entries = append(entries, e)
		}
	}
	return entries
}

// latest returns the entry that was written last, or nil.
func (m *memory) latest() (latest *entry) {
	for i := range m.shards {
		sh := &m.shards[i]
		sh.mu.Lock()
		if e := sh.entries.Get(sh.latest); e != nil && (latest == nil || e.record.Written > latest.record.Written) {
			latest = e
		}
		sh.mu.Unlock()
	}
	return latest
}

// prune drops the ended entries of one shard, so that in time they all go.
func (m *memory) prune() {
	m.appendMatching(nil, &m.shards[rand.N(shards)], func(*entry) bool { return false })
}
