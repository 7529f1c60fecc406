// Package backend is the bottom layer. It puts a call to the store, and reports whatever goes wrong.
package backend

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A Layer asks one store. All its fields have to be set.
type Layer struct {
	Store store.Store

	// These are as in [protocol.Request].
	Timeout time.Duration
	Detail  protocol.Detail
	History bool

	// Timed reports whether results need their latency, which costs two readings of the clock.
	Timed func() bool

	// OnTrouble hears of each call that failed or damaged a record, before the caller gets its answer.
	OnTrouble func(ctx context.Context, m *call.Member, err error)
}

var (
	errRepaired = errors.New("an unreadable record was replaced")
	errTrimmed  = errors.New("a record had too many windows, and lost the usage of its oldest; does a policy's window change from request to request?")
)

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	var req protocol.Request
	if len(c.Members) == 1 {
		l.describe(&req, c, c.Members[0])
	} else {
		req = protocol.Request{Op: protocol.TakeAll, Key: c.Members[0].Key, Timeout: l.Timeout}
		req.Members = make([]protocol.Request, len(c.Members))
		for i, m := range c.Members {
			l.describe(&req.Members[i], c, m)
		}
	}

	var began time.Time
	if l.Timed() {
		began = time.Now()
	}
	res, err := l.Store.Do(ctx, req)
	if !began.IsZero() {
		latency := time.Since(began)
		for _, m := range c.Members {
			m.Latency = latency
		}
	}
	if err != nil {
		return l.fail(ctx, c, err)
	}

	c.Lost = res.Lost
	for i, m := range c.Members {
		if len(c.Members) == 1 {
			l.record(ctx, c, m, &res)
		} else {
			l.record(ctx, c, m, &res.Members[i])
		}
	}
	return nil
}

// Ask puts a request of a layer's own to the store. It passes no breaker, and nobody hears of its errors.
func (l *Layer) Ask(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	req.Timeout = l.Timeout
	return l.Store.Do(ctx, req)
}

// describe fills in what the store is asked about one member.
func (l *Layer) describe(req *protocol.Request, c *call.Call, m *call.Member) {
	req.Op, req.Key, req.Limits = c.Op, m.Key, m.Policy.Limits
	req.Timeout, req.Duration, req.Leases = l.Timeout, c.Duration, c.Leases
	req.Factor, req.Granted, req.Detail = c.Factor, c.Granted, m.Detail(l.Detail)
	req.History = l.History
	req.Cost, req.Refund = m.Amounts(c.Op)
	if req.Refund > 0 {
		req.Receipt = m.Replaces.Receipt
	}
	if c.Op == protocol.Take && m.MayStrike() {
		req.Period, req.Penalties = m.Policy.Period, m.Policy.Penalties
	}
	if m.Permit != nil {
		req.Lease = m.Permit.Lease
	}
}

// record takes in the store's answer for one member.
func (l *Layer) record(ctx context.Context, c *call.Call, m *call.Member, res *protocol.Result) {
	m.SetAnswer(c.Op, res)
	m.Replaced = m.Replaces != nil
	if m.Permit != nil && c.Op == protocol.Take {
		m.Permit.Granted = m.Charged()
	}
	switch {
	case c.Unreported:
	case res.Repaired:
		l.OnTrouble(ctx, m, errRepaired)
	case res.Trimmed:
		l.OnTrouble(ctx, m, errTrimmed)
	case res.Evicted:
		l.OnTrouble(ctx, m, fault.ErrEvicted)
	}
}

func (l *Layer) fail(ctx context.Context, c *call.Call, err error) error {
	for _, m := range c.Members {
		if m.Permit != nil && c.Op == protocol.Take {
			m.Permit.InDoubt = fault.MayHaveApplied(err)
		}
	}
	if call.Cancelled(ctx) == nil && !c.Unreported {
		l.OnTrouble(ctx, c.Members[0], err)
	}
	return c.Fail(ctx, err)
}
