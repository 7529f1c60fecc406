package batch

import (
	"context"
	"sync/atomic"
	"time"
)

// A lone request is sent inline, in its caller's goroutine, because handing it
// to another would halve its speed. Only a socket deadline can end such a call,
// and that loses the reply if the process stalls meanwhile. So calls go inline
// only while a stall is unlikely.

const (
	calmCalls  = 16          // lone, quick calls in a row before calls go inline
	stallPause = time.Minute // for how long after a stall they do not
)

// calm judges whether a stall is unlikely.
type calm struct {
	streak    atomic.Int32
	lastStall atomic.Pointer[time.Time]
}

// note takes in how long a call took, and whether it had the partition to itself.
func (c *calm) note(alone bool, took, timeout time.Duration) {
	if took > timeout/2 {
		c.lastStall.Store(new(time.Now()))
	}
	switch streak := c.streak.Load(); {
	case alone && took < timeout/8:
		if streak < calmCalls {
			c.streak.Add(1)
		}
	case streak > 0:
		c.streak.Store(0)
	}
}

func (c *calm) holds(now time.Time) bool {
	stall := c.lastStall.Load()
	return c.streak.Load() >= calmCalls && (stall == nil || now.Sub(*stall) > stallPause)
}

// mayInline reports whether a lone call that starts now may go inline.
func (q *Queue) mayInline(c *Call, now time.Time) bool {
	if !q.Inline || !q.calm.holds(now) {
		return false
	}
	// An inline caller cannot leave early.
	deadline, ok := c.ctx.Deadline()
	return !ok || deadline.Sub(now) > c.Request.Timeout
}

func (q *Queue) sendInline(b *Batch, now time.Time) {
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if next := q.replace(b); next != nil {
			go q.run(next)
		}
	}()
	c := b.Calls[0]
	deadline := q.alarm.before(now.Add(c.Request.Timeout), c.Request.Timeout/16)
	q.Send(&sharedDeadline{deadline, c.ctx}, b)
}

// An alarm lets calls that start at about the same time share one timer, which
// for a lone request would be a good part of its cost.
type alarm struct{ latest atomic.Pointer[ring] }

type ring struct {
	ctx    context.Context
	cancel context.CancelFunc // never called: other calls may still rely on ctx
	at     time.Time
}

// before returns a context that ends at deadline, or at most slack earlier.
func (a *alarm) before(deadline time.Time, slack time.Duration) context.Context {
	if r := a.latest.Load(); r != nil {
		if early := deadline.Sub(r.at); early >= 0 && early <= slack {
			return r.ctx
		}
	}
	r := &ring{at: deadline}
	r.ctx, r.cancel = context.WithDeadline(context.Background(), deadline)
	a.latest.Store(r)
	return r.ctx
}

// A sharedDeadline is an alarm's context with the caller's values, for the client's tracing hooks.
type sharedDeadline struct {
	context.Context
	caller context.Context
}

func (c *sharedDeadline) Value(key any) any { return c.caller.Value(key) }
