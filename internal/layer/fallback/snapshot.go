package fallback

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A snapshot is what the store last said of one limit of one key. Its times are in milliseconds.
type snapshot struct {
	shape algo.Shape

	received  int64 // on our clock
	storeTime int64 // on the store's, which orders answers that cross

	used, capacity, granted int64
	drops                   [2]algo.Drop // when usage falls next, and when there is room for the same cost again
	demotion                int64        // how long it had left
	share                   float64
	boost                   int64 // likewise
	factor                  float64
}

// newSnapshot describes the limit at position i of a member that the store has answered.
func newSnapshot(m *call.Member, i int, cost, now int64) snapshot {
	l, u, standing := &m.Policy.Limits[i], &m.Usage[i], m.Standing()
	s := snapshot{
		shape: algo.ShapeOf(l), received: now, storeTime: m.Now().UnixMilli(),
		used: u.Used, capacity: u.Capacity, granted: u.Granted, demotion: algo.Millis(standing.Demotion), share: standing.Share,
		boost: standing.Boost.Milliseconds(), factor: standing.Factor,
	}
	drop := func(left int64, after time.Duration) algo.Drop {
		// Room that comes when a demotion ends says nothing of usage.
		// Nor does a wait that outlasts a boost, as that is for room under the plain limit.
		if left < 0 || after == protocol.Forever || s.boost > 0 && after >= standing.Boost && after != u.Reset || s.demotion > 0 && after >= standing.Demotion {
			return algo.Drop{}
		}
		return algo.Drop{Left: left, After: after.Milliseconds()}
	}
	s.drops = [2]algo.Drop{drop(min(u.Used, u.Capacity)-1, u.Reset), drop(u.Capacity-max(cost, 1), u.Wait)}
	if u.InFlight {
		s.shape.Size = l.Window.Milliseconds() // It is good for one lease.
	}
	if u.Calendar {
		s.drops = [2]algo.Drop{{After: u.Reset.Milliseconds()}}
	}
	return s
}

func (s *snapshot) isEmpty() bool {
	return s.used == 0 && s.granted == 0 && s.demotion == 0 && s.boost == 0
}

// worth is how much of a quota would be handed out again if the snapshot were lost.
func (s *snapshot) worth(now int64) float64 {
	if s.used == 0 {
		return 0
	}
	freshness := max(1-float64(now-s.received)/float64(s.shape.Size), 0)
	return freshness * float64(s.used) / float64(max(s.capacity, 1))
}

// maxCrossing is how far apart two answers can be and still arrive in the wrong
// order. Beyond it, the store's clock has stepped back.
const maxCrossing = 10_000

// supersedes reports whether s is the later of two answers. Within one millisecond, usage falls only if the call freed some.
func (s *snapshot) supersedes(old *snapshot, freed bool) bool {
	if s.storeTime == old.storeTime {
		return freed || s.used >= old.used
	}
	return s.storeTime > old.storeTime || old.storeTime-s.storeTime > maxCrossing
}

// assume puts the snapshot of limit into a local record, which counts under
// this instance's share of it. It puts in whatever usage leaves that share of the room.
func (s *snapshot) assume(record *algo.Record, now int64, m *call.Member, limit, share *protocol.Limit) {
	age := now - s.received
	if s.demotion == algo.Never {
		record.AssumeDemotion(s.share, algo.Never)
	} else if s.demotion > age {
		record.AssumeDemotion(s.share, s.demotion-age)
	}
	if s.boost > age {
		record.AssumeBoost(s.factor, s.boost-age)
	}
	instances := max(m.Outage.Instances, 1)
	granted := ceilDiv(s.granted, instances)
	ours := func(used int64) int64 {
		room := record.Scale(record.Capacity(limit)+s.granted) - used
		part := min(room, max(ceilDiv(room, instances), m.Cost))
		return max(record.Scale(record.Capacity(share)+granted)-part, 0)
	}
	known := algo.Known{Age: age, Used: ours(s.used), Granted: granted, Drops: s.drops}
	for i := range known.Drops {
		known.Drops[i].Left = ours(known.Drops[i].Left)
	}
	if s.used > 0 || granted > 0 {
		record.Assume(share, known)
	}
}
