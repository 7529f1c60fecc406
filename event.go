package ratelimit

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// An EventKind says what an [Event] is about. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventDecision is a request that a rule admitted or refused. For the
	// auth throttle, it is a failed credential or a refusal.
	EventDecision EventKind = "decision"
	// EventPenalty is a new block, ban or demotion.
	EventPenalty EventKind = "penalty"
	// EventStoreError is a call to the store that failed, or that had to
	// replace an unreadable record or trim one with too many windows.
	EventStoreError EventKind = "store_error"
	// EventLookupError is a verifier, or a tier or policy lookup, that failed.
	EventLookupError EventKind = "lookup_error"

	// EventSettle is a change to an earlier charge: by [Decision.Settle] or
	// [Decision.Refund], by CountIf, or because a rule further in refused or
	// raised the cost. The decision's Cost is what the charge now is.
	EventSettle EventKind = "settle"
	// EventCharge is a call to [Rule.Charge].
	EventCharge EventKind = "charge"
	// EventGrant is a grant that was made or raised, by as many units as the decision's Cost.
	EventGrant EventKind = "grant"
	// EventRevoke is a grant that was lowered, by as many units as the decision's Cost.
	EventRevoke EventKind = "revoke"
	// EventBoost is a call to [Rule.Boost] or [Rule.EndBoost].
	EventBoost EventKind = "boost"
	// EventPause is a call to [Rule.Pause] or [Rule.Resume].
	EventPause EventKind = "pause"
	// EventThreshold is settled usage that has reached a share of a limit. See [Limit.Notify].
	EventThreshold EventKind = "threshold"
	// EventUnban is a call to [Rule.Unban].
	EventUnban EventKind = "unban"
	// EventReset is a call to [Rule.Reset]. The key's usage in the running
	// period is zero after it. A reset looks up no policy, so the event has no Period.
	EventReset EventKind = "reset"

	// EventLeaseLost is a permit whose lease ran out while it was held,
	// as in an outage, and that found no room when it was next renewed.
	EventLeaseLost EventKind = "lease_lost"
)

// An Event is something for [Config.Observer] to count or log.
type Event struct {
	Kind EventKind

	// Decision is whole for a decision, a penalty, a charge, a threshold, and a change to
	// a grant, a boost or a pause. Otherwise it says whom the event is about, in Rule, Key,
	// Tier and Shadow. For a settlement that the store has answered, it has the usage too.
	Decision Decision

	// Units is by how much the event changed the key's usage, which is negative
	// for a refund. Summed over a period's events, it is what the store has counted.
	// Leave out events with Decision.Shadow set: a shadow rule or a trial policy
	// counts in separate records, but reports its units under the same rule's name.
	Units int

	// Period is the one that the units belong to, under the policy's longest calendar
	// limit. For a threshold, it is that of its own limit. It is zero without such a limit.
	Period Period

	// Lapsed is the units of a refund that the store could not make: the charge's period had
	// ended, its key had been reset, or its reply had been lost. Units is then zero.
	// To bill for real costs whatever the store holds, sum Units minus Lapsed.
	Lapsed int

	// Threshold is the share that an [EventThreshold] is about, such as 0.8.
	Threshold float64

	Latency time.Duration // of the call to the store, or zero if there was none
	Err     error         // what failed; for a degraded decision, why the store did not decide

	related *[]Key // behind a pointer, so that few events pay for it
}

// Related returns the other keys of a refused request, such as the user's when their team's quota has refused it.
func (e Event) Related() []Key {
	if e.related == nil {
		return nil
	}
	return slices.Clone(*e.related)
}

// A Period is a day, a week or a month of a calendar limit. Its times are in the limit's zone.
type Period struct{ Start, End time.Time }

type observer = func(context.Context, Event)

// Observe adds an observer, which from now on gets every event after those that
// were added before it. [Config.Observer] is the first.
func (l *Limiter) Observe(observe func(context.Context, Event)) {
	must(observe != nil, "Observe needs a function")
	for added := false; !added; {
		old := l.observers.Load()
		all := append(slices.Clone(*cmp.Or(old, new([]observer))), observe)
		added = l.observers.CompareAndSwap(old, &all)
	}
}

func (l *Limiter) observed() bool { return l.observers.Load() != nil }

func (l *Limiter) observe(ctx context.Context, e Event) {
	if observers := l.observers.Load(); observers != nil {
		for _, observe := range *observers {
			observe(ctx, e)
		}
	}
}
