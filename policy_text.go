package ratelimit

import (
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/store"
)

// maxPolicyText has room for the most limits, each at its longest, and their separators.
const maxPolicyText = 2000

// ParsePolicy reads one to eight limits, such as "5/s; 1000/d", or the word
// "unlimited". Each limit is written as for [ParseLimit], and they are separated
// by ";", ",", "|", "and" or a line break. A comma between two digits separates
// nothing, since it could belong to a number.
//
// Text cannot hold penalties. Add them with [Policy.Penalize].
func ParsePolicy(text string) (Policy, error) {
	if len(text) > maxPolicyText {
		return Policy{}, fmt.Errorf("ratelimit: policy %.40q... is longer than %d bytes", text, maxPolicyText)
	}
	p, err := parsePolicy(text)
	if err != nil {
		return Policy{}, fmt.Errorf("ratelimit: policy %q: %w", text, err)
	}
	return p, nil
}

func parsePolicy(text string) (Policy, error) {
	specs, err := limit.ParseList(text)
	if err != nil || len(specs) == 0 {
		return Unlimited(), err
	}
	limits := make([]Limit, len(specs))
	for i, spec := range specs {
		limits[i] = Limit{spec}
	}
	p := Allow(limits...)
	return p, p.check()
}

// String returns the policy in the form that [ParsePolicy] reads, such as
// "5/s; 1000/d". The zero Policy is "". A policy that has penalties, or is not
// valid, is described in full, in words that ParsePolicy refuses.
func (p Policy) String() string {
	if p == (Policy{}) {
		return ""
	}
	if err := p.check(); err != nil {
		return "invalid policy: " + err.Error()
	}
	if len(p.p.Limits) == 0 {
		return limit.Unlimited
	}
	var limits, penalties []string
	for i := range p.p.Limits {
		limits = append(limits, p.p.Limit(i).String())
	}
	text := strings.Join(limits, "; ")
	if !p.hasPenalties() {
		return text
	}
	for _, penalty := range p.p.Penalties {
		penalties = append(penalties, describePenalty(penalty))
	}
	n, unit := limit.InLargestUnit(p.p.Period)
	return fmt.Sprintf("%s (penalties, in periods of %d%s: %s)", text, n, unit, strings.Join(penalties, ", "))
}

func describePenalty(penalty store.Penalty) string {
	effect, length := "bans", "ever"
	if penalty.Share > 0 {
		effect = fmt.Sprintf("leaves %.6g%%", penalty.Share*100)
	}
	if penalty.Duration != Forever {
		n, unit := limit.InLargestUnit(penalty.Duration)
		length = fmt.Sprintf("%d%s", n, unit)
	}
	return fmt.Sprintf("strike %d %s for %s", penalty.Strikes, effect, length)
}

func (p Policy) hasPenalties() bool { return p.p != nil && len(p.p.Penalties) > 0 }

// MarshalText returns the same as String, so that a Policy shows in JSON logs.
// The text of one that has penalties, or is not valid, cannot be read back.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], for JSON and flag.TextVar.
//
// The text replaces the limits of p, and p keeps its penalties. If it has any,
// "unlimited" is an error, because that would drop them. Empty text is an error
// unless p is the zero Policy. After an error the policy is unchanged.
func (p *Policy) UnmarshalText(text []byte) error {
	if len(text) == 0 && *p == (Policy{}) {
		return nil
	}
	parsed, err := ParsePolicy(string(text))
	if err != nil {
		return err
	}
	if p.hasPenalties() {
		var penalties []Penalty
		for _, penalty := range p.p.Penalties {
			penalties = append(penalties, Penalty(penalty))
		}
		parsed = parsed.Penalize(p.p.Period, penalties...)
		if err := parsed.check(); err != nil {
			return fmt.Errorf("ratelimit: policy %q keeps the penalties of the one that it replaces: %w", text, err)
		}
	}
	*p = parsed
	return nil
}
