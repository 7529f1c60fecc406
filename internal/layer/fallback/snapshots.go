package fallback

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// snapshots is a table of fixed size, with a snapshot for each limit of each
// recent key. All of a key's are in one set, and a full set drops the one that matters least.
type snapshots struct {
	clock clock
	sets  [4096]atomic.Pointer[snapshotSet] // each is made on first use
}

const snapshotsPerSet = 16

type snapshotSet struct {
	mu        sync.Mutex
	keys      [snapshotsPerSet]uint64 // kept apart from the snapshots, to be searched in two cache lines
	snapshots [snapshotsPerSet]snapshot
}

func (t *snapshots) set(sum keyhash.Sum) *atomic.Pointer[snapshotSet] {
	return &t.sets[sum[0]%uint64(len(t.sets))]
}

// record takes in the store's answer to c.
func (t *snapshots) record(c *call.Call) {
	now := t.clock.now()
	for _, m := range c.Members {
		sum := keyhash.Of(&m.Key)
		set := t.set(sum)
		if set.Load() == nil {
			set.CompareAndSwap(nil, new(snapshotSet))
		}
		set.Load().record(sum[1], c.Op, m, now)
	}
}

func (s *snapshotSet) record(key uint64, op protocol.Op, m *call.Member, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cost, refund := m.Amounts(op)
	for i := range min(len(m.Policy.Limits), len(m.Usage)) {
		answer := newSnapshot(m, i, cost, now)
		slot, found := s.find(key, answer.shape)
		switch {
		case found && !answer.supersedes(&s.snapshots[slot], refund > 0 || op == protocol.Release):
			continue
		case !found && answer.isEmpty():
			continue
		case !found:
			slot = s.victim(key, now)
		}
		s.keys[slot], s.snapshots[slot] = key, answer
	}
}

func (s *snapshotSet) find(key uint64, shape algo.Shape) (slot int, found bool) {
	for slot := range s.keys {
		if s.keys[slot] == key && s.snapshots[slot].shape == shape {
			return slot, true
		}
	}
	return 0, false
}

// victim spares the key's own snapshots, or its limits could keep evicting each other.
func (s *snapshotSet) victim(key uint64, now int64) (victim int) {
	least := -1.0
	for slot := range s.keys {
		if s.keys[slot] == key {
			continue
		}
		if worth := s.snapshots[slot].worth(now); least < 0 || worth < least {
			victim, least = slot, worth
		}
		if least == 0 {
			break
		}
	}
	return victim
}

// each calls f on the key's snapshots, under their lock.
func (t *snapshots) each(sum keyhash.Sum, f func(*snapshot)) {
	set := t.set(sum).Load()
	if set == nil {
		return
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	for slot := range set.keys {
		if set.keys[slot] == sum[1] {
			f(&set.snapshots[slot])
		}
	}
}

// recall returns the key's snapshots, without any demotion that is older than trustFor.
func (t *snapshots) recall(sum keyhash.Sum, trustFor time.Duration) (found []snapshot) {
	trusted := t.clock.now() - trustFor.Milliseconds()
	t.each(sum, func(s *snapshot) {
		if found = append(found, *s); s.received < trusted {
			found[len(found)-1].demotion = 0
		}
	})
	return found
}

// permits returns how many permits the store last counted on a record, unless that was over a lease ago.
func (t *snapshots) permits(sum keyhash.Sum, lease time.Duration) (permits int64) {
	latest := t.clock.now() - lease.Milliseconds()
	t.each(sum, func(s *snapshot) {
		if s.shape.Algorithm == protocol.InFlight && s.received > latest {
			permits, latest = s.used, s.received
		}
	})
	return permits
}

// factor returns that of the key's boost, or zero.
func (t *snapshots) factor(sum keyhash.Sum) (factor float64) {
	now, latest := t.clock.now(), int64(0)
	t.each(sum, func(s *snapshot) {
		if s.received < latest {
			return
		}
		if latest, factor = s.received, 0; s.received+s.boost > now {
			factor = s.factor
		}
	})
	return factor
}

// amend follows an Unban or a Reset.
func (t *snapshots) amend(sum keyhash.Sum, op protocol.Op) {
	t.each(sum, func(s *snapshot) {
		if s.demotion = 0; op == protocol.Reset && s.shape.Algorithm != protocol.InFlight {
			s.used, s.granted = 0, 0
		}
	})
}
