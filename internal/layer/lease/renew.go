package lease

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	renewWorkers = 128 // enough calls at once for a store to send many keys together
	releaseChunk = 256 // a store searches a record's permits for each lease
)

// renewDue is one round. Rounds may overlap, so that a slow node holds up no other for long.
func (l *Layer) renewDue() {
	parallel.Each(l.takeDue(), renewWorkers, func(s *leaseSet) {
		began := time.Now()
		// The releases go first, as they may make the room that a lapsed permit needs.
		err := l.releasePending(s)
		if err == nil {
			err = l.renew(context.Background(), nil, s)
		} else {
			l.endRenewal(s, l.beginRenewal(s), nil, fault.NotApplied(err))
		}
		l.endTurn(s, began, err)
	})
}

// takeDue returns the sets whose turn has come, and those whose turn is near,
// so that keys which started at different times come to share their calls.
func (l *Layer) takeDue() (due []*leaseSet) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopTimer()
	var next *leaseSet
	now := time.Now()
	for _, s := range l.sets {
		switch {
		case s.inRound:
		case s.due.Sub(now) <= s.renewAfter()/2:
			s.inRound, s.due, due = true, time.Time{}, append(due, s)
		case next == nil || s.due.Before(next.due):
			next = s
		}
	}
	if next != nil {
		l.setDue(next, next.due)
	}
	return due
}

func (l *Layer) endTurn(s *leaseSet, began time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	s.inRound = false
	maps.DeleteFunc(s.unreleased, func(_ uint64, p unreleased) bool { return !now.Before(p.ends) })
	l.tidy(s)
	switch {
	case l.sets[s.key] != s:
	case err != nil && !fault.Permanent(err) || len(s.unreleased) > 0:
		l.setDue(s, now.Add(s.retryAfter()))
	default:
		l.setDue(s, began.Add(s.renewAfter()))
	}
}

// RenewSoon follows an outage, in which permits may have been taken, given up, or have lapsed.
func (l *Layer) RenewSoon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, s := range l.sets {
		if s.doubts > 0 || len(s.unreleased) > 0 {
			l.setDue(s, now)
		}
	}
}

// confirm renews the key's permits if the store may lack some, so that it does not give their room to a new request.
func (l *Layer) confirm(ctx context.Context, last *call.LastFailure, key *protocol.Key) error {
	l.mu.Lock()
	s := l.sets[*key]
	// A renewal is long overdue when the whole process has been paused.
	unsure := s != nil && (s.doubts > 0 || !s.inRound && time.Since(s.due) > s.renewAfter())
	l.mu.Unlock()
	if !unsure {
		return nil
	}
	return l.renew(ctx, last, s)
}

// A renewal is a set as it was when the store was asked.
type renewal struct {
	policy *call.Policy
	leases []uint64 // the oldest first, which are the first to get any room
	doubts int
	began  time.Time
}

func (l *Layer) renew(ctx context.Context, last *call.LastFailure, s *leaseSet) (err error) {
	r := l.beginRenewal(s)
	var noRoom []uint64
	for leases := range slices.Chunk(r.leases, protocol.MaxPermits) {
		c := &call.Call{Op: protocol.Renew, Members: []*call.Member{{Key: s.key, Policy: r.policy}}, LastFailure: last, Leases: leases}
		if err = l.Next.Do(ctx, c); err != nil {
			break
		}
		noRoom = append(noRoom, c.Lost...)
	}
	if crossed := l.endRenewal(s, r, noRoom, err); crossed && err == nil {
		return l.releasePending(s)
	}
	return err
}

func (l *Layer) beginRenewal(s *leaseSet) renewal {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.renewals++
	return renewal{s.policy, slices.Sorted(maps.Keys(s.held)), s.doubts, time.Now()}
}

// endRenewal takes in the store's answer, and reports the permits that are lost for
// the first time. They stay held, and so count again as soon as a renewal finds room.
// It returns true if a permit was released meanwhile, which the renewal may have taken again.
func (l *Layer) endRenewal(s *leaseSet, r renewal, noRoom []uint64, err error) (crossed bool) {
	l.mu.Lock()
	if s.renewals--; err != nil {
		s.doubts++
	} else if s.doubts == r.doubts {
		s.doubts = 0
	}
	var lost []*permit
	slices.Sort(noRoom)
	for _, lease := range r.leases {
		_, refused := slices.BinarySearch(noRoom, lease)
		if p := s.held[lease]; p == nil {
			crossed = true
		} else if l.update(s, p, r, refused, err) && !p.wasLost {
			p.wasLost, lost = true, append(lost, p)
			close(p.lost)
		}
	}
	l.mu.Unlock()

	for _, p := range lost {
		l.OnLost(p.ctx, &s.key, r.policy)
	}
	return crossed
}

// update notes what a renewal has done for one permit, and reports whether that is lost. It needs the lock.
func (l *Layer) update(s *leaseSet, p *permit, r renewal, refused bool, err error) (lost bool) {
	now := time.Now()
	switch {
	case refused:
		p.ends = (time.Time{})
		if p.noRoomSince.IsZero() {
			p.noRoomSince = now
		}
		// Divided limits leave room for every instance's permits. What fills it just after an
		// outage is takes that reached the store late, which their instances are about to release.
		if l.Instances(&s.key, p.mode) > 1 && now.Sub(p.noRoomSince) < l.RecoveryTime {
			s.doubts++
			l.setDue(s, now.Add(s.retryAfter()))
			return false
		}
		return true
	case err == nil:
		p.sent, p.ends, p.noRoomSince = true, r.began.Add(r.policy.Limits[0].Window), time.Time{}
		return false
	}
	p.sent = p.sent || fault.MayHaveApplied(err)
	// Under Refuse, a permit is lost as soon as the store may drop it before the next try.
	lost = p.mode.Kind == call.Refuse && !p.ends.After(now.Add(s.retryAfter()))
	if lost {
		p.ends = time.Time{}
	}
	return lost
}

// releasePending releases the permits whose own release failed, or crossed a renewal that may have taken them again.
func (l *Layer) releasePending(s *leaseSet) error {
	l.mu.Lock()
	policy, pending, crossesRenewal := s.policy, slices.Collect(maps.Keys(s.unreleased)), s.renewals > 0
	l.mu.Unlock()
	for leases := range slices.Chunk(pending, releaseChunk) {
		if err := l.sendRelease(context.Background(), nil, s.key, policy, leases); err != nil {
			return err
		}
		if !crossesRenewal {
			l.mu.Lock()
			l.released(s, leases...)
			l.mu.Unlock()
		}
		l.OnReleased(&s.key)
	}
	return nil
}
