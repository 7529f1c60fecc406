package rateheader

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var now = time.Unix(1_800_000_000, 0) // 2027-01-15 08:00:00 UTC

func TestFormsOfATime(t *testing.T) {
	for text, want := range map[string]struct {
		seconds float64
		form    TimeForm
	}{
		"90":                            {90, AsDelay},
		"+.5":                           {0.5, AsDelay},
		"1m30s":                         {90, AsDelay},
		"1800000089.5":                  {89.5, AsUnixTime},
		"1800000089250":                 {89.25, AsUnixTime},
		"1799999990":                    {-10, AsUnixTime},
		"Fri, 15 Jan 2027 08:01:30 GMT": {90, AsDate},
		"2027-01-15T09:01:29.5+01:00":   {89.5, AsDate},
	} {
		at, form := parseTime(text, now)
		assert.InDelta(t, want.seconds, at.Sub(now).Seconds(), 1e-9, text)
		assert.Equal(t, want.form, form, text)
	}
}

func TestUnreadableValues(t *testing.T) {
	for _, text := range []string{"", ".", "1.2.3", "soon", "-5", "-5s", "NaN", "Inf", "0x1p4", "1_0", "1e999"} {
		at, _ := parseTime(text, now)
		assert.Zero(t, at, text)
		assert.EqualValues(t, Unknown, parseCount(text), text)
	}
}

func TestALargeRetryAfter(t *testing.T) {
	for text, want := range map[string]time.Duration{"1800000030": 30 * time.Second, "999999999": longestDelay} {
		assert.Equal(t, want, RetryAt(http.Header{"Retry-After": {text}}, now).Sub(now), text)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range []string{"0;w=30", `"a,;\"";r=2;t=1e300`, "remaining=1e30, reset=2562047h", `;;,"`, "-1"} {
		f.Add(text, text)
	}
	f.Fuzz(func(t *testing.T, state, other string) {
		h := http.Header{StateField: {state}, PolicyField: {other}}
		for _, family := range Requests {
			h[family.Remaining], h[family.Limit], h[family.Reset] = []string{state}, []string{other}, []string{other}
		}
		q, found := Tightest(append(Read(h, now, Requests...), ReadIETF(h, now)...))
		assert.Equal(t, found, q.Remaining >= 0)
		assert.LessOrEqual(t, max(q.Limit, q.Remaining), int64(largestNumber))
	})
}
