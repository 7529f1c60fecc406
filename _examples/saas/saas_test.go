package main

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type site struct {
	*app
	file string
}

// onSite runs a test on a fake clock, which starts on 1 January 2000.
func onSite(t *testing.T, test func(*testing.T, site)) {
	limits, err := os.ReadFile("limits.yaml")
	require.NoError(t, err)
	s := site{newApp(), filepath.Join(t.TempDir(), "limits.yaml")}
	require.NoError(t, os.WriteFile(s.file, limits, 0o600))
	synctest.Test(t, func(t *testing.T) {
		usage, bans := openStore("")
		require.NoError(t, s.mountLimited(t.Context(), usage, bans, s.file))
		test(t, s)
	})
}

// request takes a route such as "GET /search".
func request(route, account, body string) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	if account != "" {
		r.Header.Set("Authorization", "Bearer demo-"+account)
	}
	return r
}

func signedAs(user, password string, r *http.Request) *http.Request {
	r.SetBasicAuth(user, password)
	r.Header.Set("Content-Type", "application/json")
	return r
}

func (s site) send(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.mux.ServeHTTP(w, r)
	return w
}

// served returns how many of n such requests get 200.
func (s site) served(n int, r *http.Request) (count int) {
	for range n {
		if s.send(r).Code == http.StatusOK {
			count++
		}
	}
	return count
}

func (s site) searches(n int, account string) int {
	return s.served(n, request("GET /search", account, ""))
}

func pause(minutes int) { time.Sleep(time.Duration(minutes) * time.Minute) }

func TestTiers(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for account, want := range map[string]int{"": 5, "solo": 20, "acme/web": 100, "bigco/api": 140} {
			assert.Equal(t, want, s.searches(200, account), account)
		}
		assert.EqualValues(t, 3*3, s.db.queries.Load(), "each customer is looked up once")
		assert.Equal(t, 401, s.send(request("GET /quota", "", "")).Code)
	})
}

func TestOrganisation(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		assert.Equal(t, []int{100, 50}, []int{s.searches(100, "acme/web"), s.searches(100, "acme/mobile")})
		assert.Contains(t, s.send(request("GET /quota", "acme/mobile", "")).Body.String(), `"remaining":50`, "her refusals were not charged")
	})
}

func TestBillingMonth(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for range 5 {
			assert.Equal(t, 20, s.searches(20, "solo"))
			pause(2)
		}
		w := s.send(request("GET /search", "solo", ""))
		assert.Equal(t, 429, w.Code)
		wait, err := time.ParseDuration(w.Header().Get("Retry-After") + "s")
		require.NoError(t, err)
		assert.WithinDuration(t, time.Date(2000, time.January, 15, 0, 0, 0, 0, time.UTC), time.Now().Add(wait), time.Second)
	})
}

func TestFailedLogins(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		logIn := func(password string) *http.Request { return signedAs("solo", password, request("POST /login", "", "")) }
		assert.Equal(t, 50, s.served(50, logIn("demo")))
		s.served(5, logIn("wrong"))
		assert.Equal(t, 429, s.send(logIn("demo")).Code)
		pause(1)
		assert.Equal(t, 200, s.send(logIn("demo")).Code)

		for i := range 20 { // One token that is sent again and again would count once.
			s.send(request("GET /quota", "nobody-"+strconv.Itoa(i), ""))
		}
		assert.Equal(t, 429, s.send(request("GET /quota", "solo", "")).Code, "after 20 wrong tokens from the address")
	})
}

func TestTokens(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		var statuses []int
		for _, tokens := range []int{10, 8990, 1, 1} {
			statuses = append(statuses, s.send(request("POST /complete", "acme/web", strings.Repeat("word", tokens))).Code)
		}
		assert.Equal(t, []int{200, 200, 200, 429}, statuses, "each needs room for the estimate of 1,000")
	})
}

func TestStreams(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { assert.Equal(t, 200, s.send(request("GET /events", "solo", "")).Code) })
		}
		time.Sleep(50 * time.Second)
		assert.Equal(t, 429, s.send(request("GET /events", "solo", "")).Code)
		wg.Wait()
		assert.Equal(t, 200, s.send(request("GET /events", "solo", "")).Code)
	})
}

func TestExemptions(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		probe := request("GET /search", "", "")
		probe.RemoteAddr = "10.9.0.7:1234"
		assert.Equal(t, 300, s.served(300, probe))
		assert.Equal(t, 150, s.searches(300, "acme/backup"), "only the organisation's limit applies")
	})
}

func TestTrialAndMetrics(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		assert.Equal(t, 15, s.searches(15, "solo"))
		assert.Regexp(t, `ratelimit_shadow_decisions_total\{.*limit_exceeded.*\} 5\n`, s.send(request("GET /metrics", "", "")).Body.String())
	})
}

func TestEditingTheFile(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		assert.Equal(t, 20, s.searches(25, "solo"))
		limits, err := os.ReadFile(s.file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(s.file, bytes.Replace(limits, []byte("20/m"), []byte("23/m"), 1), 0o600))
		time.Sleep(2 * time.Second)
		assert.Equal(t, 3, s.searches(25, "solo"))
	})
}

func TestSupportLiftsABan(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		for range 3 {
			s.searches(101, "acme/web")
			pause(1)
		}
		assert.Zero(t, s.searches(1, "acme/web"))
		assert.Equal(t, 401, s.send(request("GET /admin/bans", "acme/web", "")).Code)
		assert.Contains(t, s.send(signedAs("admin", "demo", request("GET /admin/bans", "", ""))).Body.String(), "acme/web")
		assert.Equal(t, 200, s.send(signedAs("admin", "demo", request("POST /admin/unban", "", `{"key":"account:acme/web"}`))).Code)
		assert.Equal(t, 1, s.searches(1, "acme/web"))
	})
}

func TestWrongAdminPasswords(t *testing.T) {
	onSite(t, func(t *testing.T, s site) {
		overview := func(password string) *http.Request {
			return signedAs("admin", password, request("GET /admin/overview", "", ""))
		}
		assert.Equal(t, 50, s.served(50, overview("demo")))
		s.served(5, overview("wrong"))
		assert.Equal(t, 429, s.send(overview("demo")).Code)
		pause(1)
		assert.Equal(t, 200, s.send(overview("demo")).Code)
	})
}
