// Package refusal repeats a refusal that the store has just given, without asking again, so that a flood does not reach the store.
package refusal

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Layer is the cache of refusals. All its exported fields have to be set.
type Layer struct {
	Next     call.Layer
	Now      func() time.Time
	CacheFor time.Duration // how long a refusal is repeated without asking; negative is not at all

	// A key has one slot. If another key's refusal is in it, the store is asked.
	slots [1 << 14]atomic.Pointer[entry]
}

// A slotState is what a key's slot held when a call left for the store. Answers come
// back in any order, so one is kept only if nothing has changed the slot meanwhile.
type slotState struct {
	key   keyhash.Sum
	slot  *atomic.Pointer[entry]
	entry *entry // may be nil, or another key's
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	if c.Op == protocol.Release { // A refusal may have named the limit in flight as the longest wait.
		defer l.forget(&c.Members[0].Key)
	}
	if !c.Decides() && !c.IsOperators() { // The answers to other calls leave out the rates.
		return l.Next.Do(ctx, c)
	}
	var room [protocol.MaxMembers]slotState
	before := room[:len(c.Members)]
	for i, m := range c.Members {
		before[i] = l.find(&m.Key)
	}
	sent := l.Now()
	if repeat(c, before, sent) {
		return nil
	}

	err := l.Next.Do(ctx, c)
	refused := slices.ContainsFunc(c.Members, func(m *call.Member) bool { return m.Answered() && isLasting(&m.Result) })
	for i, m := range c.Members {
		found := &before[i]
		switch _, refund := m.Amounts(c.Op); {
		case c.IsOperators() || refund > 0:
			found.slot.Store(new(entry)) // which also keeps out the refusals that are on their way
		case !m.Answered() || found.entry != nil && found.entry.key != found.key && found.entry.end.After(sent):
		case refused:
			found.slot.CompareAndSwap(found.entry, l.newEntry(found.key, c.Op, m, sent))
		case found.entry != nil && found.entry.key == found.key:
			found.slot.CompareAndSwap(found.entry, new(entry))
		}
	}
	return err
}

func (l *Layer) find(k *protocol.Key) slotState {
	key := keyhash.Of(k)
	slot := &l.slots[key[0]%uint64(len(l.slots))]
	return slotState{key, slot, slot.Load()}
}

// forget drops the key's refusal, if its slot has one.
func (l *Layer) forget(k *protocol.Key) {
	if found := l.find(k); found.entry != nil && found.entry.key == found.key {
		found.slot.CompareAndSwap(found.entry, new(entry))
	}
}

// isLasting reports whether r is a refusal by a rate, a ban or a pause. A permit may be released at any moment.
func isLasting(r *call.Result) bool { return r.Refused() && r.RateWait() > 0 }

// repeat answers c from the cache, and reports whether it could. That takes a
// fresh entry for every member, since the caller is told the longest of their waits.
func repeat(c *call.Call, before []slotState, now time.Time) bool {
	refused := false
	for i, m := range c.Members {
		if len(m.Policy.Limits) == 0 {
			continue
		}
		e := before[i].entry
		if e == nil || e.key != before[i].key || !e.answers(c.Op, m, now) {
			return false
		}
		refused = refused || isLasting(&e.result)
	}
	for i, m := range c.Members {
		if refused && len(m.Policy.Limits) > 0 {
			m.Result = *before[i].entry.resultAt(now)
		}
	}
	return refused
}
