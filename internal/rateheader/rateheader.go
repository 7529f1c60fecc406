// Package rateheader reads what the headers of a response say of a server's rate limits.
package rateheader

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// These are the fields of the IETF drafts from 7 on.
const (
	StateField  = "Ratelimit"
	PolicyField = "Ratelimit-Policy"
)

// Unknown stands for a count that is missing or unreadable.
const Unknown = -1

// A Quota is what headers say of one limit.
type Quota struct {
	Name, Unit       string // Only the IETF fields give these.
	Limit, Remaining int64
	Reset            time.Time // More quota is there by then. It is zero if the server did not say.
	Form             TimeForm  // This is how the server wrote Reset.
}

// Compare puts first the quota with less left, and of two equals the one that returns later.
func Compare(a, b Quota) int {
	return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), b.Reset.Compare(a.Reset))
}

// Tightest returns the first quota by [Compare], among those that say what is left.
func Tightest(quotas []Quota) (tightest Quota, found bool) {
	tightest = Quota{Limit: Unknown, Remaining: Unknown}
	for _, q := range quotas {
		if q.Remaining != Unknown && (!found || Compare(q, tightest) < 0) {
			tightest, found = q, true
		}
	}
	return tightest, found
}

// A Family names the headers that give a quota together.
type Family struct {
	Limit, Remaining, Reset string

	// PreferredReset is read in place of Reset, if the response has it.
	PreferredReset string

	// Refills says that quota returns steadily, and that the reset is when all of it is back.
	Refills bool
}

// XRateLimit is the family that this library sends.
var XRateLimit = Family{
	Limit: "X-Ratelimit-Limit", Remaining: "X-Ratelimit-Remaining", Reset: "X-Ratelimit-Reset", PreferredReset: "X-Ratelimit-Reset-After",
}

// Generic has the families that count requests and belong to no one vendor.
var Generic = []Family{
	XRateLimit,
	{Limit: "Ratelimit-Limit", Remaining: "Ratelimit-Remaining", Reset: "Ratelimit-Reset"},
	{Limit: "X-Rate-Limit-Limit", Remaining: "X-Rate-Limit-Remaining", Reset: "X-Rate-Limit-Reset"},
}

// Requests has all the families that count requests, in order of preference.
var Requests = slices.Concat(Generic, []Family{
	{Limit: "X-Ratelimit-Limit-Requests", Remaining: "X-Ratelimit-Remaining-Requests", Reset: "X-Ratelimit-Reset-Requests", Refills: true},
	{
		Limit: "Anthropic-Ratelimit-Requests-Limit", Remaining: "Anthropic-Ratelimit-Requests-Remaining",
		Reset: "Anthropic-Ratelimit-Requests-Reset", Refills: true,
	},
})

// Tokens has the families in which the APIs of language models count tokens.
var Tokens = []Family{
	{Remaining: "X-Ratelimit-Remaining-Tokens", Reset: "X-Rate-Limit-Reset-Tokens", PreferredReset: "X-Ratelimit-Reset-Tokens"},
	{Remaining: "Anthropic-Ratelimit-Tokens-Remaining", Reset: "Anthropic-Ratelimit-Tokens-Reset"},
	{Remaining: "Anthropic-Ratelimit-Input-Tokens-Remaining", Reset: "Anthropic-Ratelimit-Input-Tokens-Reset"},
	{Remaining: "Anthropic-Ratelimit-Output-Tokens-Remaining", Reset: "Anthropic-Ratelimit-Output-Tokens-Reset"},
}

// Read returns the quotas that h gives in the families. A server with several limits
// lists them in the same order in each header. Delays are measured from now.
func Read(h http.Header, now time.Time, families ...Family) []Quota {
	var quotas []Quota
	for _, f := range families {
		limits, counts := items(h, f.Limit), items(h, f.Remaining)
		resets, preferred := items(h, f.Reset), items(h, f.PreferredReset)
		policies := byValue(slices.Concat(limits, items(h, PolicyField)))
		for i := range max(len(counts), len(resets), len(preferred)) {
			limit, count := itemAt(limits, i), itemAt(counts, i)
			reset := cmp.Or(itemAt(preferred, i).value, itemAt(resets, i).value)
			window := cmp.Or(count.param("w"), limit.param("w"), policies[limit.value].param("w"))
			q := parseQuota(limit.value, count.value, reset, window, now)
			if used := q.Limit - q.Remaining; f.Refills && used > 0 && q.Reset.After(now) {
				q.Reset = now.Add(q.Reset.Sub(now) / time.Duration(used))
			}
			quotas = append(quotas, q)
		}
	}
	return quotas
}

// ReadIETF reads the RateLimit field. Since draft 8 it has an item for each limit,
// as in `"api";r=5;t=30`. In draft 7 it is `limit=9, remaining=5, reset=30`.
func ReadIETF(h http.Header, now time.Time) []Quota {
	var quotas []Quota
	policies := byValue(items(h, PolicyField))
	draft7 := map[string][]item{}
	for _, state := range items(h, StateField) {
		if state.param("r") == "" {
			key, value, _ := strings.Cut(state.value, "=")
			draft7[key] = append(draft7[key], item{value: value})
			continue
		}
		policy := policies[state.value]
		q := parseQuota(policy.param("q"), state.param("r"), state.param("t"), policy.param("w"), now)
		q.Name, q.Unit = state.value, strings.Trim(policy.param("qu"), `"`)
		quotas = append(quotas, q)
	}
	for i, count := range draft7["remaining"] {
		limit, reset := itemAt(draft7["limit"], i).value, itemAt(draft7["reset"], i).value
		quotas = append(quotas, parseQuota(limit, count.value, reset, policies[limit].param("w"), now))
	}
	return quotas
}

// parseQuota lets the window stand in for a missing reset, since its end is sure to bring more quota.
func parseQuota(limit, remaining, reset, window string, now time.Time) Quota {
	q := Quota{Limit: parseCount(limit), Remaining: parseCount(remaining)}
	q.Reset, q.Form = parseTime(cmp.Or(reset, window), now)
	return q
}

// RetryAt returns the latest time that Retry-After names, or the zero time.
// It prefers the headers in milliseconds, which are more exact.
func RetryAt(h http.Header, now time.Time) time.Time {
	var millis float64
	for _, it := range slices.Concat(items(h, "Retry-After-Ms"), items(h, "X-Ms-Retry-After-Ms")) {
		n, _ := parseNumber(it.value)
		millis = max(millis, n)
	}
	if millis > 0 {
		return now.Add(seconds(millis / 1000))
	}
	var latest time.Time
	for _, it := range items(h, "Retry-After") {
		at, form := parseTime(it.value, now)
		if form == AsUnixTime && at.Before(now) {
			// The standard makes any number a delay, so 999999999 is decades and not a day in 2001.
			at = now.Add(longestDelay)
		}
		if at.After(latest) {
			latest = at
		}
	}
	return latest
}
