package ratelimit

import (
	"net/http"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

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
