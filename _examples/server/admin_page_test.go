package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/store"
)

// A desk is an admin page, open in a browser, on a limiter that the test can reach.
type desk struct {
	adminTab
	server      *httptest.Server
	limiter     *ratelimit.Limiter
	api, logins *ratelimit.Rule
	readOnly    *atomic.Bool
	onPost      *atomic.Pointer[http.HandlerFunc] // takes the next POST, and may pass it to handler
	handler     http.Handler
}

func newDesk(browser context.Context, t *testing.T, s store.Store, index store.Index) desk {
	quiet := slog.New(slog.DiscardHandler)
	d := desk{adminTab: newAdminTab(browser, t), limiter: ratelimit.New(ratelimit.Config{Store: s, Logger: quiet, Timeout: time.Second}), readOnly: new(atomic.Bool)}
	d.api = d.limiter.Rule("api", ratelimit.ByIP(), ratelimit.Tiers{
		Of: func(_ context.Context, key ratelimit.Key) (string, error) {
			return map[string]string{"globex": "pro", "staff": "staff"}[key.Account()], nil
		},
		Default: "free",
		Policies: map[string]ratelimit.Policy{
			"free": ratelimit.Allow(ratelimit.PerHour(10), ratelimit.PerMonth(1000), ratelimit.InFlight(2)).
				Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: 24 * time.Hour}).Shadow(ratelimit.Allow(ratelimit.PerHour(5))),
			"pro":   ratelimit.Allow(ratelimit.PerHour(100)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: 0.5}),
			"staff": ratelimit.Unlimited(),
		},
	})
	d.logins = d.limiter.Rule("logins", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(5)))
	authorize := func(_ http.ResponseWriter, r *http.Request) (string, bool) {
		return "sam", r.Method == http.MethodGet || !d.readOnly.Load()
	}
	router := chi.NewRouter()
	router.Mount("/ops/limits", admin.New(d.limiter, authorize, admin.Config{Index: index, Logger: quiet}))
	d.handler, d.onPost = router, new(atomic.Pointer[http.HandlerFunc])
	d.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve := router.ServeHTTP
		if r.Method == http.MethodPost && d.onPost.Load() != nil {
			serve = *d.onPost.Swap(nil)
		}
		serve(w, r)
	}))
	t.Cleanup(d.server.Close)
	return d
}

func newRedisStore(t *testing.T, addr string) *redisstore.Store {
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = client.Close() })
	return redisstore.New(client)
}

func newRedisDesk(browser context.Context, t *testing.T, addr string) desk {
	s := newRedisStore(t, addr)
	return newDesk(browser, t, s, s.Index())
}

// open leaves out the slash at the end, as people do.
func (d desk) open() {
	d.visit(d.server.URL + "/ops/limits")
	d.sees("#user", "Signed in as sam")
}

func (d desk) take(rule *ratelimit.Rule, key ratelimit.Key, n int) (last ratelimit.Decision) {
	for range n {
		var err error
		last, err = rule.Take(d.t.Context(), key, 1)
		require.NoError(d.t, err)
	}
	return last
}

func (d desk) ban(key ratelimit.Key) {
	require.NoError(d.t, d.api.Ban(d.t.Context(), key, ratelimit.Forever))
}

// Run with -artifacts to keep the screenshots.
func TestSlow_AdminPage(t *testing.T) {
	browser, acme := startBrowser(t, 5*time.Minute), ratelimit.AccountKey("acme")
	inMemory := func(t *testing.T) desk { return newDesk(browser, t, nil, memstore.NewIndex()) }

	t.Run("find a caller, see why, and let them in", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.api, acme, 11)
		d.open()
		d.lookUp(" acme ")
		d.sees("#verdict", "Banned under api until", "(24 hours left), for going over the limit.")
		d.sees(".card", "tier free", "10 of 10", "1 strike in a row")
		d.press("#verdict", "Lift ban")
		d.click("cancel")
		assert.Equal(t, ratelimit.ReasonBlocked, d.take(d.api, acme, 1).Reason)

		d.press("#verdict", "Lift ban")
		d.confirm("Penalties lifted for account:acme")
		d.sees("#verdict", "Refused under api: over the limit (10 per hour). They can try again in")
		d.press("#verdict", "Reset usage")
		d.confirm("Usage reset for account:acme")
		d.sees("#verdict", "Not refused now.", "refused 2 times under api")
		assert.True(t, d.take(d.api, acme, 1).Allowed)

		d.press(".card", "Grant units…")
		d.typeInto("#grant-units", "250")
		d.confirm("Units granted to account:acme")
		d.run(chromedp.Reload())
		d.sees(".card", "1 of 1,250", "Includes 250 granted.")
	})

	t.Run("ban, and hear if it has no effect", func(t *testing.T) {
		d := inMemory(t)
		d.open()
		d.lookUp("staff")
		d.sees("#verdict", "no usage on record")
		d.press("#caller", "Ban…")
		d.run(chromedp.SetValue("#ban-duration", "forever"))
		d.confirm("api: The ban has no effect while this caller is unlimited.")
		d.sees("#verdict", "Banned under logins permanently, by staff.")
		d.click("back")
		d.sees("#bans", "account:staff", "with no effect", "logins: banned permanently")
	})

	t.Run("keys stay text", func(t *testing.T) {
		d := inMemory(t)
		d.open()
		for id, text := range map[string]string{
			`<script>errors.push('ran')</script>`:      "",
			`"><img src=x onerror=errors.push('ran')>`: "",
			`=1+1`:               "",
			`a&key=b#c%41/../ ü`: "",
			"bad\xff\u202e":      `"account:bad\xff\u202e"`,
		} {
			key := ratelimit.AccountKey(id)
			if text == "" {
				text = key.String()
			}
			d.ban(key)
			d.take(d.api, key, 1)
			d.run(chromedp.Reload())
			d.sees("#most-refused", text)
			d.press("#bans", text)
			d.press("#verdict", "Lift ban")
			d.sees("#dialog", text)
			d.confirm("Penalties lifted for " + text)
			assert.True(t, d.take(d.api, key, 1).Allowed, text)
			assert.Equal(t, 1, evaluate[int](d.tab, `document.querySelectorAll('script, img').length`))
			d.click("back")
			d.sees("#bans", "Nobody is banned")
			assert.Empty(t, evaluate[[]string](d.tab, `errors`))
		}
	})

	t.Run("pages, the filter and joined keys", func(t *testing.T) {
		d := inMemory(t)
		for i := range 40 {
			d.ban(ratelimit.AccountKey(fmt.Sprintf("user-%02d", i)))
		}
		d.ban(ratelimit.JoinKeys(d.limiter.IPKey(netip.MustParseAddr("192.0.2.1")), ratelimit.CustomKey("user", "al@example.com")))
		d.open()
		d.sees("#ban-count", "41 callers")
		d.press("#pager", "Next")
		d.sees("#bans", "user-20", "user-39")
		d.typeInto("#filter", "USER-07")
		d.sees("#bans", "user-07")
		d.lookUp("al@example.com")
		d.sees("#related", "joined:ip=192.0.2.1", "banned permanently")
		d.press("#related", "Lift")
		d.confirm("Penalties lifted for joined:")
	})

	t.Run("it refreshes, and keeps the focus and the chosen rule", func(t *testing.T) {
		d := inMemory(t)
		d.ban(acme)
		d.open()
		d.sees("#bans", "account:acme")
		d.run(chromedp.SetValue("#top-rule", "logins"))
		d.run(chromedp.Focus("#bans button"))
		d.ban(ratelimit.AccountKey("zed"))
		d.take(d.logins, acme, 7)
		d.sees("#bans", "account:zed")
		d.sees("#charts", "2 refused", "5 admitted")
		assert.Equal(t, "Lift logins", evaluate[string](d.tab, `document.activeElement.textContent + ' ' + document.querySelector('#top-rule').value`))
	})

	t.Run("without an index, a right or a server", func(t *testing.T) {
		d := newDesk(browser, t, nil, nil)
		d.ban(acme)
		d.open()
		d.sees("#bans", "Memcached cannot keep one")
		d.lookUp("ip:999")
		d.sees("#caller", "want an IPv4 address")
		d.lookUp("acme")
		d.press("#verdict", "Lift ban")
		d.readOnly.Store(true)
		d.confirm("You are not allowed to do this.")
		d.sees("#outcome", "Not done.")
		d.server.Close()
		d.click("find")
		d.sees("#alerts", "The server cannot be reached.")
	})

	t.Run("the store is down", func(t *testing.T) {
		server := testserver.Redis(t)
		d := newRedisDesk(browser, t, server.Addr)
		server.Kill()
		d.take(d.api, acme, 5)
		d.open()
		d.sees("#alerts", "The store is down.")
		d.sees("#nodes", "Down since")
		d.sees("#bans", "The list of bans cannot be read")
		d.look(1000, 900, "light")
		d.screenshot("down")
		d.lookUp("acme")
		d.sees("#verdict", "These figures may be wrong or incomplete")
	})

	t.Run("light, dark and on a phone", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.api, acme, 34)
		d.take(d.api, ratelimit.AccountKey("globex"), 120)
		d.take(d.api, ratelimit.AccountKey("initech"), 8)
		d.take(d.logins, acme, 2)
		require.NoError(t, d.api.Grant(t.Context(), acme, 500))
		require.NoError(t, d.logins.Boost(t.Context(), acme, 3, 24*time.Hour))
		d.take(d.logins, d.limiter.IPKey(netip.MustParseAddr("203.0.113.9")), 19)
		d.ban(ratelimit.CustomKey("team", strings.Repeat("long", 30)))
		shoot := func(name string, height int) {
			for _, scheme := range []string{"light", "dark"} {
				d.look(900, height, scheme)
				d.screenshot(name + "-" + scheme)
				d.look(360, height*3/2, scheme)
				d.screenshot(name + "-phone-" + scheme)
				d.checkTargets()
			}
		}
		d.open()
		d.sees("#bans", "account:globex", "slowed down until")
		d.sees("#most-refused", "24 refused")
		d.sees("#charts", "8 would be refused")
		shoot("home", 1100)
		d.press("#bans", "account:acme")
		d.sees("#verdict", "Banned")
		shoot("caller", 760)
		d.press("#caller", "Ban…")
		shoot("dialog", 500)
	})
}
