package admin

import (
	"fmt"
	"slices"
	"strings"
)

// This file says when a change that was made may not do what was meant. A rule does not
// tell which kinds of key it counts, or whether it is mounted PerRoute, so only traffic reveals those.

// countsOthers reports whether r's rule has been seen to count only other kinds of key than r's.
func (f *fleet) countsOthers(r record) bool {
	kinds := f.kindsOf(r.rule)
	return len(kinds) > 0 && len(kinds) < maxKinds && !slices.Contains(kinds, kindOf(r.key.String()))
}

func (f *fleet) kindsOf(rule string) []string {
	if rule == failedAuthRule {
		return []string{"ip"}
	}
	_, kinds := f.seen(rule)
	return kinds
}

// isBeside reports whether r is in a change to every rule only for completeness, as its rule
// counts other callers. It then needs no warning, unless the same is true of all the rules.
func (f *fleet) isBeside(c change, r record) bool {
	return c.Rule == "" && f.countsOthers(r) && slices.ContainsFunc(c.records, func(r record) bool { return !f.countsOthers(r) })
}

// noEffectWarning says why the ban or boost that was just made on q may do nothing.
func (f *fleet) noEffectWarning(what string, c change, q *quota) string {
	switch {
	case f.isBeside(c, q.record):
		return ""
	case q.Unlimited:
		return fmt.Sprintf("The %s has no effect while this caller is unlimited.", what)
	case f.countsOthers(q.record):
		return fmt.Sprintf("The %s may have no effect: the rule has lately seen only %s keys.", what, strings.Join(f.kindsOf(q.Rule), " and "))
	}
	return ""
}

// routeWarning says why the change to r may have missed the quota that was meant.
func (f *fleet) routeWarning(c change, r record) string {
	if c.listed || f.isBeside(c, r) {
		return ""
	}
	routes, kinds := f.seen(r.rule)
	switch {
	case c.Route != nil && r.route != "" && !slices.Contains(routes, r.route):
		return `The limiter has never seen that route, as far as this instance knows. The change has no effect unless it is the router's exact pattern, such as "GET /items/{id}".`
	case r.route != "":
		return ""
	case c.Route != nil && len(routes) > 0:
		return "Each route has its own quota, and this change is for none of them."
	case len(routes) > 0:
		return "Each route has its own quota, and this change covers only the routes that this instance has seen or heard of, or that have a listed penalty."
	case c.Route != nil || len(kinds) > 0 || r.rule == failedAuthRule:
		return ""
	case c.Rule == "" && f.hasTraffic(c.rules):
		return "" // In a fleet that serves requests, this is just a rule that nobody uses.
	}
	return "The limiter has counted no request there yet, as far as this instance knows. If each route has its own quota, this change covers only the routes that have a listed penalty."
}

func (f *fleet) hasTraffic(rules ruleSet) bool {
	for rule := range rules {
		if _, kinds := f.seen(rule); len(kinds) > 0 {
			return true
		}
	}
	return false
}

// isUsedUp reports whether past usage leaves no room for the caller's next request,
// which is taken to cost what their last refused one did.
func (f *fleet) isUsedUp(q *quota) bool {
	cost := f.lastCost(q.record)
	return slices.ContainsFunc(q.Limits, func(u usage) bool {
		// Remaining would not do, since it is zero during any ban.
		return !u.InFlight && u.Used > 0 && u.Limit != nil && *u.Limit-u.Used < cost
	})
}
