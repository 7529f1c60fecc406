package fallback

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A snapshot describes one key's record, as the store last showed it. Its times are in milliseconds on our clock.
type snapshot struct {
	received int64 // zero in an empty slot

	// These are as in [protocol.Copy].
	storeNow, wall, life int64
	coarse               bool

	used         int64   // under all the limits that were asked about
	fullness     float64 // of the fullest of them
	refusedUntil int64   // by them, or by a ban or a pause
	barred       bool    // by a ban or a pause

	permits, permitsAt int64 // as last counted
}

// after returns the snapshot that follows s, once the store has answered m. What m has not asked about stays as it was.
func (s snapshot) after(c *call.Call, m *call.Member, now int64) snapshot {
	s.received, s.barred = max(now, 1), m.Barred() > 0
	s.storeNow, s.wall, s.life, s.coarse = m.Copy.Now, m.Copy.Wall, m.Copy.Life, m.Copy.Coarse
	if c.Decides() || c.IsOperators() {
		s.used, s.refusedUntil = 0, now+algo.Millis(m.RateWait())
	}
	for i, u := range m.Usage {
		if u.InFlight {
			s.permits, s.permitsAt = u.Used, now
		}
		if i == 0 && c.Decides() {
			s.fullness = 0
		}
		s.used, s.fullness = s.used+u.Used, max(s.fullness, float64(u.Used)/float64(max(u.Capacity, 1)))
	}
	return s
}

// maxCrossing is how far apart two answers can be and still arrive in the wrong
// order. Beyond it, the store's clock has stepped back.
const maxCrossing = 10_000

// supersedes reports whether s is the later of two answers. Within one
// millisecond, usage falls or a ban ends only if the call has freed some.
func (s *snapshot) supersedes(old *snapshot, mayHaveFreed bool) bool {
	if s.wall == old.wall {
		return mayHaveFreed || s.used >= old.used && (s.barred || !old.barred)
	}
	return s.wall > old.wall || old.wall-s.wall > maxCrossing
}

// worth is how much of a quota would be handed out again if the snapshot were lost. A refusal is worth more, the longer it lasts.
func (s *snapshot) worth(now int64) float64 {
	if s.received == 0 {
		return 0
	}
	if left := float64(s.refusedUntil - now); left > 0 {
		return 1 + left
	}
	life := max(s.life, min(s.permits, 1)*time.Minute.Milliseconds(), 1)
	return max(1-float64(now-s.received)/float64(life), 0) * min(s.fullness, 1)
}

// snapshots is a table of fixed size. A key belongs to one set, and a full set drops the snapshot that is worth least.
type snapshots struct {
	clock clock
	sets  [4096]atomic.Pointer[snapshotSet] // each is made on first use
}

const snapshotsPerSet = 16

// A snapshotSet has its pointers first and together, since the garbage collector reads no further than those.
type snapshotSet struct {
	records [snapshotsPerSet][]byte
	tallies [snapshotsPerSet]*algo.Tally // of this instance's part of the usage, if its share depends on that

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
		set.Load().record(sum[1], c, m, now)
	}
}

func (s *snapshotSet) record(key uint64, c *call.Call, m *call.Member, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, refund := m.Amounts(c.Op)
	slot := slices.Index(s.keys[:], key)
	if slot < 0 {
		if answer := (snapshot{}).after(c, m, now); answer.life == 0 && answer.permits == 0 {
			return
		}
		slot = s.victim(now)
		s.keys[slot], s.snapshots[slot] = key, snapshot{}
		s.tallies[slot].Clear()
	}
	old := &s.snapshots[slot]
	if answer := old.after(c, m, now); old.received == 0 || answer.supersedes(old, refund > 0 || !c.Decides()) {
		*old, s.records[slot] = answer, append(s.records[slot][:0], m.Copy.Data...)
	}

	if s.tallies[slot] == nil && m.Outage.FollowsFleet() {
		s.tallies[slot] = new(algo.Tally)
	}
	if tally := s.tallies[slot]; tally != nil {
		req := protocol.Request{Op: c.Op, Limits: m.Policy.Limits, Refund: refund}
		if refund > 0 {
			req.Receipt = m.Replaces.Receipt
		}
		tally.Add(&req, &protocol.Result{Usage: m.Usage, Receipt: m.Receipt, Copy: m.Copy})
	}
}

func (s *snapshotSet) victim(now int64) (victim int) {
	least := s.snapshots[0].worth(now)
	for slot := 1; slot < len(s.snapshots) && least > 0; slot++ {
		if worth := s.snapshots[slot].worth(now); worth < least {
			victim, least = slot, worth
		}
	}
	return victim
}

// find returns the key's snapshot, the bytes of its record and its tally, or empty ones.
func (t *snapshots) find(key *protocol.Key) (snapshot, []byte, *algo.Tally) {
	sum := keyhash.Of(key)
	set := t.set(sum).Load()
	if set == nil {
		return snapshot{}, nil, nil
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if slot := slices.Index(set.keys[:], sum[1]); slot >= 0 {
		return set.snapshots[slot], slices.Clone(set.records[slot]), set.tallies[slot].Totals()
	}
	return snapshot{}, nil, nil
}

// penaltyTrust is how long before an outage the store must have confirmed a
// penalty. An older one may have been lifted on another instance.
const penaltyTrust = time.Hour

// A recollection is a snapshot, and its record as that would be now if nothing else had changed it.
type recollection struct {
	snapshot
	algo.Record
	age int64
}

// recall returns what is known of a key whose node has been down for so long.
func (t *snapshots) recall(key *protocol.Key, downFor time.Duration) *recollection {
	s, data, _ := t.find(key)
	r := &recollection{snapshot: s}
	r.age = max(t.clock.now()-r.received, 0)
	r.Recall(&protocol.Copy{Data: data, Now: s.storeNow, Wall: s.wall}, r.age)
	if r.age > (downFor + penaltyTrust).Milliseconds() {
		r.Pardon()
	}
	return r
}

// refusal returns the store's answer to m, if that is certain to be a refusal. A coarse record may show usage that has expired.
func (r *recollection) refusal(m *call.Member) (res protocol.Result, refused bool) {
	if r.received == 0 || r.coarse {
		return res, false
	}
	r.Apply(&protocol.Request{Op: protocol.Peek, Detail: m.Detail(protocol.NoCopy), Limits: m.Policy.Limits, Cost: m.Cost}, &res)
	return res, !res.Allowed
}
