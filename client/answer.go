package client

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An answer is what one response says about the quota. The zero value says
// nothing, as when the request failed or a cache answered it.
type answer struct {
	refused    bool
	retryAfter time.Duration // It is zero unless a refusal names a wait, which holds for all requests.
	retry      bool          // The refused request may be sent again after that wait.
	count      *count
	unlimited  bool // The server itself answered, and mentioned no limit.
}

// readAnswer reads resp. The statuses are those of Transport.RetryStatuses.
func readAnswer(resp *http.Response, statuses []int) answer {
	h, now := resp.Header, serverTime(resp.Header)
	a := answer{refused: resp.StatusCode == http.StatusTooManyRequests || slices.Contains(statuses, resp.StatusCode)}
	if !fromCache(h) {
		a.count = readCount(h, now)
		a.unlimited = a.count == nil
	}
	if a.refused {
		a.retryAfter, _ = RetryAfter(resp)
	}
	a.retry = a.retryAfter > 0 && !forbidsRetry(h)
	return a
}

// forbidsRetry reports whether the server says not to send this request again.
// The SDKs of OpenAI, Anthropic and Stripe obey these headers whatever the status.
func forbidsRetry(h http.Header) bool {
	values := slices.Concat(h["X-Should-Retry"], h["Stripe-Should-Retry"])
	return strings.Contains(strings.ToLower(strings.Join(values, ",")), "false")
}

// fromCache reports whether the headers describe some earlier request. Shared
// caches set Age, and Go's caching transports set X-From-Cache.
func fromCache(h http.Header) bool {
	age, _ := strconv.ParseUint(h.Get("Age"), 10, 64)
	return age > 0 || h.Get("X-From-Cache") == "1"
}
