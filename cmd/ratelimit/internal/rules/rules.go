// Package rules puts a configuration's rules on a limiter, and decides requests by them.
package rules

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// A Set is the rules of one version of the configuration.
type Set struct {
	limiter  *ratelimit.Limiter
	accounts *accounts.Directory
	gate     *accounts.Gate
	config   *config.Config

	preflights *ratelimit.Rule

	byIP, byAccount ratelimit.KeySource

	rules   []*Rule
	tiers   []string // of all rules
	byRoute bool     // some rule depends on a request's path

	ignoresDelays bool
}

// A Rule is a configured rule and its variant on the limiter.
type Rule struct {
	config.Rule

	// Direct is for calls without HTTP. The other has the options for requests too.
	Direct, forRequests *ratelimit.Rule

	skipRoutes []routes.Pattern
	warned     atomic.Bool // of a cost that cannot be read
}

// Apply makes c's rules those of the limiter, in place of those of old, which may be nil.
// Usage, permits and waiting requests are kept. It fails only for a c that has not been checked.
func Apply(limiter *ratelimit.Limiter, c *config.Config, old *Set) (*Set, error) {
	if old == nil {
		old = &Set{gate: accounts.NewGate(c.Server.TrustedProxies)}
	}
	directory := accounts.New(c.Accounts, old.accounts)
	s := &Set{limiter: limiter, accounts: directory, gate: old.gate, config: c, byIP: ratelimit.ByIP(), byAccount: directory.KeySource(), tiers: c.Tiers()}
	err := s.addRules(c.Rules)
	if err == nil {
		s.preflights, err = limiter.ReplaceRule(config.PreflightRule, ratelimit.ByIP(), c.Preflights)
	}
	if err != nil {
		return nil, err
	}
	s.byRoute = s.byRoute || c.RequireAccount.Match != nil
	exempting := func(p ratelimit.Policy) ratelimit.PolicySource { return unlessFrom(c.FailedAuth.Skip, p) }
	errs := []error{limiter.FailedAuth().SetPolicy(exempting(c.FailedAuth.Policy)), s.gate.SetPolicies(c.FailedAuth.Policy, exempting)}
	for _, r := range old.rules {
		if s.Named(r.Name) == nil {
			errs = append(errs, limiter.RemoveRule(r.Name))
		}
	}
	return s, errors.Join(errs...)
}

// unlessFrom exempts networks through the policy, which unlike the limiter's own list can change at a reload.
func unlessFrom(exempt config.Networks, p ratelimit.Policy) ratelimit.PolicySource {
	if exempt == nil {
		return p
	}
	return ratelimit.PerKey{Default: p, Of: func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
		client, _ := config.ParseNetwork(key.IP()) // For IPv6 it is a network.
		if slices.ContainsFunc(exempt, client.Overlaps) {
			return ratelimit.Unlimited(), nil
		}
		return ratelimit.Policy{}, nil
	}}
}

func (s *Set) addRules(all []config.Rule) error {
	for _, settings := range all {
		r, err := s.newRule(settings)
		if err != nil {
			return err
		}
		s.rules, s.byRoute = append(s.rules, r), s.byRoute || !r.Everywhere || r.skipRoutes != nil || r.ReadsFields()
	}
	return nil
}

func (s *Set) newRule(settings config.Rule) (*Rule, error) {
	policies := settings.Policies
	if tiers, ok := policies.(ratelimit.Tiers); ok {
		tiers.Of = s.tierAmong(settings.Name, tiers.Policies)
		policies = tiers
	}
	base, err := s.limiter.ReplaceRule(settings.Name, s.keySource(settings.Key), policies)
	if err != nil {
		return nil, err
	}
	r := &Rule{Rule: settings, Direct: base.OnOutage(settings.Outage).Reserve(settings.Reserve)}
	r.forRequests = r.Direct.Cost(r.Cost)
	if r.Delay > 0 && !s.ignoresDelays {
		r.forRequests = r.forRequests.Delay(r.Delay)
	}
	if r.CountIf != nil {
		r.forRequests = r.forRequests.CountIf(r.Counts)
	}
	if r.HeaderSuffix != "" {
		r.forRequests = r.forRequests.HeaderSuffix(r.HeaderSuffix)
	}
	var networks []string
	for _, skip := range r.Skip {
		if skip.Network != "" {
			networks = append(networks, skip.Network)
		} else {
			r.skipRoutes = append(r.skipRoutes, skip.Route)
		}
	}
	if networks != nil {
		r.forRequests = r.forRequests.SkipIPs(networks...)
	}
	return r, nil
}

// Named returns the rule of that name, or nil.
func (s *Set) Named(name string) *Rule {
	if i := slices.IndexFunc(s.rules, func(r *Rule) bool { return r.Name == name }); i >= 0 {
		return s.rules[i]
	}
	return nil
}
