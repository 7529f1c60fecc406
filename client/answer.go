package client

import (
	"net/http"
	"slices"
	"time"
)

// An answer is what one response says about the quota. The zero value says
// nothing, as when the request failed or a cache answered it.
type answer struct {
	refused    bool
	retryAfter time.Duration // It is zero unless the request is to be retried.
	count      *count
	unlimited  bool // The server itself answered, and mentioned no limit.
}

// readAnswer reads resp. The statuses are those of Transport.RetryStatuses.
func readAnswer(resp *http.Response, statuses []int) answer {
	h, now := resp.Header, serverTime(resp.Header)
	listed := slices.Contains(statuses, resp.StatusCode)
	a := answer{refused: listed || resp.StatusCode == http.StatusTooManyRequests}
	if !fromCache(h) {
		a.count = readCount(h, now)
		a.unlimited = a.count == nil
	}
	if listed || a.refused && retriedUnlisted(h, now) {
		a.retryAfter, _ = RetryAfter(resp)
	}
	return a
}

// retriedUnlisted reports whether a 429 is retried without being in Transport.RetryStatuses.
// One that has only the reset of a count of requests is not.
func retriedUnlisted(h http.Header, now time.Time) bool {
	_, hasRetryAfter := readRetryAfter(h, now)
	empty, others := readTokenResets(h, now)
	return hasRetryAfter || empty > 0 || len(others) > 0
}

// fromCache reports whether the headers describe some earlier request. Shared
// caches set Age, and Go's caching transports set X-From-Cache.
func fromCache(h http.Header) bool {
	age, _ := parseNumber(h.Get("Age"))
	return age > 0 || h.Get("X-From-Cache") == "1"
}
