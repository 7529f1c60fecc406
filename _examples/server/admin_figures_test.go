package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
)

// These cases are about figures and notices that could mislead.
func TestSlow_AdminFigures(t *testing.T) {
	browser, acme := startBrowser(t, 5*time.Minute), ratelimit.AccountKey("acme")
	for name, test := range map[string]func(*testing.T){
		"a boost and a grant raise the figures": func(t *testing.T) {
			d := newDesk(browser, t, nil, nil)
			require.NoError(t, d.api.SetPolicy(ratelimit.Allow(ratelimit.PerMinute(10))))
			require.NoError(t, d.logins.SetPolicy(ratelimit.Allow(ratelimit.PerMonth(5))))
			globex := ratelimit.AccountKey("globex")
			require.NoError(t, d.api.Boost(t.Context(), acme, 3, time.Hour))
			require.NoError(t, d.logins.Grant(t.Context(), globex, 10))
			d.take(d.api, acme, 19)
			d.take(d.logins, globex, 7)
			d.open()
			d.sees("#heaviest", "19 of 30 used", "7 of 15 used")
			d.take(d.api, acme, 12)
			d.take(d.logins, globex, 9)
			d.lookUp("globex")
			d.firstLine("over the limit (15 per month, raised from 5).")
			d.lookUp("acme")
			d.firstLine("over the limit (30 per minute, raised from 10).")
			zone := evaluate[string](d.tab, `new Date().toLocaleString(undefined, {timeZoneName: 'short'}).split(' ').at(-1)`)
			d.sees(".card", zone+" (60 minutes left)")
		},

		"a ban under every rule is one ban": func(t *testing.T) {
			d := newDesk(browser, t, nil, memstore.NewIndex())
			for i := range 8 {
				d.limiter.Rule(fmt.Sprint("rule-", i), ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1)))
			}
			for _, rule := range d.limiter.Rules() {
				for i := range 46 {
					require.NoError(t, rule.Ban(t.Context(), ratelimit.AccountKey(fmt.Sprint("user-", i)), ratelimit.Forever))
				}
			}
			d.open()
			d.sees("#ban-count", "46 callers")
			d.lookUp("user-45")
			d.firstLine("Banned under api, logins, rule-0 and 7 more permanently, by staff.")
			assert.Zero(t, evaluate[int](d.tab, `[...document.querySelectorAll('#caller .card')].filter(card => card.checkVisibility()).length`))
		},

		"the focus follows a row that moves": func(t *testing.T) {
			d := newDesk(browser, t, nil, memstore.NewIndex())
			d.ban(ratelimit.AccountKey("zed"))
			d.open()
			d.sees("#bans", "Lift")
			d.run(chromedp.Focus("#bans button"))
			d.ban(acme)
			d.sees("#bans", "account:acme")
			d.run(chromedp.KeyEvent(kb.Enter))
			d.sees("#dialog", "account:zed")
		},

		"a later change takes away an earlier one's retry": func(t *testing.T) {
			d := newDesk(browser, t, nil, nil)
			d.take(d.api, acme, 1)
			d.loseNextReply()
			d.open()
			d.lookUp("acme")
			d.press(".card", "Boost…")
			d.confirm("Not confirmed.")
			d.press(".card", "End boost")
			d.confirm("Boost ended")
			assert.NotContains(t, evaluate[string](d.tab, `document.querySelector('#outcome').innerText`), "Try again")
		},

		"a retried reset, and another's grant": func(t *testing.T) {
			d := newDesk(browser, t, nil, nil)
			d.take(d.api, acme, 5)
			d.loseNextReply()
			d.open()
			d.lookUp("acme")
			d.press(".card", "Reset usage")
			d.confirm("Not confirmed.")
			d.take(d.api, acme, 3)
			d.press("#outcome", "Try again")
			d.sees("#outcome", "Done.", "The earlier try had worked")
			d.sees(".card", "3 of 1,000")

			d.press(".card", "Grant units…")
			d.typeInto("#grant-units", "5")
			require.NoError(t, d.api.Grant(t.Context(), acme, 5))
			d.confirm("The total granted has changed since you looked.")
		},

		"Redis is full": func(t *testing.T) {
			server := testserver.Redis(t, "--maxmemory", "1")
			d := newRedisDesk(browser, t, server.Addr)
			d.take(d.api, acme, 5)
			d.open()
			d.sees("#alerts", "The store is full.", server.Addr)
			d.sees("#nodes", "It is full")
			d.lookUp("acme")
			d.firstLine("Cannot tell")
			d.press("#caller", "Ban…")
			d.confirm("The store is full.")
		},

		"a later version, whose text stays text": func(t *testing.T) {
			s := newRedisStore(t, testserver.Redis(t).Addr)
			note := `{"format":2,"host":"<img src=x>","pid":7,"version":"v9.0.0"}`
			require.NoError(t, ratelimit.New(ratelimit.Config{Store: s, Timeout: time.Second}).Board().Post(t.Context(), []byte(note), time.Minute))
			d := newDesk(browser, t, s, nil)
			d.open()
			d.sees("#instances", "<img src=x>", "version v9.0.0")
			d.sees("#top-gaps", "runs a later version")
			assert.NotContains(t, evaluate[string](d.tab, `document.body.innerText`), "Nobody was refused")
			d.lookUp("acme")
			d.firstLine("Cannot tell whether they are refused.")
		},

		"earlier periods, and a ledger that fails": func(t *testing.T) {
			d := newDesk(browser, t, nil, nil)
			d.beforeLoad(`{
				const realFetch = fetch;
				const period = {rule: 'api', tier: 'pro', start: '2026-01-01T00:00:00Z', end: '2026-02-01T00:00:00Z', used: 1700, included: 1000, granted: 500, overage: 200};
				fetch = async (url, options) => {
					if (url.includes('/periods?')) return Response.json({periods: [period]});
					if (url.includes('/usage?')) return new Response(new ReadableStream({pull: stream => stream.error()}), {headers: {'Content-Type': 'text/csv'}});
					const response = await realFetch(url, options);
					return url.includes('/overview?') ? Response.json({...await response.json(), ledger: {late: 12}}) : response;
				};
			}`)
			d.open()
			d.sees("#ledger", "The ledger is behind.", "12 callers")
			d.press("#ledger", "Download CSV")
			d.sees("#download", "Nothing was downloaded. The file was cut short.")
			d.lookUp("acme")
			d.sees("#periods", "2026-01-01 to 2026-02-01", "from 00:00 UTC", "1,700 of 1,500", "Overage: 200.")
			d.look(320, 700, "light")
			d.screenshot("periods")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}
