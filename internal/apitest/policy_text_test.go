package apitest

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

var policySpellings = map[string][]string{
	"200/d; 50/h": {
		"200 per day;50 per hour", "200/d,50/h", "200/day | 50/hour", "200 per day AND 50 per hour", "200/d, and 50/h",
		"200/d\r\n\r\n50/h\r\n", "\n 200/d;\n 50/h;\n", "200-D,50-H", "200/d\u00a0;\u00a050/h",
	},
	"100/d; 500/7d":          {"100/day, 500/7days", "100/day,500/week"},
	"10/s burst 20":          {"10/s, burst 20", "10/s\nburst 20", "10/s burst 20;"},
	"10/s burst 20; 500/h":   {"10/s, burst 20, 500/h", "10/s burst 20;500/h", "10/s,\u00a0Burst=20\n500/h"},
	"1/2s; 1000/d aligned":   {"0.5/s, 1000/day, aligned"},
	"20/90m":                 {"20 per 1 hour\n30 minutes"},
	"10/m; 10/m fixed; 0/7d": {"10/m,10/m fixed,0/w"},
	"unlimited":              {" Unlimited\n", "UNLIMITED;"},
}

func TestParsePolicy(t *testing.T) {
	for want, texts := range policySpellings {
		for _, text := range append(texts, want) {
			p, err := ratelimit.ParsePolicy(text)
			require.NoError(t, err)
			assert.Equal(t, want, p.String(), text)
		}
	}
}

func TestParsedPolicyEqualsTheOneInCode(t *testing.T) {
	for text, want := range map[string]ratelimit.Policy{
		"200 per day;50 per hour": ratelimit.Allow(ratelimit.PerDay(200), ratelimit.PerHour(50)),
		"unlimited":               ratelimit.Unlimited(),
	} {
		p, err := ratelimit.ParsePolicy(text)
		require.NoError(t, err)
		assert.Equal(t, want, p)
	}
}

func TestParseLimitSaysThatItTakesOne(t *testing.T) {
	for _, text := range []string{"200 per day;50 per hour", "100/day, 500/7days", "100/day,500/week", "5/s; 50/month", "unlimited"} {
		_, err := ratelimit.ParseLimit(text)
		require.ErrorContains(t, err, "takes one limit", text)
		assert.ErrorContains(t, err, "use ParsePolicy", text)
	}
}

func TestParsePolicyNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     `want limits, as in "5/s; 1000/d", or "unlimited"`,
		";":                                    "want a whole number",
		"5/s;; 100/m":                          `limit "; 100/m"`,
		"5/s; ten/m":                           `limit "ten/m": want a whole number`,
		"5/s, 1,000/h":                         `limit "1,000/h": the count "1,000" is ambiguous`,
		"5/s,1,000/h":                          `limit "1,000/h": the count "1,000" is ambiguous`,
		"5/s; 50/year":                         `"year" is ambiguous`,
		"5/s; unlimited":                       "must stand alone",
		"100/m; 200/60s":                       "100/m and 200/m have the same window",
		"10/m/ip,5/5m/key":                     `limit "10/m/ip": a limit does not say who is counted`,
		"5/s; 300/d in America/Port-au-Prance": `limit "300/d in America/Port-au-Prance": unknown time zone`,
		"1/s,1/2s,1/3s,1/4s,1/5s,1/6s,1/7s,1/8s,1/9s": "9 limits, and the most is 8",
		"5/s; " + strings.Repeat("0", 200) + "1/m":    "at most 200 bytes",
	} {
		p, err := ratelimit.ParsePolicy(text)
		require.ErrorContains(t, err, want, text)
		assert.ErrorContains(t, err, fmt.Sprintf("policy %q", text))
		assert.Zero(t, p)
	}
}

func TestParsePolicyShowsWhatToWrite(t *testing.T) {
	for text, want := range hints {
		_, err := ratelimit.ParsePolicy(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestParsePolicyRefusesLongTextUnread(t *testing.T) {
	_, err := ratelimit.ParsePolicy(strings.Repeat("1/s;", 1<<20))
	require.ErrorContains(t, err, "longer than 2000 bytes")
	assert.Less(t, len(err.Error()), 200)
}

func TestPolicyInJSON(t *testing.T) {
	var plans map[string]ratelimit.Policy
	require.NoError(t, json.Unmarshal([]byte(`{"free": "5 per second, 1000-D", "staff": "unlimited", "a": "", "b": null}`), &plans))
	assert.Equal(t, map[string]ratelimit.Policy{
		"free": ratelimit.Allow(ratelimit.PerSecond(5), ratelimit.PerDay(1000)), "staff": ratelimit.Unlimited(), "a": {}, "b": {},
	}, plans)

	text, err := json.Marshal(plans)
	require.NoError(t, err)
	assert.JSONEq(t, `{"free": "5/s; 1000/d", "staff": "unlimited", "a": "", "b": ""}`, string(text))
}

func withPenalties(limit ratelimit.Limit) ratelimit.Policy {
	return ratelimit.Allow(limit).Penalize(time.Minute,
		ratelimit.Penalty{Strikes: 3, Duration: 10 * time.Minute, Share: 0.07},
		ratelimit.Penalty{Strikes: 5, Duration: ratelimit.Forever})
}

func TestPolicyInAFlagKeepsItsPenalties(t *testing.T) {
	var p ratelimit.Policy
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	standard := withPenalties(ratelimit.PerMinute(5))
	flags.TextVar(&p, "policy", standard, "")

	for text, want := range map[string]string{"unlimited": "cannot have penalties", "": "want limits", "5": "want a whole number"} {
		require.ErrorContains(t, flags.Parse([]string{"-policy", text}), want)
		assert.Equal(t, standard, p, "unchanged after an error")
	}
	require.NoError(t, flags.Parse([]string{"-policy", "100/h"}))
	assert.Equal(t, withPenalties(ratelimit.PerHour(100)), p)
	assert.Equal(t, withPenalties(ratelimit.PerMinute(5)), standard, "a copy of the old policy is unchanged")
}

func TestPenaltiesArePrintedButNotSaved(t *testing.T) {
	p := withPenalties(ratelimit.PerMinute(5))
	assert.Equal(t, "5/m (penalties, in periods of 1m: strike 3 leaves 7% for 10m, strike 5 bans for ever)", p.String())

	text, err := json.Marshal(p)
	require.NoError(t, err)
	assert.ErrorContains(t, json.Unmarshal(text, new(ratelimit.Policy)), "text cannot hold penalties")
}

func TestInvalidPolicyNeverReadsBackAsAValidOne(t *testing.T) {
	for _, p := range []ratelimit.Policy{
		ratelimit.Allow(),
		ratelimit.Allow(make([]ratelimit.Limit, 9)...),
		ratelimit.Allow(ratelimit.PerMinute(-1)),
		ratelimit.Allow(ratelimit.PerMinute(1)).Penalize(time.Minute),
		ratelimit.Unlimited().Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour}),
	} {
		assert.Contains(t, p.String(), "invalid policy: ")
		text, err := p.MarshalText()
		require.NoError(t, err)
		assert.Error(t, new(ratelimit.Policy).UnmarshalText(text))
	}
}

func FuzzParsePolicy(f *testing.F) {
	for _, texts := range policySpellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for text := range hints {
		f.Add(text)
	}
	for _, filler := range []string{",", " ", "1,", "1/s;", "a, burst"} {
		f.Add(strings.Repeat(filler, 2000/len(filler)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		start := time.Now()
		p, err := ratelimit.ParsePolicy(text)
		require.Less(t, time.Since(start), 2*time.Second)

		if l, limitErr := ratelimit.ParseLimit(text); limitErr == nil {
			require.Equal(t, ratelimit.Allow(l), p, "one limit means the same as a policy")
		}
		if err != nil {
			return
		}
		saved, err := p.MarshalText()
		require.NoError(t, err)
		again, err := ratelimit.ParsePolicy(string(saved))
		require.NoError(t, err)
		assert.Equal(t, p, again)
	})
}
