package report

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

var noon = time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC)

func TestWording(t *testing.T) {
	for want, got := range map[string]string{
		"0%":                              percent(0, 0),
		"100%":                            percent(7, 7),
		"<0.1%":                           percent(1, 10_000),
		">99.9%":                          percent(9999, 10_000),
		"1,000 (33.3%)":                   share(1000, 3000),
		"1 caller":                        count(1, "caller"),
		"0 callers":                       count(0, "caller"),
		"äöü":                             cut(3, "äöü"),
		"äö…":                             cut(3, "äöüß"),
		`a\xff\u202e`:                     plain("a\xff\u202e"),
		"never":                           between(time.Time{}, time.Time{}),
		"2026-03-28 12:00:00":             between(noon, noon.In(time.FixedZone("", 3600))),
		"2026-03-28 12:00:00 to 13:00:00": between(noon, noon.Add(time.Hour)),
		"2026-03-28 12:00:00 to 2026-03-29 00:00:00": between(noon, noon.Add(12*time.Hour)),
	} {
		assert.Equal(t, want, got)
	}
}

// refusing returns the report of a limit that refuses one of two requests from each of so many callers.
func refusing(callers int) *replay.Report {
	o := &replay.Outcome{
		Name: "1/m", Totals: replay.Totals{Refused: callers, Callers: callers, CallersRefused: callers},
		Rules:    []*replay.Rule{{Name: "default", Limits: "1/m"}},
		Timeline: []replay.Period{{Start: noon, End: noon.Add(time.Second), Requests: 2 * callers, Refused: callers}},
	}
	for i := range callers {
		name := fmt.Sprint("account:", i)
		o.Affected = append(o.Affected, &replay.Caller{
			Name: name, Requests: 2, Route: "GET /<b>", Refusals: replay.Refusals{Refused: 1, First: noon, Last: noon},
			Profile: replay.Profile{Routes: []replay.Part[string]{{Value: "GET /{$}", Requests: 2}}, Statuses: []replay.Part[int]{{Value: 401, Requests: 2}}},
			Rules:   []*replay.CallerRule{{Name: "default", Key: name, Peaks: []string{"2/m"}}},
		})
	}
	return &replay.Report{Summary: accesslog.Summary{Requests: 2 * callers, From: noon, To: noon}, Totals: o.Totals, Candidates: []*replay.Outcome{o}}
}

func TestTheTextOfAReplay(t *testing.T) {
	assert.Equal(t, `2 requests from 1 caller, 2026-03-28 12:00:00 UTC.

Under 1/m: 1 request (50.0%) would be refused, from 1 caller (100%).

  CALLER      REFUSED   PEAK   WHEN                  FIRST REFUSED
  account:0   1 of 2    2/m    2026-03-28 12:00:00   GET /<b>
      2 to GET /; 2 got 401

  The worst time is 2026-03-28 12:00:00 to 12:00:01, with 1 of 2 requests refused.

What the log cannot show:
  - A log shows what callers did without these limits. Once refused, some would retry and some would
    slow down.
`, ReplayText(refusing(1)))
}

func page(t *testing.T, r *replay.Report) string {
	var b strings.Builder
	require.NoError(t, WritePage(&b, r, nil))
	return b.String()
}

func TestALongListOfCallersIsCutAndSaysSo(t *testing.T) {
	r := refusing(callersOnPage + 7)
	assert.Equal(t, callersInText, strings.Count(ReplayText(r), "account:"))
	assert.Contains(t, ReplayText(r), "and 497 more")
	assert.Equal(t, callersOnPage, strings.Count(page(t, r), "account:"))
	assert.Contains(t, page(t, r), "Another 7 ")
}

func TestThePageEscapesTheLogAndAllowsItsOwnScript(t *testing.T) {
	text := page(t, refusing(1))
	assert.Contains(t, text, "GET /&lt;b&gt;")
	scripts := regexp.MustCompile(`(?s)<script>(.*?)</script>`).FindAllStringSubmatch(text, -1)
	require.Len(t, scripts, 1)
	hash := sha256.Sum256([]byte(scripts[0][1]))
	assert.Contains(t, html.UnescapeString(text), "script-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'")
}

func TestPeakBarsDivideAtRoundNumbersAndAtTheLimit(t *testing.T) {
	assert.Equal(t, []peakBar{
		{From: 3, To: 5, Keys: 99, Above: 10, Width: 98},
		{From: 6, To: 7, Keys: 9, Above: 1, Width: 49, EndsAtLimit: true},
		{From: 8, To: 10, Above: 1, OverLimit: true},
		{From: 11, To: 20, Keys: 1, Width: 14.7, OverLimit: true},
	}, peakBars(&replay.Peaks{Limit: ratelimit.PerMinute(7), Decides: true, Keys: 109, Max: 11, Counts: []replay.PeakCount{{Peak: 3, Keys: 99}, {Peak: 7, Keys: 9}, {Peak: 11, Keys: 1}}}))
}

func TestTheLeastValueStaysInSight(t *testing.T) {
	assert.Equal(t, []float64{0, 2, 100}, []float64{barSize(0, 0), barSize(1, 1e6), barSize(1e6, 1e6)})
}

func TestProgressShowsOnlyInALongRunAndIsErased(t *testing.T) {
	for _, c := range []struct {
		takes             time.Duration
		pass, done, total int64
		want              string
	}{
		{progressEvery / 2, 0, 1, 4, ""},
		{progressEvery * 3 / 2, 0, 3 << 20, 0, "|Reading: 3 MB|"},
		{progressEvery * 3 / 2, 0, 5, 4, "|Reading: 100%|"},
		{progressEvery * 3 / 2, 2, 500, 2000, "|Pass 2 over 2,000 requests: 25%|"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var terminal strings.Builder
			var p accesslog.Progress
			p.Pass.Store(c.pass)
			p.Done.Store(c.done)
			p.Total.Store(c.total)
			stop := ShowProgress(&terminal, &p)
			time.Sleep(c.takes)
			stop()
			assert.Equal(t, c.want, strings.ReplaceAll(terminal.String(), clearLine, "|"))
		})
	}
}
