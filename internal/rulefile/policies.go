package rulefile

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// A codePolicy is the policy that the code gave a rule, in one of its two shapes.
type codePolicy interface {
	// tiers returns the names of the tiers, or nil.
	tiers() []string

	// with returns a copy with the settings laid over it.
	with(Settings) (ratelimit.PolicySource, error)
}

func unpack(source ratelimit.PolicySource) (codePolicy, error) {
	switch s := source.(type) {
	case ratelimit.Tiers:
		return withTiers(s), nil
	case *ratelimit.Tiers:
		return withTiers(*s), nil
	case ratelimit.PerKey:
		return withoutTiers(s), nil
	case *ratelimit.PerKey:
		return withoutTiers(*s), nil
	case ratelimit.Policy:
		return withoutTiers{Default: s}, nil
	case *ratelimit.Policy:
		return withoutTiers{Default: *s}, nil
	}
	return nil, fmt.Errorf("the code's policy is a %T, and a file can change only a Policy, Tiers or PerKey", source)
}

type withTiers ratelimit.Tiers

func (code withTiers) tiers() []string { return append([]string{}, sortedKeys(code.Policies)...) }

func (code withTiers) with(s Settings) (ratelimit.PolicySource, error) {
	t := ratelimit.Tiers(code)
	t.Default, t.Policies = cmp.Or(s.defaultTier, code.Default), map[string]ratelimit.Policy{}
	for _, name := range append(code.tiers(), sortedKeys(s.limits.byTier)...) {
		// A tier that only the file has starts from the default one, for its penalties.
		policy, err := forTier(cmp.Or(code.Policies[name], code.Policies[code.Default]), s, name)
		if err != nil {
			return nil, err
		}
		t.Policies[name] = policy
	}
	// Tiers itself gives an override the penalties of the caller's tier.
	var err error
	t.Override, err = overriding(code.Override, s.overrides, ratelimit.ParsePolicy)
	return t, err
}

// withoutTiers is a PerKey, or a Policy if its Of is nil.
type withoutTiers ratelimit.PerKey

func (withoutTiers) tiers() []string { return nil }

func (code withoutTiers) with(s Settings) (_ ratelimit.PolicySource, err error) {
	k := ratelimit.PerKey(code)
	if k.Default, err = forTier(code.Default, s, ""); err != nil {
		return nil, err
	}
	k.Of, err = overriding(code.Of, s.overrides, func(limits string) (ratelimit.Policy, error) {
		return amend(code.Default, limits, s.penalties)
	})
	if k.Of == nil {
		return k.Default, err
	}
	return k, err
}

type lookUp = func(context.Context, ratelimit.Key) (ratelimit.Policy, error)

// overriding returns a look-up that tries the file's overrides, and then the code's, which may be nil.
func overriding(code lookUp, overrides map[ratelimit.Key]string, policyOf func(limits string) (ratelimit.Policy, error)) (lookUp, error) {
	if len(overrides) == 0 {
		return code, nil
	}
	policies := map[ratelimit.Key]ratelimit.Policy{}
	for key, limits := range overrides {
		var err error
		if policies[key], err = policyOf(limits); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
		// An account's override also covers the keys that are joined from it.
		policy := cmp.Or(policies[key], policies[ratelimit.AccountKey(key.Account())])
		if policy != (ratelimit.Policy{}) || code == nil {
			return policy, nil
		}
		return code(ctx, key)
	}, nil
}

// forTier returns p with what the settings say of one tier.
func forTier(p ratelimit.Policy, s Settings, tier string) (ratelimit.Policy, error) {
	p, err := amend(p, s.limits.of(tier), s.penalties)
	if err != nil || s.shadow.of(tier) == "" {
		return p, err
	}
	trial, err := ratelimit.ParsePolicy(s.shadow.of(tier))
	return p.Shadow(trial), err
}

// amend returns p with other limits, unless they are "", and other penalties, unless they are nil.
func amend(p ratelimit.Policy, limits string, penalties *penalties) (_ ratelimit.Policy, err error) {
	switch {
	case limits == "" && limitsOf(p) == "unlimited":
		return p, nil
	case limits == "unlimited":
		return ratelimit.Unlimited(), nil // which can have no penalties
	case penalties != nil && len(penalties.steps) == 0:
		return ratelimit.ParsePolicy(cmp.Or(limits, limitsOf(p)))
	case limits != "":
		err = p.UnmarshalText([]byte(limits)) // it keeps the penalties
	}
	if penalties != nil {
		p = p.Penalize(penalties.period, penalties.steps...)
	}
	return p, err
}

// limitsOf returns the text of p without the penalties, which follow in brackets.
func limitsOf(p ratelimit.Policy) string {
	limits, _, _ := strings.Cut(p.String(), " (")
	return limits
}
