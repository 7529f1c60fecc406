// Package trial counts each admitted request a second time, under the trial
// policy that its own may have beside it. A trial has records of its own, and refuses nothing.
package trial

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer follows each call with one for its trial.
type Layer struct{ Next call.Layer }

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	err := l.Next.Do(ctx, c)
	for _, m := range c.Members {
		if m.Policy.Trial == nil {
			continue
		}
		m.Trial = follow(c, m, err)
		if m.Trial != nil {
			_ = call.Do(ctx, l.Next, c.Op, c.LastFailure, m.Trial) // The trial's result has the error.
		}
	}
	return err
}

// follow returns the member that does to the trial what m has done, or nil. The call has ended with err.
func follow(c *call.Call, m *call.Member, err error) *call.Member {
	switch {
	case c.Op == protocol.Release && m.Trial != nil:
		return m.Trial.Release()
	case c.Op == protocol.Charge && m.Replaces != nil:
		if m.Replaces.Trial == nil || !fault.MayHaveApplied(err) { // A settlement that failed may be tried again.
			return nil
		}
		return m.Replaces.Trial.Settlement(m.Cost)
	case c.Op != protocol.Take && c.Op != protocol.Charge, c.Refused():
		return nil
	case m.Key.Role != protocol.Enforced: // A shadow rule has no trial.
		return nil
	}
	trial := &call.Member{
		Key: m.Key, Policy: m.Policy.Trial, Cost: m.Cost, Outage: m.Outage,
		LookupFailed: m.LookupFailed, NeedsPermit: m.NeedsPermit, Reserve: m.Reserve,
	}
	trial.Key.Role = protocol.Trial
	return trial
}
