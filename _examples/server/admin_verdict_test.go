package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
)

// These cases are about what the admin page says. Run with -artifacts to keep the screenshots.
func TestSlow_AdminVerdict(t *testing.T) {
	browser, acme := startBrowser(t, 5*time.Minute), ratelimit.AccountKey("acme")

	t.Run("a dear request, a team's quota and an overage, for read-only staff", func(t *testing.T) {
		s, b := demo(t), newAdminTab(browser, t)
		spend(s, 4)
		require.Equal(t, 429, s.do("GET /api/export", normalKey).status)
		s.tally(3, "POST /v1/reports", normalKey)
		require.Equal(t, 429, s.do("POST /v1/reports", vipKey).status)
		s.tally(12, "POST /v1/complete?tokens=1", vipKey)

		b.visit("http://support:demo@" + s.Addr + "/admin/#key=demo-normal")
		b.firstLine("Refused under api, for requests that cost 10: over the limit (10 per minute, with 6 left).")
		b.lookUp("demo-vip")
		b.firstLine("Refused under team, as custom.team:demo: over the limit (3 per minute).")
		b.sees(".card", "12 of 10", "Overage: 2. No cap.")
		b.sees("#rights", "read-only")
		b.look(900, 760, "light")
		b.screenshot("team")
		assert.Zero(t, evaluate[int](b.tab, `document.querySelectorAll('main button').length`))
		assert.NotContains(t, evaluate[string](b.tab, `document.body.textContent`), "000,000,000")
	})

	t.Run("a monthly refusal has a date", func(t *testing.T) {
		d := newDesk(browser, t, nil, nil)
		require.NoError(t, d.logins.SetPolicy(ratelimit.Allow(ratelimit.PerMonth(1).From(time.Now().Add(-48*time.Hour)))))
		reset := d.take(d.logins, acme, 1).Reset
		d.open()
		d.lookUp("acme")
		d.firstLine(" days, on " + evaluate[string](d.tab, fmt.Sprintf(`new Date(%d).toLocaleString(undefined, {dateStyle: 'medium'})`, reset.UnixMilli())))
	})

	t.Run("a request of a low priority", func(t *testing.T) {
		d := newDesk(browser, t, nil, nil)
		require.Equal(t, ratelimit.ReasonReserved, d.take(d.logins.Reserve(0.4), acme, 4).Reason)
		d.open()
		d.lookUp("acme")
		d.firstLine("under logins: the rest of the limit is reserved for requests of a higher priority.")
	})

	t.Run("a reason from a later release", func(t *testing.T) {
		d := newDesk(browser, t, nil, nil)
		d.beforeLoad(`{
			const realFetch = fetch;
			fetch = async (url, options) => {
				const response = await realFetch(url, options);
				if (!url.includes('/caller?')) return response;
				const view = await response.json();
				return Response.json({...view, refusals: [{...view.quotas[0], cost: 1, last_at: Date.now() / 1000, last_reason: 'low_priority'}]});
			};
		}`)
		d.open()
		d.lookUp("acme")
		d.firstLine("under api: low priority.")
	})

	t.Run("a row for each caller, and a filter that refreshes", func(t *testing.T) {
		d := newDesk(browser, t, nil, memstore.NewIndex())
		for i := range 9 {
			rule := d.limiter.Rule(fmt.Sprint("rule-", i), ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1)))
			for j := range 7 {
				require.NoError(t, rule.Ban(t.Context(), ratelimit.AccountKey(fmt.Sprint("user-", j)), ratelimit.Forever))
			}
		}
		d.open()
		d.sees("#ban-count", "7 callers")
		assert.Equal(t, 7, evaluate[int](d.tab, `document.querySelectorAll('#bans li').length`))
		d.typeInto("#filter", "acme")
		d.sees("#bans", "No banned caller matches.")
		d.ban(acme)
		d.sees("#bans", "account:acme")
	})

	t.Run("a quiet instance notices that Redis has stopped", func(t *testing.T) {
		server := testserver.Redis(t)
		d := newRedisDesk(browser, t, server.Addr)
		d.open()
		d.sees("#nodes", "Up")
		server.Freeze()
		d.sees("#alerts", "The store is down.", server.Addr, "local to this instance")
		server.Thaw()
		d.waitFor(`!document.querySelector('#alerts').textContent`)
	})
}
