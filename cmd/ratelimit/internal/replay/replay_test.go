package replay

import (
	"encoding/json"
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
	report, err := tryReplay(t, configuration, text)
	require.NoError(t, err)
	return report
}

func tryReplay(t *testing.T, configuration, text string) (*Report, error) {
	log, candidates := logFor(t, configuration, text)
	return Run(log, candidates, new(Keys))
}

func logFor(t *testing.T, configuration, text string) (*accesslog.Log, []Candidate) {
	c, err := config.Parse(configuration)
	require.NoError(t, err)
	candidates := []Candidate{{Config: c, Shadows: true}}
	path := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	log, err := accesslog.Read([]string{path}, accesslog.Options{Headers: Headers(candidates)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return log, candidates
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
		m := newMeter(window)
		g := m.gauges.At(7)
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
			m.add(7, now)
			m.add(ID(8+random.IntN(5000)), now)
			exact, ofLongerWindow = max(exact, within(window)), max(ofLongerWindow, within(window+window/exactHits))
			require.LessOrEqual(t, len(m.merged[7]), exactHits+2)
		}
		if hits < exactHits {
			assert.Equal(t, exact, int(g.peak))
		}
		assert.GreaterOrEqual(t, int(g.peak), exact)
		assert.LessOrEqual(t, int(g.peak), ofLongerWindow)
	}
}

func TestAHitLeavesAGaugeAfterExactlyAWindow(t *testing.T) {
	for second, want := range map[int64]int{999: 2, 1000: 1} {
		m := newMeter(1000)
		m.add(0, 0)
		m.add(0, second)
		assert.EqualValues(t, want, m.gauges.At(0).peak, second)
	}
}

func TestPeaksListTheBusiestKeysInAFixedOrder(t *testing.T) {
	p, keys := newPeaks(time.Minute, 1), new(Keys)
	for i := range 30 {
		p.meter.gauges.At(keys.ID(ratelimit.AccountKey(fmt.Sprintf("%02d", i)))).peak = 2
	}
	p.meter.gauges.At(keys.ID(ratelimit.AccountKey("top"))).peak = 9
	p.summarize(keys)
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

func TestKeysKeepTheirNumbersInLittleMemory(t *testing.T) {
	const n = 100_000
	var keys Keys
	for i := range 2 * n {
		require.EqualValues(t, i%n, keys.ID(ratelimit.AccountKey(fmt.Sprint(i%n))))
	}
	assert.Equal(t, "account:4711", keys.Name(4711))
	assert.Less(t, cap(keys.texts)+8*cap(keys.ends)+4*len(keys.slots), 40*n)
}

func TestTooManyCallersAreRefused(t *testing.T) {
	defer func(was int) { maxKeys = was }(maxKeys)
	maxKeys = 1
	_, err := tryReplay(t, "rules: {api: 1/m}", lines(1, "192.0.2.1", "-", 0, "GET /", 200)+lines(1, "192.0.2.2", "-", 0, "GET /", 200))
	assert.ErrorContains(t, err, "more than 1 callers; take a shorter stretch")
}

func TestAProfileHasAllOfACallersRequests(t *testing.T) {
	var scan strings.Builder
	for i := range 3 * routesCounted {
		scan.WriteString(lines(1, "192.0.2.3", "-", 0, fmt.Sprintf("GET /%c/%c", 'a'+i%26, 'A'+i/26%26), 404))
	}
	o := replayed(t, "rules: {api: 10/m}", lines(3, "192.0.2.1", "-", 0, "GET /items/17", 200)+lines(217, "192.0.2.1", "-", 1, "POST /login", 401)+
		lines(9, "192.0.2.2", "-", 0, "GET /", 200)+scan.String()+lines(5, "192.0.2.3", "-", 1, "GET /late", 200)).Candidates[0]
	assert.Equal(t, Part[string]{"GET /late", 5}, o.Affected[0].Routes[0])
	assert.Equal(t, Profile{Routes: []Part[string]{{"POST /login", 217}, {"GET /items/{id2}", 3}}, Statuses: []Part[int]{{401, 217}, {200, 3}}}, o.Affected[1].Profile)
	assert.Equal(t, []*Passer{{"192.0.2.2", 9, 90, Profile{Routes: []Part[string]{{"GET /{$}", 9}}, Statuses: []Part[int]{{200, 9}}}}}, o.Passing)
}

func TestPeaksDecideOnlyUnderOnePlainLimit(t *testing.T) {
	text := lines(8, "192.0.2.1", "-", 0, "GET /", 200) + lines(4, "192.0.2.2", "-", 0, "GET /", 200)
	for rules, c := range map[string]struct {
		decides bool
		nearest int
	}{
		"api: 5/m":                           {true, 80},
		"api: 5/m burst 4":                   {false, 100},
		"api: 5/m; 100/h":                    {false, 80},
		"api: 5/m, other: 6/m":               {false, 80},
		"api: {limits: 12/m, key: everyone}": {false, 0},
		"api: {limits: 5/m, overrides: {'ip:192.0.2.2': 8/m}}": {false, 50},
	} {
		o := replayed(t, "rules: {"+rules+"}", text).Candidates[0]
		assert.Equal(t, []any{c.decides, c.nearest}, []any{o.Rules[0].Peaks[0].Decides, o.Passing[0].Nearest}, rules)
	}
}

func TestShadowLimitsAreReplayedAndAnIdleRuleIsNamed(t *testing.T) {
	r := replayed(t, "rules: {api: {limits: 5/m, shadow: 2/m}, typo: {limits: 1/m, match: [/lgoin]}}", lines(8, "192.0.2.1", "-", 0, "GET /", 200))
	shadow := r.Candidates[0].Rules[0].Shadow
	assert.Equal(t, []any{3, 3, 1, []string{"192.0.2.1"}}, []any{r.Refused, shadow.Refused, shadow.KeysRefused, shadow.MostRefused})
	assert.Equal(t, []string{`Rule "typo" applies to no request of the log. Check its match and skip.`}, r.Warnings)
}

func TestForgettingCallersChangesNoResult(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var text strings.Builder
	for range 2000 {
		text.WriteString(lines(1, fmt.Sprint("192.0.2.", random.IntN(1+random.IntN(250))), "-", random.IntN(9000), "GET /", 200))
	}
	const rules = "rules: {day: {limits: 20/d, shadow: 3/h}, month: 25/month, all: {limits: 600/h, key: everyone}}"
	report := func() string {
		data, err := json.Marshal(replayed(t, rules, text.String()))
		require.NoError(t, err)
		return string(data)
	}
	want := report()
	defer func(was int) { longLog = was }(longLog)
	longLog = 0
	assert.Equal(t, want, report())

	log, candidates := logFor(t, "rules: {day: 20/d}", text.String())
	keys := new(Keys)
	r, err := newRun(candidates[0], &log.Summary, keys, nil)
	require.NoError(t, err)
	require.NoError(t, replayAll(log, []*run{r}, keys))
	assert.Zero(t, r.store.Len())
}
