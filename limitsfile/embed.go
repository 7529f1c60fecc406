package limitsfile

import (
	"context"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/configfile"
)

// Fields returns the names of a rule's fields.
func Fields() []string {
	return []string{"limits", "tiers", "default", "overrides", "penalties", "shadow"}
}

// ReadPolicies is for a file of your own, in which a rule has the [Fields] beside others, and
// no policy in the code. It returns the policies that those of the rule's fields describe. If they
// have tiers, that is a [ratelimit.Tiers] with tierOf as its Of. The limiter says how addresses become keys.
func ReadPolicies(limiter *ratelimit.Limiter, rule configfile.Node, fields map[string]configfile.Node,
	tierOf func(context.Context, ratelimit.Key) (string, error),
) (ratelimit.PolicySource, error) {
	_, hasLimits := fields["limits"]
	_, hasTiers := fields["tiers"]
	defaultTier, hasDefault := fields["default"]
	switch shadow, hasShadow := fields["shadow"]; {
	case !hasLimits && !hasTiers:
		return nil, rule.Errorf(`want "limits", as in "limits: 5/m", or "tiers"`)
	case hasTiers && !hasDefault:
		return nil, rule.Errorf(`want "default", to name the tier of callers who have none`)
	case !hasTiers && hasDefault:
		return nil, defaultTier.Errorf(`there are no "tiers" to choose from`)
	case !hasTiers && hasShadow && shadow.IsMapping():
		return nil, shadow.IsNot(`limits, as there are no "tiers"`)
	}

	var code codePolicy = withoutTiers{}
	reader := ruleReader{limiter: limiter}
	if hasTiers {
		code, reader.codeTiers = withTiers{Of: tierOf}, []string{}
	}
	s, err := reader.readFields(fields)
	if err != nil {
		return nil, err
	}
	policies, err := code.with(s)
	if err == nil {
		err = ratelimit.CheckPolicy(policies)
	}
	return policies, rule.Wrap(err)
}
