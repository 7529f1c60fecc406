package main

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

func TestOneAddressCannotHaveSessionsVerifiedWithoutBound(t *testing.T) {
	var calls atomic.Int64
	verify := app(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		assert.NotContains(t, fmt.Sprint(r.Header), "private", "only the named cookie is sent")
		if !strings.Contains(r.Header.Get("Cookie"), "session_1=good") || !strings.HasSuffix(r.Header.Get("Cookie"), "salt=1") {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, `{"account": "alice"}`)
	})
	addr := serve(t, "-c", configFile(t, "upstream: %s\naccounts: [{verify: %s, cookie: [session_*, salt]}]\nrules: {site: {key: account, limits: 9999/h}}", app(t, showCaller), verify)).Addr
	const good = "Cookie: salt=1; theme=private; session_1=good"
	assert.Equal(t, "caller=alice/", send(t, addr, "GET /", good, "Authorization: Bearer private").body)

	send(t, addr, "GET /", "Cookie: salt=2")
	for i := range 100 {
		got := send(t, addr, "GET /", fmt.Sprint("Cookie: session_1=", i))
		require.Equal(t, reply{200, got.header, "caller=/"}, got)
	}
	assert.EqualValues(t, 1+30, calls.Load())
	assert.Equal(t, "caller=alice/", send(t, addr, "GET /", good).body, "a known session is not affected")

	calls.Store(0)
	for i := range 700 {
		sendFrom(t, "127.0.0.2", addr, "GET /", "", fmt.Sprint(good, "; session_2=", i))
	}
	assert.EqualValues(t, 600, calls.Load())
}

func TestASessionIsVerifiedForItsOwnSite(t *testing.T) {
	var failures atomic.Int64
	site := app(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/whoami":
			showCaller(w, r)
		case r.Host == "down.example":
			failures.Add(1)
			w.WriteHeader(http.StatusInternalServerError)
		default:
			_, _ = fmt.Fprintf(w, `{"account": %q}`, r.Host)
		}
	})
	addr := serve(t, "-c", configFile(t, "upstream: %s\naccounts: [{verify: %[1]s/whoami, cookie: id}]\nrequire_account: true\nrules: {}", site)).Addr
	for _, host := range []string{"a.example", "b.example"} {
		assert.Equal(t, "caller="+host+"/", send(t, addr, "GET /", "Cookie: id=1", "Host: "+host).body)
	}
	assert.Equal(t, map[int]int{503: 3}, tally(t, 3, addr, "GET /", "Cookie: id=1", "Host: down.example"))
	assert.EqualValues(t, 1, failures.Load())
}

func TestTheVendorGetsOnlyTheCommandsCredential(t *testing.T) {
	vendor := app(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("OpenAI-Organization", "operator")
		w.Header().Set("X-Key-Seen", r.Header.Get("X-Api-Key"))
		_, _ = fmt.Fprint(w, r.Host, r.Header)
	})
	t.Setenv("VENDOR_KEY", "sk-vendor\n")
	addr := serve(t, "-c", configFile(t, `upstream: %s
upstream_headers: {x-api-key: "${VENDOR_KEY}"}
quota_path: /quota
accounts: [{keys: keys.yaml}]
rules: {api: {key: account, limits: 5/h, header_suffix: Requests}, other: {key: everyone, limits: 9/h}}`, vendor)).Addr

	for _, credential := range []string{"Authorization: Bearer alice-key", "X-API-Key: alice-key"} {
		got := send(t, addr, "GET /", credential, "X_Api_Key: alice-key", "Api-Key: alice-key", "OpenAI-Project: alice-key")
		assert.Contains(t, got.body, strings.TrimPrefix(vendor, "http://")+"map[")
		assert.Contains(t, got.body, "X-Api-Key:[sk-vendor]")
		assert.NotContains(t, got.body, "alice-key")
		assert.Empty(t, got.header.Get("OpenAI-Organization"))
	}
	preflight := send(t, addr, "OPTIONS /", "Origin: https://a.example", "Access-Control-Request-Method: POST")
	assert.Equal(t, []string{""}, preflight.header["X-Key-Seen"])
	assert.Equal(t, http.StatusMethodNotAllowed, send(t, addr, "TRACE /", "X-API-Key: vera-key").status)
	for _, request := range []string{"GET /", "GET /quota"} {
		assert.Equal(t, http.StatusUnauthorized, send(t, addr, request).status, "an account is required by default")
		assert.Equal(t, http.StatusUnauthorized, send(t, addr, request, "X-API-Key: made-up").status)
	}
	for range 2 {
		quota := send(t, addr, "GET /quota", "X-API-Key: alice-key", "Origin: https://elsewhere.example")
		assert.Regexp(t, `^{"rules":\[{"rule":"api","limit":5,"remaining":3,[^\]]*\]}\]}`, quota.body)
		assert.Equal(t, "3", quota.header.Get("X-RateLimit-Remaining-Requests"))
		assert.Empty(t, quota.header.Get("Access-Control-Allow-Credentials"))
	}
}

func TestAnAccountIsRequiredOnlyWhereItIsAskedFor(t *testing.T) {
	const settings = "accounts: [{keys: keys.yaml}]\nrequire_account: [/api/]\nrules: {}"
	for mode, addr := range map[string]string{
		"proxy": serve(t, "-c", configFile(t, "upstream: %s\n"+settings, app(t, showCaller))).Addr,
		"nginx": nginx(t, serve(t, "-c", configFile(t, "forward_auth: nginx\n"+settings)).Addr, phpApp(t)),
	} {
		for request, want := range map[string]int{"GET /": 200, "GET /api/a": 401, "GET //API/a": 401, "GET /index.php/api/a": 401} {
			assert.Equal(t, want, send(t, addr, request).status, "%s: %s", mode, request)
		}
		assert.Contains(t, send(t, addr, "GET /api/a", "X-API-Key: alice-key").body, "caller=alice/", mode)
		assert.Equal(t, http.StatusOK, send(t, addr, "OPTIONS /api/a", "Origin: https://a.example", "Access-Control-Request-Method: GET").status, mode)
	}
}

func TestATrailerSettlesACost(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		w.Header().Set(http.TrailerPrefix+"X-Cost", "30")
	})
	addr := serve(t, "-c", configFile(t, "upstream: %s\nrules: {api: {limits: 100/h, cost: 2, settle: X-Cost}}", upstream)).Addr
	send(t, addr, "GET /")
	assert.Equal(t, "68", send(t, addr, "GET /").header.Get("X-RateLimit-Remaining"))
}

func TestTheRefusalPageIsFollowed(t *testing.T) {
	file := configFile(t, "upstream: %s\nrefusal_page: busy.html\nrules: {site: 1/h}", app(t, showCaller))
	write(t, filepath.Dir(file), "busy.html", "<p>{{title}}: {{reason}}. {{advice}} {{other}}")
	p := serve(t, "-c", file)
	send(t, p.Addr, "GET /")
	assert.Equal(t, "<p>Too many requests: limit_exceeded. Please try again in 60 minutes. {{other}}", send(t, p.Addr, "GET /", "Accept: text/html").body)
	write(t, filepath.Dir(file), "busy.html", "<p>{{retry_after}}")
	awaitLog(t, p, "reloaded", 1)
	assert.Regexp(t, `^<p>3\d{3}$`, send(t, p.Addr, "GET /", "Accept: text/html").body)
}

func TestASecretInAKeyIsNeverShown(t *testing.T) {
	admin := testserver.FreeAddr(t)
	p := serve(t, "-c", configFile(t, `upstream: %s
admin: {listen: %s, token: job}
rules:
  query: {match: [/query], key: "query:api_key", limits: 1/h, penalties: {period: 1m, steps: [{strikes: 1, ban: 1h}]}}
  form: {match: [/form], key: "form:user.password", limits: 1/h, penalties: {period: 1m, steps: [{strikes: 1, ban: 1h}]}}
  cookie: {match: [/cookie], key: "cookie:Username", limits: 1/h, penalties: {period: 1m, steps: [{strikes: 1, ban: 1h}]}}
  name: {match: [/name], key: [host, "query:user"], limits: 1/h, penalties: {period: 1m, steps: [{strikes: 1, ban: 1h}]}}`, app(t, showCaller), admin))
	requests := func(value string) (statuses []int) {
		return []int{
			send(t, p.Addr, "GET /query?api_key="+value).status,
			sendBody(t, p.Addr, "POST /form", `{"user": {"password": "`+value+`"}}`, "Content-Type: application/json").status,
			send(t, p.Addr, "GET /cookie", "Cookie: a=b; Username="+value).status,
			send(t, p.Addr, fmt.Sprintf("GET /name?user=Bob%d", len(value)), "Host: A.example:80").status,
		}
	}
	assert.Equal(t, []int{200, 200, 200, 200}, requests("hunter2"))
	assert.Equal(t, []int{429, 429, 429, 429}, requests("hunter2"))
	assert.Equal(t, []int{200, 200, 200, 200}, requests("other"))
	assert.Equal(t, http.StatusOK, send(t, p.Addr, "GET /cookie", "Cookie: Username=HUNTER2").status)
	assert.Equal(t, http.StatusBadRequest, send(t, p.Addr, "GET /query?api_key=new&api_key=hunter2").status)

	job := sendBody(t, admin, "POST /v1/take", `{"rule": "query", "key": "hunter2"}`, "Authorization: Bearer job")
	assert.Contains(t, job.body, `"allowed":false`)
	awaitLog(t, p, "penalty imposed", 4)
	assert.Contains(t, p.Log(), "custom.host=a.example&custom.query.user=bob7")
	assert.NotContains(t, p.Log()+job.body, "hunter2")
}
