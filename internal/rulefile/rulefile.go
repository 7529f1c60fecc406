// Package rulefile reads the limits of one rule, as the limits file and the command's configuration both write them.
package rulefile

import (
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Fields are the names of a rule's fields.
var Fields = []string{"limits", "tiers", "default", "overrides", "penalties", "shadow"}

// Read returns the code's policies with the fields of the named rule laid over them. It also
// returns what those fields say, in a form that is equal for two spellings of the same.
func Read(limiter *ratelimit.Limiter, name string, policies ratelimit.PolicySource, rule configfile.Node, fields map[string]configfile.Node) (ratelimit.PolicySource, Settings, error) {
	code, err := unpack(policies)
	if err != nil {
		return nil, Settings{}, rule.Wrap(err)
	}
	s, err := ruleReader{limiter, name, code.tiers()}.readFields(fields)
	if err != nil {
		return nil, s, err
	}
	if policies, err = code.with(s); err == nil {
		err = ratelimit.CheckPolicy(policies)
	}
	return policies, s, rule.Wrap(err)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
