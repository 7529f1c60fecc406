package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A hit is a request of a made-up log.
type hit struct {
	at         time.Time
	client     string
	request    string // such as "GET /a"
	status     int
	user       string
	durationMS int
}

var logStart = time.Date(2026, 3, 28, 23, 40, 0, 0, time.UTC)

func get(client string, after time.Duration) hit {
	return hit{at: logStart.Add(after), client: client, request: "GET /", status: 200, user: "-"}
}

// combined is nginx's default format. TestTheLogsOfRealServers has the lines that nginx itself writes.
func (h hit) combined() string {
	return fmt.Sprintf("%s - %s [%s] \"%s HTTP/1.1\" %d 512 \"-\" \"test/1\"\n", h.client, h.user, h.at.Format("02/Jan/2006:15:04:05 -0700"), h.request, h.status)
}

const preciseFormat = `$remote_addr $msec $request_time "$request" $status`

// precise is a line in preciseFormat, whose time is that of the request's end.
func (h hit) precise() string {
	end := h.at.UnixMilli() + int64(h.durationMS)
	return fmt.Sprintf("%s %d.%03d %.3f \"%s HTTP/1.1\" %d\n", h.client, end/1000, end%1000, float64(h.durationMS)/1000, h.request, h.status)
}

func logText(hits []hit, line func(hit) string) string {
	var b strings.Builder
	for _, h := range hits {
		b.WriteString(line(h))
	}
	return b.String()
}

func logFile(t testing.TB, text string) string { return write(t, t.TempDir(), "access.log", text) }

func gzipped(t *testing.T, text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.String()
}

// runJSON runs the command with --json, which has to succeed.
func runJSON[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	stdout, stderr, ok := run(t, append(args, "--json")...)
	require.True(t, ok, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	return result
}

func replayed(t *testing.T, args ...string) replay.Report {
	t.Helper()
	return runJSON[replay.Report](t, append([]string{"replay"}, args...)...)
}

func refusalsOf(o *replay.Outcome) map[string]int {
	refused := map[string]int{}
	for _, c := range o.Affected {
		refused[c.Name] = c.Refused
	}
	return refused
}

// A model says whether a request passes, given the times of the caller's requests that passed before.
type model func(passed []time.Time, now time.Time) bool

func fewerSince(count int, since func(passed []time.Time, now time.Time) time.Time) model {
	return func(passed []time.Time, now time.Time) bool {
		from := since(passed, now)
		return len(slices.DeleteFunc(slices.Clone(passed), from.After)) < count
	}
}

func sliding(count int, window time.Duration) model {
	return fewerSince(count, func(_ []time.Time, now time.Time) time.Time { return now.Add(-window + 1) })
}

func aligned(count int, window time.Duration) model {
	return fewerSince(count, func(_ []time.Time, now time.Time) time.Time { return now.Truncate(window) })
}

func fixed(count int, window time.Duration) model {
	return fewerSince(count, func(passed []time.Time, now time.Time) (opened time.Time) {
		for _, at := range slices.Concat(passed, []time.Time{now}) {
			if !at.Before(opened.Add(window)) {
				opened = at
			}
		}
		return opened
	})
}

func bucket(refill time.Duration, size int) model {
	return func(passed []time.Time, now time.Time) bool {
		var full time.Time // when the bucket will be full again
		for _, at := range passed {
			if at.After(full) {
				full = at
			}
			full = full.Add(refill)
		}
		return full.Sub(now) <= time.Duration(size-1)*refill
	}
}

func both(a, b model) model {
	return func(passed []time.Time, now time.Time) bool { return a(passed, now) && b(passed, now) }
}

// randomHits returns bursts from callers of very different appetites, over 40 minutes that include a midnight.
func randomHits(r *rand.Rand, resolution time.Duration) (hits []hit) {
	for len(hits) < 1500 {
		n := r.IntN(1 + r.IntN(30))
		client := fmt.Sprintf("198.51.100.%d", n)
		if n%4 == 3 {
			client = fmt.Sprintf("2001:db8:%x::%x", n, 1+r.IntN(9))
		}
		at := time.Duration(r.Int64N(int64(40 * time.Minute)))
		for range 1 + r.IntN(25) {
			at += time.Duration(r.Int64N(int64(4 * time.Second)))
			h := get(client, at.Truncate(resolution))
			h.durationMS = r.IntN(90_000)
			hits = append(hits, h)
		}
	}
	return hits
}

func modelRefusals(m model, hits []hit) map[string]int {
	passed, refused := map[string][]time.Time{}, map[string]int{}
	for _, h := range slices.SortedStableFunc(slices.Values(hits), func(a, b hit) int { return a.at.Compare(b.at) }) {
		caller := h.client
		if network, _, isIPv6 := strings.Cut(caller, "::"); isIPv6 {
			caller = network + "::/64"
		}
		if m(passed[caller], h.at) {
			passed[caller] = append(passed[caller], h.at)
		} else {
			refused[caller]++
		}
	}
	return refused
}

func TestReplayAgreesWithANaiveModel(t *testing.T) {
	models := map[string]model{
		"12/m":         sliding(12, time.Minute),
		"2/s":          sliding(2, time.Second),
		"12/m; 80/h":   both(sliding(12, time.Minute), sliding(80, time.Hour)),
		"12/m fixed":   fixed(12, time.Minute),
		"12/m aligned": aligned(12, time.Minute),
		"12/m burst 5": bucket(5*time.Second, 5),
		"40/d in UTC":  aligned(40, 24*time.Hour),
		"90/month":     sliding(90, 24*time.Hour), // The whole log is in one month.
	}
	var limits []string
	for limit := range models {
		limits = append(limits, "--limit", limit)
	}
	for seed := range uint64(6) {
		r := rand.New(rand.NewPCG(seed, 0))
		resolution, line, args := time.Second, hit.combined, limits
		if seed%2 == 1 {
			resolution, line, args = time.Millisecond, hit.precise, append([]string{"--format", preciseFormat}, limits...)
		}
		hits := randomHits(r, resolution)
		for i := range hits { // as on servers in several zones, or after a change of clocks
			hits[i].at = hits[i].at.In(time.FixedZone("", 3600*r.IntN(3)))
		}
		report := replayed(t, append(args, logFile(t, logText(hits[:700], line)), logFile(t, gzipped(t, logText(hits[700:], line))))...)
		require.Equal(t, len(hits), report.Requests)
		require.Len(t, report.Candidates, len(models))
		for _, o := range report.Candidates {
			want := modelRefusals(models[o.Name], hits)
			require.NotEmpty(t, want, o.Name)
			assert.Equal(t, want, refusalsOf(o), "seed %d, %s", seed, o.Name)

			var requests, refused int
			for _, p := range o.Timeline {
				requests, refused = requests+p.Requests, refused+p.Refused
			}
			assert.Equal(t, []int{len(hits), o.Refused, len(want)}, []int{requests, refused, o.CallersRefused})
			if o.Name == "12/m" {
				assert.Equal(t, len(want), o.Rules[0].Peaks[0].Over(12), "the page tries other limits by the peaks")
			}
		}
	}
}

func TestTheTopLevelOfTheJSON(t *testing.T) {
	hits := append(slices.Repeat([]hit{get("198.51.100.1", 0)}, 5), get("198.51.100.2", 0))
	cmd := exec.CommandContext(t.Context(), self(t), beCommand, "replay", "-", "--limit", "3/m", "--limit", "1/m", "--json")
	cmd.Stdin = strings.NewReader(gzipped(t, logText(hits, hit.combined)+"rubbish\n"))
	out, err := cmd.Output()
	require.NoError(t, err)
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(out, &fields))
	for name, want := range map[string]string{"requests": "6", "refused": "2", "callers": "2", "callers_refused": "1", "skipped_lines": "1"} {
		assert.Equal(t, want, string(fields[name]), name)
	}
	assert.NotContains(t, string(out), "null")
}

func TestReplayOfAFile(t *testing.T) {
	var hits []hit
	add := func(n int, client, user, request string, status int) {
		for i := range n {
			hits = append(hits, hit{at: logStart.Add(time.Duration(i) * time.Second), client: client, user: user, request: request, status: status})
		}
	}
	add(8, "198.51.100.1", "alice", "GET /api/items", 200)
	add(8, "198.51.100.1", "vera", "GET /api/items", 200)
	add(8, "198.51.100.2", "-", "GET /health", 200)
	add(8, "198.51.100.3", "-", "POST /login", 200)
	add(8, "198.51.100.4", "vera", "POST //login", 401)
	add(1, "198.51.100.5", "-", "GET /api/export", 200)
	add(1, "198.51.100.5", "-", "GET /api/export", 200)
	file := configFile(t, `
store: redis://${NOT_SET_ANYWHERE}
accounts: [{keys: keys.yaml}]
rules:
  api: {match: [/api/], key: account, default: normal, tiers: {normal: 3/h, vip: 5/h}}
  export: {match: [/api/export], cost: 6, limits: 10/h}
  login: {match: [POST /login], count_if: [401], limits: 2/m, penalties: {period: 1s, steps: [{strikes: 3, ban: 1h}]}}
`)
	log := logFile(t, logText(hits, hit.combined))
	report := replayed(t, log, "--config", file)
	o := report.Candidates[0]
	assert.Equal(t, map[string]int{"account:alice": 5, "account:vera": 3, "198.51.100.4": 6, "198.51.100.5": 1}, refusalsOf(o))
	assert.Equal(t, replay.Totals{Refused: 15, Callers: 6, CallersRefused: 4, CallersBanned: 1}, report.Totals)
	for i, want := range []int{8, 1, 6} {
		assert.Equal(t, want, o.Rules[i].Refused, o.Rules[i].Name)
	}
	guesser := o.Affected[0]
	assert.Equal(t, []any{"198.51.100.4", true, "login", logStart.Add(2 * time.Second), logStart.Add(7 * time.Second)},
		[]any{guesser.Name, guesser.Banned, guesser.Rules[0].Name, guesser.First, guesser.Last})

	text, _, _ := run(t, "replay", log, "--config", file)
	assert.Regexp(t, `198\.51\.100\.4 +6 of 8 +login: 8/m \(banned\) +2026-03-28 23:40:02 to 23:40:07 +POST //login`, text)
}

func TestReplaySaysWhatTheLogCannotShow(t *testing.T) {
	from := func(client, forwardedFor string) string {
		return logFile(t, strings.Repeat(strings.TrimSpace(get(client, 0).combined())+forwardedFor+"\n", 3))
	}
	balanced := from("10.0.0.1", ` "192.0.2.1, 198.51.100.7"`)
	byAccount := configFile(t, "accounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 5/m}}")
	for note, args := range map[string][]string{
		"whole seconds":               {from("198.51.100.1", ""), "--limit", "5/s"},
		"shorter than":                {from("198.51.100.1", ""), "--limit", "5/d"},
		"in flight":                   {from("198.51.100.1", ""), "--limit", "1 in flight"},
		"no user names":               {from("198.51.100.1", ""), "--config", byAccount},
		"Cloudflare":                  {from("172.64.0.1", ""), "--limit", "5/m"},
		"private addresses":           {from("10.0.0.1", ""), "--limit", "5/m"},
		"--trusted-proxies":           {balanced, "--limit", "5/m"},
		"probably a CDN":              {from("2001:db8::1", ` "198.51.100.7"`), "--limit", "5/m"},
		"has no X-Forwarded-For":      {from("10.0.0.1", ""), "--limit", "5/m", "--trusted-proxies", "10.0.0.0/8"},
		"is from the trusted proxies": {balanced, "--limit", "5/m", "--trusted-proxies", "172.16.0.0/12"},
	} {
		notes := replayed(t, args...).Notes
		require.Len(t, notes, 1, note)
		assert.Contains(t, notes[0], note)
	}

	report := replayed(t, balanced, "--limit", "2/m", "--trusted-proxies", "10.0.0.0/8")
	assert.Empty(t, report.Notes)
	assert.Equal(t, map[string]int{"198.51.100.7": 1}, refusalsOf(report.Candidates[0]))
}

// hostileLog has markup and a terminal's escapes in each field that a report shows.
const hostileLog = `198.51.100.1 - <b>\x1B[2J</b> [28/Mar/2026:23:40:00 +0000] "GET /<img/src=x/onerror=alert(1)>\xC2\x9B2J\xE2\x80\xAE HTTP/1.1" 200 1 "-" "</script><script>alert(2)</script>\x1B[2J\x0A\x07\xFF"` + "\n"

func TestTextFromALogCannotDriveTheTerminal(t *testing.T) {
	log := logFile(t, "\x1b[2J<i>\x07\n"+strings.Repeat(hostileLog, 30))
	file := configFile(t, "accounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 1/m}}")
	for _, args := range [][]string{{"replay", log, "--config", file}, {"suggest", log}, {"suggest", logFile(t, "\x1b[2J")}} {
		stdout, stderr, _ := run(t, args...)
		assert.Contains(t, stdout+stderr, `\x1b[2J`)
		assert.False(t, strings.ContainsAny(stdout+stderr, "\x1b\x07\u009b\u202e"), "%q", stdout+stderr)
	}
}

func TestAReplaySaysThatNoRuleSeesAnUnclearTarget(t *testing.T) {
	log := logFile(t, strings.Repeat(`198.51.100.1 - - [28/Mar/2026:23:40:00 +0000] "GET /a/../b HTTP/1.1" 200 1`+"\n", 3))
	stdout, stderr, ok := run(t, "replay", log, "--limit", "1/m")
	require.True(t, ok, stderr)
	assert.Contains(t, strings.Join(strings.Fields(stdout), " "), "3 of the requests have a target that the command answers with 400")
}

func TestAReportShowsNoSecrets(t *testing.T) {
	const format, secret = `$remote_addr $msec $status "$request" $http_x_tenant`, "8f3a9c1d7e5b2a64c0de"
	line := func(status, target string) string {
		return fmt.Sprintf("198.51.100.1 1774699201.250 %s \"GET %s HTTP/1.1\" tenant1_%s\n", status, target, secret)
	}
	good := strings.Repeat(line("200", "/cart;jsessionid=hunter2/x?password=hunter2"), 3)
	file := configFile(t, "rules: {api: {key: 'header:X-Tenant', limits: 1/m}}")
	for _, bad := range []string{line("OK", "/a?password=hunter2"), line("OK", "/a;jsessionid=hunter2"), line(secret+secret, "/")} {
		log, page := logFile(t, bad+good), filepath.Join(t.TempDir(), "report.html")
		for _, args := range [][]string{{"replay", log, "--config", file}, {"replay", log, "--config", file, "--json"}, {"suggest", log}, {"suggest", logFile(t, bad)}} {
			stdout, stderr, _ := run(t, append(args, "--format", format, "--html", page)...)
			html, err := os.ReadFile(page)
			require.NoError(t, err)
			assert.Contains(t, stdout+stderr, "its status is")
			assert.NotRegexp(t, "hunter2|"+secret[8:], stdout+stderr+string(html))
		}
	}
	stdout, _, _ := run(t, "replay", logFile(t, good), "--config", file, "--format", format)
	assert.Contains(t, stdout, "3/m as custom.x-tenant:tenant1_...", "the start of a key shows which one was limited")
}

func TestAStrayDateDoesNotLengthenTheLog(t *testing.T) {
	var hits []hit
	for i := range 600 {
		hits = append(hits, get(fmt.Sprintf("198.51.100.%d", i%30), time.Duration(i)*time.Second))
	}
	const year = 365 * 24 * time.Hour
	log := logFile(t, logText(append(hits, get("198.51.100.1", -year), get("198.51.100.1", year)), hit.combined))
	report := replayed(t, log, "--limit", "1/m")
	assert.Equal(t, []any{602, 2, logStart, hits[599].at}, []any{report.Requests, report.Strays, report.From, report.To})
	assert.Len(t, report.Candidates[0].Timeline, 60)
	assert.Equal(t, modelRefusals(sliding(1, time.Minute), hits), refusalsOf(report.Candidates[0]))
	assert.Contains(t, fmt.Sprint(report.Notes), "2 of the requests are dated far")

	stdout, _, _ := run(t, "suggest", log)
	assert.Contains(t, stdout, "limits: 10/m\n")
	assert.Contains(t, stdout, "less than a day")
}

func TestWrongLogsAndFlags(t *testing.T) {
	text := get("198.51.100.1", 0).combined()
	log := logFile(t, text)
	for cause, args := range map[string][]string{
		"want --limit":     {"replay", log},
		"fortnight":        {"replay", log, "--limit", "5/fortnight"},
		"no such file":     {"replay", log + ".1", "--limit", "5/m"},
		"is a directory":   {"suggest", filepath.Dir(log)},
		"given twice":      {"suggest", log, log},
		"the log is empty": {"suggest", logFile(t, "")},
		"access.log:1: it is in none of the formats": {"suggest", logFile(t, "a\nb\n")},
		"for nginx's JSON, use --format":             {"suggest", logFile(t, `{"remote_addr": "198.51.100.1"}`)},
		"--format: it has no time":                   {"suggest", log, "--format", "$remote_addr $status"},
		"in single quotes":                           {"suggest", log, "--format", " -  []"},
		"has the same lines as":                      {"suggest", log, logFile(t, gzipped(t, text))},
		"no line of a file can be read":              {"suggest", log, logFile(t, "\x7fELF\x00\n\x01")},
		"xzcat":                                      {"suggest", log, logFile(t, "\xfd7zXZ\x00\n\x01")},
		"is read without this flag":                  {"suggest", log, "--format", "combined"},
		"in place of Apache's":                       {"suggest", log, "--format", `%h %t "%r"`},
		"want the name of the page":                  {"suggest", log, "--html", "-"},
		"from 50% to 100%":                           {"suggest", log, "--spare", "101"},
		"every client":                               {"suggest", log, "--trusted-proxies", "0.0.0.0/0"},
		"is no .html file":                           {"suggest", log, "--html", log},
	} {
		stdout, stderr, ok := run(t, args...)
		assert.False(t, ok, cause)
		assert.Empty(t, stdout, cause)
		assert.Contains(t, stderr, cause)
	}
	kept, err := os.ReadFile(log)
	require.NoError(t, err)
	assert.Equal(t, text, string(kept))
}

func TestTheResultComesFirstAndComparesCandidates(t *testing.T) {
	hits := slices.Concat(slices.Repeat([]hit{get("198.51.100.1", 0)}, 9), slices.Repeat([]hit{get("198.51.100.2", 0)}, 4))
	args := []string{logFile(t, "rubbish\n"+logText(hits, hit.combined)), "--limit", "5/m", "--limit", "3/m"}
	assert.Equal(t, []replay.Dispute{{Caller: "198.51.100.2", Requests: 4, Refused: []int{0, 1}}}, replayed(t, args...).Disputed)
	text, stderr, _ := run(t, append([]string{"replay"}, args...)...)
	assert.Contains(t, stderr, "warning: 1 of the log's lines cannot be read")
	assert.Regexp(t, `(?s)198\.51\.100\.2 +4 +3/m \(1\).*Under 5/m.*Let through.*198\.51\.100\.2 +4 +80%.*Under 3/m.*Skipped 1 line`, text)
}

func TestAKeyIsCutWhereverItIsLogged(t *testing.T) {
	const key, path = "8f3a9c1d7e5b2a64c0de", "/blog/how-to-choose-rate-limits-in-2025"
	line := strings.Replace(hit{logStart, "198.51.100.1", "GET " + path, 200, key, 0}.combined(), "test/1", "sdk/2 key="+key, 1)
	file := configFile(t, "accounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 1/m}}")
	c := replayed(t, logFile(t, line+line), "--config", file).Candidates[0].Affected[0]
	assert.Equal(t, []string{"account:8f3a9c1d...", "sdk/2 key=8f3a...", "GET " + path}, []string{c.Name, c.Agent, c.Route})
}

func TestTheClientIsFoundInTraefiksListOfHops(t *testing.T) {
	for _, hops := range []string{"198.51.100.1, 203.0.113.5", "198.51.100.1,203.0.113.5", "192.0.2.9, 198.51.100.1, 203.0.113.6, 203.0.113.5"} {
		report := replayed(t, logFile(t, strings.Repeat(get(hops, 0).combined(), 2)), "--limit", "1/m", "--trusted-proxies", "203.0.113.0/24")
		assert.Equal(t, map[string]int{"198.51.100.1": 1}, refusalsOf(report.Candidates[0]), hops)
	}
}
