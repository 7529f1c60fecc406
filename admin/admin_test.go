package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func TestNewNamesAMistake(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{})
	assert.PanicsWithValue(t, "ratelimit: admin.New needs a limiter", func() { New(nil, asSam, Config{}) })
	assert.PanicsWithValue(t, "ratelimit: admin.New needs a function that authorizes each request", func() { New(limiter, nil, Config{}) })
	assert.PanicsWithValue(t, "ratelimit: admin: MaxIndexed is -1, and must not be negative", func() { New(limiter, asSam, Config{MaxIndexed: -1}) })
}

func TestNothingBypassesAuthorization(t *testing.T) {
	for name, c := range map[string]struct {
		authorize func(http.ResponseWriter, *http.Request) (string, bool)
		status    int
		body      string
	}{
		"silent": {
			func(http.ResponseWriter, *http.Request) (string, bool) { return "eve", false },
			403, `{"error":"You are not allowed to do this."}` + "\n",
		},
		"with its own answer": {
			func(w http.ResponseWriter, _ *http.Request) (string, bool) {
				http.Error(w, "sign in", http.StatusUnauthorized)
				return "", false
			}, 401, "sign in\n",
		},
		"answers, and returns true by mistake": {
			func(w http.ResponseWriter, _ *http.Request) (string, bool) {
				http.Error(w, "sign in", http.StatusUnauthorized)
				return "", true
			}, 401, "sign in\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in, index := newInstance(t, nil, Config{}), newHookedIndex()
			in.ban(alice, time.Hour)
			index.before(func(_ context.Context, method string) error {
				t.Error("the index got a call to", method)
				return nil
			})
			h := New(in.limiter, c.authorize, Config{Index: index, Logger: quiet})
			for _, path := range append(slices.Collect(maps.Keys(routes)), "", "nothing", "../bans", "a//unban") {
				for _, method := range []string{"GET", "HEAD", "POST", "PUT", "OPTIONS"} {
					w := send(h, method+" /"+path+"?key=alice", `{"key":"account:alice"}`, "Accept: text/html")
					assert.Equal(t, c.status, w.Code, "%s %s", method, path)
					assert.Equal(t, c.body, w.Body.String(), "%s %s", method, path)
				}
			}
			assert.True(t, in.isBanned(in.api, alice))
		})
	}
}

func TestOnlyThePageItselfOrAScriptCanMakeChanges(t *testing.T) {
	in := newIndexed(t)
	for _, c := range []struct {
		request, header string
		status          int
	}{
		{"POST /unban", "Sec-Fetch-Site: cross-site", 403},
		{"POST /unban", "Sec-Fetch-Site: same-site", 403},
		{"POST /unban", "Origin: https://other.example", 403},
		{"POST /unban", "Origin: null", 403},
		{"POST /unban", "Content-Type: text/plain", 415},
		{"POST /unban", "Content-Type: application/x-www-form-urlencoded", 415},
		{"POST /unban", "Content-Type: ", 415},
		{"GET /unban?key=account:alice", "Accept: text/html", 405},
		{"OPTIONS /unban", "Origin: https://other.example", 405},
		{"POST /", "Accept: text/html", 405},
		{"POST /unban", "Sec-Fetch-Site: same-origin", 200},
		{"POST /unban", "Origin: http://example.com", 200},
		{"POST /unban", "Content-Type: application/json; charset=utf-8", 200},
	} {
		in.ban(alice, time.Hour)
		w := send(in.handler, c.request, `{"key":"account:alice"}`, c.header)
		assert.Equal(t, c.status, w.Code, c)
		assert.Equal(t, c.status != 200, in.isBanned(in.api, alice), c)
		assert.Empty(t, w.Header().Get("Access-Control-Allow-Origin"))
	}
}

func TestEveryAnswerHasTheSecurityHeaders(t *testing.T) {
	in := newIndexed(t)
	for _, path := range []string{"/", "/bans", "/caller", "/nothing"} {
		h := send(in.handler, "GET "+path, "").Header()
		assert.Regexp(t, `^default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+';.* frame-ancestors 'none'`, h.Get("Content-Security-Policy"))
		assert.Equal(t, "no-store", h.Get("Cache-Control"))
		assert.Equal(t, "nosniff", h.Get("X-Content-Type-Options"))
	}
}

func TestAnyPrefix(t *testing.T) {
	h := newIndexed(t).handler
	mux, router := http.NewServeMux(), chi.NewRouter()
	mux.Handle("/plain/", h)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", h))
	mux.Handle("/slash/too/", http.StripPrefix("/slash/too/", h))
	mux.Handle("/orgs/{org}/bans/", h)
	mux.Handle("/chi/", router)
	router.Mount("/chi/limits", h)
	for _, prefix := range []string{"/plain", "/stripped", "/slash/too", "/orgs/a%2Fb/bans", "/chi/limits"} {
		assert.Equal(t, page, send(mux, "GET "+prefix+"/", "").Body.String(), prefix)
		assert.JSONEq(t, `{"bans":[],"total":0}`, send(mux, "GET "+prefix+"/bans", "").Body.String(), prefix)
		assert.Equal(t, 404, send(mux, "GET "+prefix+"/banz", "").Code, prefix)
	}
	assert.Equal(t, page, send(mux, "GET /chi/limits", "", "Accept: text/html,*/*").Body.String())
}

func TestBadInputGetsAClearErrorAndChangesNothing(t *testing.T) {
	in := newIndexed(t)
	in.take(in.api, alice, 3)
	for _, c := range []struct {
		request, body string
		status        int
		message       string
	}{
		{"GET /caller?key=+", "", 400, "Say whom to look up"},
		{"GET /caller?key=ip:999.1.1.1", "", 400, "want an IPv4 address"},
		{"GET /caller?key=10.0.0.0/8", "", 400, "want an IPv4 address"},
		{"GET /bans?limit=0", "", 400, "from 1 to 500"},
		{"GET /bans?limit=501", "", 400, "from 1 to 500"},
		{"GET /bans?after=*", "", 400, "of an earlier page"},
		{"GET /top?rule=nope", "", 400, "no rule named"},
		{"POST /unban", ``, 400, "Send an object"},
		{"POST /unban", `[]`, 400, "Send an object"},
		{"POST /unban", `null`, 400, "want a kind and an id"},
		{"POST /unban", `{"key":"alice"}`, 400, "want a kind and an id"},
		{"POST /unban", `{"key":"bob"}`, 400, "account:bob"},
		{"POST /unban", `{"key":"2001:db8::1"}`, 400, "ip:2001:db8::/64"},
		{"POST /unban", `{"key":"account:alice"} {}`, 400, "more after the object"},
		{"POST /reset", `{"key":"account:alice","rul":"reports"}`, 400, "unknown field"},
		{"POST /reset", `{"key":"account:alice","rule":"nope"}`, 400, "no rule named"},
		{"POST /reset", `{"key":"account:alice","route":"/a"}`, 400, "needs a"},
		{"POST /reset", `{"key":"` + string(slices.Repeat([]byte("a"), maxBody)) + `"}`, 413, "over 1 MB"},
		{"POST /ban", `{"key":"account:alice"}`, 400, "from a second to ten years"},
		{"POST /ban", `{"key":"account:alice","duration":"-1h"}`, 400, "from a second to ten years"},
		{"POST /ban", `{"key":"account:alice","duration":"100000h"}`, 400, "from a second to ten years"},
		{"POST /ban", `{"key":"account:alice","duration":60}`, 400, "cannot be a JSON number"},
		{"GET /bans?by=rule", "", 400, "or left out"},
		{"POST /unban", `{"key":"account:alice","quotas":[]}`, 400, "1 to 500"},
		{"POST /unban", `{"key":"account:alice","quotas":[{}]}`, 400, "each with a"},
		{"POST /unban", `{"key":"account:alice","rule":"api","quotas":[{"rule":"api"}]}`, 400, "takes the place of"},
		{"POST /unban", `{"key":"account:alice","quotas":[{"rule":"api"},{"rule":"nope"}]}`, 400, "no rule named"},
		{"POST /ban", `{"key":"account:alice","until":5}`, 400, "within the next ten years"},
		{"POST /ban", `{"key":"account:alice","until":9000000000000000000}`, 400, "within the next ten years"},
		{"POST /ban", `{"key":"account:alice","until":5,"duration":"1h"}`, 400, "not both"},
		{"POST /boost", `{"key":"account:alice","factor":2,"duration":"1h"}`, 400, "needs a"},
		{"POST /boost", `{"key":"account:alice","rule":"api","factor":1,"duration":"1h"}`, 400, "from 1.001 to 1000"},
		{"POST /boost", `{"key":"account:alice","rule":"api","factor":2,"duration":"forever"}`, 400, "from a second to ten years"},
		{"POST /revoke", `{"key":"account:alice","rule":"reports","units":1}`, 400, "old_total"},
		{"POST /grant", `{"key":"account:alice","rule":"reports","units":1,"old_total":-1}`, 400, "from 0 to 10^15"},
		{"POST /grant", `{"key":"account:alice","units":1}`, 400, "needs a"},
		{"POST /grant", `{"key":"account:alice","rule":"reports","units":0}`, 400, "from 1 to 10^15"},
		{"POST /grant", `{"key":"account:alice","rule":"reports","units":1.5}`, 400, "cannot be a JSON number 1.5"},
		{"POST /grant", `{"key":"account:alice","rule":"api","units":1}`, 409, "only on a calendar quota"},
	} {
		w := send(in.handler, c.request, c.body)
		assert.Equal(t, c.status, w.Code, "%s %.80s", c.request, c.body)
		assert.Contains(t, w.Body.String(), c.message)
	}
	after := in.caller("alice")
	assert.NotZero(t, after.Quotas[0].BannedUntil)
	assert.Equal(t, 2, after.Quotas[0].Limits[0].Used)
	assert.False(t, after.Quotas[1].hasHistory())
	assert.Empty(t, in.log.String())
}
