package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A PolicySource gives each caller a policy. It is a [Policy], for everyone alike,
// or [Tiers] or [PerKey].
type PolicySource interface {
	// compile checks the policies, and returns a chooser with its own copy of them.
	compile() (chooser, error)
}

// CheckPolicy returns the mistake in policies for which [Limiter.Rule] would
// panic, or [Rule.SetPolicy] would fail.
func CheckPolicy(policies PolicySource) error {
	if _, err := compile(policies); err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	return nil
}

func compile(policies PolicySource) (chooser, error) {
	if policies == nil {
		return chooser{}, errors.New("the policy is nil")
	}
	return policies.compile()
}

// A Policy is limits, and the penalties for going over them. It comes from
// [Allow] or [Unlimited], and never changes.
type Policy struct{ p *policy }

type policy struct {
	call.Policy
	err error
}

// Allow returns a policy of one to eight limits. A request passes all of them,
// or is charged to none.
func Allow(limits ...Limit) Policy {
	p := &policy{}
	if len(limits) == 0 {
		p.err = errors.New("the policy has no limits; to mean that, use Unlimited")
	} else if len(limits) > protocol.MaxLimits {
		return Policy{&policy{err: fmt.Errorf("the policy has %d limits, and the most is %d", len(limits), protocol.MaxLimits)}}
	}
	for _, l := range limits {
		if err := l.spec.Check(); err != nil {
			p.err = cmp.Or(p.err, fmt.Errorf("limit %v: %w", l, err))
		}
		for _, other := range p.Limits {
			if other.Algorithm == protocol.InFlight && l.spec.Algorithm == protocol.InFlight {
				p.err = cmp.Or(p.err, fmt.Errorf("limits %v and %v both count requests in flight", limitOf(other), l))
			} else if other.Algorithm == l.spec.Algorithm && other.Window == l.spec.Window {
				p.err = cmp.Or(p.err, fmt.Errorf("limits %v and %v have the same window", limitOf(other), l))
			}
		}
		p.Limits, p.Billing = append(p.Limits, l.spec.Limit), append(p.Billing, l.spec.Billing)
	}
	if !slices.ContainsFunc(p.Billing, func(b limit.Billing) bool { return b != limit.Billing{} }) {
		p.Billing = nil
	}
	if p.Notifies() && len(limits) == protocol.MaxLimits { // Estimates are counted under one more.
		p.err = cmp.Or(p.err, fmt.Errorf("the policy has %d limits, and with a threshold the most is %d", len(limits), protocol.MaxLimits-1))
	}
	return Policy{p}
}

// Unlimited returns the policy that admits everything. It never asks the
// store, so it does not see a ban either.
func Unlimited() Policy { return Policy{&policy{}} }

// A Penalty is what a streak of strikes earns. See [Policy.Penalize].
type Penalty struct {
	Strikes  int           // how many in a row; 1 is the first excess
	Duration time.Duration // may be Forever

	// Share is the part of each limit that the caller keeps meanwhile, below 1.
	// Zero is a ban. More is a demotion, whose counts round up.
	Share float64
}

// Penalize returns p with up to eight penalties, in place of any it had.
//
// A caller's first refusal starts a grid of periods. Each period in which a
// limit refuses is one strike, and a period without a refusal ends the streak.
// At each strike, the penalty with the highest threshold reached applies.
// Requests during a ban neither extend it nor strike, and the grid waits for its end.
func (p Policy) Penalize(period time.Duration, penalties ...Penalty) Policy {
	if p.p == nil {
		return p
	}
	q := &policy{Policy: call.Policy{Limits: p.p.Limits, Billing: p.p.Billing, Period: period, Trial: p.p.Trial}}
	for _, penalty := range penalties {
		q.Penalties = append(q.Penalties, protocol.Penalty(penalty))
	}
	slices.SortFunc(q.Penalties, func(a, b protocol.Penalty) int { return cmp.Compare(a.Strikes, b.Strikes) })
	q.err = cmp.Or(p.p.err, q.checkPenalties())
	return Policy{q}
}

// Shadow returns p with a trial policy beside it. Each request that p admits is
// also counted under the trial, in records of its own, and the observer gets a second
// decision, marked Shadow. The trial refuses nothing and sets no header.
func (p Policy) Shadow(trial Policy) Policy {
	if p.p == nil {
		return p
	}
	q := *p.p
	if err := trial.check(); err != nil {
		q.err = cmp.Or(q.err, fmt.Errorf("shadow: %w", err))
		return Policy{&q}
	}
	q.Trial = new(trial.p.Policy)
	q.Trial.Trial = nil
	return Policy{&q}
}

func (p *policy) checkPenalties() error {
	if len(p.Limits) == 0 {
		return errors.New("an unlimited policy cannot have penalties")
	}
	if n := len(p.Penalties); n == 0 || n > protocol.MaxPenalties {
		return fmt.Errorf("the policy has %d penalties, and Penalize takes 1 to %d", n, protocol.MaxPenalties)
	}
	for i, penalty := range p.Penalties {
		switch {
		case penalty.Strikes < 1:
			return fmt.Errorf("a penalty has %d strikes, and needs at least 1", penalty.Strikes)
		case i > 0 && penalty.Strikes == p.Penalties[i-1].Strikes:
			return fmt.Errorf("two penalties have %d strikes", penalty.Strikes)
		case !(penalty.Share >= 0 && penalty.Share < 1) || algo.Share(algo.Millionths(penalty.Share)) >= 1:
			return fmt.Errorf("a penalty's share is %v, and must be from 0 to below 1", penalty.Share)
		case penalty.Duration != Forever:
			if err := limit.CheckDuration("penalty's duration", penalty.Duration); err != nil {
				return err
			}
		}
	}
	return limit.CheckDuration("penalty period", p.Period)
}

func (p Policy) check() error {
	if p.p == nil {
		return errors.New("the policy is empty; use Allow or Unlimited")
	}
	return p.p.err
}

func (p Policy) compile() (chooser, error) {
	return chooser{fallback: p.p, named: []*policy{p.p}}, p.check()
}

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

func describePenalty(penalty protocol.Penalty) string {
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
