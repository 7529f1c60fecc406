package ratelimit

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// Handler is the middleware. It fits chi's Use and With, and wraps any handler
// or ServeMux.
//
// Nested rules act as one. The headers show the limit with the fewest requests
// left, or on a refusal the longest wait. A rule that is mounted twice charges
// once. An inner refusal gives back what outer rules charged, except to an
// address: those charges guard against floods. For rules that are to decide
// together, use [All].
func (r *Rule) Handler(next http.Handler) http.Handler {
	must(next != nil, "rule %q: the handler is nil", r.name)
	return r.alone.Handler(next)
}

// Check is [Rule.Handler] without the wrapping, for frameworks whose middleware
// has another shape. It decides req, and sets the response's headers in h.
// Where Handler would panic, for [ExplicitKeys], Check reports an error and refuses with 503.
func (r *Rule) Check(h http.Header, req *http.Request) *Visit { return r.alone.Check(h, req) }

// Handler is the middleware, as [Rule.Handler] is for one rule. Handlers get
// each rule's decision from [Rule.Decision].
func (g *Group) Handler(next http.Handler) http.Handler {
	must(next != nil, "All: the handler is nil")
	g.mustHaveKeySources()
	router, _ := next.(*http.ServeMux)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		applies := g.applying(req)
		if applies == 0 {
			next.ServeHTTP(w, req)
			return
		}
		v := newVisit(g, req)
		defer g.recycle(v)
		defer v.Done()
		v.refusal = g.rules[0].counter.check(g, v, applies, w.Header(), router)
		v.serve(w, next)
	})
}

// Check is [Group.Handler] without the wrapping, as [Rule.Check] is for one rule.
func (g *Group) Check(h http.Header, req *http.Request) *Visit {
	applies := g.applying(req)
	if applies == 0 {
		return &Visit{original: req}
	}
	return newVisit(g, req).start(func(v *Visit) *refusal { return g.rules[0].counter.check(g, v, applies, h, nil) })
}

// requests is the [counter] of an ordinary rule.
type requests struct{ call.Layer }

func (requests) accept(c chooser) (chooser, error) { return c, nil }

// check is the whole way of a request through the rules that apply to it: key, policy, store, headers.
func (requests) check(g *Group, v *Visit, applies ruleSet, h http.Header, router *http.ServeMux) *refusal {
	var room [protocol.MaxMembers]*scope.Use
	enforced := room[:0]
	for i, r := range g.rules {
		if !applies.has(i) {
			continue
		}
		c := v.caller(r)
		source := r.definition.Load().key
		switch who := c.identify(source); { // keyfunc.go
		case source.explicit:
			r.lookupFailed(c.entry, who.key, errExplicitKeys, errExplicitKeys.Error())
			return refuse(c, h, r.unavailable(who.key))
		case who.barred != nil && !r.shadow:
			return refuse(c, h, who.barred)
		case who.anonymous && r.skipAnonymous:
			applies.remove(i)
		default:
			r.prepare(v.entry.Use(i), c, &who, h, router)
			if !r.shadow {
				enforced = append(enforced, v.entry.Use(i))
			}
		}
	}

	// This asks the store, unless the same rules further out have paid enough already.
	v.entry.Take(enforced...)
	if refusal := g.answer(v, h); refusal != nil {
		return refusal
	}

	// A shadow counts only the requests that the other rules admit.
	for i, r := range g.rules {
		if use := v.entry.Use(i); r.shadow && applies.has(i) {
			v.entry.Take(use)
			r.report(&v.entry, use.Asked(), use.Charge(), nil)
		}
	}
	return nil
}

// prepare fills in what the rule asks of the caller's quota: which record, under which policy, at what cost.
func (r *Rule) prepare(use *scope.Use, c caller, who *identity, h http.Header, router *http.ServeMux) {
	key, m := r.storeKey(who.key, r.routeOf(c.request, router)), &use.Own.First
	r.describe(m, &key, r.chooseInScope(c.entry, &key), r.costFor(c.request)) // tiers.go
	m.LookupFailed, m.NeedsPermit, m.Outage = m.LookupFailed || who.unsure, true, r.outageFor(c)
	if r.reserveOf != nil {
		m.Reserve = reserveUnits(r.reserveOf(c.request))
	}
	m.Provisional = m.Policy.Billing != nil
	if m.Provisional {
		c.visit.mark(hasEstimates)
	}
	if c.visit.group.delays { // It may have to wait for another rule, even without a Delay of its own.
		m.Patience = r.patience(c.entry, who.key, r.delay, who.unsure)
	}
	use.Own.Layer = &r.limiter.charges
	use.Own.Terms = scope.Terms{Shadow: r.shadow, NoHeaders: r.limiter.config.Headers.NoXRateLimit, Kept: key.Kind == kindIP}
	if r.countIf != nil || r.headerFuncs != nil {
		use.SetHooks(scope.Hooks{Counts: r.countIf, OnRefund: r.onRefund(h)})
	}
}

// answer reports the results and sets the headers. It returns the refusal with the longest wait, if there is one.
func (g *Group) answer(v *Visit, h http.Header) *refusal {
	var longest, last *call.Member
	for i := range g.rules {
		longest = longerRefusal(longest, v.entry.Use(i).Asked())
	}
	for i, r := range g.rules {
		use := v.entry.Use(i)
		if use.Charge() == nil {
			continue
		}
		// A rule that had room for a request that another refused has decided nothing.
		last = use.Charge().Member()
		if longest == nil || last.Refused() {
			r.report(&v.entry, use.Asked(), use.Charge(), nil)
			g.limiter.setOptional(h, last)
		}
		r.showOwnHeaders(h, last)
	}
	if longest != nil {
		return refuse(v.caller(g.ruleOf(&longest.Key)), h, longest) // refusal.go
	}
	if last != nil {
		showQuota(h, &v.headerText, v.entry.Tightest()) // headers.go
	}
	return nil
}
