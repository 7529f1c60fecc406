// Package pause holds a pause on this instance from the moment that it is asked for
// until the store has it. If the store fails, it goes on trying, whatever the outage mode.
// From then on the store refuses the key, and in a later outage the fallback does.
package pause

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxPending = 10_000
	retryEvery = 260 * time.Millisecond // out of step with the probes
)

var errNotStored = errors.New("the store does not have the pause yet")

// A Layer has the pauses that the store has not confirmed. All its exported fields have to be set.
type Layer struct {
	Next call.Layer
	Now  func() time.Time

	// Failing reports whether the key's node is known to be failing, so that a retry is not worth its wait.
	Failing func(*protocol.Key) bool

	mu      sync.Mutex
	pending bounded.Map[keyhash.Sum, *pause]
}

// A pause never changes. A longer one takes its place.
type pause struct {
	member call.Member
	end    time.Time
}

func (p *pause) Worth() float64 { return float64(p.end.UnixMilli()) }

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	switch {
	case c.Op == protocol.Pause && c.Duration > 0:
		return l.pause(ctx, c)
	case l.pending.Len() == 0:
		return l.Next.Do(ctx, c)
	case c.Op == protocol.Pause:
		return l.resume(ctx, c)
	case c.Op == protocol.Take || c.Op == protocol.Peek:
		return l.decide(ctx, c)
	}
	return l.Next.Do(ctx, c)
}

func (l *Layer) pause(ctx context.Context, c *call.Call) error {
	m := c.Members[0]
	p := l.add(&pause{member: call.Member{Key: m.Key, Policy: m.Policy, Cost: m.Cost, Outage: m.Outage}, end: l.Now().Add(c.Duration)})
	err := l.Next.Do(ctx, c)
	if p != nil {
		l.follow(p, err)
	}
	return err
}

// follow forgets p once the store has it. Otherwise it tries again, until p ends or is replaced.
func (l *Layer) follow(p *pause, err error) {
	if err == nil {
		l.remove(p)
		return
	}
	time.AfterFunc(retryEvery, func() {
		switch left := p.end.Sub(l.Now()).Truncate(time.Millisecond); {
		case l.find(&p.member.Key) != p || left <= 0:
			l.remove(p)
		case fault.Permanent(err) || l.Failing(&p.member.Key):
			l.follow(p, err)
		default:
			retry := &call.Call{Op: protocol.Pause, Members: []*call.Member{new(p.member)}, Duration: left + time.Millisecond, Unreported: true}
			l.follow(p, l.Next.Do(context.Background(), retry))
		}
	})
}

// resume ends the pause here too, unless the store may still have one.
func (l *Layer) resume(ctx context.Context, c *call.Call) error {
	p := l.find(&c.Members[0].Key)
	err := l.Next.Do(ctx, c)
	if p != nil && (err == nil || fault.Permanent(err)) {
		l.remove(p)
	}
	return err
}

// decide turns c into a look if any of its members is paused here, and refuses those.
func (l *Layer) decide(ctx context.Context, c *call.Call) error {
	var left [protocol.MaxMembers]time.Duration
	paused := false
	for i, m := range c.Members {
		if p := l.find(&m.Key); p != nil && len(m.Policy.Limits) > 0 {
			left[i] = p.end.Sub(l.Now())
			paused = paused || left[i] > 0
		}
	}
	if !paused {
		return l.Next.Do(ctx, c)
	}

	err := call.Do(ctx, l.Next, protocol.Peek, c.LastFailure, c.Members...)
	if call.Cancelled(ctx) != nil && err != nil {
		return c.Fail(ctx, err)
	}
	for i, m := range c.Members {
		if left[i] > m.Standing().Pause {
			l.refuse(m, left[i])
		}
	}
	return nil
}

// refuse adds a pause to whatever is known of m.
func (l *Layer) refuse(m *call.Member, left time.Duration) {
	res, failure := m.Aged(0), m.Failure
	if len(res.Usage) == 0 {
		res.Now = l.Now()
	}
	if failure == nil {
		failure = &call.Failure{Err: errNotStored}
	}
	res.Standing.Pause = left
	m.SetAnswer(protocol.Take, &res)
	m.Failure, m.Degraded = failure, true
}

// add returns p, or nil if a longer pause is pending.
func (l *Layer) add(p *pause) *pause {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := keyhash.Of(&p.member.Key)
	if old := l.pending.Get(sum); old != nil && !p.end.After(old.end) {
		return nil
	}
	l.pending.Put(sum, p, maxPending)
	return p
}

func (l *Layer) find(key *protocol.Key) *pause {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pending.Get(keyhash.Of(key))
}

func (l *Layer) remove(p *pause) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sum := keyhash.Of(&p.member.Key); l.pending.Get(sum) == p {
		l.pending.Delete(sum)
	}
}
