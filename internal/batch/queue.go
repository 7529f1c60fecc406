// Package batch carries requests to one node of a store, and decides how long
// they wait for it.
//
// A request is a [Call]. Calls that may travel together wait in the same partition,
// and leave as a [Batch]. A call that finds its partition free leaves at once.
// One that does not waits for a batch to finish, and never for a timer.
//
// A call fails when the node has been silent for the request's Timeout, on a
// clock that leaves out the time in which this process was too busy to listen.
// While the node answers the calls ahead of it, a call goes on waiting, for up
// to 10 s, or ten times the Timeout if that is more.
package batch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// maxTries bounds how often a request is queued, when repeating it is safe.
const maxTries = 3

// A Queue is the way to one node.
type Queue struct {
	// Send sets Result or Err on each of the batch's calls, and keeps none of them.
	Send func(ctx context.Context, b *Batch)

	// Refund gives back a charge whose caller had left, and was told that it failed.
	Refund func(protocol.Request)

	Size     int // the most calls in one batch
	Width    int // batches per partition, before calls queue
	MaxWidth int // the same, when the batches are slow or a full one waits

	// Inline says that Send returns by its context's deadline, if the batch is
	// inline. A call then needs no goroutine while there are few of them.
	Inline bool

	mu         sync.Mutex
	partitions map[string]*partition
	spare      *partition // the last to be dropped, for the next that is needed
	node       failureDetector

	clock listeningClock
	calm  calm
	alarm alarm
	calls sync.Pool
}

func longestWait(req *protocol.Request) time.Duration {
	return max(10*time.Second, 10*min(req.Timeout, protocol.MaxDuration))
}

// Do runs req for the record called name. Its errors carry the marks of package fault.
func (q *Queue) Do(ctx context.Context, partitionName, name string, req *protocol.Request) (protocol.Result, error) {
	if err := ctx.Err(); err != nil {
		return protocol.Result{}, fault.NotApplied(err)
	}
	q.clock.use(req.Timeout)
	defer q.clock.done()
	now := time.Now()
	deadline := now.Add(longestWait(req))

	for try := 1; ; try++ {
		c := q.newCall(ctx, name, req)
		finished, err := q.try(c, partitionName, now, deadline)
		if err == nil {
			res := c.Result
			q.recycle(c)
			return res, nil
		}
		// After any other error the outage mode decides. It may admit the request, and then a late charge is right.
		refused := ctx.Err() != nil || errors.Is(err, fault.ErrBusy)
		wasSent := q.abandon(c, refused && !finished)
		nodeIsWell := errors.Is(err, fault.ErrLost) || errors.Is(err, fault.ErrBusy)
		if finished {
			q.recycle(c)
		}
		harmless := !wasSent || readOnly(req)
		now = time.Now()
		if nodeIsWell && harmless && try < maxTries && now.Before(deadline) {
			continue
		}
		if !wasSent {
			err = fault.NotApplied(err)
		}
		return protocol.Result{}, err
	}
}

func (q *Queue) newCall(ctx context.Context, name string, req *protocol.Request) *Call {
	c, ok := q.calls.Get().(*Call)
	if !ok {
		c = &Call{done: make(chan struct{}, 1)}
	}
	c.Request, c.Name, c.ctx, c.start = *req, name, ctx, q.clock.now()
	return c
}

func (q *Queue) recycle(c *Call) {
	*c = Call{done: c.done, timer: c.timer}
	q.calls.Put(c)
}

// try sends c and waits for it. Unless c has finished, it still belongs to its sender.
func (q *Queue) try(c *Call, partitionName string, began, deadline time.Time) (finished bool, err error) {
	few := q.calm.begin()
	defer func() { q.calm.end(few, time.Since(began), q.clock.now()-c.start, c.Request.Timeout) }()

	if few && q.mayInline(c, began) {
		q.sendInline(c, began)
		if err := c.ctx.Err(); err != nil && c.Err == nil && c.takes() {
			return false, err // Its caller has left, so the charge is refunded, as it would be in a batch.
		}
		return true, q.explain(c, began)
	}
	b, err := q.enter(c, partitionName, began)
	if err != nil {
		return true, err
	}
	if b != nil {
		go q.run(b)
	}
	if err := q.await(c, partitionName, deadline); err != nil {
		return false, err
	}
	return true, q.explain(c, began)
}

// enter queues c, and returns the batch that this starts, if any.
func (q *Queue) enter(c *Call, partitionName string, now time.Time) (b *Batch, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.partition(partitionName)
	if len(p.waiting) >= maxWaiting {
		return nil, fault.ErrBusy
	}
	p.waiting = append(p.waiting, c)
	if q.hasRoom(p, now) {
		b = q.nextBatch(p, now)
	}
	return b, nil
}

// await waits until c has finished, or returns the reason for giving up on it.
func (q *Queue) await(c *Call, partitionName string, deadline time.Time) error {
	if c.timer == nil {
		c.timer = time.NewTimer(c.Request.Timeout)
	} else {
		c.timer.Reset(c.Request.Timeout)
	}
	defer c.timer.Stop()
	for {
		select {
		case <-c.done:
			return nil
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-c.timer.C:
		}
		if len(c.done) > 0 { // it came at the same time
			continue
		}
		wait, err := q.review(c, partitionName, deadline)
		if err != nil {
			return err
		}
		c.timer.Reset(wait)
	}
}

// review returns how much longer c should wait before it is looked at again, or why it should not.
func (q *Queue) review(c *Call, partitionName string, deadline time.Time) (time.Duration, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	timeout := c.Request.Timeout
	defer q.unblock(partitionName, timeout)

	overloaded := q.clock.overloaded()
	untilSilent, untilOvertaken := q.node.untilSilent(c, q.clock.now(), overloaded), q.node.untilOvertaken(c.batch, timeout, overloaded)
	left := time.Until(deadline)
	switch {
	case untilSilent < 0:
		q.node.silent = true
		return 0, noAnswer(timeout)
	case untilOvertaken < 0:
		return 0, fault.Lost(noAnswer(timeout))
	case left > 0:
		wait := min(untilSilent, untilOvertaken, q.node.untilAnyIsSilent(timeout, q.clock.now()))
		return min(max(wait, tickFor(timeout)/2), left), nil
	}
	return 0, fault.ErrBusy
}

func noAnswer(timeout time.Duration) error {
	return fmt.Errorf("no answer within %v: %w", timeout, context.DeadlineExceeded)
}

// explain returns the error of a finished call. The client's own timeouts run
// on the ordinary clock, so one of those counts only if this process was listening.
func (q *Queue) explain(c *Call, began time.Time) error {
	if c.Err == nil {
		return nil
	}
	if netErr, ok := errors.AsType[net.Error](c.Err); !ok || !netErr.Timeout() {
		return c.Err
	}
	timeout := c.Request.Timeout
	listened, took := q.clock.now()-c.start, time.Since(began)
	if listened < timeout && listened+tickFor(timeout) < took/2 {
		return fault.ErrBusy
	}
	return fmt.Errorf("no answer in time: %w", c.Err)
}
