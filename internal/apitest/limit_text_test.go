package apitest

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

var spellings = map[string][]string{
	"100/m":          {"100/m", "100/min", " 100 / MIN\t", "100 Per Minute", "100/1m0s", "100/60s", "100r/m", "100 requests per minute", "100\u00a0/\u00a0M", "100/m sliding"},
	"5/s":            {"5 per second", "5persec", "5/1000ms", "05/s"},
	"1000/d":         {"1000/24h", "1000 per 1 day"},
	"20/90m":         {"20/1h30m", "20/1.5h", "20 per 1 hour 30 minutes"},
	"1/250ms":        {"1/0.25s", "1/0.250s"},
	"0/7d":           {"0/week"},
	"10/s burst 50":  {"10/s burst 50", "10r/s burst=50", "10/S, Burst:50"},
	"3/h fixed":      {"3/hour FIXED"},
	"1000/d aligned": {"1000/day aligned"},
}

func TestParseLimit(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range texts {
			l, err := ratelimit.ParseLimit(text)
			require.NoError(t, err)
			assert.Equal(t, want, l.String(), text)
		}
	}
}

func TestParseLimitReadsOtherNotations(t *testing.T) {
	for text, want := range map[string]string{
		// ulule/limiter
		"1000-H": "1000/h", "5-S": "5/s", "10-M": "10/m", "2000-d": "2000/d", "1000-H fixed": "1000/h fixed",
		// Celery
		"0.5/s": "1/2s", ".5/s": "1/2s", "0.500/s": "1/2s", "0.01/s": "1/100s", "0.5/m": "1/2m", "10.0/m": "10/m",
		"1.5/s": "3/2s", "0.3/h": "3/10h", "2.25/s": "9/4s", "0.5/s burst 1": "1/2s burst 1", "0.333/s burst 1": "333/1000s burst 1",
		// Flask-Limiter, Django REST framework and django-ratelimit
		"500/7days": "500/7d", "10 per 2 hours": "10/2h", "60/min": "60/m", "1000/day": "1000/d", "100/300s": "100/5m",
		// The word "burst" has one meaning, even where the text looks like nginx's.
		"10r/s burst=20": "10/s burst 20", "10/s, burst 20": "10/s burst 20",
	} {
		l, err := ratelimit.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, want, l.String(), text)
	}
}

func TestParseLimitRefusesDoubtfulFractions(t *testing.T) {
	for text, want := range map[string]string{
		"1.500/s": "ambiguous", "1000.000/s": "ambiguous", "1.2.3/s": "ambiguous", "5./s": "ambiguous",
		"0.0/s":   `write 0 to refuse everything, or the policy "unlimited"`,
		"0.333/s": `whole only as "333/1000s", which admits 333 at once`,
		"-0.5/s":  "negative", "0.5/0s": "zero", "0.0001/d": "above ten years", "0.000000001/3650d": "above ten years",
		"0.00000000000000000000001/s": "too many digits",
	} {
		_, err := ratelimit.ParseLimit(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestParseLimitNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"": "want a whole number", "100": "want a whole number", "ten/m": "want a whole number", "1e3/m": "want a whole number", "10k/m": "want a whole number",
		"100/": "window is missing", "100/60": `window "60" is not a unit`, "100/m, 5000/d": "takes one limit", "100/-1s": "not a unit", "1/s burst": "not a unit",
		"1,000/h": `"1,000" is ambiguous`, "1.000/h": "ambiguous", "1 000/h": "ambiguous",
		"100/year": `"year" is ambiguous`, "1/1.000s": "ambiguous", "1/1s1m": "ambiguous", "1/1,5h": "not a unit",
		"100/fortnight": `unknown unit "fortnight"`, "-1/m": "negative", "1/0s": "zero", "1/0.5ms": "whole milliseconds",
		"1/s burst 0": "burst is below 1", "99999999999999999999/s": "out of range", "1/99999999999999999999d": "above ten years",
	} {
		_, err := ratelimit.ParseLimit(text)
		require.ErrorContains(t, err, want, text)
		assert.ErrorContains(t, err, `limit "`+text+`"`)
	}
	_, err := ratelimit.ParseLimit(strings.Repeat("1", 1<<20))
	assert.ErrorContains(t, err, "longer than 200 bytes")
}

func TestLimitInFlagsAndJSON(t *testing.T) {
	var l ratelimit.Limit
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.TextVar(&l, "limit", ratelimit.PerHour(1), "")
	require.NoError(t, flags.Parse([]string{"-limit", "5 per second"}))
	assert.Equal(t, ratelimit.PerSecond(5), l)

	require.Error(t, json.Unmarshal([]byte(`"5"`), &l))
	text, err := json.Marshal(l)
	require.NoError(t, err)
	assert.JSONEq(t, `"5/s"`, string(text))
}

func FuzzParseLimit(f *testing.F) {
	for _, texts := range spellings {
		f.Add(texts[len(texts)-1])
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := ratelimit.ParseLimit(text)
		if err != nil {
			return
		}
		again, err := ratelimit.ParseLimit(l.String())
		require.NoError(t, err)
		assert.Equal(t, l, again)
		assert.NotPanics(t, func() { ratelimit.Throttle(ratelimit.ByIP(), l) })
	})
}
