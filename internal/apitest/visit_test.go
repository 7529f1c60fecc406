package apitest

import (
	"bytes"
	"context"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// upload posts a form with a user and a file of the given size.
func upload(t *testing.T, server *httptest.Server, size int) (status int) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	require.NoError(t, form.WriteField("user", "alice"))
	file, err := form.CreateFormFile("file", "file")
	require.NoError(t, err)
	_, err = file.Write(make([]byte, size))
	require.NoError(t, err)
	require.NoError(t, form.Close())
	resp, err := server.Client().Post(server.URL, form.FormDataContentType(), &body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode
}

func TestUploadsLeaveNoFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		return len(entries)
	}
	parse := func(r *http.Request) string {
		assert.NoError(t, r.ParseMultipartForm(10))
		assert.Positive(t, files(), "the upload is on disk while it is in use")
		return r.FormValue("user")
	}
	handler, byUser := serving(func(r *http.Request) { parse(r) }), ratelimit.ByFunc("user", parse)
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)})
	mux, router := http.NewServeMux(), chi.NewRouter()
	mux.Handle("/", handler)
	router.With(ratelimit.Throttle(byUser, ratelimit.PerMinute(1))).Post("/", handler.ServeHTTP)

	for name, h := range map[string]http.Handler{
		"by the handler":           ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(5))(mux),
		"by the key, and refused":  ratelimit.Throttle(byUser, ratelimit.PerMinute(1))(mux),
		"on a copy of the request": router,
		"before the rule": serving(func(r *http.Request) {
			parse(r)
			send(ratelimit.Throttle(byUser, ratelimit.PerMinute(1))(mux), func(to *http.Request) { *to = *r })
			parse(r)
		}),
		"behind everything": l.FailedAuth().Handler(l.RequireAccount(byAccount, l.Rule("a", byAccount, perMinute(5)).CountIf(is401).Handler(mux))(mux)),
		"for the quota":     l.Rule("b", byUser, perMinute(5)).QuotaHandler(),
	} {
		server := httptest.NewServer(h)
		for range 3 {
			upload(t, server, 1000)
		}
		server.Close()
		assert.Zero(t, files(), name)
	}
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	var pattern, id string
	outer := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			pattern, id = r.Pattern, r.PathValue("id")
		})
	}
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)})
	rule := l.Rule("api", byAccount, perMinute(100))
	limits := func(h http.Handler) http.Handler {
		return outer(l.FailedAuth().Handler(l.RequireAccount(byAccount, h)(rule.Handler(h))))
	}
	for want, h := range map[string]http.Handler{"GET /api/items/{id}": onMux(limits, bare), "/api/items/{id}": onChi(limits, bare, bare)} {
		send(h, path("/api/items/7"), as("alice"))
		assert.Equal(t, [2]string{want, "7"}, [2]string{pattern, id})
	}
}

func TestPrintingShowsNoCredential(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)})
	rule := l.Rule("api", new(accounts).source(), perMinute(5))
	var printed strings.Builder
	send(l.FailedAuth().Handler(rule.Handler(serving(func(r *http.Request) {
		derived, cancel := context.WithCancel(r.Context())
		defer cancel()
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&printed, strings.Repeat(verb, 3), r.Context(), derived, ratelimit.Detach(r.Context()))
		}
		fmt.Fprintf(&printed, "%+v %#[1]v", rule.Decision(r.Context()))
	}))), header("Authorization", "Bearer kA1"), header("Cookie", "session=hunter2"))
	assert.Contains(t, printed.String(), "context.Background.WithRateLimit")
	assert.NotContains(t, printed.String(), "kA1")
	assert.NotContains(t, printed.String(), "hunter2")
}

// adapt is middleware made of Check, as a framework's adapter would be.
func adapt(rule *ratelimit.Rule, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := rule.Check(w.Header(), r)
		defer v.Done()
		if d, refused := v.Refusal(); refused {
			w.Header().Set("Reason", string(d.Reason))
			v.Refuse(w)
			return
		}
		response := httptest.NewRecorder()
		next.ServeHTTP(response, v.Request())
		v.Status(response.Code)
		v.Status(http.StatusOK)
		w.WriteHeader(response.Code)
	})
}

func TestCheckDoesWhatHandlerDoes(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(3)})
	login := l.Rule("login", ratelimit.ByIP(), perMinute(2)).CountIf(is401)
	assert.Equal(t, map[int]int{200: 10}, tally(adapt(login, okHandler), 10))
	assert.Equal(t, map[int]int{401: 2, 429: 8}, tally(adapt(login, adapt(login, status(401))), 10))
	assert.Equal(t, 200, send(adapt(login.Skip(func(*http.Request) bool { return true }), okHandler)).Code)

	assert.Equal(t, map[int]int{401: 3, 429: 7}, tally(adapt(l.FailedAuth(), status(401)), 10))
	w := send(adapt(l.FailedAuth(), okHandler))
	assert.Equal(t, "failed_auth", w.Header().Get("Reason"))
	assert.Equal(t, [3]string{"3", "0", "60"}, shown(w))
}
