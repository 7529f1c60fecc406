package ratelimit

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

type quotaBody struct {
	Rule         string       `json:"rule"`
	Tier         string       `json:"tier,omitempty"`
	Unlimited    bool         `json:"unlimited,omitempty"`
	*quotaCount               // the one in the headers
	Limits       []quotaLimit `json:"limits"`
	Reason       Reason       `json:"reason,omitempty"`
	RetryAfter   *int64       `json:"retry_after,omitempty"`
	Overage      int          `json:"overage,omitempty"`
	Boost        float64      `json:"boost,omitempty"`
	BoostedUntil int64        `json:"boosted_until,omitempty"`
	PausedUntil  int64        `json:"paused_until,omitempty"`
	Strikes      int          `json:"strikes,omitempty"`
	BannedUntil  int64        `json:"banned_until,omitempty"`
	DemotedUntil int64        `json:"demoted_until,omitempty"`
	Degraded     bool         `json:"degraded,omitempty"`
	LookupFailed bool         `json:"lookup_failed,omitempty"`
}

// A quotaCount has only the reset for a soft limit without a cap.
type quotaCount struct {
	Limit     *int  `json:"limit,omitempty"`
	Remaining *int  `json:"remaining,omitempty"`
	Reset     int64 `json:"reset"`
}

func newQuotaCount(limit, remaining int, reset time.Time, uncapped bool) *quotaCount {
	if uncapped {
		return &quotaCount{Reset: unixOrZero(reset)}
	}
	return &quotaCount{&limit, &remaining, unixOrZero(reset)}
}

func unixOrZero(t time.Time) int64 { return max(unixCeil(t), 0) }

type quotaLimit struct {
	Rate     Limit `json:"rate"`
	Used     int   `json:"used"`
	Granted  int   `json:"granted,omitempty"`
	Included *int  `json:"included,omitempty"` // these two for a soft limit
	Overage  *int  `json:"overage,omitempty"`
	*quotaCount
}

// QuotaHandler returns a handler that shows callers their own quota as JSON,
// and uses none of it. It works for a banned caller. Mount it outside the
// rule's Handler, which would turn such callers away. It panics for a PerRoute variant: choose one with Route.
func (r *Rule) QuotaHandler() http.Handler {
	return r.alone.quotaHandler(func(bodies []quotaBody) any {
		if len(bodies) == 0 { // it skips anonymous callers
			return newQuotaBody(&Decision{Rule: r.name})
		}
		return bodies[0]
	})
}

// QuotaHandler is [Rule.QuotaHandler] for all of the group's rules. Its JSON has
// one field, "rules", with an object for each that applies to the caller and is not a shadow.
func (g *Group) QuotaHandler() http.Handler {
	enforced := newGroup(g.limiter, slices.DeleteFunc(slices.Clone(g.rules), func(r *Rule) bool { return r.shadow })...)
	return enforced.quotaHandler(func(bodies []quotaBody) any { return map[string][]quotaBody{"rules": bodies} })
}

// quotaHandler answers with what toJSON makes of each rule's quota.
func (g *Group) quotaHandler(toJSON func([]quotaBody) any) http.Handler {
	g.mustHaveKeySources()
	for _, r := range g.rules {
		must(!r.perRoute, "rule %q: QuotaHandler needs one route; choose it with Route", r.name)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		v, h := newVisit(g, req), w.Header()
		defer v.Done()
		var members []*call.Member
		members, v.refusal = g.lookAtQuotas(v, h)
		if v.refusal != nil {
			v.Refuse(w)
			return
		}

		bodies, shown := []quotaBody{}, &call.Member{Policy: new(call.Policy)}
		for _, m := range members {
			r := g.ruleOf(&m.Key)
			bodies = append(bodies, newQuotaBody(new(newDecision(m, nil))))
			r.showOwnHeaders(h, m)
			g.limiter.setOptional(h, m)
			if m.Wait() > shown.Wait() || m.Wait() == shown.Wait() && m.TighterThan(shown) {
				shown = m
			}
		}
		g.limiter.showOwnResponse(h, &v.headerText, figuresOf(shown, shown.Refused()), shown)
		h.Set(headerCacheControl, noStore)
		h.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(toJSON(bodies))
	})
}

// lookAtQuotas is [requests.check] with a look in place of the charge. It refuses only if it has nothing to show.
func (g *Group) lookAtQuotas(v *Visit, h http.Header) (members []*call.Member, _ *refusal) {
	for _, r := range g.rules {
		c := v.caller(r)
		who := c.identify(r.definition.Load().key)
		if who.barred != nil {
			return nil, refuse(c, h, who.barred)
		}
		if who.anonymous && r.skipAnonymous {
			continue
		}
		key := r.storeKey(who.key, r.route)
		v.entry.Waive(v.entry.Earlier(&g.limiter.charges, &key))
		m := &call.Member{Fresh: true, NeedsPermit: true}
		r.describe(m, &key, r.choose(&v.entry, who.key), r.cost)
		m.Outage, m.LookupFailed = r.outageFor(c), m.LookupFailed || who.unsure
		members = append(members, m)
	}
	if members == nil {
		return nil, nil
	}

	_ = call.Do(&v.entry, g.limiter.stack, protocol.Peek, v.entry.LastFailure(), members...) // The members have the error.
	for _, m := range members {
		if !m.Refused() && m.Degraded && len(m.Usage) == 0 {
			m.Reason = call.Unavailable // OutageAllow has no count to show.
		}
		if m.Reason.Undecided() {
			return nil, refuse(v.caller(g.ruleOf(&m.Key)), h, m)
		}
	}
	return members, nil
}

func newQuotaBody(d *Decision) quotaBody {
	body := quotaBody{
		Rule: d.Rule, Tier: d.Tier, Unlimited: len(d.Limits) == 0, Limits: []quotaLimit{},
		Reason: d.Reason, RetryAfter: d.retrySeconds(), Overage: d.Overage, Boost: d.Boost, BoostedUntil: unixOrZero(d.BoostedUntil),
		Strikes: d.Strikes, BannedUntil: unixOrZero(d.BannedUntil), DemotedUntil: unixOrZero(d.DemotedUntil),
		PausedUntil: unixOrZero(d.PausedUntil), Degraded: d.Degraded, LookupFailed: d.LookupFailed,
	}
	if !body.Unlimited {
		body.quotaCount = newQuotaCount(d.Limit, d.Remaining, d.Reset, d.onlyMeters())
	}
	for _, u := range d.Limits {
		l := quotaLimit{Rate: u.Limit, Used: u.Used, Granted: u.Granted, quotaCount: newQuotaCount(u.Capacity, u.Remaining, u.Reset, u.Limit.spec.Uncapped())}
		if u.Limit.spec.Soft {
			l.Included, l.Overage = &u.Included, &u.Overage
		}
		body.Limits = append(body.Limits, l)
	}
	return body
}
