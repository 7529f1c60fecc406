package suggest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

// lines returns those of n equal requests from a numbered caller, all in the same second.
func lines(n, caller int, request string, status int) string {
	return strings.Repeat(fmt.Sprintf("198.51.100.%d - - [28/Mar/2026:12:00:00 +0000] \"%s HTTP/1.1\" %d 1\n", caller, request, status), n)
}

func logOf(t *testing.T, text string) *accesslog.Log {
	path := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	log, err := accesslog.Read([]string{path}, accesslog.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return log
}

func suggested(t *testing.T, text string, options Options) *Suggestion {
	s, err := Suggest(logOf(t, text), options)
	require.NoError(t, err)
	return s
}

// visitors returns the lines of callers who each ask once for so many pages.
func visitors(callers, pages int) string {
	var text strings.Builder
	for i := range callers * pages {
		text.WriteString(lines(1, i/pages, fmt.Sprintf("GET /%c/%d", 'a'+i%8, i%pages), 200))
	}
	return text.String()
}

func TestSpareSaysHowManyMayBeRefused(t *testing.T) {
	for _, c := range []struct {
		spare         float64
		limit, advice string
		refused       int
	}{
		{0, "25/m", "give them a tier of their own", 175},
		{95, "25/m", "give them a tier of their own", 175},
		{99, "250/m", "Without --spare they need not", 0},
	} {
		s := suggested(t, visitors(19, 20)+lines(200, 99, "GET /", 200), Options{c.spare, []string{"10.0.0.0/8"}})
		assert.Equal(t, "trusted_proxies: [\"10.0.0.0/8\"]\nrules:\n  default:\n    limits: "+c.limit+"\n", s.Config)
		assert.Equal(t, []Outlier{{"198.51.100.99", "default", "200/m", "20/m", 10, Repeating, c.refused, s.Outliers[0].Profile}}, s.Outliers)
		require.Len(t, s.Advice, 1)
		assert.Contains(t, s.Advice[0], c.advice)
	}
}

func TestWhatACallerDidSaysHowFarItMayGo(t *testing.T) {
	for _, c := range []struct {
		path          string // its %d makes each request another
		status, usual int    // it is an outlier beyond so many times the usual peak
	}{{"/p/%d", 404, 3}, {"/search?q=%d", 200, 6}, {"/p/%d", 200, 12}, {"/%d.png", 200, 30}} {
		for extra := range 2 {
			text := visitors(30, 10)
			for i := range 10*c.usual + extra {
				text += lines(1, 99, "GET "+fmt.Sprintf(c.path, i), c.status)
			}
			assert.Equal(t, extra, suggested(t, text, Options{}).CallersRefused, c)
		}
	}
}

func TestOnePathIsNoSignWhereAllCallersKeepToOne(t *testing.T) {
	text := lines(100, 99, "POST /graphql", 200)
	for caller := range 30 {
		text += lines(10, caller, "POST /graphql", 200)
	}
	assert.Empty(t, suggested(t, text, Options{}).Outliers)
}

func TestARouteIsNotBusyForFailingOrBeingFlooded(t *testing.T) {
	for _, c := range []struct{ callers, status, routes int }{{20, 200, 1}, {20, 401, 0}, {5, 200, 0}} {
		text := visitors(30, 3)
		for caller := range c.callers {
			text += lines(65, caller, "GET /feed", c.status)
		}
		assert.Len(t, suggested(t, text, Options{}).Routes, c.routes, c)
	}
}

func TestWhichRoutesAreLogins(t *testing.T) {
	for name, c := range map[string]struct {
		log     string
		isLogin bool
	}{
		"by its name":       {lines(10, 1, "POST /wp-login.php", 200), true},
		"by its refusals":   {lines(9, 1, "POST /enter", 401) + lines(1, 1, "POST /enter", 200), true},
		"too rare to judge": {lines(9, 1, "POST /login", 200), false},
		"only the form":     {lines(10, 1, "GET /login", 200), false},
		"part of a word":    {lines(10, 1, "POST /authors", 200), false},
		"not on this site":  {lines(10, 1, "POST /login", 404), false},
		"always forbidden":  {lines(10, 1, "POST /enter", 403), false},
	} {
		routes := suggested(t, c.log, Options{}).Routes
		assert.Equal(t, c.isLogin, len(routes) == 1 && routes[0].Kind == Login, name)
	}
}

func TestEveryPathGivesARuleThatLoads(t *testing.T) {
	var routes []Route
	for _, c := range []struct{ path, pattern, rule string }{
		{"/", "GET /{$}", "root"},
		{"/v2/items/4711/", "GET /v2/items/{id3}/{$}", "v2-items"},
		{"/v2//items/./x/../9", "GET /v2/items/{id3}", "v2-items.3"},
		{`/{a}/"b"/%20`, "GET /{id1}/{id2}/{id3}", "root.4"},
		{"/static/img/logo.png", "/static/", "static"},
		{"/a/b/c/d/e/f/g/h/i", "GET /a/b/c/d/e/f/g/h/", "a-b-c-d-e-f-g-h"},
		{"/default", "GET /default", "default.7"},
		{"/failed_auth", "GET /failed_auth", "failed-auth.8"},
		{"/null", "GET /null", "null.9"},
		{"/true", "GET /true", "true"},
	} {
		pattern := (&accesslog.Entry{Method: "get", Path: c.path}).Route()
		assert.Equal(t, c.pattern, pattern)
		assert.Equal(t, c.rule, ruleName(pattern, routes))
		routes = append(routes, Route{Rule: c.rule, Pattern: pattern, Kind: Busy})
	}
	c, err := config.Parse(rulesFile{routes: routes}.text(nil))
	require.NoError(t, err)
	require.Len(t, c.Rules, 1+len(routes))
	assert.Len(t, c.Rules[0].Skip, len(routes), "the general rule skips busy routes")
}

func TestRoundUp(t *testing.T) {
	for n, want := range map[float64]int{0: 0, 3.3: 4, 10: 10, 10.1: 12, 60: 60, 61: 80, 101: 120, 2501: 3000} {
		assert.Equal(t, want, roundUp(n), n)
	}
}
