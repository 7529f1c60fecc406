package apitest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

var hints = map[string]string{
	// nginx
	"10r/s burst=20 nodelay":  `nginx with burst=20 admits 21; write "10/s burst 21"`,
	"10r/s burst=20 nodelay;": `write "10/s burst 21"`,
	"10/s burst 20 nodelay":   `write "10/s burst 21"`,
	"5r/s burst=12 delay=8":   `delays some that pass at once here; write "5/s burst 13"`,
	"rate=30r/m":              `write "30/m burst 1"`,
	"limit_req_zone $binary_remote_addr zone=one:10m rate=1r/s;": `write "1/s burst 1"`,
	"limit_req zone=one burst=5 nodelay;":                        `write the zone's rate and that number, as in "10/s burst 6"`,

	// Laravel
	"60,1":               `if this is Laravel's count and minutes, write "60/m fixed"`,
	"60, 1":              `write "60/m fixed"`,
	"throttle:5,10":      `write "5/10m fixed"`,
	"throttle:60":        `write "60/m fixed"`,
	"throttle:3,0.5,otp": `write "3/30s fixed"`,
	"throttle:10|60,1":   `"10/m fixed" for guests, and for users "60/m fixed"`,

	// Django
	"5/15m/key":               `give the rule a key source for "key", and write "5/15m"`,
	"10/m/IP":                 `write "10/m"`,
	"100 per minute per user": `key source for "user", and write "100/m"`,
	"100/300":                 `if it is in seconds, write "100/5m"`,

	// Numbers
	"1,000/h":          `write "1000/h" for thousands, or "1/h" for decimals`,
	"1.000/s":          `write "1000/s" for thousands, or "1/s" for decimals`,
	"1.500 per hour":   `write "1500/h" for thousands, or "3/2h" for decimals`,
	"1,000,000/d":      `write "1000000/d" for thousands`,
	"10 000/d":         `write "10000/d" for thousands`,
	"1_000-H":          `write "1000/h" for thousands`,
	"0,5/s":            `write "1/2s" for decimals`,
	"10k/m":            `write "10000/m"`,
	"10/s burst 1,000": `for thousands, write "10/s burst 1000"`,

	// Words and punctuation
	"100 rps":                `write "100/s"`,
	"60RPM":                  `write "60/m"`,
	"100 a minute":           `write "100/m"`,
	"5 attempts in 15 min":   `write "5/15m"`,
	"1000 calls/day":         `write "1000/d"`,
	"100-minute":             `write "100/m"`,
	`"100/m"`:                `punctuation around the limit; write "100/m"`,
	"10/s; burst 20":         `write "10/s burst 20"`,
	"10/s burst 20 fixed":    "only one of",
	"10/s 100/m":             `a policy has ";" between them`,
	"10/s burst 20,500/hour": `a policy has ";" between them`,
	"None":                   `write the policy "unlimited"`,
	"0":                      `to refuse everything, write "0/s"`,

	// A hint that would lead to another error, or lose part of the text, is not given.
	"50/year":      `"year" is ambiguous, as its length varies; write days, as in "30d"`,
	"10 MB/s":      "want a whole number and a window",
	"5 concurrent": `write "5 in flight"`,
}

func TestErrorsShowWhatToWrite(t *testing.T) {
	for text, want := range hints {
		_, err := ratelimit.ParseLimit(text)
		assert.ErrorContains(t, err, want, text)
	}
}
