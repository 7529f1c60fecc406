package apitest

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/chiroute"
)

type middleware = func(http.Handler) http.Handler

func bare(h http.Handler) http.Handler { return h }

func onMux(around, each middleware) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/items/{id}", each(okHandler))
	mux.Handle("GET /api/orders/{id}", each(okHandler))
	return around(mux)
}

func onChi(root, sub, each middleware) http.Handler {
	r := chi.NewRouter()
	r.Use(root)
	r.Route("/api", func(r chi.Router) {
		r.Use(sub)
		r.With(each).Get("/items/{id}", okHandler)
		r.With(each).Get("/orders/{id}", okHandler)
	})
	return r
}

func TestPerRoute(t *testing.T) {
	apart, shared := []int{200, 200, 429, 200}, []int{200, 200, 429, 429}
	for name, c := range map[string]struct {
		pattern func(*http.Request) string
		router  func(limit middleware) http.Handler
		want    []int
	}{
		"around a ServeMux":     {nil, func(m middleware) http.Handler { return onMux(m, bare) }, apart},
		"in a ServeMux":         {nil, func(m middleware) http.Handler { return onMux(bare, m) }, apart},
		"in chi's With":         {nil, func(m middleware) http.Handler { return onChi(bare, bare, m) }, apart},
		"in chi's Use":          {chiroute.Pattern, func(m middleware) http.Handler { return onChi(m, bare, bare) }, apart},
		"in a subrouter's Use":  {chiroute.Pattern, func(m middleware) http.Handler { return onChi(bare, m, bare) }, apart},
		"everywhere in chi":     {chiroute.Pattern, func(m middleware) http.Handler { return onChi(m, m, m) }, apart},
		"with no pattern":       {nil, func(m middleware) http.Handler { return onChi(m, bare, bare) }, shared},
		"with half the pattern": {nil, func(m middleware) http.Handler { return onChi(bare, m, bare) }, shared},
		"around chi":            {chiroute.Pattern, func(m middleware) http.Handler { return m(onChi(bare, bare, bare)) }, shared},
	} {
		t.Run(name, func(t *testing.T) {
			l := newRig(ratelimit.Config{RoutePattern: c.pattern})
			h := c.router(l.Rule("api", ratelimit.ByIP(), perMinute(2)).PerRoute().Handler)
			assert.Equal(t, c.want, each(h, path("/api/items/1"), path("/api/items/2"), path("/api/items/3"), path("/api/orders/1")))
			assert.Equal(t, c.want[3] == 429, l.logged("share a quota") == 1, "routes never merge silently")
		})
	}
}

func TestSpellingsOfAPathShareItsQuota(t *testing.T) {
	for _, ruleFirst := range []bool{false, true} {
		limit := newRig(ratelimit.Config{RoutePattern: chiroute.Pattern}).Rule("api", ratelimit.ByIP(), perMinute(2)).PerRoute().Handler
		r, runs := chi.NewRouter(), 0
		if ruleFirst {
			r.Use(limit, chimiddleware.CleanPath)
		} else {
			r.Use(chimiddleware.CleanPath, limit)
		}
		r.Handle("/login", serving(func(*http.Request) { runs++ }))
		r.Handle("/static/*", okHandler)
		for _, spelling := range []string{"/login", "//login", "/static/../login"} {
			tally(r, 3, path(spelling))
		}
		assert.Equal(t, 2, runs, "the rule is first: %v", ruleFirst)
		assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(r, 3, path("/static/logo.png")))
	}
}

func TestUnknownPathsShareAQuota(t *testing.T) {
	h := onMux(newRig(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), perMinute(2)).PerRoute().Handler, bare)
	assert.Equal(t, []int{404, 404, 429}, each(h, path("/a"), path("/b"), path("/c")))
}

func TestRouteNamesOneQuota(t *testing.T) {
	l := newRig(ratelimit.Config{})
	rule, key := l.Rule("api", ratelimit.ByIP(), perMinute(2)).PerRoute(), l.IPKey(netip.MustParseAddr("192.0.2.1"))
	send(onMux(rule.Handler, bare), path("/api/items/1"))
	assert.Equal(t, []int{1}, used(t, rule.Route("GET /api/items/{id}"), key))
	require.ErrorContains(t, rule.Reset(t.Context(), key), "choose one with Route")
}
