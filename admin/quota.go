package admin

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A quota is a record as the store has it now. Its times are in Unix seconds.
type quota struct {
	record record

	Key   string `json:"key"`
	Rule  string `json:"rule"`
	Route string `json:"route,omitempty"`
	Tier  string `json:"tier,omitempty"`

	// These say where the limits come from, besides the tier.
	Override     bool    `json:"override,omitempty"`
	Boost        float64 `json:"boost,omitempty"`
	BoostedUntil int64   `json:"boosted_until,omitempty"`
	Granted      int     `json:"granted,omitempty"` // under the longest calendar limit, so it is a change's "old_total"

	Reason  ratelimit.Reason `json:"reason,omitempty"`   // why a request would be refused
	RetryAt int64            `json:"retry_at,omitempty"` // absent if waiting will not help

	Limits       []usage `json:"limits"`
	Strikes      int     `json:"strikes,omitempty"`
	BannedUntil  int64   `json:"banned_until,omitempty"`
	DemotedUntil int64   `json:"demoted_until,omitempty"`
	BannedByHand bool    `json:"banned_by_hand,omitempty"`
	PausedUntil  int64   `json:"paused_until,omitempty"`

	UsedUp       bool `json:"used_up,omitempty"`       // so a caller whose ban is lifted is still refused
	CountsOthers bool `json:"counts_others,omitempty"` // the rule has been seen with only other kinds of key

	Unlimited bool   `json:"unlimited,omitempty"` // so the store was not asked
	Unchecked string `json:"unchecked,omitempty"` // why the figures are not the store's

	LookupError string `json:"lookup_error,omitempty"` // so the tier and limits are the default's, or cached ones

	Recent recent `json:"recent,omitzero"`
}

type usage struct {
	Rate      string `json:"rate"`
	Limit     *int   `json:"limit,omitempty"` // absent for a soft limit without a cap
	Used      int    `json:"used"`
	Remaining *int   `json:"remaining,omitempty"` // likewise
	Reset     int64  `json:"reset"`
	Granted   int    `json:"granted,omitempty"`
	InFlight  bool   `json:"in_flight,omitempty"`
	Calendar  bool   `json:"calendar,omitempty"` // so units can be granted
	Included  *int   `json:"included,omitempty"` // for a soft limit, where the overage starts
	Overage   int    `json:"overage,omitempty"`
}

// peek reads records from the store, in order, and uses no quota.
func (s ruleSet) peek(ctx context.Context, records []record) []quota {
	return s.peekAtCost(ctx, records, func(int) int { return 1 })
}

// peekAtCost is peek for requests of a given cost under each record.
func (s ruleSet) peekAtCost(ctx context.Context, records []record, cost func(i int) int) []quota {
	decisions := make([]ratelimit.Decision, len(records))
	lookupErrors := make([]atomic.Pointer[error], len(records))
	errs := inParallel(len(records), func(i int) (err error) {
		decisions[i], err = s.of(records[i]).Cost(cost(i)).Peek(context.WithValue(ctx, lookupErrorKey{}, &lookupErrors[i]), records[i].key)
		return err
	})
	quotas := make([]quota, len(records))
	for i, r := range records {
		quotas[i] = newQuota(r, &decisions[i], errs[i])
		if err := lookupErrors[i].Load(); err != nil {
			quotas[i].LookupError = (*err).Error()
		} else if decisions[i].LookupFailed {
			quotas[i].LookupError = "the last look-up failed" // The limiter has that from its cache.
		}
	}
	return quotas
}

type lookupErrorKey struct{}

// noteLookupError is the observer that tells peek why a look-up failed.
func noteLookupError(ctx context.Context, e ratelimit.Event) {
	if e.Kind != ratelimit.EventLookupError {
		return
	}
	if noted, ok := ctx.Value(lookupErrorKey{}).(*atomic.Pointer[error]); ok {
		noted.Store(new(e.Err))
	}
}

func newQuota(r record, d *ratelimit.Decision, err error) quota {
	q := quota{
		record: r, Key: keyText(r.key), Rule: r.rule, Route: r.route, Tier: d.Tier, Reason: d.Reason, Limits: []usage{},
		Strikes: d.Strikes, BannedUntil: unix(d.BannedUntil), DemotedUntil: unix(d.DemotedUntil), BannedByHand: d.BannedByHand,
		Override: d.Override, Boost: d.Boost, BoostedUntil: unix(d.BoostedUntil), PausedUntil: unix(d.PausedUntil),
	}
	switch {
	case err != nil:
		q.Unchecked = err.Error()
	case d.Degraded || d.Reason == ratelimit.ReasonUnavailable || d.Reason == ratelimit.ReasonContended || d.Reason == ratelimit.ReasonCanceled:
		q.Unchecked = "the store did not answer"
	default:
		q.Unlimited = len(d.Limits) == 0
	}
	if d.Reason != "" && d.RetryAfter != ratelimit.Forever {
		q.RetryAt = unix(time.Now().Add(d.RetryAfter))
	}
	var longest time.Duration
	for _, u := range d.Limits {
		shown := newUsage(u)
		if shown.Calendar && u.Limit.Window() > longest {
			q.Granted, longest = u.Granted, u.Limit.Window()
		}
		q.Limits = append(q.Limits, shown)
	}
	return q
}

func newUsage(u ratelimit.Usage) usage {
	// A limit tells its kind only in its text: "5 in flight", "300/d in UTC", "10/month soft to 15".
	rate := u.Limit.String()
	has := func(text string) bool { return strings.Contains(rate, text) }
	shown := usage{Rate: rate, Used: u.Used, Reset: unix(u.Reset), Granted: u.Granted, Overage: u.Overage, InFlight: has(" in flight")}
	shown.Calendar = !shown.InFlight && (has(" in ") || has("/month"))
	if has(" soft") {
		shown.Included = new(u.Included)
	}
	if !has(" soft") || has(" soft to ") {
		shown.Limit, shown.Remaining = new(u.Capacity), new(u.Remaining)
	}
	return shown
}

func (q *quota) setRecent(r recent) {
	q.Recent = r
	q.dropOwnFailure(r.Reason)
}

// dropOwnFailure forgets a refusal under the default limits, unless the caller's last real one was of that kind.
// Otherwise only this look has lacked their limits, and their requests may well pass.
func (q *quota) dropOwnFailure(lastRefusal ratelimit.Reason) {
	if q.Reason == ratelimit.ReasonLookupFailed && lastRefusal != q.Reason {
		q.Reason, q.RetryAt = "", 0
	}
}

// confirmed reports whether the figures are the store's, under the caller's own limits.
func (q *quota) confirmed() bool { return q.Unchecked == "" && q.LookupError == "" }

// penaltyEnd returns when the last penalty ends, or 0 without one.
func (q *quota) penaltyEnd() int64 { return max(q.BannedUntil, q.DemotedUntil) }

// surelyClear reports whether the store itself has said that there is no penalty.
func (q *quota) surelyClear() bool { return q.penaltyEnd() == 0 && !q.Unlimited && q.Unchecked == "" }

// hasUsage reports whether a reset would clear anything but a penalty.
func (q *quota) hasUsage() bool {
	return q.Strikes > 0 || slices.ContainsFunc(q.Limits, func(u usage) bool { return u.Used > 0 && !u.InFlight || u.Granted > 0 })
}

func (q *quota) hasHistory() bool {
	return q.penaltyEnd() != 0 || q.Strikes > 0 || q.BoostedUntil != 0 || q.PausedUntil != 0 || q.Recent != recent{} ||
		slices.ContainsFunc(q.Limits, func(u usage) bool { return u.Used > 0 || u.Granted > 0 })
}
