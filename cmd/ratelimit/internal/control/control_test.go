package control

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memcachestore"
)

var secrets = config.Admin{User: "admin", Password: "hunter2", Token: "job"}

const (
	asJob = "Authorization: Bearer job"

	someRules = `
accounts: [{verify: "http://127.0.0.1:1"}] # It is never asked, as /v1/take gets no caller's credential.
rules:
  ip: 5/m
  account: {key: account, default: free, tiers: {free: 5/m, pro: 50/m, staff: unlimited}, cost: 2}
  all: {key: everyone, limits: 5/m}
  host: {key: "header:Host", limits: 5/m}
  tenant: {key: "header:X-Tenant", limits: 5/m}
  joined: {key: [account, ip], limits: 5/m}`
)

func configWith(t *testing.T, admin config.Admin) Config {
	c, err := config.Parse(someRules)
	require.NoError(t, err)
	limiter := ratelimit.New(ratelimit.Config{})
	set, err := rules.Apply(limiter, c, nil)
	require.NoError(t, err)
	return Config{Admin: admin, Limiter: limiter, Rules: func() *rules.Set { return set }, Draining: func() bool { return false }}
}

func basic(login string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login))
}

func call(h http.Handler, method, path, body string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	h.ServeHTTP(w, r)
	return w
}

func take(h http.Handler, body string, headers ...string) *httptest.ResponseRecorder {
	return call(h, http.MethodPost, "/v1/take", body, headers...)
}

// statuses returns those of the admin page and of /v1/take.
func statuses(h http.Handler, credential string) [2]int {
	return [2]int{call(h, http.MethodGet, "/admin/", "", credential).Code, take(h, `{"rule": "all"}`, credential).Code}
}

func TestAnUnsetSecretMatchesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		admin config.Admin
		want  [2]int
	}{
		"no secret":       {config.Admin{User: "admin"}, [2]int{403, 403}},
		"only a token":    {config.Admin{User: "admin", Token: "job"}, [2]int{403, 401}},
		"only a password": {config.Admin{User: "admin", Password: "hunter2"}, [2]int{401, 401}},
	} {
		h := New(configWith(t, c.admin))
		for _, empty := range []string{basic("admin:"), basic(":"), "Authorization: Bearer "} {
			assert.Equal(t, c.want, statuses(h, empty), "%s, %s", name, empty)
		}
	}
	assert.False(t, matches("", ""), "whether or not the limiter passes an empty credential on")
}

func TestEachSecretOpensOnlyItsOwnRoutes(t *testing.T) {
	for credential, want := range map[string][2]int{
		basic("admin:hunter2"):          {200, 200},
		asJob:                           {401, 200},
		basic("other:hunter2"):          {401, 401},
		basic("admin:hunter"):           {401, 401},
		basic("admin:job"):              {401, 401},
		"Authorization: Bearer hunter2": {401, 401},
	} {
		assert.Equal(t, want, statuses(New(configWith(t, secrets)), credential), credential)
	}
}

func TestARefusalSaysHowToGetIn(t *testing.T) {
	assert.Contains(t, call(New(configWith(t, secrets)), http.MethodGet, "/admin/", "").Header().Get("WWW-Authenticate"), "Basic ")
	off := New(configWith(t, config.Admin{}))
	assert.Contains(t, call(off, http.MethodGet, "/admin/", "").Body.String(), "admin.password")
	assert.Contains(t, take(off, "").Body.String(), "admin.token")
}

func TestGuessesAreThrottledApartFromTheApplications(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := configWith(t, secrets)
		h := New(c)
		for i := range 100 {
			statuses(h, basic(fmt.Sprint("admin:guess", i)))
		}
		assert.Equal(t, [2]int{429, 429}, statuses(h, basic("admin:hunter2")))

		client, err := ratelimit.ParseKey("ip:192.0.2.1")
		require.NoError(t, err)
		d, err := c.Limiter.FailedAuth().Peek(t.Context(), client)
		require.NoError(t, err)
		assert.Equal(t, 20, d.Remaining)

		time.Sleep(time.Hour)
		assert.Equal(t, [2]int{200, 200}, statuses(h, basic("admin:hunter2")))
	})
}

func TestAnotherSiteCannotTakeWithABrowsersLogin(t *testing.T) {
	h := New(configWith(t, secrets))
	assert.Equal(t, http.StatusForbidden, take(h, `{"rule": "all"}`, basic("admin:hunter2"), "Sec-Fetch-Site: cross-site").Code)
}

func TestTakeReadsAKeyAsItsRuleWould(t *testing.T) {
	h := New(configWith(t, secrets))
	for _, c := range []struct{ rule, key, want string }{
		{"ip", "192.0.2.7", "ip:192.0.2.7"},
		{"ip", "2001:db8::1", "ip:2001:db8::/64"},
		{"account", "192.0.2.7", "account:192.0.2.7"},
		{"account", "ip:2001:db8::1", "ip:2001:db8::/64"},
		{"account", "account:acme", "account:acme"},
		{"all", "acme", ratelimit.EveryoneKey().String()},
		{"host", "Shop.Example:443", "custom.host:shop.example"},
		{"tenant", "Acme", "custom.x-tenant:Acme"},
		{"joined", "joined:account=acme&ip=192.0.2.7", "joined:account=acme&ip=192.0.2.7"},
	} {
		body := take(h, fmt.Sprintf(`{"rule": %q, "key": %q}`, c.rule, c.key), asJob).Body.String()
		assert.Contains(t, strings.ReplaceAll(body, `\u0026`, "&"), `"key":"`+c.want+`"`, c)
	}
}

func TestTakeNamesAMistake(t *testing.T) {
	h := New(configWith(t, secrets))
	for body, want := range map[string]string{
		`{"rule": "joined", "key": "acme"}`:                  "joins several keys",
		`{"rule": "account", "key": true}`:                   "such as an account",
		`{"rule": "account", "key": "acme", "tier": "gold"}`: "unknown tier",
		`{"rule": "all"} {"rule": "all"}`:                    "want {",
		`{"key": "acme"}`:                                    "want {",
	} {
		w := take(h, body, asJob)
		assert.Equal(t, http.StatusBadRequest, w.Code, body)
		assert.Contains(t, w.Body.String(), want, body)
	}
}

func TestTakeAnswersWithTheDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := New(configWith(t, secrets))
		for _, step := range []struct{ fields, want string }{
			{``, `"allowed":true,.*"tier":"free","retry_after":null,"limit":5,"remaining":3,"reset":\d+}`},
			{`, "cost": 4`, `"allowed":false,.*"retry_after":60,"limit":5,"remaining":3,`},
			{`, "cost": 6`, `"allowed":false,.*"retry_after":null,`},
			{`, "cost": 6, "tier": "pro"`, `"allowed":true,.*"limit":50,"remaining":42,`},
			{`, "tier": "staff"`, `"allowed":true,.*"retry_after":null}`},
		} {
			w := take(h, `{"rule": "account", "key": "acme"`+step.fields+`}`, asJob)
			assert.Equal(t, http.StatusOK, w.Code, step.fields)
			assert.Regexp(t, step.want, w.Body.String())
		}
	})
}

func TestHealthFailsForDrainingAndNotForAnOutage(t *testing.T) {
	c, draining := configWith(t, secrets), false
	c.Limiter = ratelimit.New(ratelimit.Config{Store: memcachestore.New([]string{testserver.FreeAddr(t)})})
	c.Draining = func() bool { return draining }
	h := New(c)

	w := call(h, http.MethodGet, "/healthz", "")
	assert.Equal(t, http.StatusOK, w.Code)
	assert.JSONEq(t, `{"status": "ok", "store": "down"}`, w.Body.String())

	draining = true
	w = call(h, http.MethodGet, "/healthz", "")
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.JSONEq(t, `{"status": "draining", "store": "down"}`, w.Body.String())
}
