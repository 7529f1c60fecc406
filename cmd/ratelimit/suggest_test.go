package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

const scraper, guesser = "203.0.113.1", "203.0.113.2"

// siteHits returns a day of a site with 300 visitors, a scraper, and someone who guesses passwords.
func siteHits(seed uint64) (hits []hit) {
	r := rand.New(rand.NewPCG(seed, 0))
	visit := func(client string, at, pause time.Duration, n, status, durationMS int, request func() string) {
		for range n {
			at += time.Duration(r.Int64N(int64(2 * pause)))
			hits = append(hits, hit{logStart.Add(at).Truncate(time.Millisecond), client, request(), status, "-", durationMS})
		}
	}
	always := func(request string) func() string { return func() string { return request } }
	page := func() string {
		return fmt.Sprintf("GET /%s/%d", []string{"items", "users", "tags"}[r.IntN(3)], r.IntN(1e5))
	}
	for i := range 300 {
		client, at := fmt.Sprintf("198.51.%d.%d", i/200, i%200), time.Duration(r.Int64N(int64(24*time.Hour)))
		visit(client, at, time.Second, 1, 200, 80, always("POST /login"))
		visit(client, at, 3*time.Second, 1+r.IntN(1+r.IntN(25)), 200, 20, page)
		if i%10 == 0 {
			visit(client, at, time.Minute, 2, 200, 3000, always("GET /export"))
			visit(client, at, time.Second/20, 150, 200, 1, func() string { return fmt.Sprintf("GET /static/%d.png", r.IntN(500)) })
		}
	}
	visit(scraper, 5*time.Hour, time.Second/10, 1000, 200, 20, page)
	visit(guesser, 9*time.Hour, time.Second, 200, 401, 80, always("POST /login"))
	return hits
}

func TestSuggestNamesOutliersAndRoutes(t *testing.T) {
	hits := siteHits(1)
	for i := range 20 { // Scanners post to a route that the server forbids.
		hits = append(hits, hit{logStart, fmt.Sprintf("192.0.2.%d", i), "POST /", 403, "-", 1})
	}
	s := runJSON[suggest.Suggestion](t, "suggest", logFile(t, logText(hits, hit.precise)), "--format", preciseFormat)
	kinds := map[string]suggest.Kind{}
	for _, r := range s.Routes {
		kinds[r.Pattern] = r.Kind
	}
	assert.Equal(t, map[string]suggest.Kind{"POST /login": suggest.Login, "GET /export": suggest.Slow, "/static/": suggest.Busy}, kinds)
	require.Len(t, s.Outliers, 2)
	assert.ElementsMatch(t, []string{scraper, guesser}, []string{s.Outliers[0].Caller, s.Outliers[1].Caller})
	assert.Greater(t, refusalsOf(s.Candidates[0])[scraper], 800)
	assert.Greater(t, refusalsOf(s.Candidates[0])[guesser], 150)
	assert.Contains(t, fmt.Sprint(s.Advice), "send much of the traffic")
}

func TestSuggestGivesPercentilesOfPeaks(t *testing.T) {
	var hits []hit
	for caller := 1; caller <= 100; caller++ { // Each sends its number of requests within a minute, and again two hours later.
		for i := range 2 * caller {
			hits = append(hits, get(fmt.Sprintf("198.51.100.%d", caller), time.Duration(i%2)*2*time.Hour+time.Duration(30+i/2%50)*time.Second))
		}
	}
	got := map[string][]int{}
	for _, p := range runJSON[suggest.Suggestion](t, "suggest", logFile(t, logText(hits, hit.combined))).Peaks {
		got[p.Per] = []int{p.P50, p.P90, p.P99, p.Max}
	}
	assert.Equal(t, map[string][]int{"s": {1, 2, 2, 2}, "m": {50, 90, 99, 100}, "h": {50, 90, 99, 100}, "d": {100, 180, 198, 200}}, got)
}

func TestTheSuggestedFileKeepsItsPromise(t *testing.T) {
	for seed, c := range []struct {
		spare     string
		mayRefuse int // of 302 callers
	}{{"99", 3}, {"0.9", 30}, {"100%", 0}} {
		log := logFile(t, logText(siteHits(uint64(seed)), hit.combined)+"rubbish\x1b\r\u2028rules: {}\n")
		text, stderr, ok := run(t, "suggest", log, "--spare", c.spare)
		require.True(t, ok, stderr)
		file := write(t, t.TempDir(), "ratelimit.yaml", text)
		_, stderr, ok = run(t, "check", file)
		require.True(t, ok, stderr)

		promised, got := runJSON[suggest.Suggestion](t, "suggest", log, "--spare", c.spare), replayed(t, log, "--config", file)
		assert.Equal(t, promised.Totals, got.Totals)
		assert.Equal(t, refusalsOf(promised.Candidates[0]), refusalsOf(got.Candidates[0]))
		assert.LessOrEqual(t, got.CallersRefused, c.mayRefuse)
		if c.mayRefuse > 0 {
			assert.Contains(t, text, fmt.Sprintf("from %d callers (", got.CallersRefused))
		}
		assert.Equal(t, "caller=/", send(t, serve(t, "--config", file, "--upstream", app(t, showCaller)).Addr, "GET /").body)
	}
}

func TestSuggestGoesByAccountToo(t *testing.T) {
	const format, key = `$remote_addr $remote_user [$time_local] "$request" $status "$http_x_api_key"`, "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
	for name, credentials := range map[string]string{"user names": `%s [%s] "GET /%d HTTP/1.1" 200 "-"`, "API keys": `- [%[2]s] "GET /%[3]d HTTP/1.1" 200 "%[1]s"`} {
		var text strings.Builder
		for i := range 600 { // The first 300 are from one account, which has a new address each time.
			account := fmt.Sprint("customer", i%30)
			if i < 300 {
				account = key
			}
			fmt.Fprintf(&text, "198.51.%d.%d "+fmt.Sprintf(credentials, account, "28/Mar/2026:12:00:00 +0000", i)+"\n", i/200, i%200)
		}
		log := logFile(t, text.String())
		s := runJSON[suggest.Suggestion](t, "suggest", log, "--format", format)
		require.NotNil(t, s.ByAccount, name)
		assert.Equal(t, []int{0, 1, 31}, []int{s.CallersRefused, s.ByAccount.CallersRefused, s.ByAccount.Callers}, name)

		stdout, _, _ := run(t, "suggest", log, "--format", format)
		assert.Contains(t, stdout, "#     limits: 12/m\n#     key: account\n", name)
		assert.Contains(t, stdout, "account:sk_live_...", name)
		assert.NotContains(t, stdout, key[8:], name)
		for _, file := range []string{stdout, "accounts: [{keys: keys.yaml}]\n" + s.ByAccount.Config} {
			_, stderr, ok := run(t, "check", configFile(t, "upstream: http://127.0.0.1:9000\n%s", file))
			assert.True(t, ok, stderr)
		}
	}
}
