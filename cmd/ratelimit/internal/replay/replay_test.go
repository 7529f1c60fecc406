package replay

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

var start = time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC)

// lines returns those of n equal requests, so many seconds after the start.
func lines(n int, client, user string, second int, request string, status int) string {
	at := start.Add(time.Duration(second) * time.Second).Format("02/Jan/2006:15:04:05 -0700")
	return strings.Repeat(fmt.Sprintf("%s - %s [%s] \"%s HTTP/1.1\" %d 1\n", client, user, at, request, status), n)
}

func replayed(t *testing.T, configuration, text string) *Report {
	c, err := config.Parse(configuration)
	require.NoError(t, err)
	candidates := []Candidate{{Config: c}}
	path := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	log, err := accesslog.Read([]string{path}, accesslog.Options{Headers: Headers(candidates)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	report, err := Run(log, candidates)
	require.NoError(t, err)
	return report
}

func TestARequestThatTwoRulesRefuseCountsForBothAndOnceInAll(t *testing.T) {
	o := replayed(t, "rules: {minute: 2/m, hour: 2/h}",
		lines(3, "192.0.2.1", "-", 0, "GET /a", 200)+lines(1, "192.0.2.2", "-", 1, "GET /", 200)+lines(1, "192.0.2.1", "-", 90, "GET /b", 200)).Candidates[0]
	assert.Equal(t, Totals{Refused: 2, Callers: 2, CallersRefused: 1}, o.Totals)
	assert.Equal(t, []int{1, 2}, []int{o.Rules[0].Refused, o.Rules[1].Refused})

	require.Len(t, o.Affected, 1)
	c := o.Affected[0]
	assert.Equal(t, []any{"192.0.2.1", 4, "GET /a"}, []any{c.Name, c.Requests, c.Route})
	assert.Equal(t, []time.Duration{0, 90 * time.Second}, []time.Duration{c.First.Sub(start), c.Last.Sub(start)})
	assert.Equal(t, []string{"3/m", "4/h"}, append(c.Rules[0].Peaks, c.Rules[1].Peaks...), "a peak has the refused requests too")
	assert.Equal(t, Period{start, start.Add(time.Second), 3, 1}, o.Timeline[0])
}

func TestWhoARequestIsChargedTo(t *testing.T) {
	const byAccount = "accounts: [{verify: 'http://127.0.0.1:1'}]\nrules: {api: {key: account, limits: 1/m}}"
	for _, c := range []struct {
		client, user string
		status       int
		want         string
	}{
		{"192.0.2.1", "alice", 200, "account:alice"},
		{"192.0.2.1", "alice", 401, "192.0.2.1"},
		{"2001:db8::1", "-", 200, "2001:db8::/64"},
		{"Crawler.Example", "-", 200, "crawler.example"},
	} {
		affected := replayed(t, byAccount, lines(2, c.client, c.user, 0, "GET /", c.status)).Candidates[0].Affected
		require.Len(t, affected, 1, c)
		assert.Equal(t, []string{c.want, c.want}, []string{affected[0].Name, affected[0].Rules[0].Key})
	}
}

func TestNotesSayWhatOfARuleWasNotReplayed(t *testing.T) {
	for field, want := range map[string]string{
		"key: 'header:x-tenant'": "no X-Tenant header",
		"key: 'header:host'":     `no hosts, so rule "api" was replayed by address`,
		"match: [shop.example/]": "that name one matched nothing",
		"settle: X-Cost":         "its estimate of 1",
		"delay: 1h":              "would have waited counts as refused",
	} {
		notes := replayed(t, "rules: {api: {limits: 1/m, "+field+"}}", lines(2, "192.0.2.1", "-", 0, "GET /", 200)).Notes
		require.Len(t, notes, 1, field)
		assert.Contains(t, notes[0], want)
	}
}

func TestAGaugeIsBoundedAndOnlyOverstates(t *testing.T) {
	const window = 60_000
	for _, hits := range []int{200, 3000} {
		random := rand.New(rand.NewPCG(1, 2))
		var g gauge
		var times []int64
		var now int64
		exact, ofLongerWindow := 0, 0
		within := func(span int64) int {
			first, _ := slices.BinarySearch(times, now-span+1)
			return len(times) - first
		}
		for range hits {
			now += random.Int64N(int64(4 * window / hits))
			times = append(times, now)
			g.add(now, window, 1)
			exact, ofLongerWindow = max(exact, within(window)), max(ofLongerWindow, within(window+window/exactHits))
			require.LessOrEqual(t, len(g.hits), 2*exactHits+1)
		}
		if hits < exactHits {
			assert.Equal(t, exact, g.peak)
		}
		assert.GreaterOrEqual(t, g.peak, exact)
		assert.LessOrEqual(t, g.peak, ofLongerWindow)
	}
}

func TestAHitLeavesAGaugeAfterExactlyAWindow(t *testing.T) {
	for second, want := range map[int64]int{999: 5, 1000: 3} {
		var g gauge
		g.add(0, 1000, 2)
		g.add(second, 1000, 3)
		assert.Equal(t, want, g.peak, second)
	}
}

func TestPeaksListTheBusiestKeysInAFixedOrder(t *testing.T) {
	meters := map[ratelimit.Key]Meter{ratelimit.AccountKey("top"): {{peak: 9}}}
	for i := range 30 {
		meters[ratelimit.AccountKey(fmt.Sprintf("%02d", i))] = Meter{{peak: 2}}
	}
	p := newPeaks(time.Minute)
	p.summarize(meters, 0)
	assert.Equal(t, []PeakCount{{2, 30}, {9, 1}}, p.Counts)
	assert.Equal(t, []int{31, 1, 0}, []int{p.Over(1), p.Over(2), p.Over(9)})
	require.Len(t, p.Busiest, maxBusiest)
	assert.Equal(t, []KeyPeak{{"account:top", 9}, {"account:00", 2}, {"account:01", 2}}, p.Busiest[:3])
}

func TestATimelineCoversItsLogInRoundSteps(t *testing.T) {
	const day = 24 * time.Hour
	from := start.Add(7 * time.Second)
	for length, step := range map[time.Duration]time.Duration{0: time.Second, 100 * time.Second: time.Second, time.Hour: time.Minute, day: 15 * time.Minute, 365 * day: 4 * day} {
		periods := newTimeline(from, from.Add(length))
		first, last := periods[0], periods[len(periods)-1]
		assert.Equal(t, step, first.End.Sub(first.Start), length)
		assert.WithinRange(t, from, first.Start, first.End.Add(-1), length)
		assert.WithinRange(t, from.Add(length), last.Start, last.End.Add(-1), length)
	}
}
