package routes

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, line string) Readings {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\nHost: API.example.com.:8080\r\n\r\n")))
	require.NoError(t, err, line)
	return Read(r)
}

func compile(t *testing.T, text string) []Pattern {
	p, err := Compile(text)
	require.NoError(t, err)
	return []Pattern{p}
}

func TestNoSpellingEscapesARule(t *testing.T) {
	for pattern, c := range map[string]struct{ matches, misses []string }{
		"POST /login": {
			[]string{
				"POST /login", "POST //login", "POST /a/../login", "POST /%6Cogin", "POST /./login?x=1", "POST /a/%2e%2e/login", "POST /a%2F..%2Flogin",
				"POST /login/", "POST /LOGIN", "post /login", "POST /login;x=1", "POST /a/..;/login", `POST /a\..\login`, "POST /index.php/login",
				"POST http://other.example/login", "POST /../login",
			},
			[]string{"GET /login", "POST /login2", "POST /login/x", "POST /", "POST /%256Cogin", "POST /a/login"},
		},
		"/api/":              {[]string{"GET /api/x", "GET /api", "GET /api/../x", "GET /api/a%2F..%2F..%2Fx", "GET /x/../api/", "GET /API/x"}, []string{"GET /apix", "GET /", "OPTIONS *"}},
		"/users/{id}/export": {[]string{"GET /users/7/export", "GET /users/a%2Fb/export", "GET /users/../export"}, []string{"GET /users/7"}},
		"/Login.php":         {[]string{"GET /Login.php", "GET /Login.php/anything"}, []string{"GET /login"}},
		"api.example.com/":   {[]string{"GET /x"}, []string{"GET http://other.example/x"}},
	} {
		for _, line := range c.matches {
			assert.True(t, read(t, line).AnyMatches(compile(t, pattern)), "%s is for %s", line, pattern)
		}
		for _, line := range c.misses {
			assert.False(t, read(t, line).AnyMatches(compile(t, pattern)), "%s is not for %s", line, pattern)
		}
	}
}

func TestNoSpellingIsSkippedByMistake(t *testing.T) {
	for line, want := range map[string]bool{
		"GET /static/app.js": true, "GET /static/Logo%20A.png": true, "GET //static/a": true, "GET /static/": true,
		"GET /static/../api": false, "GET /api/../static/x": false, "GET /static/..;/api": false, "GET /static%2Fx": false,
		"GET /STATIC/x": false, "GET /static": false, `GET /static/..\api`: false,
	} {
		assert.Equal(t, want, read(t, line).AllMatch(compile(t, "/static/")), line)
	}
}

func TestAPatternThatWouldMatchNothingIsAnError(t *testing.T) {
	for text, cause := range map[string]string{
		"login": "missing /", "api/": "a path starts with", "/api/*": `has a "*"`, "/users/:id": `has a ":"`, "/a?b=c": "query",
		"/{id": "bad wildcard", "http://example.com/": "scheme", "GET POST /x": "is for the host",
	} {
		_, err := Compile(text)
		assert.ErrorContains(t, err, cause, text)
	}
}
