package ratelimitgin_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitgin"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	m.Run()
}

func hello(c *gin.Context) { c.String(http.StatusOK, "hello") }

func unauthorized(c *gin.Context) { c.Status(http.StatusUnauthorized) }

// app serves a chain of handlers at "/".
func app(chain ...gin.HandlerFunc) *gin.Engine {
	router := gin.New()
	router.Any("/", chain...)
	return router
}

func TestRefusalAbortsTheChain(t *testing.T) {
	router := app(ratelimitgin.Middleware(newRule(ratelimit.ByIP(), 1)), hello)
	assert.Equal(t, "0", get(router, "/").Header().Get("X-RateLimit-Remaining"))

	refusal := get(router, "/")
	assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
	assert.NotEmpty(t, refusal.Header().Get("Retry-After"))
	assert.Contains(t, refusal.Body.String(), `"reason":"limit_exceeded"`)
	assert.NotContains(t, refusal.Body.String(), "hello")
}

func TestNestedRulesActAsOne(t *testing.T) {
	outer, inner := newRule(byKey(), 10), newRule(byKey(), 2)
	router := app(ratelimitgin.Middleware(outer), ratelimitgin.Middleware(outer), ratelimitgin.Middleware(inner), hello)
	assert.Equal(t, map[int]int{200: 2, 429: 98}, tally(outer.Handler(router), "X-Key", "right"))

	d, err := outer.Peek(t.Context(), ratelimit.AccountKey("alice"))
	require.NoError(t, err)
	assert.Equal(t, 2, d.Limits[0].Used)
}

func TestSettle(t *testing.T) {
	requestContext := func(c *gin.Context) context.Context { return c.Request.Context() }
	ginContext := func(c *gin.Context) context.Context { return c }
	for name, test := range map[string]struct {
		contextOf func(*gin.Context) context.Context
		fallback  bool
		want      []int
	}{
		"the request's context":      {requestContext, false, []int{200, 200, 429}},
		"c with ContextWithFallback": {ginContext, true, []int{200, 200, 429}},
		"c alone":                    {ginContext, false, []int{200, 200, 429}},
	} {
		rule := newRule(ratelimit.ByIP(), 10)
		router := app(ratelimitgin.Middleware(rule), func(c *gin.Context) {
			ctx := test.contextOf(c)
			assert.NoError(t, rule.Decision(ctx).Settle(ctx, 5))
		})
		router.ContextWithFallback = test.fallback
		assert.Equal(t, test.want, statusesOf(router, "/", "/", "/"), name)
	}
}

func TestRequireAccount(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5), Logger: slog.New(slog.DiscardHandler)})
	router := app(ratelimitgin.RequireAccount(limiter, byKey(), unauthorized), func(c *gin.Context) {
		c.String(http.StatusOK, ratelimit.AccountFrom(c.Request.Context()))
	})

	assert.Equal(t, "alice", get(router, "/", "X-Key", "right").Body.String())
	assert.Equal(t, http.StatusUnauthorized, get(router, "/").Code)
	assert.Equal(t, http.StatusServiceUnavailable, get(router, "/", "X-Key", "broken").Code)
	assert.Equal(t, map[int]int{401: 5, 429: 95}, tally(router, "X-Key", "wrong"))
}

func TestMistakesPanicAtStartUp(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{})
	assert.Panics(t, func() { ratelimitgin.Middleware(nil) })
	assert.Panics(t, func() { ratelimitgin.Middleware((*ratelimit.Rule)(nil)) })
	assert.Panics(t, func() { ratelimitgin.RequireAccount(nil, byKey(), unauthorized) })
	assert.Panics(t, func() { ratelimitgin.RequireAccount(limiter, byKey(), nil) })
	assert.Panics(t, func() { ratelimitgin.RequireAccount(limiter, ratelimit.ByIP(), unauthorized) })
}

func TestPerRoute(t *testing.T) {
	var log bytes.Buffer
	limiter := ratelimit.New(ratelimit.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	router := gin.New()
	router.Use(ratelimitgin.Middleware(limiter.Rule("routes", ratelimit.ByIP(), perMinute(1)).PerRoute()))
	router.GET("/items/:id", hello)
	router.Group("/admin").GET("/users", hello)

	assert.Equal(t, []int{404, 429}, statusesOf(router, "/missing", "/other"))
	assert.Equal(t, []int{200, 429, 200}, statusesOf(router, "/items/1", "/items/2", "/admin/users"))
	assert.Empty(t, log.String())
}

func TestKeyFromPath(t *testing.T) {
	tenant := ratelimit.ByFunc("tenant", func(r *http.Request) string { return r.PathValue("tenant") })
	router := gin.New()
	router.GET("/:tenant", ratelimitgin.Middleware(newRule(tenant, 1)), hello)
	assert.Equal(t, []int{200, 200, 429}, statusesOf(router, "/a", "/b", "/a"))
}

func TestKeyFromGinsClientAddress(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{ClientIP: func(ctx context.Context) netip.Addr {
		addr, _ := netip.ParseAddr(ratelimitgin.ContextFrom(ctx).ClientIP())
		return addr
	}})
	router := app(ratelimitgin.Middleware(limiter.Rule("ip", ratelimit.ByIP(), perMinute(1))), hello)
	router.TrustedPlatform = "X-Client"

	assert.Equal(t, http.StatusOK, get(router, "/", "X-Client", "203.0.113.1").Code)
	assert.Equal(t, http.StatusOK, get(router, "/", "X-Client", "203.0.113.2").Code)
	assert.Equal(t, http.StatusTooManyRequests, get(router, "/", "X-Client", "203.0.113.1").Code)
	assert.Nil(t, ratelimitgin.ContextFrom(t.Context()))
}

func TestFormThatAKeyReadsReachesTheHandler(t *testing.T) {
	for name, user := range map[string]func(*http.Request) string{
		"from the request": func(r *http.Request) string { return r.FormValue("user") },
		"from gin":         func(r *http.Request) string { return ratelimitgin.ContextFrom(r.Context()).PostForm("user") },
	} {
		router := app(ratelimitgin.Middleware(newRule(ratelimit.ByFunc("user", user), 5)),
			func(c *gin.Context) { c.String(http.StatusOK, c.Request.FormValue("user")) })
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("user=alice"))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		assert.Equal(t, "alice", send(router, r).Body.String(), name)
		assert.Equal(t, "alice", send(router, upload(t)).Body.String(), name)
	}
}

func TestUploadsLeaveNoFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() []os.DirEntry {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		return entries
	}
	rule := newRule(ratelimit.ByIP(), 5)
	for _, rule := range []*ratelimit.Rule{rule, rule.CountIf(isUnauthorized), rule.Skip(func(*http.Request) bool { return true })} {
		router := app(ratelimitgin.Middleware(rule), func(c *gin.Context) {
			require.NoError(t, c.Request.ParseMultipartForm(1))
			assert.Len(t, files(), 1)
		}, unauthorized)
		assert.Equal(t, http.StatusUnauthorized, send(router, upload(t)).Code)
		assert.Empty(t, files())
	}
}

func TestAGroupIsOneDecision(t *testing.T) {
	l := ratelimit.New(ratelimit.Config{})
	user, team := l.Rule("user", byKey(), perMinute(10)), l.Rule("team", ratelimit.ByIP(), perMinute(2))
	assert.Equal(t, map[int]int{200: 2, 429: 98}, tally(app(ratelimitgin.Middleware(ratelimit.All(user, team)), hello), "X-Key", "right"))

	d, err := user.Peek(t.Context(), ratelimit.AccountKey("alice"))
	require.NoError(t, err)
	assert.Equal(t, 2, d.Limits[0].Used)
}
