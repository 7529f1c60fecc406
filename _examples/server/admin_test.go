package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

const adminPassword = "Authorization: Basic YWRtaW46ZGVtbw==" // admin:demo

// earnBan has the test's address blocked under the rule public, and waits until s lists that.
func (s site) earnBan() {
	require.Equal(s.t, map[int]int{200: 50, 429: 1}, s.tally(51, "GET /public"))
	require.Eventually(s.t, func() bool {
		return strings.Contains(s.do("GET /admin/bans", adminPassword).body, `"key":"ip:127.0.0.1","rule":"public"`)
	}, pageWait, 20*time.Millisecond)
}

func TestAdminNeedsItsOwnPassword(t *testing.T) {
	s := demo(t)
	for _, request := range []string{"GET /admin/", "GET /admin/bans", "POST /admin/unban"} {
		for _, credential := range []string{"Accept: */*", normalPassword, vipKey} {
			assert.Equal(t, 401, s.do(request, credential).status, "%s with %s", request, credential)
		}
	}
	assert.Equal(t, "/admin/", s.do("GET /admin").header.Get("Location"))

	assert.Contains(t, s.tally(21, "GET /api/hello", wrongPassword), 429)
	assert.Contains(t, s.do("GET /admin/caller?key=127.0.0.1", adminPassword).body, `"reason":"failed_auth"`)
	assert.Contains(t, s.tally(21, "GET /admin/", wrongPassword), 429)
}

func TestAdminListsBansOnEachStore(t *testing.T) {
	t.Parallel()
	for name, start := range sharedStores {
		t.Run(name, func(t *testing.T) {
			s := demo(t, "-store", start(t))
			if name != "memcached" {
				s.earnBan()
				return
			}
			r := s.do("GET /admin/bans", adminPassword)
			assert.Equal(t, 501, r.status)
			assert.Contains(t, r.body, "Memcached cannot")
		})
	}
}

func TestSlow_BanIsListedOnAnotherInstanceAfterRestartsAndLiftedFromThePage(t *testing.T) {
	url := "redis://" + testserver.Redis(t).Addr
	first, second := demo(t, "-store", url), demo(t, "-store", url)
	first.earnBan()
	for _, s := range []site{first, second} {
		s.Kill()
		s.Restart()
	}

	browser := startBrowser(t, 2*time.Minute)
	t.Run("page", func(t *testing.T) { liftBan(newAdminTab(browser, t), first, second) })
}

func liftBan(b adminTab, first, second site) {
	t := b.t
	b.visit("http://admin:demo@" + second.Addr + "/admin/")
	b.sees("#bans", "ip:127.0.0.1", "public: banned until")
	b.press("#bans", "Lift")
	b.confirm("Penalties lifted for ip:127.0.0.1")
	b.sees("#bans", "Nobody is banned")
	assert.Contains(t, second.Log(), "action=unban user=admin key=ip:127.0.0.1")
	assert.NotContains(t, first.do("GET /admin/caller?key=127.0.0.1", adminPassword).body, "banned_until")

	b.sees("#outcome", "public: The quota is still used up")
	b.press("#outcome", "ip:127.0.0.1")
	b.press("#caller", "Reset usage")
	b.confirm("Usage reset")
	assert.Equal(t, 200, first.do("GET /public").status)
}
