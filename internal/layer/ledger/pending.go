package ledger

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxBytes = 64 << 20
	shards   = 32
)

// An entry is the latest copy of a record that the ledger does not have yet.
type entry struct {
	id  id
	key protocol.Key
	plan
	record *protocol.Copy
	order  [3]int64
}

// A plan is the policy that a record's rows go by.
type plan struct {
	policy    *call.Policy // in an entry, nil unless it has a calendar limit
	ofRequest bool         // so it is certainly the caller's
}

// An id keeps the last copy from before the end of a period apart from those after it.
type id struct {
	key      keyhash.Sum
	firstEnd int64
}

// Worth implements [bounded.Value]. It is about the units that the entry stands for.
func (e *entry) Worth() float64 { return float64(e.order[1] + e.order[2]) }

func (e *entry) bytes() int {
	const overhead = 320
	return overhead + len(e.key.ID) + len(e.key.Route) + cap(e.record.Data)
}

// pending is the table of entries. A full one drops those that have used least, which the ledger then gets at their next request.
type pending struct {
	size, dropped atomic.Int64
	shards        [shards]shard
}

type shard struct {
	mu      sync.Mutex
	entries bounded.Map[id, *entry]
	bytes   int
}

func (p *pending) add(key *protocol.Key, known plan, record *protocol.Copy) {
	e := entry{id: id{key: keyhash.Of(key)}, key: *key, record: record}
	e.order, e.id.firstEnd = algo.Order(record)
	if known.policy != nil && algo.LongestCalendar(known.policy.Limits) >= 0 {
		e.plan = known
	}
	p.put(&e)
}

// put keeps the later of e and any entry for the same record.
func (p *pending) put(e *entry) {
	sh := &p.shards[e.id.key[0]%shards]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	kept := sh.entries.Get(e.id)
	if kept == nil {
		kept = &entry{id: e.id, key: e.key.Clone(), record: e.record}
		sh.entries.Put(e.id, kept, math.MaxInt)
		p.size.Add(1)
	} else {
		sh.bytes -= kept.bytes()
	}
	isLater := slices.Compare(e.order[:], kept.order[:]) >= 0
	if isLater {
		kept.record, kept.order = e.record, e.order
	}
	isSurer := kept.policy == nil || e.ofRequest && !kept.ofRequest
	if e.policy != nil && (isSurer || isLater && e.ofRequest == kept.ofRequest) {
		kept.plan = e.plan
	}
	sh.bytes += kept.bytes()
	for sh.bytes > maxBytes/shards && sh.entries.Len() > 1 {
		sh.bytes -= sh.entries.Evict(e.id).bytes()
		p.size.Add(-1)
		p.dropped.Add(1)
	}
}

// take removes the entries of the shards from the given one on, until it has at least so many. It returns the next shard.
func (p *pending) take(from, enough int) (entries []*entry, next int) {
	for next = from; next < shards && len(entries) < enough; next++ {
		sh := &p.shards[next]
		sh.mu.Lock()
		for id, e := range sh.entries.All() {
			entries = append(entries, e)
			sh.entries.Delete(id)
			p.size.Add(-1)
		}
		sh.bytes = 0
		sh.mu.Unlock()
	}
	return entries, next
}
