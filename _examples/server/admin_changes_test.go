package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// These cases are about the changes that staff make, and what they are told of them.
func TestSlow_AdminChanges(t *testing.T) {
	browser, acme := startBrowser(t, 5*time.Minute), ratelimit.AccountKey("acme")
	inMemory := func(t *testing.T) desk { return newDesk(browser, t, nil, memstore.NewIndex()) }
	show := func(d desk) {
		d.open()
		d.lookUp("acme")
	}
	grant := func(d desk, units string) {
		d.press(".card", "Grant units…")
		d.typeInto("#grant-units", units)
	}

	t.Run("boost, end it, and end a pause", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.logins, acme, 6)
		show(d)
		d.press("#verdict", "Boost…")
		d.typeInto("#boost-factor", "3")
		d.confirm("Done. Limits boosted ×3 until")
		d.sees(".card", "5 of 15", "Boosted ×3 until", "(60 minutes left)")
		d.firstLine("Not refused now.")
		assert.Equal(t, "outcome", evaluate[string](d.tab, `document.activeElement.id`))
		d.press(".card", "End boost")
		d.confirm("Boost ended")
		d.firstLine("Refused under logins")

		require.NoError(t, d.api.Pause(t.Context(), acme, time.Hour))
		d.click("find")
		d.firstLine("Paused under api until")
		d.press("#verdict", "End pause")
		d.confirm("Pause ended")
		assert.True(t, d.take(d.api, acme, 1).Allowed)
	})

	t.Run("take back part of a grant", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.api, acme, 3)
		show(d)
		grant(d, "5000")
		d.confirm("is now 5,000.")
		d.press(".card", "Take back units…")
		d.typeInto("#revoke-units", "4500")
		d.confirm("is now 500.")
		d.sees(".card", "3 of 1,500")

		d.ban(acme)
		d.click("find")
		d.press("#verdict", "Lift ban")
		assert.Zero(t, evaluate[int](d.tab, `document.querySelectorAll('#also-reset, .bar.bad').length`), "nothing is used up")
	})

	t.Run("lift one ban of two, with a reset", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.api, acme, 11)
		require.NoError(t, d.logins.Ban(t.Context(), acme, ratelimit.Forever))
		d.open()
		d.sees("#bans", "Lift all")
		d.look(360, 800, "light")
		d.screenshot("two-bans")
		d.lookUp("acme")
		d.sees("#verdict", "Lift all penalties")
		d.press("#verdict", "Lift ban")
		d.click("also-reset")
		d.checkTargets()
		d.screenshot("also-reset")
		d.confirm("Penalties lifted and usage reset")
		d.firstLine("Banned under logins permanently, by staff.")
		assert.True(t, d.take(d.api, acme, 1).Allowed)
	})

	t.Run("leave while a ban is being saved", func(t *testing.T) {
		d, release := inMemory(t), make(chan struct{})
		d.onPost.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-release:
			case <-t.Context().Done():
			}
			d.handler.ServeHTTP(w, r)
		})))
		show(d)
		d.press("#caller", "Ban…")
		d.click("confirm")
		d.click("cancel")
		d.click("back")
		d.sees("#outcome", "Saving…")
		close(release)
		d.sees("#outcome", "Done. Ban recorded for account:acme")
	})

	t.Run("Redis has stopped", func(t *testing.T) {
		server := testserver.Redis(t)
		d := newRedisDesk(browser, t, server.Addr)
		d.take(d.api, acme, 11)
		show(d)
		d.press("#verdict", "Lift ban")
		server.Kill()
		d.sees("#alerts", "The store is down.", server.Addr, "local to this instance")
		d.confirm("Not done. Lift penalties under api for account:acme. Nothing has changed.")
		d.sees("#verdict", "These figures may be wrong")
		d.look(900, 900, "light")
		d.screenshot("not-done")
		assert.NotContains(t, evaluate[string](d.tab, `document.body.innerText`), "dial tcp")
		assert.False(t, d.take(d.api, acme, 1).Allowed)
	})

	t.Run("the reply from Redis is lost", func(t *testing.T) {
		proxy := testserver.NewProxy(t, testserver.Redis(t).Addr)
		d := newDesk(browser, t, &lossyStore{Store: newRedisStore(t, proxy.Addr), proxy: proxy}, nil)
		d.take(d.api, acme, 1)
		show(d)
		grant(d, "500")
		// The page sends nothing while it is hidden, so the grant is the next request about this record.
		evaluate[bool](d.tab, `Boolean(Object.defineProperty(document, 'hidden', {value: true}))`)
		d.confirm("Not confirmed.")
		d.sees(".card", "Includes 500 granted.")
		d.look(360, 900, "light")
		d.checkTargets()
		d.screenshot("not-confirmed")
		d.press("#outcome", "Try again")
		d.sees("#outcome", "Done.", "is now 500.")
	})

	t.Run("the reply to the browser is lost, and staff fill in the grant again", func(t *testing.T) {
		d := inMemory(t)
		d.take(d.api, acme, 1)
		d.loseNextReply()
		show(d)
		grant(d, "500")
		d.confirm("Not confirmed.")
		d.sees(".card", "Includes 500 granted.")
		grant(d, "500")
		d.confirm("is now 500.")
	})
}

// loseNextReply has the next change made, and answered as by a proxy that has given up.
func (d desk) loseNextReply() {
	d.onPost.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.handler.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	})))
}

// A lossyStore has its proxy lose the reply to the first grant.
type lossyStore struct {
	store.Store
	proxy *testserver.Proxy
	lost  atomic.Bool
}

func (s *lossyStore) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if req.Op == protocol.Regrant && !s.lost.Swap(true) {
		s.proxy.LoseReplyTo(req.Key.String(), testserver.Swallow)
	}
	return s.Store.Do(ctx, req)
}
