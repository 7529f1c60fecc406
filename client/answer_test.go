package client_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// saying gives its first answer with the header lines in text, and then 200.
func saying(status int, text string) *server {
	first := answering(status)
	return &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for line := range strings.SplitSeq(text, "\n") {
			if name, value, _ := strings.Cut(line, ": "); name == "Date" {
				w.Header().Set(name, value)
			} else {
				w.Header().Add(name, value)
			}
		}
		text = ""
		first.ServeHTTP(w, r)
	})}
}

// These servers' clocks are years from the test's, which starts in 2000.
const (
	ahead  = "Date: Wed, 01 Jan 2031 00:00:00 GMT\n" // This is Unix time 1924992000.
	behind = "Date: Mon, 01 Jan 1990 00:00:00 GMT\n"
)

func TestRetryAfterForms(t *testing.T) {
	for headers, seconds := range map[string]float64{
		"Retry-After: 2.0":  2,
		"Retry-After: 0.25": 0.25,
		"Retry-After: 1m0s": 60,
		"Retry-After: 2\nRetry-After: 5\nRetry-After: soon":      5,
		"retry-after-ms: 1500":                                   1.5,
		"x-ms-retry-after-ms: 120.5":                             0.12,
		"retry-after-ms: 300\nRetry-After: 1":                    0.3,
		"retry-after-ms: NaN\nRetry-After: 3":                    3,
		"retry-after-ms: 0\nRetry-After: 3":                      3,
		ahead + "Retry-After: 2031-01-01T00:00:04Z":              4,
		ahead + "Retry-After: Sat, 01 Jan 2000 00:00:30 GMT":     1,
		behind + "Retry-After: Mon, 01 Jan 1990 00:00:09 GMT":    9,
		"Date: none\nRetry-After: Sat, 01 Jan 2000 00:00:05 GMT": 4.66,
		"Retry-After: 2\nRateLimit: \"api\";r=0;t=50":            2,
	} {
		bubble(t, headers, func(t *testing.T, elapsed func() float64) {
			assert.Equal(t, 200, get(t, &client.Transport{Base: saying(429, headers)}))
			assert.InDelta(t, seconds, elapsed(), 0.03)
		})
	}
}

func TestUnusableValuesCauseNoWait(t *testing.T) {
	for _, value := range []string{
		"", "NaN", "Inf", "-Inf", "-1", "-0.5", "-2s", "0x10", "1_0", "1e400", "9223372036854775808", strings.Repeat("9", 400),
		"2562047h", "Fri, 31 Dec 9999 23:59:59 GMT",
	} {
		for _, name := range []string{"Retry-After: ", "retry-after-ms: ", "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: ", "RateLimit: a;r=0;t="} {
			bubble(t, name+value, func(t *testing.T, elapsed func() float64) {
				rt := &client.Transport{Base: saying(429, name+value)}
				assert.Equal(t, []int{429, 200}, []int{get(t, rt), get(t, rt)})
				assert.Less(t, elapsed(), 0.03)
			})
		}
	}
}

func TestCountForms(t *testing.T) {
	const empty = "X-RateLimit-Remaining: 0\n"
	for name, c := range map[string]struct {
		headers string
		seconds float64
	}{
		"GitHub":            {ahead + empty + "X-RateLimit-Limit: 5000\nX-RateLimit-Reset: 1924992030", 30},
		"Discord":           {ahead + empty + "X-RateLimit-Reset: 1924992003.173\nX-RateLimit-Reset-After: 2.5", 2.5},
		"Unix fraction":     {ahead + empty + "X-RateLimit-Reset: 1924992003.25", 3.25},
		"Unix milliseconds": {ahead + empty + "X-RateLimit-Reset: 1924992003500", 3.5},
		"RFC 3339":          {ahead + empty + "X-RateLimit-Reset: 2031-01-01T01:00:07+01:00", 7},
		"HTTP date":         {behind + empty + "X-RateLimit-Reset: Mon, 01 Jan 1990 00:00:08 GMT", 8},
		"past reset":        {ahead + empty + "X-RateLimit-Reset: 1924991000", 0},
		"decimal count":     {"X-RateLimit-Remaining: 0.0\nX-RateLimit-Reset: 4", 4},
		"huge count":        {"X-RateLimit-Remaining: 1e400\nX-RateLimit-Reset: 4", 0},
		"third hyphen":      {ahead + "X-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 1924992012", 12},
		"a proxy's and own": {"X-RateLimit-Remaining: 9\nX-RateLimit-Reset: 50\n" + empty + "X-RateLimit-Reset: 3", 3},
		"IETF draft 6":      {"RateLimit-Limit: 10, 10;w=60\nRateLimit-Remaining: 0\nRateLimit-Reset: 6", 6},
		"IETF draft 7":      {"RateLimit: limit=10, remaining=0, reset=7", 7},
		"IETF on two lines": {"RateLimit: \"a\";r=4;t=50\nRateLimit: \"b\"; r=0; t=8", 8},
		"OpenAI":            {"x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 6m0s", 6},
		"Azure, not known":  {"x-ratelimit-remaining-requests: -1\nx-ratelimit-reset-requests: 9", 0},
		"Anthropic": {
			ahead + "anthropic-ratelimit-requests-limit: 50\nanthropic-ratelimit-requests-remaining: 0\n" +
				"anthropic-ratelimit-requests-reset: 2031-01-01T00:01:00Z", 1.2,
		},
		"cached":            {empty + "X-RateLimit-Reset: 30\nAge: 3600", 0},
		"cached, IETF":      {"RateLimit: \"a\";r=0;t=30\nAge: 1", 0},
		"cached in-process": {empty + "X-RateLimit-Reset: 30\nX-From-Cache: 1", 0},
		"a cache's miss":    {empty + "X-RateLimit-Reset: 30\nAge: 0", 30},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: saying(200, c.headers)}
			assert.Equal(t, []int{200, 200}, []int{get(t, rt), get(t, rt)})
			assert.InDelta(t, c.seconds, elapsed(), 0.03)
		})
	}
}

func TestRetryStatuses(t *testing.T) {
	const empty = "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 4"
	for _, c := range []struct {
		status  int
		headers string
		listed  []int
		want    int
		seconds float64
	}{
		{503, "Retry-After: 2", []int{503}, 200, 2},
		{403, "Retry-After: 2", []int{403}, 200, 2},
		{429, "Retry-After: 2", []int{403}, 200, 2},
		{403, "Retry-After: 2", []int{503}, 403, 0},
		{403, empty, []int{403}, 200, 4},
		{429, empty, []int{429}, 200, 4},
		{429, empty, nil, 200, 4},
		{429, "RateLimit-Remaining: 0;w=3", nil, 200, 3},
		{503, empty, []int{503}, 503, 0},
		{403, "X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 4", []int{403}, 403, 0},
		{429, "Stripe-Rate-Limited-Reason: global-rate", []int{429}, 429, 0},
	} {
		bubble(t, strconv.Itoa(c.status)+" "+c.headers, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: saying(c.status, c.headers), RetryStatuses: c.listed, MaxWait: 5 * time.Second}
			assert.Equal(t, c.want, get(t, rt))
			assert.InDelta(t, c.seconds, elapsed(), 0.03)
		})
	}
}

func TestListsAndWindows(t *testing.T) {
	for headers, seconds := range map[string]float64{
		"RateLimit-Limit: 100;w=30\nRateLimit-Remaining: 0;w=30":                                                                 30,
		"RateLimit-Limit: 100;w=30\nRateLimit-Remaining: 76;w=30":                                                                0,
		"X-RateLimit-Remaining: 0; w=30":                                                                                         30,
		"RateLimit-Remaining: 0;w=30\nRateLimit-Reset: 4":                                                                        4,
		"RateLimit-Remaining: 0;w=-30":                                                                                           0,
		"RateLimit-Remaining: 5;w=50, 0;w=30, 0;w=1":                                                                             30,
		"RateLimit-Limit: 100;w=30\nRateLimit-Remaining: 0":                                                                      30,
		"RateLimit-Limit: 100, 10;w=1, 100;w=30\nRateLimit-Remaining: 0":                                                         30,
		"RateLimit-Limit: 100\nRateLimit-Remaining: 0\nRateLimit-Policy: 100;w=30":                                               30,
		"RateLimit: limit=100, remaining=0\nRateLimit-Policy: 10;w=1, 100;w=30":                                                  30,
		"RateLimit: remaining=0, reset=8\nRateLimit: remaining=4, reset=50":                                                      8,
		"RateLimit: \"a\";r=0\nRateLimit-Policy: \"a\";q=9;w=30, \"b\";q=99;w=50":                                                30,
		"X-RateLimit-Remaining: 9, 0\nX-RateLimit-Reset: 50, 3":                                                                  3,
		"X-RateLimit-Limit-Requests: 10;w=60\nX-RateLimit-Remaining-Requests: 0;w=60":                                            6,
		behind + "X-RateLimit-Remaining: 9, 0\nX-RateLimit-Reset: Mon, 01 Jan 1990 00:00:50 GMT, Monday, 01-Jan-90 00:00:08 GMT": 8,
	} {
		bubble(t, headers, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: saying(200, headers)}
			assert.Equal(t, []int{200, 200}, []int{get(t, rt), get(t, rt)})
			assert.InDelta(t, seconds, elapsed(), 0.03)
		})
	}
}

func TestListsAndWindowsInARefusal(t *testing.T) {
	for headers, want := range map[string]time.Duration{
		"RateLimit-Remaining: 0;w=30":          30 * time.Second,
		"Retry-After: 2, 5":                    5 * time.Second,
		"Retry-After-Ms: 20, 50":               50 * time.Millisecond,
		"x-ratelimit-remaining-tokens: 0;w=30": 30 * time.Second,
		"x-ratelimit-remaining-tokens: 7, 0\nx-ratelimit-reset-tokens: 1s, 9s": 9 * time.Second,
	} {
		bubble(t, headers, func(t *testing.T, _ func() float64) {
			rule := vendorRule(ratelimit.Config{}, ratelimit.PerSecond(10))
			assert.Equal(t, 429, get(t, &client.Paced{Rule: rule, Base: saying(429, headers)}))
			assert.Equal(t, want, pausedFor(t, rule))
		})
	}
}
