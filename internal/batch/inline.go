package batch

import (
	"context"
	"sync/atomic"
	"time"
)

// While a node has few calls, each is sent inline, in its caller's goroutine. A
// batch of so few saves less than it costs to hand them to another goroutine,
// and they would wait for the batch ahead. But only a socket deadline can end an
// inline call, and that loses the reply if the process stalls meanwhile. So calls
// go inline only while a stall is unlikely.

const (
	maxInline  = 6           // calls at once
	calmCalls  = 16          // quick calls in a row, each among few, before calls go inline
	stallPause = time.Minute // for how long after a stall they do not
)

// calm judges whether calls are few, and a stall is unlikely.
type calm struct {
	calls     atomic.Int32 // under way
	streak    atomic.Int32
	lastStall atomic.Pointer[time.Time]
}

// begin counts a call, and reports whether it is one of few.
func (c *calm) begin() (few bool) { return c.calls.Add(1) <= maxInline }

// end takes in how long a call took, and for how much of that this process was
// listening. The rest was a stall. A node that is slow only ends the streak.
func (c *calm) end(few bool, took, listened, timeout time.Duration) {
	c.calls.Add(-1)
	if took-listened > timeout/2 {
		c.lastStall.Store(new(time.Now()))
	}
	switch streak := c.streak.Load(); {
	case few && took < timeout/8:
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

// mayInline reports whether one of few calls, which starts now, may go inline.
func (q *Queue) mayInline(c *Call, now time.Time) bool {
	if !q.Inline || !q.calm.holds(now) {
		return false
	}
	// An inline caller cannot leave early.
	deadline, ok := c.ctx.Deadline()
	return !ok || deadline.Sub(now) > c.Request.Timeout
}

// An inlineBatch is a batch of one and its context. It is in no partition, as nothing waits behind it.
type inlineBatch struct {
	Batch
	ctx sharedDeadline
}

func (q *Queue) sendInline(c *Call, now time.Time) {
	b := &inlineBatch{Batch: Batch{Inline: true, queue: q, alone: [1]*Call{c}}}
	b.Calls, c.batch = b.alone[:], &b.Batch
	defer func() { b.finished = true }() // No other goroutine knows of b.
	b.ctx = sharedDeadline{q.alarm.before(now.Add(c.Request.Timeout), c.Request.Timeout/16), c.ctx}
	q.Send(&b.ctx, &b.Batch)
	if c.Err == nil {
		q.clock.noteAnswer()
	}
}

// An alarm lets calls that start at about the same time share one timer, which
// for an inline call would be a good part of its cost.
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
