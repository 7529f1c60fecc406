package replay

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/memstore"
)

// A run is the replay of one candidate.
type run struct {
	outcome Outcome
	rules   *rules.Logged
	callers *Callers
	keys    *Keys
	visit   func(ID, *accesslog.Entry) // may be nil
	now     time.Time
	store   *memstore.Store
	left    *Column[uint32] // how many requests each caller has yet to make, or nil; see [countAhead]

	tallies  Column[tally]
	affected map[ID]*Caller
	profiles map[ratelimit.Key]*Profile // of the callers who are listed
	period   int                        // the index of the present one in the timeline
	evidence evidence
}

// A tally is all that is kept of a caller who is not refused, beside its peaks.
type tally struct {
	requests uint32
	nearest  uint8 // see [Passer]
}

func newRun(c Candidate, log *accesslog.Summary, keys *Keys, windows []time.Duration) (_ *run, err error) {
	r := &run{
		outcome: Outcome{Name: c.Name, Affected: []*Caller{}, Passing: []*Passer{}, Timeline: newTimeline(log.From, log.To)},
		callers: NewCallers(c), keys: keys, now: log.From, affected: map[ID]*Caller{}, profiles: map[ratelimit.Key]*Profile{},
		evidence: evidence{withHeader: map[string]bool{}, trustsProxies: len(c.Config.Server.TrustedProxies) > 0},
	}
	clock := func() time.Time { return r.now }
	r.store = memstore.New(memstore.Clock(clock), memstore.MaxKeys(math.MaxInt32)) // It must evict nobody.
	limiter := ratelimit.New(ratelimit.Config{
		Store:          r.store,
		Clock:          clock,
		TrustedProxies: c.Config.Server.TrustedProxies,
		Headers:        ratelimit.Headers{NoXRateLimit: true, NoRetryAfter: true},
		Logger:         slog.New(slog.DiscardHandler),
	})
	if r.rules, err = rules.ForLog(limiter, c.Config, accounts.Offline(c.Config.Accounts)); err != nil {
		return nil, err
	}
	for _, rule := range r.rules.Rules() {
		limits, err := defaultLimits(rule)
		if err != nil {
			return nil, err
		}
		r.outcome.Rules = append(r.outcome.Rules, newRule(rule, limits, windows))
	}
	if c.Shadows {
		limiter.Observe(r.countShadow)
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
	rule := &Rule{Name: settings.Name, Limits: "unlimited", Tiered: !plain, Peaks: []*Peaks{}}
	if limits != nil {
		rule.Limits = ratelimit.Allow(limits...).String()
	}
	for _, window := range windows {
		rule.Peaks = append(rule.Peaks, newPeaks(window, settings.Cost))
	}
	for _, limit := range limits {
		if strings.Contains(limit.String(), "in flight") {
			continue
		}
		i := slices.IndexFunc(rule.Peaks, func(p *Peaks) bool { return p.Window == limit.Window() })
		if i < 0 {
			i, rule.Peaks = len(rule.Peaks), append(rule.Peaks, newPeaks(limit.Window(), settings.Cost))
		}
		rule.Peaks[i].Limit, rule.Peaks[i].Sliding = limit, limit.String() == rule.Peaks[i].Rate(limit.Count())
	}
	return rule
}

func (r *run) replay(req *request) {
	r.now = req.Start
	key, account, viaProxy := r.callers.Of(req.Entry, req.headers)
	httpRequest := req.http
	if account.Account != "" {
		httpRequest = req.http.WithContext(accounts.As(req.http.Context(), account))
	}
	if r.rules.ByRoute() {
		httpRequest.URL = routes.ParseTarget(req.Path)
	}
	id := r.keys.ID(key)
	t := r.tallies.At(id)
	t.requests++
	r.evidence.add(req, key, viaProxy)
	if r.visit != nil {
		r.visit(id, req.Entry)
	}

	// A request that got no response, or whose status is not logged, counts as one that succeeded.
	status := cmp.Or(req.Status, http.StatusOK)
	admitted := r.rules.Decide(httpRequest, status, func(i int, d *ratelimit.Decision) {
		rule, limited, counts := r.outcome.Rules[i], id, r.rules.Rules()[i].Counts(status)
		if d.Key != key {
			limited = r.keys.ID(d.Key)
		} else if counts {
			t.nearest = max(t.nearest, percentUsed(d))
		}
		rule.Requests++
		for j := 0; counts && j < len(rule.Peaks); j++ {
			rule.Peaks[j].meter.add(limited, r.now.UnixMilli())
		}
		if !d.Allowed {
			r.refuse(r.caller(id, req), rule, limited, d)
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
		r.caller(id, req).add(r.now)
	}
	if r.left != nil {
		r.countDown(id, key)
	}
}

// percentUsed asks the limiter's own decision, so it is right for any tier, override and algorithm.
func percentUsed(d *ratelimit.Decision) (percent uint8) {
	for i := range d.Limits {
		if u := &d.Limits[i]; u.Capacity > 0 {
			percent = max(percent, uint8(min(100*float64(u.Used)/float64(u.Capacity), 100)))
		}
	}
	return percent
}

// caller returns the record of a caller who is being refused.
func (r *run) caller(id ID, req *request) *Caller {
	c := r.affected[id]
	if c == nil {
		c = &Caller{Name: r.keys.Name(id), Route: req.Method + " " + accesslog.WithoutSecrets(req.Path), ID: id}
		c.Agent = strings.Clone(accesslog.WithoutSecrets(req.Agent))
		r.affected[id] = c
	}
	return c
}

func (r *run) refuse(c *Caller, rule *Rule, limited ID, d *ratelimit.Decision) {
	rule.add(r.now)
	i := slices.IndexFunc(c.Rules, func(r *CallerRule) bool { return r.rule == rule })
	if i < 0 {
		i, c.Rules = len(c.Rules), append(c.Rules, &CallerRule{Name: rule.Name, Key: r.keys.Name(limited), Peaks: []string{}, rule: rule, key: limited})
		rule.CallersRefused++
	}
	c.Rules[i].Refused++
	if !d.BannedUntil.IsZero() && !c.Rules[i].Banned {
		c.Banned, c.Rules[i].Banned = true, true
		rule.CallersBanned++
	}
}

// countShadow is the limiter's observer. Shadow limits show in nothing but its events.
func (r *run) countShadow(_ context.Context, e ratelimit.Event) {
	if e.Kind != ratelimit.EventDecision || !e.Decision.Shadow {
		return
	}
	rule := r.outcome.Rules[slices.IndexFunc(r.outcome.Rules, func(rule *Rule) bool { return rule.Name == e.Decision.Rule })]
	if rule.Shadow == nil {
		rule.Shadow = &Shadow{MostRefused: []string{}}
	}
	if e.Decision.Reason != "" {
		rule.Shadow.Refused++
		*rule.Shadow.refused.At(r.keys.ID(e.Decision.Key))++
	}
}
