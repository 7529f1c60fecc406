package main

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"net/http"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// These are patterns for the whole text of the notice.
const (
	tooManyNotice     = `Too many requests\. Try again in \d\d? s\.`
	exportNotice      = `Export needs 10, and this account has 6 left, so only single requests pass\. Try again in \d\d? s\.`
	unreachableNotice = `The server is unreachable\. The page keeps trying\.`
)

var normalAccount = ratelimit.AccountKey("demo-normal")

// The cases share a browser, because starting one takes longer than most of them do.
func TestSlow_Page(t *testing.T) {
	browser := startBrowser(t, 5*time.Minute)
	for name, test := range map[string]func(*testing.T, tab){
		"reload and switch":        pageKeepsAccountAndCountdown,
		"no storage":               pageWorksWithoutStorage,
		"wait ends":                pageClearsNoticeWhenQuotaReturns,
		"stopped server":           pageSurvivesRestart,
		"suspended server":         pageSurvivesSuspension,
		"slow server":              pageCountsWithSlowReplies,
		"clicks pile up":           pageBoundsWaitingRequests,
		"refusal after a switch":   pageKeepsLateRepliesWithTheirAccount,
		"replies out of order":     pageKeepsRefusalPastOlderReplies,
		"hidden tab":               pageRestsWhileHidden,
		"ban":                      pageSaysBannedUntilWhen,
		"export":                   pageSaysWhatExportNeeds,
		"export waits longer":      pageExtendsExportsWait,
		"other policies":           pageDescribesOtherPolicies,
		"store down":               pageSaysWhenCountIsDegraded,
		"errors in place of quota": pageShowsErrorsAsText,
		"appearance":               pageLooksRight,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newTab(browser, t))
		})
	}
}

// spend uses some of demo-normal's quota from outside the browser.
func spend(s site, units int) {
	s.t.Helper()
	require.Equal(s.t, map[int]int{200: units}, s.tally(units, "GET /api/hello", normalKey))
}

// openRefused opens the page on a drained account, and gets a 429.
func openRefused(b tab, s site) {
	b.t.Helper()
	spend(s, 10)
	b.open(s, "0 of 10 left")
	b.click("hello")
	b.shows("notice", tooManyNotice)
}

// seeCountdownFall waits for the countdown to go below what it shows now.
func seeCountdownFall(b tab) {
	b.t.Helper()
	const seconds = `Number(/in (\d+) s/.exec($('notice').textContent)?.[1])`
	b.until(`(window.first = ` + seconds + `) > 0`)
	b.until(seconds + ` < window.first`)
}

// setWrongClock gives the browser a date that is a year further ahead at every load.
func setWrongClock(b tab) {
	b.beforeLoad(`{
		sessionStorage.years = Number(sessionStorage.years ?? 0) + 1;
		const error = sessionStorage.years * 365 * 86400e3, RealDate = Date;
		Date = class extends RealDate {
			constructor(...args) { super(...(args.length ? args : [Date.now()])); }
			static now() { return RealDate.now() + error; }
		};
	}`)
}

func pageKeepsAccountAndCountdown(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	setWrongClock(b)
	openRefused(b, s.site)
	b.run(chromedp.Reload())
	b.shows("notice", tooManyNotice)
	seeCountdownFall(b)

	b.choose("key-vip")
	b.shows("count", "100 of 100 left")
	assert.Empty(t, b.text("notice"))
	b.run(chromedp.Reload())
	b.shows("count", "100 of 100 left")
	assert.Equal(t, "key-vip", evaluate[string](b, `$('account').value`))

	b.choose("key-normal")
	b.shows("notice", tooManyNotice)
}

func pageWorksWithoutStorage(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	b.beforeLoad(`Object.defineProperty(window, 'sessionStorage', {get() { throw new Error('storage is forbidden'); }})`)
	openRefused(b, s.site)
	b.run(chromedp.Reload())
	b.shows("detail", `Limit: 10/m\. More returns in \d\d? s\.`)
}

func pageClearsNoticeWhenQuotaReturns(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	openRefused(b, s.site)
	require.NoError(t, s.api.Reset(t.Context(), normalAccount))
	b.shows("count", "10 of 10 left")
	assert.Empty(t, b.text("notice"))

	spend(s.site, 10)
	b.shows("count", "0 of 10 left")
	assert.Empty(t, b.text("notice"), "the old refusal does not come back")
}

func pageSurvivesRestart(t *testing.T, b tab) {
	s := demo(t)
	openRefused(b, s)
	s.Kill()
	b.shows("notice", unreachableNotice)
	assert.Equal(t, "Quota unknown", b.text("count"))
	b.screenshot("unreachable")
	b.click("hello")
	b.shows("log", `GET /api/hello got no reply.*`)

	s.Restart()
	b.shows("count", "10 of 10 left")
	assert.Empty(t, b.text("notice"), "the new server has forgotten the usage")
}

func pageSurvivesSuspension(t *testing.T, b tab) {
	s := demo(t)
	openRefused(b, s)
	s.Freeze()
	assert.Equal(t, "Waiting for a reply…", evaluate[string](b, `$('hello').click(); $('pending').textContent`))
	b.shows("notice", unreachableNotice)
	b.choose("key-vip")
	assert.Equal(t, "Quota unknown", b.text("count"))

	s.Thaw()
	b.shows("count", "100 of 100 left")
	b.shows("pending", "")
	assert.Empty(t, b.text("notice"))
	b.choose("key-normal")
	b.shows("notice", tooManyNotice)
}

func pageCountsWithSlowReplies(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	s.delay("/quota", 1200*time.Millisecond)
	s.delay("/api/hello", 1200*time.Millisecond)
	b.beforeLoad(`{
		const realFetch = fetch;
		let polls = 0;
		window.mostPolls = 0;
		fetch = (path, options) => {
			if (path !== '/quota') return realFetch(path, options);
			mostPolls = Math.max(mostPolls, ++polls);
			return realFetch(path, options).finally(() => polls--);
		};
	}`)
	b.open(s.site, "10 of 10 left")
	for range 3 {
		b.click("hello")
	}
	b.shows("log", `(200 GET /api/hello){3}`)
	b.shows("count", "7 of 10 left")
	assert.Equal(t, 1, evaluate[int](b, `mostPolls`), "polls do not pile up")
}

func pageBoundsWaitingRequests(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	b.open(s.site, "10 of 10 left")
	b.choose("key-vip")
	// No reply can arrive between clicks that are made by one script.
	log := evaluate[string](b, `for (let i = 0; i < 30; i++) $('hello').click(); $('log').textContent`)
	assert.Contains(t, log, "GET /api/hello was not sent: 12 requests are waiting")
	b.shows("log", `(200 GET /api/hello){12}`)
	b.shows("count", "88 of 100 left")
	b.click("hello")
	b.shows("count", "87 of 100 left")
}

func pageKeepsLateRepliesWithTheirAccount(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	spend(s.site, 10)
	b.open(s.site, "0 of 10 left")
	refusal, normalQuota := s.holdNext("/api/hello"), s.holdNext("/quota")
	b.click("hello")
	refusal.waitUntilDecided()
	normalQuota.waitUntilDecided()

	vipQuota := s.holdNext("/quota")
	b.choose("key-vip")
	vipQuota.waitUntilDecided()
	assert.NotContains(t, b.text("count"), "left", "the other account's count is gone at once")
	vipQuota.release()
	b.shows("count", "100 of 100 left")

	normalQuota.release()
	refusal.release()
	b.until(`sending === 0`)
	assert.NotContains(t, b.text("count"), "of 10 left")
	assert.NotContains(t, b.text("notice"), "Too many")
	assert.Empty(t, b.text("log"))

	b.choose("key-normal")
	b.shows("notice", tooManyNotice)
	b.shows("log", `429 GET /api/hello, Retry-After: \d+, limit_exceeded`)
}

func pageKeepsRefusalPastOlderReplies(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	spend(s.site, 9)
	b.open(s.site, "1 of 10 left")
	oldQuota := s.holdNext("/quota")
	oldQuota.waitUntilDecided()
	lastAdmitted := s.holdNext("/api/hello")
	b.click("hello")
	lastAdmitted.waitUntilDecided()
	b.click("hello")
	b.shows("log", `429 .*`)

	lastAdmitted.release()
	b.shows("log", `200 .*429 .*`)
	oldQuota.release()
	b.shows("count", "0 of 10 left")
	b.shows("notice", tooManyNotice)
}

func pageRestsWhileHidden(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	b.open(s.site, "10 of 10 left")
	// With this poll held, no other is on its way when the polls are counted.
	poll := s.holdNext("/quota")
	poll.waitUntilDecided()
	show := b.hide()
	polls := s.requestsFor("/quota")
	poll.release()
	spend(s.site, 3)
	time.Sleep(1500 * time.Millisecond) // This is longer than the pause between polls.
	assert.Equal(t, polls, s.requestsFor("/quota"))

	show()
	assert.NotEqual(t, "10 of 10 left", b.text("count"))
	b.shows("count", "7 of 10 left")
}

func pageSaysBannedUntilWhen(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	require.NoError(t, s.api.Ban(t.Context(), normalAccount, 24*time.Hour))
	decision, err := s.api.Peek(t.Context(), normalAccount)
	require.NoError(t, err)
	// The server rounds the end up to a whole second.
	end := decision.BannedUntil.Add(time.Second - 1).In(time.FixedZone("Tokyo", 9*60*60))
	notice := `This account is banned until ` + end.Format(`Jan 2, 2006, 3:04:05\sPM`) + ` GMT\+9\. Try again in 24 h\.`

	setWrongClock(b)
	b.command("Emulation.setLocaleOverride", map[string]any{"locale": "en_US"})
	b.command("Emulation.setTimezoneOverride", map[string]any{"timezoneId": "Asia/Tokyo"})
	b.open(s.site, "Banned")
	b.shows("notice", notice)
	b.click("hello")
	b.shows("log", `429 GET /api/hello, Retry-After: \d+, banned`)
	b.shows("notice", notice)
	b.screenshot("banned")

	require.NoError(t, s.api.Ban(t.Context(), normalAccount, ratelimit.Forever))
	b.shows("notice", `This account is banned permanently\.`)
	require.NoError(t, s.api.Unban(t.Context(), normalAccount))
	b.shows("count", "10 of 10 left")
	assert.Empty(t, b.text("notice"))
}

func pageSaysWhatExportNeeds(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	spend(s.site, 4)
	setWrongClock(b)
	b.open(s.site, "6 of 10 left")
	b.click("export")
	b.shows("notice", exportNotice)
	b.run(chromedp.Reload())
	b.shows("notice", exportNotice)
	seeCountdownFall(b)

	b.click("hello")
	b.shows("count", "5 of 10 left")
	b.shows("log", `200 GET /api/hello`)
	assert.Empty(t, b.text("notice"))
}

func pageExtendsExportsWait(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	require.NoError(t, s.api.SetPolicy(ratelimit.Allow(ratelimit.PerHour(10).Burst(10)))) // A unit returns every 6 minutes.
	spend(s.site, 1)
	b.open(s.site, "9 of 10 left")
	b.click("export")
	b.shows("countdown", ` Try again in [67] min\.`)
	spend(s.site, 4)
	b.shows("countdown", ` Try again in 3[01] min\.`)
}

func pageDescribesOtherPolicies(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	require.NoError(t, s.api.SetPolicy(ratelimit.Allow(ratelimit.PerMinute(5), ratelimit.PerDay(1))))
	b.open(s.site, "1 of 1 left")
	b.click("export")
	b.shows("notice", `Export needs 10, but the limit is 1\. Waiting will not help\.`)
	spend(s.site, 1)
	b.click("hello")
	b.shows("notice", `Too many requests\. Try again in 24 h\.`)
	b.shows("detail", `Limit: 5/m and 1/d\.`)
	require.NoError(t, s.api.Boost(t.Context(), normalAccount, 3, time.Hour))
	b.shows("detail", `Limit: 15/m \(usually 5\) and 3/d \(usually 1\)\.`)

	require.NoError(t, s.api.SetPolicy(ratelimit.Unlimited()))
	b.shows("count", "Unlimited")
	assert.Empty(t, b.text("notice"))
}

func pageSaysWhenCountIsDegraded(t *testing.T, b tab) {
	store := newDownStore()
	s := newFaultySite(t, ratelimit.Config{Store: store})
	b.open(s.site, "10 of 10 left")
	b.shows("detail", `Limit: 10/m\. The store is down, .*`)
	store.down.Store(false)
	b.shows("detail", `Limit: 10/m\.`)
}

func pageShowsErrorsAsText(t *testing.T, b tab) {
	store := newDownStore()
	s := newFaultySite(t, ratelimit.Config{Store: store, Outage: ratelimit.OutageRefuse()})
	b.open(s.site, "Quota unknown")
	b.shows("message", `The service cannot check this request now\.`)
	b.click("hello")
	b.shows("log", `503 GET /api/hello, Retry-After: 1, unavailable`)

	answer := func(status int, contentType, body string) {
		s.replace("/quota", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		})
	}
	answer(http.StatusTooManyRequests, "application/json", `{"error": "<b>Slow down.</b>", "retry_after": 600}`)
	b.shows("notice", `<b>Slow down\.</b> Try again in 10 min\.`)
	answer(http.StatusBadGateway, "text/html", "<h1>Bad Gateway</h1>")
	b.shows("detail", `The last reply had status 502, and no quota\.`)
	b.shows("notice", unreachableNotice)

	store.down.Store(false)
	s.replace("/quota", nil)
	b.shows("count", "10 of 10 left")
	assert.Empty(t, b.text("notice"))
}

func pageLooksRight(t *testing.T, b tab) {
	s := newFaultySite(t, ratelimit.Config{})
	spend(s.site, 4)
	b.open(s.site, "6 of 10 left")
	b.click("export")
	b.shows("notice", exportNotice)
	checkBar(b, "some-left", true)

	spend(s.site, 6)
	b.click("hello")
	b.shows("count", "0 of 10 left")
	b.shows("notice", tooManyNotice)
	checkBar(b, "none-left", false)
}

// checkBar looks at the middle of the bar in light and dark, on a desktop and a
// phone. Where the bar is empty, it has the colour of the page's background.
func checkBar(b tab, state string, filled bool) {
	for _, width := range []int64{800, 320} {
		b.run(chromedp.EmulateViewport(width, 640))
		assert.True(b.t, evaluate[bool](b, `document.documentElement.scrollWidth <= innerWidth`), "the page fits %d pixels", width)
		middle := evaluate[[2]int](b, `{
			const bar = $('bar').getBoundingClientRect();
			[bar.x + bar.width / 2, bar.y + bar.height / 2].map(Math.round);
		}`)
		for _, scheme := range []string{"light", "dark"} {
			b.command("Emulation.setEmulatedMedia", map[string]any{
				"features": []map[string]string{{"name": "prefers-color-scheme", "value": scheme}},
			})
			name := fmt.Sprintf("%s-%s-%d", state, scheme, width)
			picture, err := png.Decode(bytes.NewReader(b.screenshot(name)))
			require.NoError(b.t, err)
			background := picture.At(1, 1)
			assert.Equal(b.t, scheme == "dark", color.GrayModel.Convert(background).(color.Gray).Y < 128, name)
			assert.Equal(b.t, filled, picture.At(middle[0], middle[1]) != background, name)
		}
	}
}
