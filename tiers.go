package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/lookup"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// Tiers chooses a policy by the caller's tier. A caller who changes tier keeps
// their usage, and the new limits apply at once.
type Tiers struct {
	// Of returns a caller's tier, or "" for the default. [Key.Account] is "" for
	// an anonymous caller.
	//
	// After an error or an unknown tier, the observer gets an [EventLookupError].
	// The caller keeps the tier that this instance last found for them, which it
	// remembers for up to 100,000 keys. Without one, the default tier applies: the
	// request earns no strike, and if it is refused, that is for [ReasonLookupFailed] and 10 s at most.
	Of func(ctx context.Context, key Key) (tier string, err error)

	// Override, if set, returns limits that replace those of a caller's tier, such
	// as a contract's, or the zero Policy for none. The tier keeps its name, and
	// its penalties unless the override has some. An override holds even if Of fails,
	// with its real waits. An error is treated as one from Of.
	Override func(ctx context.Context, key Key) (Policy, error)

	// Anchor, if set, returns a caller's billing anchor, or the zero time for none.
	// It applies to each of their monthly limits, as by [Limit.From]. An error is
	// treated as one from Of, unless they have no such limit.
	Anchor func(ctx context.Context, key Key) (time.Time, error)

	// CacheFor is how long each instance keeps the answers of those functions. It
	// then runs one look-up at a time for a key. With zero, they run on every
	// request. See also [Limiter.Forget].
	CacheFor time.Duration

	Default  string
	Policies map[string]Policy
}

func (t Tiers) compile() (chooser, error) {
	policies, names := map[string]*policy{}, slices.Sorted(maps.Keys(t.Policies))
	for _, name := range names {
		if err := t.Policies[name].check(); err != nil {
			return chooser{}, fmt.Errorf("tier %q: %w", name, err)
		}
		named := *t.Policies[name].p
		named.Tier = name
		if named.Trial != nil {
			named.Trial = new(*named.Trial)
			named.Trial.Tier = name
		}
		policies[name] = &named
	}
	fallback := policies[t.Default]
	switch {
	case t.Of == nil:
		return chooser{}, errors.New("the callback Tiers.Of is nil")
	case fallback == nil:
		return chooser{}, fmt.Errorf("the default tier %q is not among the tiers %q", t.Default, names)
	}
	lookUp := func(ctx context.Context, key Key) (*policy, error) { return t.lookUp(ctx, key, policies) }
	return chooser{lookUp: lookUp, fallback: fallback, named: slices.Collect(maps.Values(policies)), cacheFor: t.CacheFor}, checkCacheFor(t.CacheFor)
}

// lookUp returns the caller's policy. An override needs no tier, so it is returned even with the error of Of.
func (t Tiers) lookUp(ctx context.Context, key Key, policies map[string]*policy) (*policy, error) {
	name, tierErr := t.Of(ctx, key)
	tier := policies[cmp.Or(name, t.Default)]
	if tierErr != nil {
		tierErr = fmt.Errorf("looking up the tier: %w", tierErr)
	} else if tier == nil {
		tierErr = fmt.Errorf("unknown tier %.64q", name)
	}
	if tierErr != nil { // Nothing is known of the tier's penalties either.
		tier = &policy{Policy: call.Policy{Tier: t.Default}}
	}

	p, err := t.overridden(ctx, key, tier)
	if err != nil || tierErr != nil && p == tier {
		return nil, cmp.Or(tierErr, err)
	}
	p, err = t.anchored(ctx, key, p)
	return p, cmp.Or(tierErr, err)
}

// overridden returns the policy of the caller's tier, with any limits of their own.
func (t Tiers) overridden(ctx context.Context, key Key, tier *policy) (*policy, error) {
	if t.Override == nil {
		return tier, nil
	}
	override, err := lookUpPolicy(ctx, key, t.Override)
	switch {
	case err != nil:
		return nil, fmt.Errorf("looking up the override: %w", err)
	case override == nil:
		return tier, nil
	}
	p := *override
	p.Tier, p.Override = tier.Tier, true
	if p.Penalties == nil && p.Limits != nil {
		p.Period, p.Penalties = tier.Period, tier.Penalties
	}
	return &p, nil
}

// anchored returns p with its months starting from the caller's billing anchor. Without any months, p holds despite an error.
func (t Tiers) anchored(ctx context.Context, key Key, p *policy) (*policy, error) {
	if t.Anchor == nil {
		return p, nil
	}
	anchor, err := t.Anchor(ctx, key)
	switch {
	case err != nil:
		if hasMonth(&p.Policy) {
			p = nil
		}
		return p, fmt.Errorf("looking up the billing anchor: %w", err)
	case anchor.IsZero():
		return p, nil
	}
	return &policy{Policy: *fromAnchor(p.Policy, anchor)}, nil
}

func isMonth(l protocol.Limit) bool {
	return l.Algorithm == protocol.Calendar && l.Window == protocol.Month
}

func hasMonth(p *call.Policy) bool {
	return p != nil && (slices.ContainsFunc(p.Limits, isMonth) || hasMonth(p.Trial))
}

func fromAnchor(p call.Policy, anchor time.Time) *call.Policy {
	p.Limits = slices.Clone(p.Limits)
	for i, l := range p.Limits {
		if isMonth(l) {
			p.Limits[i] = limitOf(l).From(anchor).spec.Limit
		}
	}
	if p.Trial != nil {
		p.Trial = fromAnchor(*p.Trial, anchor)
	}
	return &p
}

// lookUpPolicy checks the policy that of returns. The zero Policy is nil.
func lookUpPolicy(ctx context.Context, key Key, of func(context.Context, Key) (Policy, error)) (*policy, error) {
	p, err := of(ctx, key)
	if err == nil && p.p != nil {
		err = p.check()
	}
	return p.p, err
}

// PerKey gives each caller a policy of their own, such as one from a contract.
type PerKey struct {
	// Of returns a caller's policy, or the zero Policy for the default.
	// An error or a bad policy is treated as in [Tiers].
	Of func(ctx context.Context, key Key) (Policy, error)

	CacheFor time.Duration // as in [Tiers]

	Default Policy
}

func (k PerKey) compile() (chooser, error) {
	if k.Of == nil {
		return chooser{}, errors.New("the callback PerKey.Of is nil")
	}
	if err := k.Default.check(); err != nil {
		return chooser{}, fmt.Errorf("default: %w", err)
	}
	lookUp := func(ctx context.Context, key Key) (*policy, error) {
		p, err := lookUpPolicy(ctx, key, k.Of)
		if err != nil {
			return nil, fmt.Errorf("looking up the policy: %w", err)
		}
		if p == nil {
			return k.Default.p, nil
		}
		own := *p
		own.Override = true
		return &own, nil
	}
	return chooser{lookUp: lookUp, fallback: k.Default.p, named: []*policy{k.Default.p}, cacheFor: k.CacheFor}, checkCacheFor(k.CacheFor)
}

// A chooser is a [PolicySource] that has been checked.
type chooser struct {
	// lookUp is nil if everyone gets the fallback. Along with an error, it returns any policy that it could still find.
	lookUp   func(context.Context, Key) (*policy, error)
	fallback *policy
	named    []*policy // all that are known without a look-up

	cacheFor time.Duration
	cache    *lookup.Cache[keyhash.Sum, *policy] // nil if lookUp is
}

// maxCachedPolicies is how many keys a rule remembers the policy of.
const maxCachedPolicies = 100_000

func checkCacheFor(d time.Duration) error {
	if d != 0 && d < time.Millisecond {
		return fmt.Errorf("CacheFor is %v, and must be zero or at least 1ms", d)
	}
	return nil
}

// find returns the key's policy, or nil. After an error, it is the last one that was found.
func (c *chooser) find(ctx context.Context, key Key) (*policy, error) {
	switch {
	case c.lookUp == nil:
		return c.fallback, nil
	case c.cacheFor > 0:
		return c.cache.Get(ctx, key.sum(), func() (*policy, error) { return c.lookUp(ctx, key) })
	}
	p, err := c.lookUp(ctx, key)
	switch p {
	case nil:
		return c.cache.Last(key.sum()), err
	case c.fallback: // It applies after an error anyway, so a flood of anonymous callers takes no room.
		c.cache.Keep(key.sum(), nil)
	default:
		c.cache.Keep(key.sum(), p)
	}
	return p, err
}

func (k Key) sum() keyhash.Sum { return keyhash.Of(&protocol.Key{Kind: k.kind, ID: k.id}) }

// Forget makes the limiter's rules look up key's tier or policy again, as after an
// upgrade. If that fails, the cached answer still serves. Other instances follow when their own entries expire.
func (l *Limiter) Forget(key Key) {
	for _, rule := range l.rules.Range {
		if cache := rule.(*Rule).definition.Load().chooser.cache; cache != nil {
			cache.Forget(key.sum())
		}
	}
	l.stack.WakeAll()
}

// A choice is the policy for one caller.
type choice struct {
	policy       *call.Policy
	lookupFailed bool // there is no answer to go on, so this is the fallback policy
}

// choose looks up the policy for key, and reports a failure.
func (r *Rule) choose(ctx context.Context, key Key) choice {
	chooser := &r.definition.Load().chooser
	p, err := chooser.find(ctx, key)
	if err != nil {
		r.lookupFailed(ctx, key, err, "")
	}
	if p == nil {
		return choice{&chooser.fallback.Policy, true}
	}
	return choice{&p.Policy, false}
}

// chooseInScope looks a policy up once per request, however often the rule is mounted.
func (r *Rule) chooseInScope(e *scope.Entry, key *protocol.Key) choice {
	if c := e.Earlier(&r.limiter.charges, key); c != nil {
		return choice{c.Member().Policy, c.Member().LookupFailed}
	}
	return r.choose(e, keyOf(key))
}
