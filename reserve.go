package ratelimit

import (
	"math"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/limit"
)

// Reserve returns a variant for requests of low priority, which may not use the last
// share of the rule's limits. That keeps room for the rest, and sheds load in order:
//
//	capacity := limiter.Rule("capacity", ratelimit.Everyone(), ratelimit.Allow(ratelimit.InFlight(100)))
//	mux.Handle("/checkout", capacity.Handler(checkout))
//	mux.Handle("/reports", capacity.Reserve(0.2).Handler(reports)) // refused from 80 in flight
//
// The reserved part of each count, or of a bucket's burst, is rounded up. A refusal is a 503
// with [ReasonReserved], and earns no strike. Among waiting requests, those with
// the smaller reserve go first. Reserve panics unless share is from 0 to below 1.
func (r *Rule) Reserve(share float64) *Rule {
	must(share >= 0 && share < 1, "rule %q: the reserve is %v, and must be from 0 to below 1", r.name, share)
	must(r.throttle == nil, "the FailedAuth rule has no reserve")
	return r.with(func(o *options) { o.reserve, o.reserveOf = share, nil })
}

// ReserveFunc is like Reserve, with a share that depends on the request. One below 0
// counts as 0, and one of 1 or more refuses the request. Calls without HTTP have no reserve.
func (r *Rule) ReserveFunc(share func(*http.Request) float64) *Rule {
	must(share != nil, "rule %q: ReserveFunc needs a function", r.name)
	return r.Reserve(0).with(func(o *options) { o.reserveOf = share })
}

// reserveUnits converts a share for a member. What is not a number counts as 0.
func reserveUnits(share float64) uint16 {
	if !(share > 0) {
		return 0
	}
	return uint16(max(math.Round(min(share, 1)*float64(limit.WholeShare)), 1))
}
