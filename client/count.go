package client

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/rateheader"
)

// A count is what a response says is left of one limit.
type count struct {
	name             string
	limit, remaining int64
	reset            time.Duration // This is the time until more quota is there.
	form             rateheader.TimeForm
}

// readCount returns the tightest count in h, or nil. A server that sends several
// families says the same in each, so only the first is read.
func readCount(h http.Header, now time.Time) *count {
	q, found := rateheader.Tightest(rateheader.ReadIETF(h, now))
	for _, family := range rateheader.Requests {
		if !found {
			q, found = rateheader.Tightest(rateheader.Read(h, now, family))
		}
	}
	if !found {
		return nil
	}
	if q.Form == rateheader.AsUnixTime {
		now = now.Truncate(time.Second) // A window expects the rounding of Date, even if there was none.
	}
	return &count{name: q.Name, limit: q.Limit, remaining: q.Remaining, reset: until(q.Reset, now), form: q.Form}
}

// until returns the time from now to t, or zero if t has passed. It is at most
// ten years, so that no sum of waits overflows.
func until(t, now time.Time) time.Duration {
	return min(max(t.Sub(now), 0), 10*365*24*time.Hour)
}
