package batch

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"
)

const (
	// slow is how long a partition's newest batch may be out before a call stops
	// queuing behind it, if MaxWidth allows another batch.
	slow = 2 * time.Millisecond

	// With fewer calls waiting, a sender lets others run before it starts the next batch.
	fewCalls = 16

	maxWaiting = 100_000 // calls in one partition
)

// A partition is the calls that may share a batch. It exists while it has batches.
type partition struct {
	name     string
	batches  []*Batch
	waiting  []*Call
	lastSent time.Time
}

// The methods in this file that do not take the queue's lock need it held.

func (q *Queue) partition(name string) *partition {
	p := q.partitions[name]
	if p == nil {
		if q.partitions == nil {
			q.partitions = make(map[string]*partition)
		}
		p, q.spare = q.spare, nil
		if p == nil {
			p = new(partition)
		}
		p.name = name
		q.partitions[name] = p
	}
	return p
}

// hasRoom reports whether the calls that wait in p may start another batch.
func (q *Queue) hasRoom(p *partition, now time.Time) bool {
	if len(p.batches) == 0 || len(p.batches) < q.MaxWidth && (len(p.waiting) >= q.Size || now.Sub(p.lastSent) > slow) {
		return true
	}
	// A batch costs as much as several calls in one, so a small batch does not follow a large one, but waits for it to finish.
	return len(p.batches) < q.Width && len(p.waiting) >= len(p.batches[0].Calls)
}

// nextBatch makes a batch of the first calls that wait in p. If none does, it
// returns nil, and drops the partition if that is idle.
func (q *Queue) nextBatch(p *partition, now time.Time) *Batch {
	var b *Batch
	taken := 0
	for _, c := range p.waiting {
		if b != nil && len(b.Calls) == q.Size {
			break
		}
		taken++
		if c.Abandoned() {
			continue
		}
		if b == nil {
			b = &Batch{queue: q, partition: p}
			b.Calls = slices.Grow(b.alone[:0], min(len(p.waiting), q.Size))
		}
		b.Calls, c.batch = append(b.Calls, c), b
	}
	p.waiting = slices.Delete(p.waiting, 0, taken)

	if b != nil {
		p.batches, p.lastSent = append(p.batches, b), now
	} else if len(p.batches) == 0 {
		delete(q.partitions, p.name)
		q.spare = p
	}
	return b
}

// replace takes b out of its partition, and returns the batch that takes its place, if any.
func (q *Queue) replace(b *Batch) *Batch {
	p := b.partition
	if p == nil {
		return nil // it was given up on, and has been replaced already
	}
	b.partition = nil
	p.batches = slices.DeleteFunc(p.batches, func(other *Batch) bool { return other == b })
	if now := time.Now(); q.hasRoom(p, now) {
		return q.nextBatch(p, now)
	}
	return nil
}

// unblock gives the places of a partition's hopeless batches to the calls behind
// them. Those batches go on, since to break one off would waste its connection.
func (q *Queue) unblock(partitionName string, timeout time.Duration) {
	p := q.partitions[partitionName]
	if p == nil {
		return
	}
	for _, b := range slices.Clone(p.batches) {
		if q.node.hopeless(b, timeout, q.clock.now()) {
			if next := q.replace(b); next != nil {
				go q.run(next)
			}
		}
	}
}

// run sends b, and then the batches that take its place, until the partition is empty.
func (q *Queue) run(b *Batch) {
	for b != nil {
		q.send(b)
		b = q.finish(b)
	}
}

// finish gives the calls of b their results, and returns the next batch, if any.
func (q *Queue) finish(b *Batch) (next *Batch) {
	q.mu.Lock()
	b.finished = true
	for _, c := range b.Calls {
		q.refund(c)
	}
	// On a busy partition, goroutines that are ready to run may be about to call.
	p := b.partition
	yield := p != nil && len(b.Calls)+len(p.waiting) > 1 && len(p.waiting) < fewCalls && !q.clock.overloaded()
	if !yield {
		next = q.replace(b)
	}
	q.mu.Unlock()

	for _, c := range b.Calls {
		c.done <- struct{}{}
	}
	if !yield {
		return next
	}
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.replace(b)
}

// send is under no caller's deadline, so a batch can finish setting up a
// connection, and leave it for others, after its callers have gone.
func (q *Queue) send(b *Batch) {
	ctx, life := context.Background(), time.Duration(0)
	if len(b.Calls) == 1 {
		ctx = context.WithoutCancel(b.Calls[0].ctx) // for the client's tracing hooks
	}
	for _, c := range b.Calls {
		life = max(life, longestWait(&c.Request))
	}
	ctx, cancel := context.WithTimeout(ctx, life)
	defer cancel()
	q.clock.use(b.Calls[0].Request.Timeout)
	defer q.clock.done()
	defer func() { // Nobody else could recover in this goroutine, and the process would end.
		if p := recover(); p != nil {
			b.Fail(fmt.Errorf("the store panicked: %v\n%s", p, debug.Stack()))
		}
	}()
	q.Send(ctx, b)
}
