package scope

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Use is what one request asks of one rule.
type Use struct {
	// Own is what the rule asks for, which it fills in before [Entry.Take].
	Own Charge

	extras *extras // nil for most uses, whose size shows in the speed
}

type extras struct {
	Hooks
	shared *Charge // of an entry further out, which the use has in place of its own
}

// Hooks are the parts of a use that few rules have. Either may be nil.
type Hooks struct {
	// Counts says which response statuses the rule wants counted, if not all.
	Counts func(status int) bool
	// OnRefund hears that a refusal further in has undone the rule's charge.
	OnRefund func(*Charge)
}

// SetHooks comes before [Entry.Take].
func (u *Use) SetHooks(h Hooks) { u.extras = &extras{Hooks: h} }

func (u *Use) hooks() Hooks {
	if u.extras == nil {
		return Hooks{}
	}
	return u.extras.Hooks
}

func (u *Use) share(c *Charge) { u.extras = &extras{u.hooks(), c} }

// Use returns the use of the rule at position i.
func (e *Entry) Use(i int) *Use { return &e.uses[i] }

// Charge returns the charge that the request has on the rule's record: its own, or
// that of an entry further out. It is nil before Take, and if the rule was left out.
func (u *Use) Charge() *Charge {
	switch {
	case u.extras != nil && u.extras.shared != nil:
		return u.extras.shared
	case u.Own.asked:
		return &u.Own
	}
	return nil
}

// Asked returns the member that the store was asked about. It is nil if the rule
// was left out, or if the same rule further out had paid enough already.
func (u *Use) Asked() *call.Member {
	if !u.Own.asked {
		return nil
	}
	return &u.Own.First
}

// Earlier returns the charge to a record that an entry around e has made and not settled, or nil.
func (e *Entry) Earlier(l *Layer, key *protocol.Key) *Charge {
	for u := range e.outer.charged() {
		if c := u.Charge(); c.Layer == l && c.First.Key == *key && !c.settled.Load() {
			return c
		}
	}
	return nil
}

// holdsPermit reports whether an entry around e has a permit on a record. A request needs only one.
func (e *Entry) holdsPermit(l *Layer, key *protocol.Key) bool {
	for u := range e.outer.charged() {
		if c := &u.Own; c.Layer == l && c.First.HoldsPermit() && c.First.Key == *key {
			return true
		}
	}
	return false
}

// Take charges all of the uses or none. They are on one layer, and for different records.
// Where a record has an earlier charge, the request pays the higher of the two costs in all.
func (e *Entry) Take(uses ...*Use) {
	var raises []raise
	if e.outer != nil {
		raises = e.share(uses)
		defer func() {
			for _, r := range raises {
				r.earlier.unlock()
			}
		}()
	}
	var room [protocol.MaxMembers]*call.Member
	members := room[:0]
	for _, u := range uses {
		if u.Charge() == nil {
			u.Own.asked, members = true, append(members, &u.Own.First)
		}
	}
	if len(members) == 0 {
		return
	}

	for i := range raises {
		raises[i].begin(e, len(members) == 1)
	}
	_ = call.Do(e, uses[0].Own.Layer.Next, protocol.Take, e.LastFailure(), members...) // The members have the error.
	for i := range raises {
		raises[i].finish(e, slices.ContainsFunc(members, (*call.Member).Refused))
	}
}

// A raise is a use whose cost or reserve is higher than that of an earlier charge, which it replaces.
type raise struct {
	use      *Use
	earlier  *Charge // is locked
	refunded bool
}

// share gives the uses any earlier charge that covers their cost, and returns those that have to raise one.
func (e *Entry) share(uses []*Use) (raises []raise) {
	// Locks are taken in one order, so that two sub-requests cannot deadlock.
	inOrder := append(make([]*Use, 0, protocol.MaxMembers), uses...)
	slices.SortFunc(inOrder, func(a, b *Use) int { return strings.Compare(a.Own.First.Key.Rule, b.Own.First.Key.Rule) })
	for _, u := range inOrder {
		m := &u.Own.First
		m.NeedsPermit = m.NeedsPermit && !e.holdsPermit(u.Own.Layer, &m.Key)
		c := e.Earlier(u.Own.Layer, &m.Key)
		if c == nil {
			continue
		}
		c.lock()
		switch ratesFit, permitFits := c.Member().WouldAdmit(m); {
		case c.settled.Load(): // as it may have been during the wait
			c.unlock()
		case m.Cost <= c.Member().Cost && ratesFit && permitFits:
			u.share(c)
			c.unlock()
		default: // If the permit further out is in this use's reserve, it needs one that is not.
			m.Cost, m.Reserve, m.NeedsPermit = max(m.Cost, c.Member().Cost), max(m.Reserve, c.Member().Reserve), !permitFits
			raises = append(raises, raise{use: u, earlier: c})
		}
	}
	return raises
}

// begin sees to it that the earlier charge is refunded before the higher one is taken.
// The store can do both in one step, which saves a round trip, for a plain Take that is alone in its call.
func (r *raise) begin(e *Entry, alone bool) {
	m, old := &r.use.Own.First, r.earlier.Member()
	if m.NeedsPermit && e.isOnlyUserOf(r.earlier) {
		r.earlier.Release(e)
	}
	if alone && m.Patience == nil && old.Answered() && old.Trial == nil {
		m.Replaces = old
	} else {
		r.refunded = r.earlier.Layer.refund(e, old)
	}
}

// finish follows the call. The errors of settling are dropped, as the observer has had them.
func (r *raise) finish(e *Entry, refused bool) {
	m, c, old := &r.use.Own.First, r.earlier, r.earlier.Member()
	if m.Replaced {
		r.refunded = true
		if old.Charged() {
			c.Layer.OnSettle(e, old, m, -old.Units())
		}
	} else if m.Replaces != nil && !fault.MayHaveApplied(m.Err()) {
		r.refunded = c.Layer.refund(e, old)
	}

	switch {
	case !refused:
		r.use.share(c)
		c.raise(m)
	case e.isOnlyUserOf(c) || !old.Charged() || !r.refunded:
		c.settled.Store(true)
	default: // Another sub-request is served on the old charge, so it is made again, whether or not there is room.
		again := &call.Member{Key: old.Key, Policy: old.Policy, Cost: old.Cost, Outage: old.Outage, LookupFailed: old.LookupFailed}
		_ = call.Do(context.WithoutCancel(e), c.Layer.Next, protocol.Charge, e.LastFailure(), again)
		c.raise(again)
		if again.Units() > 0 {
			c.Layer.OnSettle(e, &call.Member{Key: again.Key, Policy: again.Policy, Result: again.WithoutCharge()}, again, again.Units())
		}
	}
}

// isOnlyUserOf reports whether the way from the entry that made c to e has no side branch.
func (e *Entry) isOnlyUserOf(c *Charge) bool {
	for entry := range e.path() {
		if entry != e && entry.inner.Load() > 1 {
			return false
		}
		for i := range entry.uses {
			if c == &entry.uses[i].Own {
				return true
			}
		}
	}
	return true
}

// HoldsPermit reports whether any of the entry's rules has taken a permit.
func (e *Entry) HoldsPermit() bool {
	for i := range e.uses {
		if e.uses[i].Own.First.HoldsPermit() {
			return true
		}
	}
	return false
}

// Release gives up the permits that the entry's rules have taken.
func (e *Entry) Release() {
	for i := range e.uses {
		e.uses[i].Own.Release(e)
	}
}

// Confirm is [Charge.Confirm] for the charges that the entry's rules have made.
func (e *Entry) Confirm() {
	for i := range e.uses {
		e.uses[i].Own.Confirm(e)
	}
}

// Keys yields the keys that the request has been decided under, on the way to e.
func (e *Entry) Keys() iter.Seq[*protocol.Key] {
	return func(yield func(*protocol.Key) bool) {
		for u := range e.charged() {
			if !yield(&u.Charge().First.Key) {
				return
			}
		}
	}
}

// Find returns the innermost charge that the rule of that name, or its shadow, has made on l, or nil.
func (e *Entry) Find(l *Layer, name string) *Charge {
	for u := range e.charged() {
		if c := u.Charge(); c.Layer == l && c.First.Key.Rule == name {
			return c
		}
	}
	return nil
}

// Tightest returns the enforced charge with the fewest requests left, or nil.
func (e *Entry) Tightest() (tightest *Charge) {
	if e != nil && e.outer == nil && len(e.uses) == 1 && e.uses[0].Own.asked && !e.uses[0].Own.Shadow {
		return &e.uses[0].Own // as for most requests
	}
	for u := range e.charged() {
		if c := u.Charge(); !c.Shadow && (tightest == nil || c.Member().TighterThan(tightest.Member())) {
			tightest = c
		}
	}
	return tightest
}
