package batch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Call is one request on its way.
type Call struct {
	Request protocol.Request
	Name    string // the record's name in the store
	Result  protocol.Result
	Err     error

	ctx    context.Context // the caller's, for its values
	state  atomic.Int32
	start  time.Duration // on the listening clock
	batch  *Batch        // nil while the call waits in its partition
	refund bool          // its caller was refused, so any charge has to be given back
	done   chan struct{}
	timer  *time.Timer
}

// The states of a call. They settle the race between a sender that is about to
// send it and a caller that is about to give up, so the caller knows which won.
const (
	unsent = iota
	sent
	abandoned
)

// Commit must come before c is sent. If it reports false, the caller has gone
// and counts on the request not being applied.
func (c *Call) Commit() bool { return c.state.CompareAndSwap(unsent, sent) || c.state.Load() == sent }

// Uncommit says that c was sent, and certainly not applied.
func (c *Call) Uncommit() { c.state.CompareAndSwap(sent, unsent) }

// Abandoned reports whether the caller has stopped waiting.
func (c *Call) Abandoned() bool { return c.state.Load() == abandoned }

// ReadOnly reports whether c does no harm if it is applied twice.
func (c *Call) ReadOnly() bool { return readOnly(&c.Request) }

func (c *Call) takes() bool { return c.Request.Op == protocol.Take || c.Request.Op == protocol.TakeAll }

func readOnly(req *protocol.Request) bool { return req.Op == protocol.Peek || req.Op == protocol.Probe }

// A Batch is the calls that go to the node together. Its sender reports each
// exchange with the node, which is how the queue tells slow from silent.
type Batch struct {
	Calls  []*Call
	Inline bool // it is sent in its caller's goroutine

	queue     *Queue
	partition *partition
	alone     [1]*Call

	// The queue's lock guards the rest.
	stage     stage
	askedAt   time.Duration // on the listening clock
	askedWall time.Time
	finished  bool // its calls have their results
	left      int  // callers that have stopped waiting
	deserted  chan struct{}
}

type stage uint8

const (
	notAsking stage = iota
	asking          // possibly still connecting
	written         // the question is on the wire
)

// Asking says that an exchange begins. It may need a new connection first.
func (b *Batch) Asking() { b.advance(asking) }

// Written says that the question is on the wire, so the answer is one round
// trip away. A sender that cannot tell leaves it out.
func (b *Batch) Written() { b.advance(written) }

func (b *Batch) advance(to stage) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.stage, b.askedAt, b.askedWall = to, b.queue.clock.now(), time.Now()
	b.queue.node.asked(b.askedAt)
}

// Answered says that the node has answered, even if with an error.
func (b *Batch) Answered() {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.stage = notAsking
	now := b.queue.clock.now()
	// One clock is too coarse for a quick exchange, and the other counts time spent busy.
	took := min(time.Since(b.askedWall), now-b.askedAt+maxTick)
	b.queue.node.answered(b.askedAt, now, took)
}

// Deserted returns a channel that is closed once every caller has stopped waiting.
func (b *Batch) Deserted() <-chan struct{} {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if b.deserted == nil {
		b.deserted = make(chan struct{})
		if b.left == len(b.Calls) {
			close(b.deserted)
		}
	}
	return b.deserted
}

// abandon gives up on c, and reports whether it had been sent. With refund, it
// sees to it that whatever c turns out to be charged is given back.
func (q *Queue) abandon(c *Call, refund bool) (wasSent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.refund = refund
	if c.batch != nil && c.batch.finished {
		q.refund(c)
	}
	if b := c.batch; b != nil {
		b.left++
		if b.left == len(b.Calls) && b.deserted != nil {
			close(b.deserted)
		}
	}
	return c.state.Swap(abandoned) == sent
}

// refund needs the queue's lock, and c's result.
func (q *Queue) refund(c *Call) {
	if !c.refund || c.Err != nil || q.Refund == nil {
		return
	}
	giveBack := func(req *protocol.Request, receipt protocol.Receipt) {
		if req.Op == protocol.Take && receipt.Cost > 0 {
			go q.Refund(protocol.Request{
				Op: protocol.Charge, Key: req.Key, Timeout: c.Request.Timeout,
				Limits: req.Limits, Refund: receipt.Cost, Receipt: receipt, History: req.History,
			})
			if i := algo.InFlightAmong(req.Limits); i >= 0 && req.Lease != 0 {
				go q.Refund(protocol.Request{
					Op: protocol.Release, Key: req.Key, Timeout: c.Request.Timeout,
					Limits: req.Limits[i : i+1], Leases: []uint64{req.Lease},
				})
			}
		}
	}
	giveBack(&c.Request, c.Result.Receipt)
	for i := range c.Result.Members {
		giveBack(&c.Request.Members[i], c.Result.Members[i].Receipt)
	}
}

// Now reads the clock that timeouts are measured on.
func (b *Batch) Now() time.Duration { return b.queue.clock.now() }

// Fail gives every call the error.
func (b *Batch) Fail(err error) {
	for _, c := range b.Calls {
		c.Err = err
	}
}
