package client

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rateheader"
)

// RetryAfter returns how long resp tells its caller to wait, and false if it names no wait.
//
// It reads Retry-After in any of its forms. A 4xx without one names the reset of
// the quota that has run out, be that of requests or of tokens. Dates are measured
// from the response's Date, and a Retry-After of zero or in the past is a second.
//
// Whether the status is a refusal is for the caller to say: a 202 may have a
// Retry-After too. The wait is as long as the server likes, so cap it before you use it.
func RetryAfter(resp *http.Response) (wait time.Duration, ok bool) {
	if resp == nil {
		return 0, false
	}
	h, now := resp.Header, serverTime(resp.Header)
	if at := rateheader.RetryAt(h, now); !at.IsZero() {
		// A wait of zero is most often a fraction of a second that was rounded down.
		return cmp.Or(until(at, now), time.Second), true
	}
	// A 5xx may come from a handler that ran on the last of the quota, so there
	// an empty quota is no sign that the request was turned away.
	if resp.StatusCode < http.StatusBadRequest || resp.StatusCode >= http.StatusInternalServerError || fromCache(h) {
		return 0, false
	}

	wait, others := readTokenResets(h, now)
	if c := readCount(h, now); c != nil && c.remaining == 0 {
		wait = max(wait, c.reset)
	}
	// A request is also refused if it needs more tokens than are left. Nothing says which
	// quota was short, so the first reset is tried, and the next refusal names the next.
	// If the server forbids a retry, no reset would help, and other requests need not wait for one.
	if wait == 0 && resp.StatusCode == http.StatusTooManyRequests && len(others) > 0 && !forbidsRetry(h) {
		wait = slices.Min(others)
	}
	return wait, wait > 0
}

// serverTime returns the response's Date. Times are measured from that, in case the clocks differ.
func serverTime(h http.Header) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

// readTokenResets returns the last reset of the token quotas that are empty, or zero,
// and the resets of the others. It leaves out those that have passed.
func readTokenResets(h http.Header, now time.Time) (empty time.Duration, others []time.Duration) {
	for _, q := range rateheader.Read(h, now, rateheader.Tokens...) {
		reset := until(q.Reset, now)
		if q.Remaining == 0 {
			empty = max(empty, reset)
		} else if reset > 0 {
			others = append(others, reset)
		}
	}
	return empty, others
}
