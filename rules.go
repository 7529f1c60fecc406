package ratelimit

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"weak"

	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/lookup"
)

var ruleName = regexp.MustCompile(`^[A-Za-z0-9_.:/-]{1,48}$`)

// Rule returns a new rule. The name is unique in the limiter, and is up to 48
// letters, digits and characters of "_.:/-". Renaming a rule forgets its usage.
// Rule panics if an argument has a mistake.
func (l *Limiter) Rule(name string, key KeySource, policies PolicySource) *Rule {
	l.rulesMu.Lock()
	defer l.rulesMu.Unlock()
	_, taken := l.rules.Load(name)
	must(!taken, "duplicate rule name %q; to share a quota, mount the same *Rule", name)
	r, err := l.setRule(name, key, policies)
	if err != nil {
		panic(err.Error())
	}
	return r
}

// ReplaceRule is [Limiter.Rule] for a limiter that is serving, as on a reload of
// its configuration. If the name is taken, that rule and all its variants get the
// new key source and policies, wherever they are mounted. Usage, held permits,
// waiting requests and what an outage has counted are all kept.
//
// It returns the rule without any options. After an error, nothing has changed.
func (l *Limiter) ReplaceRule(name string, key KeySource, policies PolicySource) (*Rule, error) {
	l.rulesMu.Lock()
	defer l.rulesMu.Unlock()
	return l.setRule(name, key, policies)
}

// setRule needs rulesMu.
func (l *Limiter) setRule(name string, key KeySource, policies PolicySource) (*Rule, error) {
	switch {
	case !ruleName.MatchString(name):
		return nil, fmt.Errorf(`ratelimit: rule name %q is not 1 to 48 letters, digits and characters of "_.:/-"`, name)
	case key.find == nil:
		return nil, fmt.Errorf("ratelimit: rule %q has no key source", name)
	case name == failedAuthName:
		return nil, inRule(name, errors.New("this name is the FailedAuth rule's, which cannot be replaced; use its SetPolicy"))
	}
	r := l.newRule(name)
	if old, ok := l.rules.Load(name); ok {
		r.quota = old.(*Rule).quota
	} else if removed := l.removed[name].Value(); removed != nil {
		r.quota = removed
	}
	if err := r.define(key, policies); err != nil {
		return nil, err
	}
	l.rules.Store(name, r)
	delete(l.removed, name)
	l.prepareFor(key)
	return r, nil
}

func (l *Limiter) newRule(name string) *Rule {
	r := &Rule{
		quota:   &quota{limiter: l, name: name, counter: requests{l.stack}},
		options: options{cost: 1, onRefused: l.config.OnRefused, outage: l.config.Outage},
	}
	r.alone = newGroup(l, r)
	return r
}

// RemoveRule takes the rule of that name out of the limiter. Wherever it is still
// mounted, it admits every request, including those that are waiting.
//
// Its usage stays in the store until it expires. A new rule of the same name goes on from
// there, and applies where the old one is still mounted. Requests that hold a permit keep it, and can still be settled.
// The error is for a name that no rule has, or for the rule of [Limiter.FailedAuth].
func (l *Limiter) RemoveRule(name string) error {
	l.rulesMu.Lock()
	defer l.rulesMu.Unlock()
	found, ok := l.rules.Load(name)
	if !ok {
		return fmt.Errorf("ratelimit: there is no rule %.64q", name)
	}
	r := found.(*Rule)
	if name == failedAuthName {
		return inRule(name, errors.New("the FailedAuth rule cannot be removed"))
	}
	l.rules.Delete(name)
	maps.DeleteFunc(l.removed, func(_ string, q weak.Pointer[quota]) bool { return q.Value() == nil })
	l.removed[name] = weak.Make(r.quota)
	return r.define(r.definition.Load().key, Unlimited())
}

// SetPolicy replaces the policies of the rule and all its variants, atomically
// and while serving. Usage is kept, and cached look-ups are dropped. After an error, the old policies stay.
// On a [Rule.Shadow] variant it is an error, since it would change the limits that are enforced.
func (r *Rule) SetPolicy(policies PolicySource) error {
	if r.shadow {
		return inRule(r.name, errors.New("a shadow shares the enforced rule's policy; call SetPolicy on the rule itself, with Policy.Shadow to try other limits"))
	}
	r.limiter.rulesMu.Lock()
	defer r.limiter.rulesMu.Unlock()
	if r.limiter.removed[r.name].Value() == r.quota {
		return inRule(r.name, errors.New("it has been removed"))
	}
	return r.define(r.definition.Load().key, policies)
}

// define puts a key source and policies in force. It needs rulesMu.
func (r *Rule) define(key KeySource, policies PolicySource) error {
	choose, err := compile(policies)
	if err == nil {
		choose, err = r.counter.accept(choose)
	}
	if err != nil {
		return inRule(r.name, err)
	}
	if choose.lookUp != nil {
		choose.cache = lookup.New[keyhash.Sum, *policy](maxCachedPolicies, choose.cacheFor, r.limiter.clock())
	}
	r.definition.Store(&definition{key, policies, choose})
	r.limiter.stack.WakeAll()
	return nil
}

// Rules returns the limiter's rules in the order of their names, without the
// options of any variant. The rule of [Limiter.FailedAuth] is among them if anything uses it.
func (l *Limiter) Rules() []*Rule {
	var rules []*Rule
	for _, rule := range l.rules.Range {
		rules = append(rules, rule.(*Rule))
	}
	slices.SortFunc(rules, func(a, b *Rule) int { return strings.Compare(a.name, b.name) })
	return rules
}
