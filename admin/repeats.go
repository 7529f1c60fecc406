package admin

import (
	"context"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// repeats counts the decisions about a request that another rule has counted already, for the same key.
// A sum over a caller's rules leaves those out, so that a request through two rules is one request.
type repeats struct {
	requests int64
	refusals int64 // of those, the refusals of a request that the other rule has refused too
}

func (r repeats) plus(other repeats) repeats {
	return repeats{r.requests + other.requests, r.refusals + other.refusals}
}

// repeatsOf tells whether a decision is a repeat, by the other rules that its HTTP request has met.
func (t *traffic) repeatsOf(ctx context.Context, d *ratelimit.Decision) (r repeats) {
	entry := scope.From(ctx)
	if entry == nil {
		return r
	}
	outer := scope.From(entry.Context)
	var own *call.Member
	var room [protocol.MaxMembers]*call.Member
	earlier := room[:0] // in the decision's own group
	for i, left := 0, countCharges(entry)-countCharges(outer); left > 0 && own == nil; i++ {
		use := entry.Use(i)
		if use.Charge() != nil {
			left--
		}
		if m := use.Asked(); m != nil && m.Key.Rule == d.Rule {
			own = m
		} else if m != nil {
			earlier = append(earlier, m)
		}
	}
	if own == nil {
		return r // A handler has called the rule itself.
	}

	isSameCaller := func(key *protocol.Key) bool {
		if key.Role != protocol.Enforced || key.Kind != own.Key.Kind || key.ID != own.Key.ID {
			return false
		}
		_, isOurs := t.rules.Load(key.Rule) // and not another limiter's
		return isOurs
	}
	for key := range outer.Keys() {
		if isSameCaller(key) {
			r.requests = 1
		}
	}
	for _, m := range earlier {
		switch {
		case !isSameCaller(&m.Key):
		case d.Allowed:
			r.requests = 1
		case m.Refused(): // A group that refuses reports only the rules that do.
			r = repeats{1, 1}
		}
	}
	return r
}

func countCharges(entry *scope.Entry) (n int) {
	for range entry.Keys() {
		n++
	}
	return n
}
