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
		added[i] = s.save(shards[i], sums[i], entries[i], records[i], clock.Now, heldUntil(&res.Members[i], clock.Now))
	}
	turn, sweep := s.shards[shards[0]].tick(clock.Now)
	for _, index := range locked {
		s.shards[index].mu.Unlock()
	}

	for i := range members {
		s.tidy(shards[i], added[i], turn, sweep && i == 0, clock.Now)
	}
	return res
}
