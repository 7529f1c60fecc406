// Package lease looks after the permits of limits in flight. The store counts a
// permit for the length of a lease, so this layer renews each one until it is
// released, and goes on trying to release one that the store may still count.
package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// Config is what a [Layer] needs. All of it has to be set.
type Config struct {
	Next call.Layer

	// RecoveryTime is for how long after an outage other instances may hold permits that they are about to release.
	RecoveryTime time.Duration
	// Instances returns among how many instances a mode divides a key's limits.
	Instances func(*protocol.Key, *call.OutageMode) int64

	// OnLost hears of a permit that the store no longer counts, and has no room for.
	OnLost func(ctx context.Context, key *protocol.Key, policy *call.Policy)
	// OnReleased hears that permits have been released in the background.
	OnReleased func(*protocol.Key)
}

// A Layer holds this instance's permits. One timer renews them all, and there is none while nothing is held.
type Layer struct {
	Config
	lastLease atomic.Uint64

	mu    sync.Mutex
	sets  map[protocol.Key]*leaseSet
	timer *time.Timer
	fires time.Time
}

// New returns a layer that holds nothing.
func New(c Config) *Layer {
	l := &Layer{Config: c}
	l.lastLease.Store(rand.Uint64N(protocol.MaxLease)) // Instances count on from far apart.
	return l
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	switch {
	case c.Op == protocol.Release:
		for _, m := range c.Members {
			l.release(c.LastFailure, m)
		}
		return nil
	case (c.Op == protocol.Take || c.Op == protocol.Peek) && slices.ContainsFunc(c.Members, needsPermit):
		return l.acquire(ctx, c)
	}
	return l.Next.Do(ctx, c)
}

func needsPermit(m *call.Member) bool { return m.NeedsPermit && m.Policy.InFlight() != nil }

// acquire decides a call that needs permits. Its members keep theirs only if the whole call is admitted.
func (l *Layer) acquire(ctx context.Context, c *call.Call) error {
	if c.LastFailure == nil {
		c.LastFailure = new(call.LastFailure) // so that a renewal and the call after it wait out only one timeout
	}
	for _, m := range c.Members {
		if !needsPermit(m) {
			continue
		}
		// If the node has failed, the call goes on to be decided locally, where the permits held here count.
		// If it is only busy, it must not get to decide without knowing of them.
		if err := l.confirm(ctx, c.LastFailure, &m.Key); errors.Is(err, store.ErrContention) && m.Outage.Kind != call.Allow {
			return c.Fail(ctx, fault.NotApplied(err))
		}
	}
	for _, m := range c.Members {
		if needsPermit(m) {
			m.Permit = &call.Permit{Lease: 1 + l.lastLease.Add(1)%protocol.MaxLease, Lost: make(chan struct{})}
		}
	}

	err := l.Next.Do(ctx, c)
	admitted := c.Op == protocol.Take && !c.Refused()
	for _, m := range c.Members {
		if m.Permit != nil && admitted {
			l.Hold(ctx, m)
		} else if m.Permit != nil {
			l.discard(ctx, c.LastFailure, m)
		}
	}
	return err
}

// Hold starts renewing the member's permit. A second call does nothing.
func (l *Layer) Hold(ctx context.Context, m *call.Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, now := l.setFor(m), time.Now()
	if s.held[m.Permit.Lease] != nil {
		return
	}
	p := &permit{ctx: context.WithoutCancel(ctx), lost: m.Permit.Lost, mode: m.Outage, sent: m.Permit.Granted || m.Permit.InDoubt}
	s.held[m.Permit.Lease] = p
	if m.Permit.Granted {
		p.ends = now.Add(s.lease())
		l.setDue(s, now.Add(s.renewAfter()))
	} else {
		s.doubts++
		l.setDue(s, now.Add(s.retryAfter()))
	}
}

// Held returns how many permits this instance holds on a record, and how many the store is known to count for it.
func (l *Layer) Held(key *protocol.Key) (held, inStore int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.sets[*key]; s != nil {
		return int64(len(s.held)), s.confirmed()
	}
	return 0, 0
}

// discard takes the permit from a member whose call was not admitted, and sees to it that the store does not count it.
func (l *Layer) discard(ctx context.Context, last *call.LastFailure, m *call.Member) {
	if m.Permit.Granted {
		l.Hold(ctx, m)
	}
	if held := l.release(last, m); !held && m.Permit.InDoubt {
		// The store is failing, so the request does not wait for this.
		l.mu.Lock()
		s := l.setFor(m)
		s.releaseLater(m.Permit.Lease, false)
		l.setDue(s, time.Now().Add(s.retryAfter()))
		l.mu.Unlock()
	}
	m.Permit = nil
}

// release gives up the member's permit, and reports whether it was held. If the
// store fails, that is tried again in the background until the lease has ended.
func (l *Layer) release(last *call.LastFailure, m *call.Member) (held bool) {
	if m.Permit == nil {
		return false
	}
	lease := m.Permit.Lease
	l.mu.Lock()
	s := l.sets[m.Key]
	if s == nil || s.held[lease] == nil {
		l.mu.Unlock()
		return false
	}
	// A renewal that is under way may take the permit again after its release.
	p, policy, crossesRenewal := s.held[lease], s.policy, s.renewals > 0
	delete(s.held, lease)
	inStore := p.sent || crossesRenewal
	if inStore {
		s.releaseLater(lease, !p.ends.IsZero())
	}
	l.tidy(s)
	l.mu.Unlock()
	if !inStore {
		return true
	}

	err := l.sendRelease(p.ctx, last, s.key, policy, []uint64{lease})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && !crossesRenewal {
		l.released(s, lease)
	} else if l.sets[s.key] == s {
		l.setDue(s, time.Now().Add(s.retryAfter()))
	}
	return true
}

// sendRelease fails only if it is worth trying again.
func (l *Layer) sendRelease(ctx context.Context, last *call.LastFailure, key protocol.Key, policy *call.Policy, leases []uint64) error {
	c := &call.Call{Op: protocol.Release, Members: []*call.Member{{Key: key, Policy: policy}}, LastFailure: last, Leases: leases}
	if err := l.Next.Do(ctx, c); !fault.Permanent(err) {
		return err
	}
	return nil
}
