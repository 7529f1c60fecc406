package ratelimit

import (
	"fmt"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Rule limits callers under one name. Routes that mount the same rule share
// its quota, as do instances that use the same name and store.
//
// The methods that return a *Rule, such as [Rule.Cost], leave the receiver as
// it is. They return a variant with one more option, and the same quota.
type Rule struct {
	*quota
	options

	alone *Group // of this rule only, through which it decides
}

// A quota is what a rule's variants share.
type quota struct {
	limiter    *Limiter
	name       string
	definition atomic.Pointer[definition]
	counter    counter
	routed     atomic.Bool // Config.RoutePattern has found a route
}

// A counter is what a rule counts: [requests], or for the rule of [Limiter.FailedAuth], [failures].
type counter interface {
	call.Layer // for an operator's calls

	// check decides a request at g. It returns nil if the request may go on.
	check(g *Group, v *Visit, applies ruleSet, h http.Header, router *http.ServeMux) *refusal

	// accept returns the policies as they are to apply, or why they cannot.
	accept(chooser) (chooser, error)
}

// A definition is the part of a rule that can be replaced while it serves.
type definition struct {
	key      KeySource
	policies PolicySource
	chooser  chooser
}

type options struct {
	cost      int
	costOf    func(*http.Request) int
	skip      func(*http.Request) bool
	perRoute  bool
	route     string
	countIf   func(status int) bool
	onRefused func(http.ResponseWriter, *http.Request, Decision)
	outage    OutageMode
	shadow    bool
	delay     time.Duration
	reserve   float64
	reserveOf func(*http.Request) float64

	skipAnonymous bool
	headerFuncs   []func(http.Header, Decision)
}

// Policy returns what the rule was made with, or last given by [Rule.SetPolicy].
func (r *Rule) Policy() PolicySource { return r.definition.Load().policies }

// Name returns the rule's name.
func (r *Rule) Name() string { return r.name }

// storeKey names the record that the rule keeps for key.
func (r *Rule) storeKey(key Key, route string) protocol.Key {
	return protocol.Key{Rule: r.name, Route: route, Kind: key.kind, ID: key.id, Role: r.role()}
}

func (r *Rule) role() protocol.Role {
	if r.shadow {
		return protocol.Shadow
	}
	return protocol.Enforced
}

// describe fills in what the rule asks of a record. It brings cost into the
// range that stores take: from 1 to just above any limit.
func (r *Rule) describe(m *call.Member, key *protocol.Key, choice choice, cost int) {
	m.Key, m.Policy, m.LookupFailed = *key, choice.policy, choice.lookupFailed
	m.Cost, m.Outage = min(max(int64(cost), 1), protocol.MaxCount+1), &r.outage.mode
	if r.reserve > 0 {
		m.Reserve = reserveUnits(r.reserve)
	}
}

// inRule adds the rule's name to err, if there is one.
func inRule(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ratelimit: rule %q: %w", name, err)
}

func (r *Rule) with(change func(*options)) *Rule {
	variant := *r
	change(&variant.options)
	variant.alone = newGroup(r.limiter, &variant)
	return &variant
}

// Cost returns a variant that charges n units per request. If the rule is also
// mounted further out, the request costs the higher of the two in all.
// Cost panics if n is below 1.
func (r *Rule) Cost(n int) *Rule {
	must(n >= 1, "rule %q: the cost is %d, and must be at least 1; to exempt requests, use Skip", r.name, n)
	return r.with(func(o *options) { o.cost, o.costOf = n, nil })
}

// CostFunc is like Cost, with a cost that depends on the request. A cost below
// 1 counts as 1. For one that is known only afterwards, see [Decision.Settle].
func (r *Rule) CostFunc(cost func(*http.Request) int) *Rule {
	must(cost != nil, "rule %q: CostFunc needs a function", r.name)
	return r.with(func(o *options) { o.cost, o.costOf = 1, cost })
}

func (r *Rule) costFor(req *http.Request) int {
	if r.costOf != nil {
		return r.costOf(req)
	}
	return r.cost
}

// Skip returns a variant that also leaves alone the requests for which skip is true.
func (r *Rule) Skip(skip func(*http.Request) bool) *Rule {
	must(skip != nil, "rule %q: Skip needs a function", r.name)
	return r.with(func(o *options) {
		o.skip = func(req *http.Request) bool { return r.skips(req) || skip(req) }
	})
}

func (r *Rule) skips(req *http.Request) bool { return r.skip != nil && r.skip(req) }

// SkipIPs is Skip for the clients in the given CIDRs or at the given addresses.
func (r *Rule) SkipIPs(cidrs ...string) *Rule {
	return r.Skip(r.limiter.isFrom(mustParseNetworks(fmt.Sprintf("rule %q: SkipIPs", r.name), cidrs)))
}

// SkipAnonymous returns a variant that leaves alone the requests for which its
// key source finds nobody, such as users with no organisation, instead of
// limiting them by address. If a verifier fails, the request is still limited by its address.
func (r *Rule) SkipAnonymous() *Rule {
	return r.with(func(o *options) { o.skipAnonymous = true })
}

// PerRoute returns a variant that keeps a separate quota, and separate
// penalties, for each route pattern, such as "/items/{id}".
//
// The pattern is known when the rule wraps a ServeMux or one of its handlers,
// or is in chi's With or Group. Elsewhere, set [Config.RoutePattern]. Requests
// whose pattern is unknown share one quota, and a warning is logged.
func (r *Rule) PerRoute() *Rule {
	return r.with(func(o *options) { o.perRoute, o.route = true, "" })
}

// Route returns a variant on the quota that PerRoute keeps for one pattern,
// for calls such as Peek and Reset.
func (r *Rule) Route(pattern string) *Rule {
	return r.with(func(o *options) { o.perRoute, o.route = false, pattern })
}

// CountIf returns a variant that counts only the requests whose response
// status makes count true, such as failed logins. Each request is charged
// first and refunded afterwards, so parallel ones cannot slip past the limit.
// A handler that panics, or is cancelled before it answers, keeps its charge.
// If the rule is also mounted further out, what that mount counts stays counted.
func (r *Rule) CountIf(count func(status int) bool) *Rule {
	must(count != nil, "rule %q: CountIf needs a function", r.name)
	return r.with(func(o *options) { o.countIf = count })
}

// OnRefused returns a variant with its own [Config.OnRefused].
func (r *Rule) OnRefused(refuse func(w http.ResponseWriter, r *http.Request, d Decision)) *Rule {
	must(refuse != nil, "rule %q: OnRefused needs a function", r.name)
	return r.with(func(o *options) { o.onRefused = refuse })
}

// OnOutage returns a variant with its own [Config.Outage].
func (r *Rule) OnOutage(mode OutageMode) *Rule {
	return r.with(func(o *options) { o.outage = mode })
}

// Shadow returns a variant that counts and reports to the observer, but never
// refuses and sets no header. It has records of its own, so neither its usage
// nor the penalties it would impose touch the rule that is enforced.
//
// It shares the rule's policies. To try other limits beside them, see [Policy.Shadow].
func (r *Rule) Shadow() *Rule {
	return r.with(func(o *options) { o.shadow = true })
}

// Delay returns a variant that holds a request back, for up to the given time,
// until its cost fits and there is a permit for it.
//
// On each instance, a key's requests are served in order. One is refused at once if
// it cannot fit in time behind those ahead of it, is banned, or finds the queue
// full; see [Config.MaxWaiters]. One that gives up is charged nothing. No request
// to this variant earns a strike. Delay panics unless the time is positive.
func (r *Rule) Delay(longest time.Duration) *Rule {
	must(longest > 0, "rule %q: the delay is %v, and must be positive", r.name, longest)
	r.mustCountRequests("cannot delay requests")
	return r.with(func(o *options) { o.delay = longest })
}

// routeOf returns the route that the request's quota is kept for, which is ""
// unless the rule has one per route. The router is nil unless the rule wraps a ServeMux.
func (r *Rule) routeOf(req *http.Request, router *http.ServeMux) string {
	if !r.perRoute {
		return r.route
	}
	if find := r.limiter.config.RoutePattern; find != nil {
		if pattern := find(req); pattern != "" {
			r.routed.Store(true)
			return pattern
		}
		if req.Pattern == "" && !r.routed.Load() { // after that, it is only a 404
			r.warnOfRoute()
		}
		return req.Pattern // which an adapter sets, for a framework that find does not know
	}
	if router != nil {
		return muxPattern(router, req)
	}
	if req.Pattern == "" {
		r.warnOfRoute()
	}
	return req.Pattern
}

// muxPattern returns "" for a redirect, for which a ServeMux may report the
// path: a client could mint a quota with each one.
func muxPattern(mux *http.ServeMux, r *http.Request) string {
	if r.Method == http.MethodConnect {
		return ""
	}
	_, pattern := mux.Handler(r)
	return pattern
}

// checkRoute runs after the handler. A router further in writes its pattern to
// the request, which shows if the rule counted under only part of it.
func (r *Rule) checkRoute(counted string, served *http.Request) {
	if r.limiter.config.RoutePattern == nil && counted != "" && served.Pattern != "" && served.Pattern != counted {
		r.warnOfRoute()
	}
}

func (r *Rule) warnOfRoute() {
	r.warn("PerRoute did not find the whole route, so routes may share a quota; mount it on the route, or inside the router with Config.RoutePattern", nil)
}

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
	r.mustCountRequests("has no reserve")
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
