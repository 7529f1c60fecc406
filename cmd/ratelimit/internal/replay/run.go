package replay

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/memstore"
)

// MaxCallers bounds the callers of a replay, and the keys of each rule, since each takes some memory until the end.
const MaxCallers = 10_000_000

// ErrTooManyCallers is the error for a log with more than [MaxCallers].
var ErrTooManyCallers = fmt.Errorf("the log has more than %d callers; take a shorter stretch of it", MaxCallers)

// sweepEvery is the least number of requests between two sweeps of the meters.
const sweepEvery = 100_000

// A run is the replay of one candidate.
type run struct {
	outcome   Outcome
	rules     *rules.Logged
	clients   *Clients
	directory *accounts.Directory // nil if no rule is by account
	now       time.Time

	requests   map[ratelimit.Key]int // of each caller
	affected   map[ratelimit.Key]*Caller
	period     int // the index of the present one in the timeline
	untilSweep int
	evidence   evidence
}

func newRun(c Candidate, log *accesslog.Summary) (_ *run, err error) {
	r := &run{
		outcome: Outcome{Name: c.Name, Affected: []*Caller{}, Timeline: newTimeline(log.From, log.To)},
		clients: NewClients(c.Config.Server.TrustedProxies), now: log.From,
		requests: map[ratelimit.Key]int{}, affected: map[ratelimit.Key]*Caller{},
		evidence: evidence{withHeader: map[string]bool{}, trustsProxies: len(c.Config.Server.TrustedProxies) > 0},
	}
	clock := func() time.Time { return r.now }
	limiter := ratelimit.New(ratelimit.Config{
		Store:          memstore.New(memstore.Clock(clock), memstore.MaxKeys(math.MaxInt32)), // It must forget nobody.
		Clock:          clock,
		TrustedProxies: c.Config.Server.TrustedProxies,
		Headers:        ratelimit.Headers{NoXRateLimit: true, NoRetryAfter: true},
		Logger:         slog.New(slog.DiscardHandler),
	})
	directory := accounts.Offline(c.Config.Accounts)
	if r.rules, err = rules.ForLog(limiter, c.Config, directory); err != nil {
		return nil, err
	}
	for _, rule := range r.rules.Rules() {
		if slices.Contains(rule.Key, config.KeyAccount) {
			r.directory = directory
		}
		limits, err := defaultLimits(rule)
		if err != nil {
			return nil, err
		}
		r.outcome.Rules = append(r.outcome.Rules, newRule(rule, limits, c.Windows))
	}
	return r, nil
}

// defaultLimits returns a rule's limits for a caller who has no tier and no override.
func defaultLimits(rule *rules.Rule) (limits []ratelimit.Limit, _ error) {
	d, err := rule.Direct.Peek(context.Background(), ratelimit.CustomKey("replay", "nobody"))
	for _, usage := range d.Limits {
		limits = append(limits, usage.Limit)
	}
	return limits, err
}

func newRule(settings *rules.Rule, limits []ratelimit.Limit, windows []time.Duration) *Rule {
	_, plain := settings.Policies.(ratelimit.Policy)
	rule := &Rule{Name: settings.Name, Limits: "unlimited", Tiered: !plain, Peaks: []*Peaks{}, Meters: map[ratelimit.Key]Meter{}}
	if limits != nil {
		rule.Limits = ratelimit.Allow(limits...).String()
	}
	for _, window := range windows {
		rule.Peaks = append(rule.Peaks, newPeaks(window))
	}
	for _, limit := range limits {
		if strings.Contains(limit.String(), "in flight") {
			continue
		}
		i := slices.IndexFunc(rule.Peaks, func(p *Peaks) bool { return p.Window == limit.Window() })
		if i < 0 {
			i, rule.Peaks = len(rule.Peaks), append(rule.Peaks, newPeaks(limit.Window()))
		}
		rule.Peaks[i].Limit, rule.Peaks[i].Sliding = limit, limit.String() == rule.Peaks[i].Rate(limit.Count())
	}
	return rule
}

func (r *run) replay(req *request) error {
	r.now = req.Start
	key, viaProxy := r.clients.Of(req.Entry)
	httpRequest := req.http
	if caller := r.accountOf(req); caller.Account != "" {
		key, httpRequest = ratelimit.AccountKey(caller.Account), req.http.WithContext(accounts.As(req.http.Context(), caller))
	}
	if r.rules.ByRoute() {
		httpRequest.URL = routes.ParseTarget(req.Path)
	}
	r.requests[key]++
	r.evidence.add(req, key, viaProxy)

	// A request that got no response, or whose status is not logged, counts as one that succeeded.
	status, mostKeys := cmp.Or(req.Status, http.StatusOK), len(r.requests)
	admitted := r.rules.Decide(httpRequest, status, func(i int, d *ratelimit.Decision) {
		rule := r.outcome.Rules[i]
		meter := rule.measure(d, r.now, r.rules.Rules()[i].Counts(status))
		mostKeys = max(mostKeys, len(rule.Meters))
		if !d.Allowed {
			rule.refuse(r.caller(key, req), d, meter, r.now)
		}
	})
	for r.period+1 < len(r.outcome.Timeline) && !r.now.Before(r.outcome.Timeline[r.period].End) {
		r.period++
	}
	period := &r.outcome.Timeline[r.period]
	period.Requests++
	if !admitted {
		period.Refused++
		r.outcome.Refused++
		r.caller(key, req).add(r.now)
	}
	r.untilSweep--
	if r.untilSweep < 0 {
		r.untilSweep = max(sweepEvery, r.sweep())
	}
	if mostKeys > MaxCallers {
		return ErrTooManyCallers
	}
	return nil
}

// accountOf returns the account that the log shows for a request, if a rule needs it.
func (r *run) accountOf(req *request) accounts.Caller {
	if r.directory == nil {
		return accounts.Caller{}
	}
	user := req.User
	if req.Status == http.StatusUnauthorized { // Servers log the name that came with a wrong password too.
		user = ""
	}
	return r.directory.Logged(req.http.Header, user)
}

// caller returns the tally of a caller who is being refused.
func (r *run) caller(key ratelimit.Key, req *request) *Caller {
	c := r.affected[key]
	if c == nil {
		c = &Caller{Name: NameOf(key), Route: req.Method + " " + accesslog.WithoutSecrets(req.Path), Agent: req.Agent}
		r.affected[key] = c
	}
	return c
}

// measure counts a request that the rule applies to, and returns the meter of its key.
func (rule *Rule) measure(d *ratelimit.Decision, now time.Time, counts bool) Meter {
	rule.Requests++
	meter, known := rule.Meters[d.Key]
	if !known {
		meter = make(Meter, len(rule.Peaks))
		rule.Meters[d.Key] = meter
	}
	for i := 0; counts && i < len(meter); i++ {
		meter[i].add(now.UnixMilli(), rule.Peaks[i].Window.Milliseconds(), d.Cost)
	}
	return meter
}

func (rule *Rule) refuse(c *Caller, d *ratelimit.Decision, meter Meter, now time.Time) {
	rule.add(now)
	i := slices.IndexFunc(c.Rules, func(r *CallerRule) bool { return r.rule == rule })
	if i < 0 {
		i, c.Rules = len(c.Rules), append(c.Rules, &CallerRule{Name: rule.Name, Key: NameOf(d.Key), Peaks: []string{}, rule: rule, meter: meter})
		rule.CallersRefused++
	}
	c.Rules[i].Refused++
	if !d.BannedUntil.IsZero() && !c.Rules[i].Banned {
		c.Banned, c.Rules[i].Banned = true, true
		rule.CallersBanned++
	}
}

// sweep frees the hits of keys that have gone quiet, and returns how many keys it has looked at.
func (r *run) sweep() (keys int) {
	for _, rule := range r.outcome.Rules {
		keys += len(rule.Meters)
		for _, meter := range rule.Meters {
			for i := range meter {
				meter[i].expire(r.now.UnixMilli(), rule.Peaks[i].Window.Milliseconds())
			}
		}
	}
	return keys
}

func (r *run) finish() *Outcome {
	o := r.outcome // a copy, so that the limiter can be collected
	o.Callers, o.CallersRefused = len(r.requests), len(r.affected)
	for key, c := range r.affected {
		c.Requests = r.requests[key]
		if c.Banned {
			o.CallersBanned++
		}
		for _, by := range c.Rules {
			for i, p := range by.rule.Peaks {
				by.Peaks = append(by.Peaks, p.Rate(by.meter.Peak(i)))
			}
		}
		o.Affected = append(o.Affected, c)
	}
	slices.SortFunc(o.Affected, func(a, b *Caller) int { return cmp.Or(b.Refused-a.Refused, strings.Compare(a.Name, b.Name)) })
	for _, rule := range o.Rules {
		for i, p := range rule.Peaks {
			p.summarize(rule.Meters, i)
		}
	}
	return &o
}
