// Package denial repeats a refusal that the store has just given, without asking again, so that a flood does not reach the store.
package denial

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer is the denial cache. All its exported fields have to be set.
type Layer struct {
	Next     call.Layer
	Now      func() time.Time
	CacheFor time.Duration // how long a refusal is repeated without asking; negative is not at all

	table table
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	if c.Op == protocol.Renew || c.Op == protocol.Release || c.Op == protocol.Claim || c.Op == protocol.Unclaim { // Their answers leave out the rates.
		return l.Next.Do(ctx, c)
	}
	var room [protocol.MaxMembers]version
	before := room[:len(c.Members)]
	for i, m := range c.Members {
		before[i] = l.table.version(keyhash.Of(&m.Key))
	}
	sent := l.Now()
	if repeat(c, before, sent) {
		return nil
	}

	err := l.Next.Do(ctx, c)
	denied := isDenied(c)
	for i, m := range c.Members {
		_, refund := m.Amounts(c.Op)
		if c.FreesQuota() || refund > 0 {
			before[i] = l.table.forget(before[i].sum)
		}
		if !m.Answered() {
			continue
		}
		var answer *entry
		if denied {
			answer = l.newEntry(before[i].sum, c.Op, m, sent)
		}
		l.table.update(before[i], answer)
	}
	return err
}

// isDenied reports whether the store has refused c by a rate or a ban. The want
// of a permit does not count, as one may be released at any moment.
func isDenied(c *call.Call) bool {
	for _, m := range c.Members {
		if m.Refused() && m.Answered() && m.RateWait() > 0 {
			return true
		}
	}
	return false
}

// repeat answers c from the cache, and reports whether it could. That takes a
// fresh entry for every member, since the caller is told the longest of their waits.
func repeat(c *call.Call, known []version, now time.Time) bool {
	denied := false
	for i, m := range c.Members {
		if len(m.Policy.Limits) == 0 {
			continue
		}
		e := known[i].entry
		if e == nil || !e.answers(c.Op, m, now) {
			return false
		}
		denied = denied || e.denies()
	}
	for i, m := range c.Members {
		if e := known[i].entry; denied && len(m.Policy.Limits) > 0 {
			m.Result = *e.resultAt(now)
		}
	}
	return denied
}
