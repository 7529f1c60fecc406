package memstore

import "github.com/ratelimit/ratelimit/internal/algo"

const (
	sweepEvery   = 8    // calls to a shard between turns at sweeping
	sweepIdle    = 100  // or milliseconds, when calls are rare
	sweepBuckets = 1024 // the work of one turn
	sweepRest    = 2000 // milliseconds between passes over a shard
)

// tick counts a call, and says when it is that call's turn to sweep. Turns go
// round all shards, so that one busy key is enough to clean the whole store.
func (sh *shard) tick(now int64) (turn int, sweep bool) {
	sh.calls++
	if sh.calls < sweepEvery && now < sh.lastTurn+sweepIdle {
		return 0, false
	}
	sh.calls, sh.lastTurn = 0, now
	sh.turn++
	return sh.turn, true
}

// expect notes that an entry of a locked shard expires at the given time.
func (s *Store) expect(index int, expires int64) {
	sh := &s.shards[index]
	if sh.cursor > 0 {
		sh.soonest = min(sh.soonest, expires)
	} else if due := &s.due[index]; expires+sweepRest < due.Load() {
		due.Store(expires)
	}
}

// sweep carries on a shard's pass, if one is due. Turns count on past the last shard.
func (s *Store) sweep(turn int, now int64) {
	index := turn & (len(s.shards) - 1)
	sh := &s.shards[index]
	if s.due[index].Load() > now || !sh.mu.TryLock() {
		return
	}
	defer sh.mu.Unlock()
	if sh.cursor == 0 {
		sh.soonest = algo.Never
	}
	end := min(sh.cursor+sweepBuckets, len(sh.buckets))
	for ; sh.cursor < end; sh.cursor++ {
		for e := sh.buckets[sh.cursor]; e != nil; e = e.next {
			if e.expires <= now {
				s.remove(sh, e)
				continue
			}
			sh.soonest = min(sh.soonest, e.expires)
			s.release(e, now)
		}
	}
	if end == len(sh.buckets) {
		sh.cursor = 0
		sh.shrink()
		s.due[index].Store(max(sh.soonest, now+sweepRest))
	}
}
