package fallback

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A share is this instance's part of one key's limits.
type share struct {
	instances int64 // among which they are divided
	divided   bool  // other instances have shares too, even if this one has the whole

	// A bucket with this window refills at no less than this pace, which is what the caller had here before the outage.
	pace, window int64
}

// divides reports whether several instances count m during an outage, each within its share.
func (l *Layer) divides(m *call.Member) bool { return l.Instances(&m.Key, m.Outage) > 1 }

// shareOf needs the lock of the counters. A counter keeps the share that it has started with, as its usage is in proportion to that.
func (l *Layer) shareOf(m *call.Member) share {
	instances := l.Instances(&m.Key, m.Outage)
	s := share{instances: instances, divided: instances > 1}
	if !m.Outage.FollowsFleet() {
		return s
	}
	if c := l.counters.find(keyhash.Of(&m.Key), l.counters.clock.now()); c != nil && c.share.instances > 0 {
		return c.share
	}
	// At most one instance can have seen nothing but its own usage. So the fleet admits less than twice the limit.
	known, _, own := l.snapshots.find(&m.Key)
	if own == nil {
		return s
	}
	ageAtOutage := max(l.snapshots.clock.now()-l.Health(&m.Key).DownFor.Milliseconds()-known.received, 0)
	if own.IsAlone(ageAtOutage) {
		s.instances = 1
	}
	s.pace, s.window = own.Pace(ageAtOutage)
	return s
}

// among returns among how many instances a limit is divided. One that only counts is not: its
// whole cannot be boosted but a part could, and the difference would refuse requests once the boost had ended.
func (s share) among(l *protocol.Limit) int64 {
	if l.Count == protocol.MaxCount {
		return 1
	}
	return s.instances
}

// of returns this part of m's limits, with room for at least one request.
func (s share) of(m *call.Member) []protocol.Limit {
	if s.instances == 1 {
		return m.Policy.Limits
	}
	limits := slices.Clone(m.Policy.Limits)
	for i := range limits {
		l, whole := &limits[i], &m.Policy.Limits[i]
		cost := min(m.Cost, algo.Capacity(whole))
		l.Count = ceilDiv(l.Count, s.among(whole))
		if l.Algorithm == protocol.Bucket {
			l.Burst = max(ceilDiv(l.Burst, s.instances), cost)
			if l.Window.Milliseconds() == s.window {
				l.Count = min(max(l.Count, s.pace), whole.Count)
			}
		} else if l.Algorithm != protocol.InFlight {
			l.Count = max(l.Count, cost)
		}
	}
	return limits
}

func ceilDiv(a, b int64) int64 { return a/b + min(a%b, 1) }
