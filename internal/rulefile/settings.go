package rulefile

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Settings are what a file says of one rule. Limits are in the words of
// Policy.String, so that two spellings of the same settings are equal.
type Settings struct {
	limits      tiered
	shadow      tiered
	defaultTier string
	overrides   map[ratelimit.Key]string
	penalties   *penalties // nil keeps the code's
}

// A tiered has limits for everyone, or for some tiers, or is empty.
type tiered struct {
	everyone string
	byTier   map[string]string
}

// of returns a tier's limits, or "".
func (t tiered) of(tier string) string {
	if limits, ok := t.byTier[tier]; ok {
		return limits
	}
	return t.everyone
}

// A ruleReader reads the settings of one rule.
type ruleReader struct {
	limiter   *ratelimit.Limiter
	name      string
	codeTiers []string // none unless the code's policy is Tiers
}

// maxTiers bounds the work of matching names in any letter case.
const maxTiers = 1000

const (
	wantLimits = `limits, as in "5/s; 1000/d" or [5/s, 1000/d], or "unlimited"`
	wantTiers  = `limits by tier, as in {free: 5/s, pro: 20/s}`
	noTiers    = `the code gives this rule no tiers; write its limits alone, as in "%s: 5/m"`
)

func (r ruleReader) readFields(fields map[string]configfile.Node) (s Settings, err error) {
	if s.limits, err = r.readLimitsOrTiers(fields); err != nil {
		return s, err
	}
	tiers := slices.Concat(r.codeTiers, sortedKeys(s.limits.byTier))
	slices.Sort(tiers)
	tiers = slices.Compact(tiers)

	if n, ok := fields["default"]; ok {
		if s.defaultTier, err = r.readDefault(n, tiers); err != nil {
			return s, err
		}
	}
	if n, ok := fields["overrides"]; ok && !n.IsNull() { // it is null once the last one is commented out
		if s.overrides, err = r.readOverrides(n); err != nil {
			return s, err
		}
	}
	if n, ok := fields["penalties"]; ok {
		if s.penalties, err = readPenalties(n); err != nil {
			return s, err
		}
	}
	if n, ok := fields["shadow"]; ok && !n.IsNull() { // as with overrides
		s.shadow, err = r.readShadow(n, tiers)
	}
	return s, err
}

func (r ruleReader) readLimitsOrTiers(fields map[string]configfile.Node) (t tiered, err error) {
	limits, hasLimits := fields["limits"]
	tiers, hasTiers := fields["tiers"]
	switch {
	case hasLimits && hasTiers:
		err = limits.Errorf(`write "limits" for all tiers alike, or "tiers", and not both`)
	case hasLimits:
		t.everyone, err = r.readLimits(limits)
	case hasTiers && r.codeTiers == nil:
		err = tiers.Errorf(noTiers, "limits")
	case hasTiers:
		t.byTier, err = r.readTiers(tiers)
	}
	return t, err
}

// readTiers reads the limits of the code's tiers, and of any that the file adds.
func (r ruleReader) readTiers(n configfile.Node) (map[string]string, error) {
	fields, err := n.Fields(wantTiers, r.codeTiers)
	if err != nil {
		return nil, err
	}
	if len(fields) > maxTiers {
		return nil, fields[maxTiers].Key.Errorf("there are more than %d tiers; for single callers, use overrides", maxTiers)
	}
	return r.readByTier(fields)
}

func (r ruleReader) readDefault(n configfile.Node, tiers []string) (string, error) {
	if r.codeTiers == nil {
		return "", n.Errorf(noTiers, "limits")
	}
	name, err := n.Text("the name of a tier")
	if err != nil {
		return "", err
	}
	name = configfile.InKnownCase(name, tiers)
	if !slices.Contains(tiers, name) {
		return "", n.Unknown("tier", tiers)
	}
	return name, nil
}

func (r ruleReader) readShadow(n configfile.Node, tiers []string) (t tiered, err error) {
	if !n.IsMapping() {
		t.everyone, err = r.readLimits(n)
		return t, err
	}
	if r.codeTiers == nil {
		return t, n.Errorf(noTiers, "shadow")
	}
	fields, err := n.Fields(wantTiers, tiers)
	if err != nil {
		return t, err
	}
	for _, f := range fields {
		if !slices.Contains(tiers, f.Name) {
			return t, f.Key.Unknown("tier", tiers)
		}
	}
	t.byTier, err = r.readByTier(fields)
	return t, err
}

func (r ruleReader) readByTier(fields []configfile.Field) (_ map[string]string, err error) {
	byTier := map[string]string{}
	for _, f := range fields {
		if byTier[f.Name], err = r.readLimits(f.Value); err != nil {
			return nil, err
		}
	}
	return byTier, nil
}

func (r ruleReader) readOverrides(n configfile.Node) (map[ratelimit.Key]string, error) {
	fields, err := n.Fields(`limits by caller, as in {acme: unlimited, "ip:192.0.2.1": 5/s}`, nil)
	if err != nil {
		return nil, err
	}
	overrides, lines := map[ratelimit.Key]string{}, map[ratelimit.Key]int{}
	for _, f := range fields {
		key, err := r.readKey(f)
		if err != nil {
			return nil, err
		}
		if first, repeated := lines[key]; repeated {
			return nil, f.Key.Repeats(first)
		}
		lines[key] = f.Key.Line()
		if overrides[key], err = r.readLimits(f.Value); err != nil {
			return nil, err
		}
	}
	return overrides, nil
}

// readKey reads an account's name, or the text of any key. It refuses an
// address in a form that no request's key has, since that would match nobody.
func (r ruleReader) readKey(f configfile.Field) (ratelimit.Key, error) {
	address, saysAddress := strings.CutPrefix(f.Name, "ip:")
	if addr, ok := parseAddress(address); ok {
		key := r.limiter.IPKey(addr)
		if key.String() != f.Name {
			return key, f.Key.Errorf("%.64q is not the key of a client; an override is for one client, never a wider network, "+
				"so for the one at %v, write %q", f.Name, addr, key)
		}
		return key, nil
	}
	if !strings.Contains(f.Name, ":") {
		return ratelimit.AccountKey(f.Name), nil
	}
	key, err := ratelimit.ParseKey(f.Name)
	if err != nil && !saysAddress {
		err = fmt.Errorf("%w; for an account of that name, write %.100q", err, ratelimit.AccountKey(f.Name))
	}
	return key, f.Key.Wrap(err)
}

// parseAddress reads an address, or the first of a network.
func parseAddress(text string) (netip.Addr, bool) {
	if network, err := netip.ParsePrefix(text); err == nil {
		return network.Addr(), true
	}
	addr, err := netip.ParseAddr(text)
	return addr, err == nil
}

// readLimits reads text or a list of texts. It takes a list an item at a time,
// so that an error has the line of the item that causes it.
func (r ruleReader) readLimits(n configfile.Node) (string, error) {
	var limits []string
	for _, item := range n.Items() {
		text, err := item.Text(wantLimits)
		if err != nil {
			return "", err
		}
		policy, err := ratelimit.ParsePolicy(text)
		if err != nil {
			return "", item.Wrap(err)
		}
		limits = append(limits, policy.String())
		if len(limits) > 1 {
			if _, err := ratelimit.ParsePolicy(strings.Join(limits, "; ")); err != nil {
				return "", item.Wrap(err)
			}
		}
	}
	inFlight := func(limit string) bool { return strings.Contains(limit, "in flight") }
	switch {
	case len(limits) == 0:
		return "", n.Errorf("the list is empty; want %s", wantLimits)
	case r.name == "failed-auth" && slices.ContainsFunc(limits, inFlight):
		return "", n.Errorf(`failed credentials are limited by a rate, as in "20/m", and not in flight`)
	}
	return strings.Join(limits, "; "), nil
}
