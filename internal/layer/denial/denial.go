// Package denial remembers the store's refusals. It repeats a fresh one without
// asking again, so that a flood does not reach the store. In an outage, the older
// ones tell the fallback who is still to be refused.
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
		switch {
		case c.FreesQuota() && err == nil || refund > 0 && m.Replaced:
			before[i] = l.table.forget(before[i].sum)
		case c.FreesQuota() || refund > 0: // It will reach the store later, if at all. Until then, the refusal is still known.
			l.table.expire(before[i].sum)
		}
		if m.Answered() && c.Op != protocol.Regrant { // whose cost is no request's
			l.table.update(before[i], l.newEntry(before[i].sum, c.Op, m, sent, denied))
		}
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

// Implied returns a refusal for m if an earlier one implies it. One that rests
// on a penalty counts only if it is younger than trustFor.
func (l *Layer) Implied(m *call.Member, trustFor time.Duration) (protocol.Result, bool) {
	e := l.table.find(keyhash.Of(&m.Key))
	if e == nil {
		return protocol.Result{}, false
	}
	age, s := max(l.Now().Sub(e.received), 0), e.result.Standing()
	if penalized := s.Ban > 0 || s.Demotion > 0; penalized && age > trustFor {
		return protocol.Result{}, false
	}
	return e.applyTo(m, age)
}

// Holds reports whether the key has a refusal that has not ended.
func (l *Layer) Holds(key *protocol.Key) bool {
	e := l.table.find(keyhash.Of(key))
	return e != nil && !l.Now().After(e.end)
}
