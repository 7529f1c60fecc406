package scope

import "github.com/ratelimit/ratelimit/internal/call"

// The functions here drop the errors of Settle, as the observer has had them.

// Refuse refunds what the entries around e have charged, and returns those
// charges. It stops at an entry that is serving another sub-request.
func (e *Entry) Refuse() (refunded []*Charge) {
	// Each step takes a branch off the entry around it. If another branch uses that one, it keeps its charges.
	for entry := e; entry.outer != nil && !entry.withdrawn.Swap(true) && entry.outer.inner.Add(-1) <= 0; entry = entry.outer {
		for i := range entry.outer.uses {
			u := &entry.outer.uses[i]
			if c := u.Charge(); c == &u.Own && !c.Kept && c.Member().Charged() && !c.settled.Load() {
				_ = c.Settle(e, 0)
				refunded = append(refunded, c)
				if u.hooks().OnRefund != nil {
					u.hooks().OnRefund(c)
				}
			}
		}
	}
	return refunded
}

// Slowest returns what a client has to wait for after a refusal at e: that, or a
// charge around e which is kept and has used up its quota for longer.
func (e *Entry) Slowest(refusal *call.Member) *call.Member {
	slowest := refusal
	for u := range e.outer.charged() {
		if c := u.Charge(); !c.Shadow && !c.settled.Load() && c.Member().Wait() > slowest.Wait() {
			slowest = c.Member()
		}
	}
	return slowest
}

// Respond refunds the part of each of e's charges that is not due for a response
// with this status. What the same rule further out still counts stays counted,
// and so does a charge that another sub-request shares.
func (e *Entry) Respond(status int) {
	for i := range e.uses {
		own := &e.uses[i]
		if own.Charge() == nil || !own.countsOnlySome() {
			continue
		}
		var due int64
		for u := range e.charged() {
			if u.Charge() == own.Charge() && u.counts(status) {
				due = max(due, u.Own.First.Cost)
			}
		}
		if due < own.Own.First.Cost && e.isOnlyUserOf(own.Charge()) {
			_ = own.Charge().Settle(e, due)
		}
	}
}

func (u *Use) countsOnlySome() bool { return u.hooks().Counts != nil }

func (u *Use) counts(status int) bool { return !u.countsOnlySome() || u.hooks().Counts(status) }

// NeedsStatus reports whether any of e's rules counts only some responses.
func (e *Entry) NeedsStatus() bool {
	for i := range e.uses {
		if e.uses[i].countsOnlySome() {
			return true
		}
	}
	return false
}

// Waive refunds an earlier charge, which may be nil, for a request that turns out to be free.
func (e *Entry) Waive(c *Charge) {
	if c != nil && e.isOnlyUserOf(c) {
		_ = c.Settle(e, 0)
	}
}
