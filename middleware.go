package ratelimit

import (
	"net/http"
	"slices"
	"sync"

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

// A Group is several rules that make one decision. See [All]. A rule by itself decides as a group of one.
type Group struct {
	limiter *Limiter
	rules   []*Rule
	delays  bool // one of them has a Delay

	spareUses sync.Pool // each is a *[]scope.Use
}

func newGroup(l *Limiter, rules ...*Rule) *Group {
	return &Group{limiter: l, rules: rules, delays: slices.ContainsFunc(rules, func(r *Rule) bool { return r.delay > 0 })}
}

// All returns a group that admits a request only if all the rules do. If one
// refuses, none is charged, the wait is the longest of them, and only a rule that
// is itself over its limit earns a strike. Rules that are nested instead decide
// in turn, so an outer one is charged for a moment, and knows nothing of an inner one's wait.
//
// The decision is one atomic step on memory and on plain or Sentinel Redis.
// Elsewhere the keys are looked at and then taken from. No limit is exceeded
// either way. The options of each rule apply to that rule.
//
// All panics unless it gets one to eight different rules of one limiter.
func All(rules ...*Rule) *Group {
	must(len(rules) >= 1 && len(rules) <= protocol.MaxMembers, "All takes 1 to %d rules, and got %d", protocol.MaxMembers, len(rules))
	for i, r := range rules {
		must(r != nil, "All: rule %d is nil", i+1)
		must(r.limiter == rules[0].limiter, "All: rules %q and %q are of different limiters", rules[0].name, r.name)
		r.mustCountRequests("cannot be in a group; mount it in front")
		must(!slices.ContainsFunc(rules[:i], func(other *Rule) bool { return other.quota == r.quota && other.shadow == r.shadow }),
			"All: rule %q is there twice", r.name)
	}
	return newGroup(rules[0].limiter, slices.Clone(rules)...)
}

// Costs returns the group with other costs, one for each rule in order, as by [Rule.Cost].
// It is cheap enough to use for each call. A cost below 1 counts as 1.
//
//	d, err := limits.Costs(1, tokens).Take(ctx, user, user)
//
// Costs panics unless there are as many as the group has rules.
func (g *Group) Costs(costs ...int) *Group {
	must(len(costs) == len(g.rules), "Costs: a group of %d rules got %d costs", len(g.rules), len(costs))
	rules := make([]*Rule, len(costs))
	for i, cost := range costs {
		rules[i] = g.rules[i].Cost(max(cost, 1))
	}
	return newGroup(g.limiter, rules...)
}

// A ruleSet has a bit for each of a group's rules.
type ruleSet uint8

func (s ruleSet) has(i int) bool { return s&(1<<i) != 0 }
func (s *ruleSet) remove(i int)  { *s &^= 1 << i }

// applying returns the rules that do not skip req.
func (g *Group) applying(req *http.Request) (rules ruleSet) {
	for i, r := range g.rules {
		if !r.skips(req) {
			rules |= 1 << i
		}
	}
	return rules
}

func (g *Group) mustHaveKeySources() {
	for _, r := range g.rules {
		must(!r.definition.Load().key.explicit, "rule %q: %v", r.name, errExplicitKeys)
	}
}

// ruleOf returns the rule that keeps a record.
func (g *Group) ruleOf(key *protocol.Key) *Rule {
	return g.rules[slices.IndexFunc(g.rules, func(r *Rule) bool { return r.name == key.Rule && r.role() == key.Role })]
}

// longerRefusal returns the one of a and b that is a refusal with the longer
// wait, or nil. One that could not be decided gives way to one that was.
func longerRefusal(a, b *call.Member) *call.Member {
	switch {
	case b == nil || !b.Refused():
		return a
	case a == nil || a.Reason.Undecided() && !b.Reason.Undecided():
		return b
	case !b.Reason.Undecided() && b.Wait() > a.Wait():
		return b
	}
	return a
}
