package memstore

import (
	"math/rand/v2"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// sample is the number of entries that eviction chooses among.
const sample = 16

// heldUntil returns until when the caller is penalized, boosted, paused or out of quota, or zero.
func heldUntil(res *protocol.Result, now int64) int64 {
	hold := max(res.Standing.Ban, res.Standing.Demotion, res.Standing.Boost, res.Standing.Pause)
	for i := range res.Usage {
		if u := &res.Usage[i]; u.Used >= u.Capacity && !u.InFlight {
			hold = max(hold, u.Reset)
		} else if u.Wait != protocol.Forever {
			hold = max(hold, u.Wait)
		}
	}
	if hold == 0 {
		return 0
	}
	return now + algo.Millis(hold)
}

func (s *Store) hold(e *entry, until int64) {
	switch {
	case e.held == 0 && until != 0:
		s.held.Add(1)
	case e.held != 0 && until == 0:
		s.held.Add(-1)
	}
	e.held = until
}

// release unmarks e if its hold is over.
func (s *Store) release(e *entry, now int64) {
	if e.held <= now {
		s.hold(e, 0)
	}
}

// evict forgets one key other than the new one. Held keys are spared until
// they fill half the store. Past that they go first, or a flood of exhausted
// keys would leave new callers no room to be counted in.
func (s *Store) evict(first int, added *entry, now int64) {
	held := s.held.Load() > s.maxKeys/2
	for _, held := range [...]bool{held, !held} {
		for i := range s.shards {
			if s.evictFrom(&s.shards[(first+i)%len(s.shards)], held, added, now) {
				return
			}
		}
	}
}

// evictFrom removes, from a sample of the shard's held or unheld entries, the
// one that stops mattering first. It reports whether the store has room.
func (s *Store) evictFrom(sh *shard, held bool, added *entry, now int64) bool {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if s.keys.Load() <= s.maxKeys {
		return true
	}
	var victim *entry
	var soonest int64
	start := rand.Int() >> 1
	for i, seen := 0, 0; i < len(sh.buckets) && seen < sample; i++ {
		for e := sh.buckets[(start+i)%len(sh.buckets)]; e != nil; e = e.next {
			end := e.held
			if !held {
				s.release(e, now)
				end = e.expires
			}
			if e == added || (e.held != 0) != held && e.expires > now {
				continue
			}
			seen++
			if victim == nil || end < soonest {
				victim, soonest = e, end
			}
		}
	}
	if victim != nil {
		s.remove(sh, victim)
	}
	return victim != nil
}
