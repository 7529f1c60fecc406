package fallback

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// decideLocally decides c, which has failed with cause. It looks at every member before it counts any.
func (l *Layer) decideLocally(ctx context.Context, c *call.Call, cause error) error {
	l.counters.mu.Lock()
	for _, m := range c.Members {
		if !mustTryAgain(c.Op, m, cause) {
			l.look(c.Op, m, cause)
		}
	}
	if c.Op != protocol.Peek && !c.Refused() {
		for _, m := range c.Members {
			l.count(ctx, c.Op, m, cause)
		}
	}
	l.counters.mu.Unlock()

	var err error
	for _, m := range c.Members {
		if m.Reason.Undecided() {
			err = cause
		} else if m.Units() > 0 {
			l.flushWhenUp(&m.Key)
		}
	}
	return err
}

// The methods below need the lock of the counters, which makes a look and the count that follows it one step.

// look sets the result that m's outage mode gives it, and counts nothing.
func (l *Layer) look(op protocol.Op, m *call.Member, cause error) {
	known := l.recall(m)
	if res, refused := known.refusal(m); refused && op != protocol.Charge {
		setResult(m, protocol.Peek, &res, &call.Failure{Err: cause})
		return
	}
	switch tooCostly := op != protocol.Charge && isTooCostly(m, known); {
	case m.Outage.Kind == call.Refuse && !tooCostly:
		m.Fail(call.Unavailable, cause)
		m.Degraded = true
	case op == protocol.Charge: // which no limit refuses
		m.Result = call.Result{Latency: m.Latency, Degraded: true, Failure: &call.Failure{Err: cause}}
	case tooCostly: // which takes no store to refuse, in any mode
		l.lookAtCounter(m, share{instances: 1}, cause)
	case m.Outage.Kind == call.Local:
		l.lookAtCounter(m, l.shareOf(m), cause)
	default:
		l.applyUncounted(protocol.Peek, m, cause)
	}
}

// count admits m, for which look has found room.
func (l *Layer) count(ctx context.Context, op protocol.Op, m *call.Member, cause error) {
	if m.Outage.Kind == call.Local {
		// The store may have applied a call that is in doubt, so that one is not flushed.
		res, refund := l.countLocally(op, m, !fault.InDoubt(cause) && !fault.Permanent(cause))
		setResult(m, protocol.Charge, &res, &call.Failure{Err: cause, Limits: l.shareOf(m).of(m), Refund: refund})
	} else {
		l.applyUncounted(protocol.Charge, m, cause)
	}
	if op == protocol.Take && m.Permit != nil {
		l.Permits.Hold(ctx, m)
	}
	l.showPermits(m, m.Usage)
}

func setResult(m *call.Member, op protocol.Op, res *protocol.Result, failure *call.Failure) {
	m.SetAnswer(op, res)
	m.Failure, m.Degraded = failure, true
}

// lookAtCounter sets m's result by its local counter, under the given share.
func (l *Layer) lookAtCounter(m *call.Member, s share, cause error) {
	res := l.counters.peek(m, s, l.recall(m))
	l.showPermits(m, res.Usage)
	res.Allowed = res.Allowed && res.Wait() == 0
	setResult(m, protocol.Peek, &res, &call.Failure{Err: cause, Limits: s.of(m)})
}

// countLocally adds m to its local counter. It returns the counter's state, and a way to give the units back.
func (l *Layer) countLocally(op protocol.Op, m *call.Member, pending bool) (protocol.Result, func([]protocol.Limit, int64)) {
	cost, _ := m.Amounts(op)
	res, charge := l.counters.add(m, l.shareOf(m), l.recall(m), cost, pending)
	return res, func(limits []protocol.Limit, units int64) {
		if l.counters.refund(charge, limits, units) {
			l.flushWhenUp(&charge.key)
		}
	}
}

// applyUncounted applies a mode that keeps no count of the key's own: Allow, or ByAddress.
func (l *Layer) applyUncounted(op protocol.Op, m *call.Member, cause error) {
	failure := &call.Failure{Err: cause}
	if m.Outage.Kind == call.Allow {
		m.Result = call.Result{Latency: m.Latency, Degraded: true, Failure: failure}
		return
	}
	req := protocol.Request{Op: op, Detail: m.Detail(protocol.NoCopy), Key: m.Key, Limits: m.Outage.Limits, Cost: 1}
	if m.Outage.Address != "" {
		req.Key.Kind, req.Key.ID = "address", m.Outage.Address
	}
	res, _ := l.byAddress.Do(context.Background(), req) // Memory does not fail.
	failure.Limits, failure.ByAddress = req.Limits, true
	failure.Refund = func([]protocol.Limit, int64) {
		_, _ = l.byAddress.Do(context.Background(), protocol.Request{Op: protocol.Charge, Key: req.Key, Limits: req.Limits, Refund: 1, Receipt: res.Receipt})
	}
	setResult(m, op, &res, failure)
}

// showPermits fills in the usage of any limit in flight. An instance gets its
// share of the count, and no more than the permits of other instances have left.
func (l *Layer) showPermits(m *call.Member, usage []protocol.Usage) {
	i := slices.IndexFunc(usage, func(u protocol.Usage) bool { return u.InFlight })
	if i < 0 {
		return
	}
	known, limit := l.recall(m), m.Policy.InFlight()
	held, inStore := l.Permits.Held(&m.Key)
	var elsewhere int64
	if l.snapshots.clock.now()-known.permitsAt < limit.Window.Milliseconds() { // After a lease, they may all have ended.
		elsewhere = max(known.permits-inStore, 0)
	}
	all := known.Capacity(limit)
	ours := ceilDiv(all, l.shareOf(m).instances)
	usage[i] = algo.PermitUsage(ours, held+max(ours+elsewhere-all, 0), m.Permit != nil)
}

func (l *Layer) recall(m *call.Member) *recollection {
	return l.snapshots.recall(&m.Key, l.Health(&m.Key).DownFor)
}

// isTooCostly reports whether m would be refused even if nothing were used.
func isTooCostly(m *call.Member, known *recollection) bool {
	return slices.ContainsFunc(m.Policy.Limits, func(l protocol.Limit) bool {
		if l.Algorithm == protocol.InFlight {
			return l.Count == 0 && m.Permit != nil && m.Outage.Kind != call.Refuse
		}
		return m.Cost > known.Capacity(&l) && l.Algorithm != protocol.Calendar // which may have a grant
	})
}
