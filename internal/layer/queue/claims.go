package queue

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Instances do not see each other's queues. One that releases a permit would always get it
// again, and cheap requests would take each unit before a dear one has enough. So a waiter
// who has been overtaken puts a claim on the key, and every answer of the store shows it.
// Other instances then hold back their later waiters until it is gone. Of several claims
// the store keeps the lowest ticket, which is the smallest reserve and then the earliest arrival.

const (
	// claimAfter is how long a waiter puts up with being overtaken. Room stands idle while
	// it passes from one instance to another, so that must not happen at every turn.
	claimAfter   = firstPoll
	claimRenewal = time.Second

	// While a claim stands, both sides ask again after a quarter of the time so far. That bounds the room left idle.
	shortestPoll = 4 * time.Millisecond

	maxClaims = 10_000 // that an instance remembers
)

// A ticket has a waiter's reserve in percent, its arrival in the store's milliseconds, and whether it lacks a permit.
type ticket int64

const arrivalBits = 41

func newTicket(reserve uint16, arrival int64, forPermit bool) ticket {
	t := ticket(percent(reserve)<<arrivalBits|arrival&(1<<arrivalBits-1)) << 1
	if forPermit {
		t++
	}
	return t
}

func percent(reserve uint16) int64 { return (int64(reserve) + 99) / 100 }

func (t ticket) reserve() int64  { return int64(t) >> (arrivalBits + 1) }
func (t ticket) forPermit() bool { return t&1 == 1 }

// age returns how long the ticket's waiter has waited, when the store's clock shows now.
func (t ticket) age(now time.Time) time.Duration {
	const unused = 64 - arrivalBits // The shifts make the difference right when the clock's bits wrap.
	return time.Duration((now.UnixMilli()-int64(t)>>1)<<unused>>unused) * time.Millisecond
}

// A claim is what the store last said of a key.
type claim struct {
	ticket  ticket
	arrived time.Time // its waiter, on this instance's clock
	seen    time.Time
	own     bool // the waiter is on this instance, where fairness.go sees to the order
}

func (c *claim) Worth() float64 { return float64(c.seen.UnixMilli()) }

// A claimant is the part of a waiter that deals with other instances. Only its own goroutine touches it.
type claimant struct {
	refusedSince time.Time // zero before its first refusal
	expectsRoom  time.Time // by its last refusal
	arrival      int64     // on the store's clock; zero until it has been overtaken

	tickets               [protocol.MaxMembers]ticket // that it has put on its keys
	firstClaim, lastClaim time.Time

	heldBackSince time.Time // zero unless another instance's waiter goes first
}

// noteClaim takes in the claim that an answer shows on the key of w's member i.
func (l *Layer) noteClaim(w *waiter, i int, m *call.Member) {
	key, t, now := w.demands[i].key, ticket(m.Standing().Ticket), time.Now()
	if t == 0 && l.claims.Len() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t == 0 || !m.Answered() {
		l.claims.Delete(key)
		return
	}
	known := l.claims.Get(key)
	own := t == w.tickets[i] || known != nil && known.ticket == t && known.own
	l.claims.Put(key, &claim{t, now.Add(-t.age(m.Now())), now, own}, maxClaims)
}

// isOutranked reports whether a waiter on another instance goes before w. It needs the lock.
// However long ago a claim was seen, it may have been renewed, so it stands until a look shows otherwise.
func (l *Layer) isOutranked(w *waiter) bool {
	for _, d := range w.demands {
		c := l.claims.Get(d.key)
		// One that needs no permit may hold the very permit that the claim is for.
		if c == nil || c.own || !d.patient() || c.ticket.forPermit() && !d.needsPermit {
			continue
		}
		if theirs, ours := c.ticket.reserve(), percent(d.reserve); theirs < ours || theirs == ours && c.arrived.Before(w.arrived) {
			return true
		}
	}
	return false
}

// nextLook returns when a waiter that is held back should see whether it still is.
func (w *waiter) nextLook() time.Time {
	if w.heldBackSince.IsZero() {
		w.heldBackSince = time.Now()
	}
	return w.nextPoll(w.heldBackSince)
}

func (w *waiter) nextPoll(since time.Time) time.Time {
	return w.askedAt.Add(min(max(w.askedAt.Sub(since)/4, shortestPoll), claimRenewal))
}

// claimsDue returns when w has to ask again for the sake of its claims, and false if it has none.
func (w *waiter) claimsDue(lacksPermit bool) (time.Time, bool) {
	if lacksPermit {
		return w.nextPoll(w.firstClaim), !w.firstClaim.IsZero()
	}
	return w.askedAt.Add(claimRenewal), !w.firstClaim.IsZero()
}

// claimIfOvertaken follows a refusal that w is going to wait out. It has been
// overtaken if there is still no room at the time that its last refusal gave.
func (l *Layer) claimIfOvertaken(ctx context.Context, w *waiter, a *answer) {
	wasDue := !w.refusedSince.IsZero() && !a.at.Before(w.expectsRoom) && a.at.Sub(w.refusedSince) >= claimAfter
	if w.refusedSince.IsZero() {
		w.refusedSince = a.at
	}
	var longest time.Duration
	for i := range a.members {
		if m := &a.members[i]; !m.Answered() && len(m.Policy.Limits) > 0 || m.Barred() > 0 || m.LookupFailed {
			w.expectsRoom = a.at.Add(m.Barred())
			return // Nobody is getting ahead.
		}
		longest = max(longest, a.members[i].RateWait())
	}
	w.expectsRoom = a.at.Add(longest)
	lacksPermit := a.lacksPermit()
	if w.arrival == 0 && (!wasDue || lacksPermit && !a.needsPolling) {
		return
	}

	renews := a.at.Sub(w.lastClaim) >= claimRenewal
	for i := range a.members {
		m := &a.members[i]
		// A key that would have room long before the others is left free meanwhile.
		holdsItUp := m.Refused() && (m.LacksPermit() || !lacksPermit && m.RateWait() > longest-claimRenewal)
		if !holdsItUp || !algo.AllowsClaims(m.Policy.Limits) {
			continue
		}
		if w.arrival == 0 {
			w.arrival = m.Now().Add(-a.at.Sub(w.arrived)).UnixMilli()
		}
		if t := newTicket(w.demands[i].reserve, w.arrival, m.LacksPermit()); renews || ticket(m.Standing().Ticket) != t {
			l.claim(ctx, w, i, t)
		}
	}
	if renews {
		w.lastClaim = a.at
	}
}

func (l *Layer) claim(ctx context.Context, w *waiter, i int, t ticket) {
	if w.tickets[i] != t {
		l.unclaim(ctx, w, i)
	}
	w.tickets[i] = t
	m := l.send(ctx, protocol.Claim, w, i)
	if m.Answered() && w.firstClaim.IsZero() {
		w.firstClaim = time.Now()
	}
	l.noteClaim(w, i, m)
}

// unclaimAll follows the end of w's wait.
func (l *Layer) unclaimAll(ctx context.Context, w *waiter) {
	for i := range w.demands {
		l.unclaim(ctx, w, i)
	}
}

func (l *Layer) unclaim(ctx context.Context, w *waiter, i int) {
	if w.tickets[i] != 0 {
		l.noteClaim(w, i, l.send(context.WithoutCancel(ctx), protocol.Unclaim, w, i))
		w.tickets[i] = 0
	}
}

// send drops any error. A claim that is not made costs only fairness, and one that is not ended runs out.
func (l *Layer) send(ctx context.Context, op protocol.Op, w *waiter, i int) *call.Member {
	m := &call.Member{Key: w.call.Members[i].Key, Policy: new(call.Policy), Cost: int64(w.tickets[i])}
	_ = l.Next.Do(ctx, &call.Call{Op: op, Members: []*call.Member{m}, LastFailure: w.call.LastFailure, Unreported: true})
	return m
}
