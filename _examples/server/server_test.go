package main

import (
	"encoding/base64"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func eventually(t *testing.T, f func() bool) {
	t.Helper()
	require.Eventually(t, f, time.Minute, 20*time.Millisecond)
}

// sharedStores start a store each, and return its URL.
var sharedStores = map[string]func(t *testing.T) string{
	"redis": func(t *testing.T) string { return "redis://" + testserver.Redis(t).Addr },
	"memcached": func(t *testing.T) string {
		return "memcached://" + testserver.Memcached(t).Addr + "," + testserver.Memcached(t).Addr
	},
	"postgres": func(t *testing.T) string { return "postgres://test@" + testserver.PostgreSQL(t).Addr + "/postgres" },
	"mysql":    func(t *testing.T) string { return "mysql://test:test@" + testserver.MySQL(t).Addr + "/test" },
}

func TestTwoInstancesOnEachStore(t *testing.T) {
	t.Parallel()
	for name, start := range sharedStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t)
			a, b := demo(t, "-store", url), demo(t, "-store", url)
			assert.Equal(t, map[int]int{200: 10, 429: 190}, statuses(atOnce([]site{a, b}, 200, "GET /api/hello", normalPassword)))
			assert.Equal(t, map[int]int{200: 100, 429: 100}, statuses(atOnce([]site{a, b}, 200, "GET /api/hello", vipKey)))

			assert.Equal(t, map[int]int{200: 50}, a.tally(50, "GET /public"))
			first := a.do("GET /public")
			assert.JSONEq(t, `{"error": "Blocked for going over the limit.", "reason": "blocked", "retry_after": 300}`, first.body)
			time.Sleep(1100 * time.Millisecond)
			for _, s := range []site{b, a, b} {
				again := s.do("GET /public")
				assert.Equal(t, 429, again.status)
				wait, err := strconv.Atoi(again.header.Get("Retry-After"))
				require.NoError(t, err)
				assert.True(t, wait > 0 && wait < 300, "Retry-After is %d", wait)
				assert.Equal(t, first.header.Get("X-RateLimit-Reset"), again.header.Get("X-RateLimit-Reset"), "retries do not extend it")
			}

			var guesses []reply
			for i := range 21 { // One password that is sent again and again would count once.
				login := base64.StdEncoding.EncodeToString([]byte("demo-normal:guess-" + strconv.Itoa(i)))
				guesses = append(guesses, a.do("GET /api/hello", "Authorization: Basic "+login))
			}
			assert.Equal(t, map[int]int{401: 20, 429: 1}, statuses(guesses))
			assert.Contains(t, b.do("GET /quota", normalKey).body, "failed_auth")
			for _, s := range []site{a, b} {
				assert.NotContains(t, s.do("GET /metrics").body, `degraded="true"`)
			}
		})
	}
}

func TestRoutes(t *testing.T) {
	s := demo(t)
	anonymous := s.do("GET /api/hello")
	assert.Equal(t, 401, anonymous.status)
	assert.NotEmpty(t, anonymous.header.Get("WWW-Authenticate"))
	assert.Equal(t, map[int]int{401: 25}, s.tally(25, "GET /api/other"), "no credential is no failed credential")

	hello := s.do("GET /api/hello", normalPassword)
	assert.JSONEq(t, `{"message": "hello", "account": "demo-normal"}`, hello.body)
	assert.Equal(t, `"api";r=9;t=60`, hello.header.Get("RateLimit"))
	assert.Equal(t, "8", s.do("GET /api/hello", normalKey).header.Get("X-RateLimit-Remaining"), "password and key share a quota")
	assert.Equal(t, 429, s.do("GET /api/export", normalKey).status)
	assert.Equal(t, "90", s.do("GET /api/export", vipKey).header.Get("X-RateLimit-Remaining"))

	paid := statuses(atOnce([]site{s}, 20, "POST /api/payments", vipKey))
	assert.GreaterOrEqual(t, paid[200], 5)
	assert.Positive(t, paid[429])
	assert.Contains(t, s.do("GET /quota", vipKey).body, `"remaining":`+strconv.Itoa(90-paid[200]), "refused payments cost nothing")

	for _, path := range []string{"/", "/healthz", "/metrics"} {
		assert.Equal(t, map[int]int{200: 60}, s.tally(60, "GET "+path))
	}
	metrics := s.do("GET /metrics").body
	assert.Contains(t, metrics, `ratelimit_decisions_total{degraded="false",outcome="refused",reason="limit_exceeded",rule="api",tier="normal"} 1`)
	assert.NotContains(t, metrics, "demo-")
	assert.NotContains(t, metrics, "127.0.0.1")
}

func TestRedisOutage(t *testing.T) {
	redis := testserver.Redis(t)
	for name, fault := range map[string][2]func(){"dead": {redis.Kill, redis.Restart}, "frozen": {redis.Freeze, redis.Thaw}} {
		t.Run(name, func(t *testing.T) {
			redis.Kill()
			redis.Restart()
			s := demo(t, "-store", "redis://"+redis.Addr, "-timeout", "500ms")
			assert.Equal(t, map[int]int{200: 10, 429: 1}, s.tally(11, "GET /api/hello", normalKey))
			fault[0]()
			assert.Equal(t, map[int]int{200: 100, 429: 100}, statuses(atOnce([]site{s}, 200, "GET /api/hello", vipKey)))
			assert.Equal(t, 429, s.do("GET /api/hello", normalKey).status)
			fault[1]()
			eventually(t, func() bool { return !strings.Contains(s.do("GET /quota", vipKey).body, "degraded") })
			assert.Equal(t, 2, strings.Count(s.Log(), "store outage"))
		})
	}
}

func TestDatabaseDownAtStart(t *testing.T) {
	db := testserver.MySQL(t)
	db.Kill()
	s := demo(t, "-store", "mysql://test:test@"+db.Addr+"/test")
	assert.Equal(t, map[int]int{200: 10, 429: 1}, s.tally(11, "GET /api/hello", normalKey))
	assert.Contains(t, s.Log(), "connection refused")
	db.Restart()
	eventually(t, func() bool { return !strings.Contains(s.do("GET /quota", vipKey).body, "degraded") })

	assert.Contains(t, refuses(t, "-store", "mysql://test:hunter2@"+db.Addr+"/test"), "Access denied")
	assert.Contains(t, refuses(t, "-store", "mysql://test:test@"+db.Addr+"/other"), "Unknown database")
}

// refuses returns what the demo says when it will not start.
func refuses(t *testing.T, args ...string) string {
	out, err := exec.CommandContext(t.Context(), self(t), append([]string{beDemo, "-addr", "no port"}, args...)...).CombinedOutput()
	require.Error(t, err)
	assert.NotContains(t, string(out), "hunter2")
	assert.NotContains(t, string(out), "panic")
	return string(out)
}

func TestBadFlags(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"starts with redis://":    {"-store", "mongodb://u:hunter2@127.0.0.1"},
		"the URL is not valid":    {"-store", "redis://u:hunter2@127.0.0.1:x"},
		"invalid database number": {"-store", "redis://u:hunter2@127.0.0.1/x"},
		"want memcached://":       {"-store", "memcached://"},
		"want mysql://":           {"-store", "mysql://u:hunter2@127.0.0.1"},
		"sslmode is invalid":      {"-store", "postgres://u:hunter2@127.0.0.1/db?sslmode=x"},
		"neither a CIDR":          {"-trusted-proxy", "lan"},
		"every address":           {"-trusted-proxy", "::/0"},
	} {
		assert.Contains(t, refuses(t, args...), want)
	}
}

func TestClientStaysWithinTheLimit(t *testing.T) {
	s, c := demo(t), &http.Client{Transport: &client.Transport{}}
	for range 12 {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+s.Addr+"/api/payments", strings.NewReader("{}"))
		require.NoError(t, err)
		req.Header.Set("X-API-Key", "key-vip")
		resp, err := c.Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, 200, resp.StatusCode)
	}
	assert.NotContains(t, s.do("GET /metrics").body, `outcome="refused"`)
}
