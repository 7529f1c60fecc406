package routes

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fields "github.com/ratelimit/ratelimit/internal/form"
)

func request(t *testing.T, line, body string, headers ...string) *http.Request {
	head := append([]string{line + " HTTP/1.1", "Host: API.example.com.:8080", fmt.Sprint("Content-Length: ", len(body))}, headers...)
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(strings.Join(head, "\r\n") + "\r\n\r\n" + body)))
	require.NoError(t, err, line)
	return r
}

func read(t *testing.T, line string, headers ...string) *Readings {
	r := request(t, line, "", headers...)
	require.NoError(t, CheckTarget(r), line)
	return Read(r)
}

func compile(t *testing.T, text string) []Pattern {
	p, err := Compile(text)
	require.NoError(t, err)
	return []Pattern{p}
}

func TestTargetsThatNoOrdinaryClientSendsAreRefused(t *testing.T) {
	for _, line := range []string{
		"GET /login#x", "GET /login?a#x", "GET /a/../login", "GET /./login", "GET /a/%2e%2E/login", "GET /a%2F..%2Flogin", "GET /a/..;/login", "GET /a/..%20/login",
		`GET /a\login`, "GET /a%5C..%5Clogin", "GET /login/.", "GET /login%00", "GET /login\xa0", "GET *", "GET http:/login", "GET ftp://a/login", "CONNECT a:443", "CONNECT /login",
	} {
		assert.Error(t, CheckTarget(request(t, line, "")), line)
	}
	assert.Error(t, CheckTarget(request(t, "GET /", "", "X-Original-URL: /a/../login")))
	for _, target := range []string{"/a\tb", "/a b", "/100%", "login"} { // A proxy may pass on what net/http would not.
		assert.Error(t, CheckTarget(&http.Request{RequestURI: target}), target)
	}
	for _, target := range []string{"/.well-known/a", "/a..b/...", "//a", "/caf\xc3\xa9", "/a%2Fb%5Cc%0A%23", `/?a=../\%zz`, "/a;b=c/[d]|e", "http://a.example"} {
		assert.NoError(t, CheckTarget(request(t, "GET "+target, "")), target)
	}
}

func TestNoSpellingEscapesARule(t *testing.T) {
	for pattern, c := range map[string]struct{ matches, misses []string }{
		"POST /login": {
			[]string{
				"POST /login", "POST //login", "POST //x/login", "POST ///x/login", "POST /%6Cogin", "POST /%2Flogin", "POST /login/", "POST /LOGIN", "post /login",
				"POST /login;x=1", "POST /index.php/login", "POST /index.phplogin", "POST /login.json", "POST /login.a.b/", "POST /login%0A", "POST /login%3Fx",
				"POST //x/index.php/LOGIN.json;a", "POST http://other.example/login", "GET /login?_method=post",
			},
			[]string{"GET /login", "POST /login2", "POST /login/x", "POST /", "POST /%256Cogin", "POST /a/login", "POST /login.json/x"},
		},
		"/api/":              {[]string{"GET /api/x", "GET /api", "GET /api%2Fx", "GET /API/x"}, []string{"GET /apix", "GET /"}},
		"/users/{id}/export": {[]string{"GET /users/7/export", "GET /users/a%2Fb/export"}, []string{"GET /users/7"}},
		"/Login.php":         {[]string{"GET /Login.php", "GET /Login.php/anything"}, []string{"GET /login"}},
		"/admin/index.php":   {[]string{"GET /admin/", "GET /admin"}, []string{"GET /admin/x"}},
		"GET /{$}":           {[]string{"GET /index.php", "HEAD /"}, []string{"GET /login.php", "GET /app.js"}},
		"/a%2Fb":             {[]string{"GET /a%2fb"}, []string{"GET /a"}},
		"api.example.com/":   {[]string{"GET /x"}, []string{"GET http://other.example/x"}},
	} {
		for _, line := range c.matches {
			assert.True(t, read(t, line).AnyMatches(compile(t, pattern)), "%s is for %s", line, pattern)
		}
		for _, line := range c.misses {
			assert.False(t, read(t, line).AnyMatches(compile(t, pattern)), "%s is not for %s", line, pattern)
		}
	}
	assert.True(t, read(t, "GET /", "X-Rewrite-URL: /login?a").AnyMatches(compile(t, "/login")))
	assert.True(t, read(t, "GET /", "X-Forwarded-Host: a.example, B.example:1").AnyMatches(compile(t, "b.example/")))
}

func TestARequestWithTooManyReadingsMatchesEverything(t *testing.T) {
	var headers []string
	for i := range 100 {
		headers = append(headers, fmt.Sprint("X-Original-URL: /static/", i))
	}
	readings := read(t, "GET /static/a", headers...)
	assert.True(t, readings.AnyMatches(compile(t, "/login")))
	assert.False(t, readings.AllMatch(compile(t, "/static/")))
}

func TestNoSpellingIsSkippedByMistake(t *testing.T) {
	for line, want := range map[string]bool{
		"GET /static/app.js": true, "GET /static/Logo%20A.png": true, "GET /static//a": true, "GET /static/": true, "HEAD /static/a": true,
		"GET //static/login": false, "GET /static%2Fx": false, "GET /STATIC/x": false, "GET /static": false, "POST /static/a": false, "GET /static/a?_method=DELETE": false,
	} {
		assert.Equal(t, want, read(t, line).AllMatch(compile(t, "GET /static/")), line)
	}
}

func TestAMethodInTheBodyCounts(t *testing.T) {
	const form, parts = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"
	part := func(name, value string) string {
		return "--b\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + value + "\r\n--b--\r\n"
	}
	for _, c := range []struct {
		contentType, body string
		counts            bool
	}{
		{form, "a=1&_method=delete", true}, {form, "%5Fmethod=PUT&.method=DELETE", true}, {"", "_method=DELETE", true},
		{form, "a=_method%3DDELETE&_method=PUT", false}, {"text/plain", "_method=DELETE", false},
		{parts, part(`"_method"`, "DELETE"), true}, {parts, part(`'_method'`, "DELETE"), true}, {parts, "--b\nbroken", true}, {parts, part(`"a"`, "_method=DELETE"), false},
		{"application/json", `{"\u005fmethod": "DELETE"}`, true}, {"application/json", `{"method": "DELETE"}`, false},
		{form, "_method%00x=DELETE", true}, {"application/json", "\ufeff" + `{"_method": "DELETE"}`, true}, {"application/json", "{\x00}\x00", true},
		{form, strings.Repeat("a", fields.MaxSize) + "&_method=DELETE", true}, {"image/png", strings.Repeat("a", 2*fields.MaxSize), false},
	} {
		for _, lengthIsKnown := range []bool{true, false} {
			r := request(t, "POST /items/1", c.body, "Content-Type: "+c.contentType)
			if !lengthIsKnown {
				r.ContentLength = -1
			}
			assert.Equal(t, c.counts, Read(r).AnyMatches(compile(t, "DELETE /items/")), "%.80s", c.body)
			rest, err := io.ReadAll(r.Body)
			require.NoError(t, err)
			assert.Equal(t, sha256.Sum256([]byte(c.body)), sha256.Sum256(rest), "the body is still whole")
		}
	}

	compressed := request(t, "POST /items/1", "\x1f\x8b", "Content-Type: "+form, "Content-Encoding: gzip")
	assert.True(t, Read(compressed).AnyMatches(compile(t, "DELETE /items/")))

	hidden := request(t, "POST /items/1", "", "Content-Type: "+form)
	hidden.Body = nil
	assert.True(t, Read(hidden).AnyMatches(compile(t, "DELETE /items/")))
	assert.False(t, Read(hidden).AnyMatches(compile(t, "GET /items/")))
}

func TestAPatternThatWouldMatchNothingIsAnError(t *testing.T) {
	for text, cause := range map[string]string{
		"login": "missing /", "api/": "a path starts with", "/api/*": `has a "*"`, "/users/:id": `has a ":"`, "/a?": "query", "/a?b=%zz": "query", "/*.": `has a "*"`, "/a/*/b.css": `has a "*"`,
		"/{id": "bad wildcard", "http://example.com/": "scheme", "GET POST /x": "is for the host",
	} {
		_, err := Compile(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestAnExtensionIsSkippedOnlyForAFile(t *testing.T) {
	for line, want := range map[string]bool{
		"GET /a.css": true, "HEAD /a/b.min.CSS": true, "GET /a.css?ver=6.1.1": true, "GET /a.css?3f9a": true, "GET /v1.2/a.css": true,
		"GET /index.php/x.css": false, "GET /index.PHP%2Fx.css": false, "GET /x.php?a=.css": false, "GET /login;.css": false, "GET /login%3F.css": false,
		"GET /a.css?s=word": false, "GET /a.css?ver=1&s=word": false, "POST /a.css": false, "GET /a.css/": false, "GET /acss": false,
	} {
		assert.Equal(t, want, read(t, line).AllMatch(compile(t, "*.css")), line)
	}
	for line, want := range map[string]bool{"POST /files/a/B.ZIP": true, "POST /files/a.zip/": true, "POST /a.zip": false, "GET /files/a.zip": false, "POST /files/a.zipx": false} {
		assert.Equal(t, want, read(t, line).AnyMatches(compile(t, "POST /files/*.zip")), line)
	}
}

func TestAQueryInAPattern(t *testing.T) {
	pattern := compile(t, "/doku.php?do=login")
	for _, c := range []struct {
		query, body  string
		may, certain bool
	}{
		{"?id=a&do=login", "", true, true}, {"?do=%6Cogin", "u=a", true, true}, {"?do=LOGIN+", "", true, false}, {"?do=login&do=show", "", true, false},
		{"?do=login", "do=edit", true, false}, {"", "do=login", true, false}, {"?do[login]=1", "", true, false}, {"", "do%5Blogin%5D=1", true, false},
		{"", strings.Repeat("a", 2*fields.MaxSize), true, false}, {"?do=show", "a=login", false, false}, {"", "", false, false},
	} {
		readings := Read(request(t, "POST /doku.php"+c.query, c.body, "Content-Type: application/x-www-form-urlencoded"))
		assert.Equal(t, [2]bool{c.may, c.certain}, [2]bool{readings.AnyMatches(pattern), readings.AllMatch(pattern)}, "%s %.20s", c.query, c.body)
	}
	assert.True(t, read(t, "GET /?s=word").AnyMatches(compile(t, "/?s")))
	assert.False(t, read(t, "GET /?t=word").AnyMatches(compile(t, "/?s")))
}
