package fallback

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The store may lack usage that has been admitted, even while it answers. This
// instance may have counted some while a call was on its way. And after an
// outage, other instances need a moment to notice and to flush theirs: until
// then, their shares of a divided limit look free. In both cases a request has
// to fit the local count as well as the store's.

var errRecovering = fault.NotApplied(errors.New("the store does not yet have all usage from an outage"))

// keepsToShare reports whether m's node has just come back or may have, and its limits are still divided.
func (l *Layer) keepsToShare(m *call.Member) bool {
	h := l.Health(&m.Key)
	if h.Down || h.Recovery == 0 || !l.divides(m) {
		return false
	}
	l.awaitRecovery(h.Recovery)
	return true
}

// awaitRecovery sets a timer that drops the counters which a recovery has kept, and has waiters ask again.
func (l *Layer) awaitRecovery(left time.Duration) {
	if !l.awaitsRecovery.Swap(true) {
		time.AfterFunc(left, func() {
			l.awaitsRecovery.Store(false)
			l.FlushSoon()
			l.OnRecovered()
		})
	}
}

// exceedsShare refuses c, without asking the store, if it is beyond this instance's share during a recovery.
func (l *Layer) exceedsShare(c *call.Call) bool {
	isBack := func(m *call.Member) bool { return l.keepsToShare(m) && !l.Health(&m.Key).Failing }
	if c.Op == protocol.Charge || !slices.ContainsFunc(c.Members, isBack) {
		return false
	}
	l.counters.mu.Lock()
	defer l.counters.mu.Unlock()
	return l.refuseLocally(slices.DeleteFunc(slices.Clone(c.Members), func(m *call.Member) bool { return !isBack(m) }))
}

// refuseLocally gives each of the members that its local counter refuses that
// result, and reports whether there was one. It needs the lock of the counters.
func (l *Layer) refuseLocally(members []*call.Member) (refused bool) {
	for _, m := range members {
		local := *m
		l.lookAtCounter(&local, l.shareOf(m), errRecovering)
		if local.Refused() {
			m.Result, refused = local.Result, true
			l.endWaitWithRecovery(m)
		}
	}
	return refused
}

// endWaitWithRecovery shortens the wait of a member that its share has refused, as the whole limit is about to apply again.
func (l *Layer) endWaitWithRecovery(m *call.Member) {
	left := l.Health(&m.Key).Recovery
	for i := range m.Usage {
		if u := &m.Usage[i]; left > 0 && l.divides(m) && u.Wait != protocol.Forever {
			u.Reset, u.Wait = min(u.Reset, left), min(u.Wait, left)
			m.Copy = nil // A queue must not foresee a longer wait from the share.
		}
	}
}

// reconcile takes in the store's answer to c. If the store has admitted what
// the local count has no room for, the call is refused after all, and refunded.
func (l *Layer) reconcile(ctx context.Context, c *call.Call) {
	if l.counters.empty() && !slices.ContainsFunc(c.Members, l.keepsToShare) {
		l.snapshots.record(c)
		return
	}

	l.counters.mu.Lock()
	var charged, counted []*call.Member // as the store has answered; those that the local count applies to
	for _, m := range c.Members {
		charged = append(charged, new(*m))
		// A key that has nothing pending goes back to the store, whose answer is now the better one.
		needed := l.keepsToShare(m) || !l.counters.dropIfIdle(&m.Key)
		if needed && m.Charged() && m.Outage.Kind == call.Local {
			counted = append(counted, m)
		}
	}
	refused := c.Op == protocol.Take && l.refuseLocally(counted)
	if !refused {
		for _, m := range counted {
			l.countLocally(c.Op, m, false)
			if c.Op == protocol.Take && m.Permit != nil {
				l.Permits.Hold(ctx, m)
			}
		}
	}
	l.counters.mu.Unlock()

	// A new counter starts from the snapshot, which for that reason must not include this call until now.
	l.snapshots.record(&call.Call{Op: c.Op, Members: charged})
	if refused {
		l.undo(ctx, c, charged)
	}
}

// undo refunds what the store has charged for c.
func (l *Layer) undo(ctx context.Context, c *call.Call, charged []*call.Member) {
	for i, m := range c.Members {
		// A refund that fails has been reported, and the charge then stands.
		_ = call.Do(context.WithoutCancel(ctx), l, protocol.Charge, c.LastFailure, charged[i].Settlement(0))
		m.Result = m.WithoutCharge()
	}
}
