package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/internal/configfile"
	"github.com/ratelimit/ratelimit/internal/rulefile"
)

// MaxRules bounds the work of matching a request.
const MaxRules = 256

// PreflightRule is the name under which CORS preflights are counted.
const PreflightRule = "cors:preflights"

// SettleLLM takes the real cost from the usage in a language model's reply.
const SettleLLM = "llm"

// A Rule says who is limited, where, and how much.
type Rule struct {
	Name string

	// Policies is a [ratelimit.Tiers] if the rule has tiers, and whoever uses it has to set its Of.
	Policies ratelimit.PolicySource

	Key        []string
	Everywhere bool
	Match      []routes.Pattern
	Skip       []Skip

	Cost    int
	Delay   time.Duration
	Reserve float64
	Outage  ratelimit.OutageMode
	CountIf []Statuses // none if every response counts
	Settle  string     // SettleLLM, or the header or trailer of the response that has the real cost

	HeaderSuffix string

	InFlight bool // one of its policies has a limit in flight

	notifies, calendar bool
	needsProxy         error // says where in the file, if the rule cannot work under forward_auth
}

// A Skip is a route, or else a network.
type Skip struct {
	Route   routes.Pattern
	Network string
}

// Statuses are those from one to another.
type Statuses struct{ From, To int }

// Counts reports whether a request that gets this status counts.
func (r *Rule) Counts(status int) bool {
	return r.CountIf == nil || slices.ContainsFunc(r.CountIf, func(s Statuses) bool { return s.From <= status && status <= s.To })
}

// ByAddress returns a rule that limits all requests by their address.
func ByAddress(name string, policy ratelimit.Policy) Rule {
	r := Rule{Name: name, Policies: policy, Key: []string{KeyIP}, Everywhere: true, Cost: 1, notifies: hasThreshold(policy), calendar: hasCalendarLimit(policy)}
	r.InFlight = hasLimitInFlight(policy)
	if r.InFlight {
		r.needsProxy = fmt.Errorf("a limit in flight: %w", errNoResponse)
	}
	return r
}

// Tiers returns the names of the tiers of all rules.
func (c *Config) Tiers() (names []string) {
	for _, rule := range c.Rules {
		if tiers, ok := rule.Policies.(ratelimit.Tiers); ok {
			names = slices.AppendSeq(names, maps.Keys(tiers.Policies))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *reader) readRules(n configfile.Node, hasAccounts bool) (rules []Rule, _ error) {
	fields, err := n.Fields(`rules by name, as in "api: {limits: 50/m}"`, nil)
	if err != nil {
		return nil, err
	}
	if len(fields) > MaxRules {
		return nil, fields[MaxRules].Key.Errorf("there are more than %d rules", MaxRules)
	}
	for _, f := range fields {
		if f.Name == "failed-auth" {
			return nil, f.Key.Errorf(`this name is taken; to limit wrong credentials, write "failed_auth: 20/m" at the top level`)
		}
		if f.Name == PreflightRule {
			return nil, f.Key.Errorf(`this name is taken; to limit preflights, write "preflights: 600/m" at the top level`)
		}
		if _, err := r.limiter.ReplaceRule(f.Name, ratelimit.ByIP(), ratelimit.Unlimited()); err != nil {
			return nil, f.Key.Wrap(err)
		}
		rule, err := r.readRule(f.Value, hasAccounts)
		if err == nil && r.config.Server.ForwardAuth != "" {
			err = rule.needsProxy
		}
		if err != nil {
			return nil, err
		}
		rule.Name = f.Name
		rules = append(rules, rule)
	}
	return rules, nil
}

var ruleFields = slices.Concat(rulefile.Fields, []string{"match", "key", "skip", "cost", "settle", "count_if", "delay", "reserve", "outage", "header_suffix"})

func (r *reader) readRule(n configfile.Node, hasAccounts bool) (rule Rule, err error) {
	f := &record{node: n, fields: map[string]configfile.Node{"limits": n}}
	if n.IsMapping() {
		if f, err = recordOf(n, "a rule's fields", ruleFields...); err != nil {
			return rule, err
		}
	}
	if match, ok := f.fields["match"]; ok && match.IsNull() {
		return rule, match.IsNot(`patterns, as in [/api/]; for every request leave it out, and for none write []`)
	}
	rule = Rule{
		Key:        list(f, "key", func(n configfile.Node) (string, error) { return readKeyPart(n, hasAccounts) }),
		Everywhere: !f.has("match"), Match: list(f, "match", readPattern), Skip: list(f, "skip", readSkip),
		Cost: value(f, "cost", readCount, 1), Settle: value(f, "settle", text(`the name of a header, or "llm"`, checkSettle), ""), CountIf: list(f, "count_if", readStatuses),
		Delay: value(f, "delay", readDuration, 0), Reserve: value(f, "reserve", readReserve, 0), Outage: value(f, "outage", readOutage, ratelimit.OutageMode{}),
		HeaderSuffix: value(f, "header_suffix", text(`a word, as in "Tokens"`, checkSuffix), ""),
	}
	if strings.EqualFold(rule.Settle, SettleLLM) {
		rule.Settle = SettleLLM
	}
	if rule.Key == nil {
		rule.Key = []string{KeyIP}
	}
	if f.has("tiers") && !hasAccounts {
		f.fail(f.fields["tiers"].Errorf(`a caller's tier comes from their account, so add "accounts"`))
	} else if f.has("tiers") && !slices.Contains(rule.Key, KeyAccount) {
		f.fail(f.fields["tiers"].Errorf(`a tier belongs to an account, so add "key: account"`))
	}
	if f.err != nil {
		return rule, f.err
	}

	if rule.Reads(KeyForm) {
		rule.needsProxy = f.fields["key"].Wrap(errNoBody)
	}
	for _, name := range []string{"count_if", "settle"} {
		if f.has(name) {
			rule.needsProxy = f.fields[name].Wrap(errNoResponse)
		}
	}
	for _, name := range []string{"limits", "tiers", "overrides", "shadow"} {
		if f.has(name) {
			rule.noteLimits(f.fields[name])
		}
	}
	rule.Policies, err = r.readPolicies(f)
	if err != nil {
		return rule, err
	}
	return rule, cmp.Or(rule.checkCost(f), rule.checkOverrides(f))
}

// readPolicies returns a [ratelimit.Tiers] if the rule has tiers. Its Of is for the caller to replace.
func (r *reader) readPolicies(f *record) (ratelimit.PolicySource, error) {
	switch {
	case !f.has("limits") && !f.has("tiers"):
		return nil, f.node.Errorf(`want "limits", as in "limits: 5/m", or "tiers"`)
	case f.has("tiers") && !f.has("default"):
		return nil, f.node.Errorf(`want "default", to name the tier of callers who have none`)
	case !f.has("tiers") && f.has("default"):
		return nil, f.fields["default"].Errorf(`there are no "tiers" to choose from`)
	case !f.has("tiers") && f.has("shadow") && f.fields["shadow"].IsMapping():
		return nil, f.fields["shadow"].IsNot(`limits, as there are no "tiers"`)
	}
	var empty ratelimit.PolicySource = ratelimit.Policy{}
	if f.has("tiers") {
		empty = ratelimit.Tiers{Of: func(context.Context, ratelimit.Key) (string, error) { return "", nil }}
	}
	policies, _, err := rulefile.Read(r.limiter, "", empty, f.node, f.fields)
	return policies, err
}

// policiesIn yields each text of limits in or below n, with its policy. A mistake is reported where the policies are read.
func policiesIn(n configfile.Node) iter.Seq2[configfile.Node, ratelimit.Policy] {
	items := n.Items()
	if fields, err := n.Fields("", nil); err == nil {
		items = nil
		for _, f := range fields {
			items = append(items, f.Value.Items()...)
		}
	}
	return func(yield func(configfile.Node, ratelimit.Policy) bool) {
		for _, item := range items {
			if p, err := ratelimit.ParsePolicy(item.String()); err == nil && !yield(item, p) {
				return
			}
		}
	}
}

// noteLimits looks for limits in flight, calendar limits and thresholds, in or below n.
func (r *Rule) noteLimits(n configfile.Node) {
	for item, p := range policiesIn(n) {
		r.notifies, r.calendar = r.notifies || hasThreshold(p), r.calendar || hasCalendarLimit(p)
		if hasLimitInFlight(p) {
			r.InFlight = true
			r.needsProxy = cmp.Or(r.needsProxy, item.Errorf("a limit in flight: %v", errNoResponse))
		}
	}
}

func hasThreshold(p ratelimit.Policy) bool { return strings.Contains(p.String(), " notify ") }

var calendarLimit = regexp.MustCompile(`/(month|[dw] in )`)

func hasCalendarLimit(p ratelimit.Policy) bool { return calendarLimit.MatchString(p.String()) }

// Notifies reports whether any rule has a threshold.
func (c *Config) Notifies() bool {
	return slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.notifies })
}

func checkSettle(name string) error {
	if slices.Contains([]string{"openai", "anthropic", "true"}, strings.ToLower(name)) {
		return errors.New(`for the tokens in a model's reply, write "llm"`)
	}
	return checkHeader(name)
}

func checkSuffix(suffix string) error {
	if checkHeader(suffix) != nil || suffix[0] == '-' {
		return fmt.Errorf(`found %.64q; want a word, as in "Tokens"`, suffix)
	}
	return nil
}

func readPattern(n configfile.Node) (routes.Pattern, error) {
	text, err := readText(n, `a pattern, as in "/api/" or "POST /login"`)
	if err != nil {
		return routes.Pattern{}, err
	}
	pattern, err := routes.Compile(text)
	return pattern, n.Wrap(err)
}

var looksLikeAddress = regexp.MustCompile(`^(?:[\d.]+|[\da-fA-F]*:[\da-fA-F:.]*)(?:/\d*)?$`)

func readSkip(n configfile.Node) (Skip, error) {
	text, err := readText(n, "a pattern, an address or a network")
	if err != nil || !looksLikeAddress.MatchString(text) {
		route, err := readPattern(n)
		return Skip{Route: route}, err
	}
	network, err := ParseNetwork(text)
	return Skip{Network: network.String()}, n.Wrap(err)
}

var statusPattern = regexp.MustCompile(`^([2-5])(\d\d|xx|XX)$`)

func readStatuses(n configfile.Node) (Statuses, error) {
	m := statusPattern.FindStringSubmatch(n.String())
	if m == nil {
		return Statuses{}, n.IsNot("statuses, as in [401, 403] or [2xx]")
	}
	if status, err := strconv.Atoi(m[0]); err == nil {
		return Statuses{status, status}, nil
	}
	first := 100 * int(m[1][0]-'0')
	return Statuses{first, first + 99}, nil
}

func readReserve(n configfile.Node) (float64, error) {
	number, isPercent := strings.CutSuffix(n.String(), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if isPercent {
		share /= 100
	}
	if valid := err == nil && share >= 0 && share < 1; !valid {
		return 0, n.IsNot("a share from 0 to below 1, as in 0.2 or 20%")
	}
	return share, nil
}

func readOutage(n configfile.Node) (ratelimit.OutageMode, error) {
	const want = `"local", "local 3" to divide the limits among three instances, "allow", "refuse", or "per_ip 10/s"`
	text, err := readText(n, want)
	if err != nil {
		return ratelimit.OutageMode{}, err
	}
	mode, argument, _ := strings.Cut(text, " ")
	instances, _ := strconv.Atoi(strings.TrimSpace(argument))
	limit, notLimit := ratelimit.ParseLimit(argument)
	mode = strings.ToLower(mode)
	switch {
	case mode == "local" && argument == "":
		return ratelimit.OutageMode{}, nil
	case mode == "local" && instances >= 1:
		return ratelimit.OutageLocal(instances), nil
	case mode == "allow" && argument == "":
		return ratelimit.OutageAllow(), nil
	case mode == "refuse" && argument == "":
		return ratelimit.OutageRefuse(), nil
	case mode == "per_ip" && notLimit == nil && !notARate.MatchString(limit.String()):
		return ratelimit.OutagePerIP(limit), nil
	}
	return ratelimit.OutageMode{}, n.IsNot(want)
}

var notARate = regexp.MustCompile(`in flight| soft| notify`)
