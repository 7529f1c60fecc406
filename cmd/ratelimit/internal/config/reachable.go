package config

import (
	"context"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// This file finds settings that are valid by themselves, but that no request could ever meet.

// checkCost returns an error for limits that the rule's cost is above. A limit of zero is meant to refuse everything.
func (r *Rule) checkCost(f *record) error {
	for _, name := range []string{"limits", "tiers", "overrides"} {
		if !f.has(name) || r.Cost == 1 {
			continue
		}
		for item, policy := range policiesIn(f.fields[name]) {
			trial := ratelimit.New(ratelimit.Config{}).Rule("trial", ratelimit.Everyone(), policy).Cost(r.Cost)
			d, _ := trial.Peek(context.Background(), ratelimit.EveryoneKey()) // Memory does not fail.
			if d.Reason == ratelimit.ReasonCost && d.Limit > 0 {
				return item.Errorf(`the rule's cost, %d, is more than %q ever allows; raise the limit, or write "0/s" to refuse these requests`, r.Cost, item.String())
			}
		}
	}
	return nil
}

// checkOverrides returns an error for an override of a key that the rule never counts by. The overrides have been read.
func (r *Rule) checkOverrides(f *record) error {
	if !f.has("overrides") {
		return nil
	}
	overrides, _ := f.fields["overrides"].Fields("", nil)
	for _, override := range overrides {
		key, err := ratelimit.ParseKey(override.Name)
		if err != nil {
			key = ratelimit.AccountKey(override.Name)
		}
		if !r.mayCountBy(key) {
			return override.Key.Errorf("the rule counts by %s, so this override of %.100q would apply to nobody", strings.Join(r.Key, " and "), key)
		}
	}
	return nil
}

func (r *Rule) mayCountBy(key ratelimit.Key) bool {
	has := func(part string) bool {
		switch part {
		case KeyIP:
			return key.IP() != ""
		case KeyAccount:
			return key.Account() != ""
		case KeyEveryone:
			return key.Custom("all") != ""
		}
		return key.Custom(KindOf(part)) != ""
	}
	switch kind, _, _ := strings.Cut(key.String(), ":"); kind {
	case "account": // It also covers the keys that are joined from it.
		return slices.Contains(r.Key, KeyAccount)
	case "ip": // A request that lacks an account or a header is counted by its address.
		return slices.Equal(r.Key, []string{KeyIP}) || r.NeedsCaller()
	case "joined":
		return len(r.Key) > 1 && !slices.ContainsFunc(r.Key, func(part string) bool { return !has(part) })
	}
	return len(r.Key) == 1 && has(r.Key[0])
}
