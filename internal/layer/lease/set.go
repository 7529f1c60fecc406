package lease

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A leaseSet is this instance's permits on one record. They are renewed in one call.
// The layer's lock guards it, and everything in this file needs that lock.
type leaseSet struct {
	key    protocol.Key
	policy *call.Policy // has only the limit in flight, as the latest permit had it

	held       map[uint64]*permit
	unreleased map[uint64]unreleased // given up here, but the store may still count them

	due      time.Time // for the next renewal
	inRound  bool
	renewals int // under way
	doubts   int // reasons to think that the store lacks some of the permits, since it last had them all
}

type permit struct {
	ctx  context.Context // the request's, for its values
	mode *call.OutageMode
	lost chan struct{}

	sent        bool      // the store may count it
	ends        time.Time // of the lease that the store last confirmed, or zero
	noRoomSince time.Time // zero unless the last renewal found no room for it
	wasLost     bool
}

type unreleased struct {
	ends      time.Time // at the latest
	confirmed bool      // the store has said that it counts it
}

func (s *leaseSet) lease() time.Duration { return s.policy.Limits[0].Window }

// Two renewals can fail before a lease ends, and one that fails is tried again sooner.
func (s *leaseSet) renewAfter() time.Duration { return s.lease() / 3 }
func (s *leaseSet) retryAfter() time.Duration { return min(s.lease()/6, time.Second) }

func (s *leaseSet) releaseLater(lease uint64, confirmed bool) {
	if s.unreleased == nil {
		s.unreleased = map[uint64]unreleased{}
	}
	s.unreleased[lease] = unreleased{time.Now().Add(s.lease()), confirmed}
}

// confirmed returns how many of the permits the store has said that it counts.
func (s *leaseSet) confirmed() (n int64) {
	for _, p := range s.held {
		if !p.ends.IsZero() {
			n++
		}
	}
	for _, p := range s.unreleased {
		if p.confirmed {
			n++
		}
	}
	return n
}

// setFor returns the set of the member's record, under the member's limit.
func (l *Layer) setFor(m *call.Member) *leaseSet {
	s := l.sets[m.Key]
	if s == nil {
		s = &leaseSet{key: m.Key.Clone(), held: map[uint64]*permit{}}
		if l.sets == nil {
			l.sets = map[protocol.Key]*leaseSet{}
		}
		l.sets[s.key] = s
	}
	if limit := *m.Policy.InFlight(); s.policy == nil || s.policy.Limits[0] != limit || s.policy.Tier != m.Policy.Tier {
		s.policy = &call.Policy{Tier: m.Policy.Tier, Limits: []protocol.Limit{limit}}
	}
	return s
}

// released notes that the store counts the leases no more.
func (l *Layer) released(s *leaseSet, leases ...uint64) {
	for _, lease := range leases {
		delete(s.unreleased, lease)
	}
	l.tidy(s)
}

// tidy forgets a set that has nothing left, and stops the timer after the last.
func (l *Layer) tidy(s *leaseSet) {
	if len(s.held)+len(s.unreleased) > 0 || l.sets[s.key] != s {
		return
	}
	delete(l.sets, s.key)
	if len(l.sets) == 0 {
		l.sets = nil // A map never shrinks.
		l.stopTimer()
	}
}

// setDue makes the set's next renewal come no later than at.
func (l *Layer) setDue(s *leaseSet, at time.Time) {
	if s.due.IsZero() || at.Before(s.due) {
		s.due = at
	}
	if !s.inRound && (l.timer == nil || s.due.Before(l.fires)) {
		l.stopTimer()
		l.timer, l.fires = time.AfterFunc(time.Until(s.due), l.renewDue), s.due
	}
}

func (l *Layer) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
