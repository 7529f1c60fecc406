package memstore

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	sample  = 16  // entries that eviction chooses among
	maxScan = 512 // entries that it looks through to find those

	// A group with no more than this part of the cap is small, and is spared. To make room for those, the store may go over its cap by as much.
	smallPart = 8

	maxGroups = 1024 // Any further groups share the counts of earlier ones.
)

// A group is the keys of one rule and one kind, such as the addresses under "login". A flood of new keys evicts its own group.
type group struct{ size, held atomic.Int64 }

// groupOf returns the position of the key's group.
func (s *Store) groupOf(key *protocol.Key) uint16 {
	type name struct {
		rule, kind string
		role       protocol.Role
	}
	position, known := s.groupNames.Load(name{key.Rule, key.Kind, key.Role})
	if !known {
		position, _ = s.groupNames.LoadOrStore(name{key.Rule, key.Kind, key.Role}, uint16(s.groupCount.Add(1)%maxGroups))
	}
	return position.(uint16)
}

// weigh notes what would be lost with e, by the result of a request that has named the key's limits.
func (s *Store) weigh(e *entry, res *protocol.Result, now int64) {
	hold, units := max(res.Standing.Ban, res.Standing.Demotion, res.Standing.Boost, res.Standing.Pause), int64(0)
	for i := range res.Usage {
		u := &res.Usage[i]
		if u.Used >= u.Capacity && !u.InFlight || u.Granted > 0 {
			hold = max(hold, u.Reset)
		} else if u.Wait != protocol.Forever {
			hold = max(hold, u.Wait)
		}
		units = max(units, u.Used)
	}
	if len(res.Usage) > 0 {
		e.weight = uint8(bits.Len64(uint64(units)))
	}
	if hold == 0 {
		s.hold(e, 0)
	} else {
		s.hold(e, uint32(min((now+algo.Millis(hold))/1000+1, math.MaxUint32)))
	}
}

func (s *Store) hold(e *entry, until uint32) {
	switch {
	case e.held == 0 && until != 0:
		s.groups[e.group].held.Add(1)
	case e.held != 0 && until == 0:
		s.groups[e.group].held.Add(-1)
	}
	e.held = until
}

// release unmarks e if its hold is over.
func (s *Store) release(e *entry, now int64) {
	if int64(e.held) <= now/1000 {
		s.hold(e, 0)
	}
}

// makeRoom follows the addition of an entry to a locked shard. It reports whether usage has been lost for its sake.
func (s *Store) makeRoom(sh *shard, added *entry, now int64) (evicted bool) {
	if s.keys.Load() <= s.maxKeys {
		return false
	}
	victim := s.victim(sh, added, now)
	if victim == nil {
		return false
	}
	s.remove(sh, victim)
	if victim.expires <= now {
		return false
	}
	s.evictions.Add(1)
	return true
}

// victim returns the entry to forget, or nil if the store should rather go over its cap.
func (s *Store) victim(sh *shard, added *entry, now int64) *entry {
	small, own := s.maxKeys/smallPart, &s.groups[added.group]
	among := func(include func(*entry) bool) *entry { return s.cheapest(sh, added, now, include) }
	isOwn := func(e *entry) bool { return e.group == added.group }
	isLarge := func(e *entry) bool { return s.groups[e.group].size.Load() > small }

	// Held keys are spared until they are half of their group. Past that they go
	// first, or a flood of exhausted keys would leave new callers no room to be counted in.
	var ours *entry
	if isLarge(added) {
		heldFirst := own.held.Load() > own.size.Load()/2
		ours = among(func(e *entry) bool { return isOwn(e) && (e.held != 0) == heldFirst })
		if ours == nil {
			ours = among(isOwn)
		}
	}
	if ours != nil && (!ours.paidFor || ours.expires <= now) {
		return ours
	}

	isFull := s.keys.Load() > s.maxKeys+small
	if othersMayBeLarge := s.keys.Load()-own.size.Load() > small; othersMayBeLarge && (ours != nil || isFull) {
		if e := among(func(e *entry) bool { return isLarge(e) && !e.paidFor && e.held == 0 }); e != nil {
			return e
		}
	}
	switch {
	case ours != nil && (isFull || own.size.Load() > s.maxKeys):
		return ours
	case isFull:
		return cmp.Or(among(isLarge), among(func(*entry) bool { return true }))
	}
	return nil
}

// cheapest returns an entry that has expired, or else the one that is least missed among a few that include accepts.
func (s *Store) cheapest(sh *shard, spared *entry, now int64, include func(*entry) bool) (cheapest *entry) {
	start := rand.Int() >> 1
	for i, scanned, seen := 0, 0, 0; i < len(sh.buckets) && scanned < maxScan && seen < sample; i++ {
		for e := sh.buckets[(start+i)%len(sh.buckets)]; e != nil; e = e.next {
			if e.expires <= now {
				return e
			}
			scanned++
			s.release(e, now)
			if e == spared || !include(e) {
				continue
			}
			seen++
			if cheapest == nil || e.isCheaperThan(cheapest) {
				cheapest = e
			}
		}
	}
	return cheapest
}

func (e *entry) isCheaperThan(other *entry) bool {
	if e.paidFor != other.paidFor {
		return other.paidFor
	}
	return cmp.Or(cmp.Compare(e.held, other.held), cmp.Compare(e.weight, other.weight), cmp.Compare(e.expires, other.expires)) < 0
}
