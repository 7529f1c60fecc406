package fallback

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// maxFlushCalls bounds a flush, whose key may be getting new pending usage all the while.
const maxFlushCalls = 2*protocol.MaxWindows + maxRefunds

var errNotFlushed = errors.New("usage from an outage could not be written back")

// A flush sends one key's pending usage to the store. A key has one at a time, which all its requests wait for.
type flush struct {
	done chan struct{}
	err  error // is set before done is closed
}

// flushAhead sends what is pending for c's keys, so that the store decides c knowing of it.
func (l *Layer) flushAhead(ctx context.Context, c *call.Call) error {
	if l.counters.empty() {
		return nil
	}
	for _, m := range c.Members {
		if l.Health(&m.Key).Skips(c.LastFailure) { // The call itself is about to fail at once.
			continue
		}
		if err := l.flush(ctx, &m.Key); err != nil {
			err = fault.NotApplied(fmt.Errorf("%w: %w", errNotFlushed, err))
			if call.Cancelled(ctx) != nil {
				return err
			}
			if fault.Outage(err) {
				c.LastFailure.Note()
			}
			l.OnTrouble(ctx, m, err)
			return err
		}
	}
	return nil
}

// flush returns once the key has nothing pending, or the store has failed.
func (l *Layer) flush(ctx context.Context, key *protocol.Key) error {
	f, c := l.counters.beginFlush(keyhash.Of(key))
	if f == nil {
		return nil
	}
	if c != nil {
		go l.sendPending(c, f) // It outlives this request, as others may be waiting for it.
	}
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Layer) sendPending(c *counter, f *flush) {
	for range maxFlushCalls {
		m, finish := l.counters.nextPending(c)
		if m == nil {
			break
		}
		// The requests that wait for the flush report its failure. An observer that ran here could call the limiter, and wait for itself.
		f.err = l.send(context.Background(), &call.Call{Op: protocol.Charge, Members: []*call.Member{m}, Unreported: true})
		if finish(f.err); f.err != nil {
			break
		}
	}
	l.counters.mu.Lock()
	c.flush, c.flushed = nil, f.err == nil
	l.counters.mu.Unlock()
	l.dropIfRecovered(&c.key)
	close(f.done)
}

// dropIfRecovered forgets the key's counter once nothing is pending, and no instance needs more time to recover.
func (l *Layer) dropIfRecovered(key *protocol.Key) {
	h := l.Health(key)
	l.counters.mu.Lock()
	defer l.counters.mu.Unlock()
	switch c := l.counters.bySum.Get(keyhash.Of(key)); {
	case c == nil || h.Failing:
	case !c.flushed && !c.share.divided: // It knows of calls in doubt, and the snapshot does not.
	case c.share.divided && h.Recovery > 0:
		l.awaitRecovery(h.Recovery)
	default:
		l.counters.dropIfIdle(key)
	}
}

// beginFlush returns the key's flush, or nil if nothing is pending. If the flush
// is new, it also returns the counter, and the caller has to send what that holds.
func (cs *counters) beginFlush(sum keyhash.Sum) (*flush, *counter) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	switch c := cs.find(sum, cs.clock.now()); {
	case c == nil || c.isIdle():
		return nil, nil
	case c.flush != nil:
		return c.flush, nil
	default:
		c.flush = &flush{done: make(chan struct{})}
		return c.flush, c
	}
}

// nextPending returns the member of the next Charge to send, or nil, and a function to call with the error of sending it.
func (cs *counters) nextPending(c *counter) (m *call.Member, finish func(error)) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.bySum.Get(keyhash.Of(&c.key)) != c { // It was reset, or evicted.
		return nil, nil
	}
	clock := cs.clock.forRecord()
	c.load(&cs.scratch, clock)
	m, record := c.nextBatch(clock.Now)
	if m == nil {
		m, record = c.nextRefund()
	}
	return m, func(err error) {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		// Only a call that certainly changed nothing is sent again, or it could count twice.
		record(err != nil && !fault.InDoubt(err) && !fault.Permanent(err))
	}
}

func (c *counter) member(limits []protocol.Limit, cost int64) *call.Member {
	return &call.Member{Key: c.key, Policy: &call.Policy{Tier: c.policy.Tier, Limits: limits, Whole: c.policy}, Cost: cost}
}

// nextBatch marks a batch as sent. It returns its member, and a function that takes in how the call went.
func (c *counter) nextBatch(now int64) (_ *call.Member, finish func(sendAgain bool)) {
	for i := range c.windows {
		w := &c.windows[i]
		if w.closed != nil && w.closed.units == 0 {
			w.closed = nil
		}
		if w.closed == nil && w.open.units > 0 {
			w.closed, w.open = w.open, new(batch)
		}
		if w.closed == nil {
			continue
		}
		b, limit := w.closed, w.limit
		m := c.member([]protocol.Limit{limit}, b.units)
		b.sentAt = now
		return m, func(sendAgain bool) {
			if sendAgain { // Any refund that came meanwhile has already been taken off the batch.
				b.sentAt = 0
				c.refunds = slices.DeleteFunc(c.refunds, func(r refund) bool { return r.receipt == &b.receipt })
				return
			}
			b.receipt = m.Receipt
			// The windows may have moved or been reset during the call, so this one is looked up again.
			if w := c.window(&limit); w != nil {
				w.closed = nil
			}
		}
	}
	return nil, nil
}

// nextRefund is nextBatch for the pending refunds.
func (c *counter) nextRefund() (_ *call.Member, finish func(sendAgain bool)) {
	c.refunds = slices.DeleteFunc(c.refunds, func(r refund) bool { return r.receipt.Cost == 0 })
	if len(c.refunds) == 0 {
		return nil, nil
	}
	r := c.refunds[0]
	m := c.member(r.limits, r.charged-r.units)
	m.Replaces = &call.Member{Result: call.Result{Receipt: protocol.Receipt{Record: r.receipt.Record, At: r.receipt.At, Cost: r.charged}}}
	return m, func(sendAgain bool) {
		if !sendAgain {
			c.refunds = c.refunds[1:]
		}
	}
}
