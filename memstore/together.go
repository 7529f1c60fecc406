package memstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// TakesAll implements [store.AllTaker].
func (s *Store) TakesAll() bool { return true }

// takeAll decides the members with all their shards locked.
func (s *Store) takeAll(members []protocol.Request) (res protocol.Result) {
	sums, shards := make([]keyhash.Sum, len(members)), make([]int, len(members))
	for i := range members {
		sums[i] = keyhash.Of(&members[i].Key)
		shards[i] = s.shardOf(sums[i])
	}
	locked := slices.Compact(slices.Sorted(slices.Values(shards))) // in one order, so that two calls cannot deadlock
	for _, index := range locked {
		s.shards[index].mu.Lock()
	}
	clock := s.clock(&s.shards[locked[0]])

	records, entries := make([]*algo.Record, len(members)), make([]*entry, len(members))
	for i := range members {
		records[i], entries[i] = new(algo.Record), s.shards[shards[i]].find(sums[i])
		load(records[i], entries[i], clock)
	}
	algo.TakeAll(records, members, &res)
	added := make([]*entry, len(members))
	for i := range members {
		added[i] = s.save(shards[i], sums[i], entries[i], records[i], clock.Now, &members[i], &res.Members[i])
	}
	for i, e := range added { // Not before all are saved, as one may be evicted.
		if sh := &s.shards[shards[i]]; e != nil && sh.find(e.sum) == e {
			res.Members[i].Evicted = s.makeRoom(sh, e, clock.Now)
		}
	}
	turn, sweep := s.shards[shards[0]].tick(clock.Now)
	for _, index := range locked {
		s.shards[index].mu.Unlock()
	}

	if sweep {
		s.sweep(shards[0]+turn, clock.Now)
	}
	return res
}
