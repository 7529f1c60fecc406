package main

import (
	"bufio"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/redisstore"
)

// goRule returns a rule of a Go service on the same Redis.
func goRule(t *testing.T, redisAddr, name string, limit ratelimit.Limit) *ratelimit.Rule {
	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	t.Cleanup(func() { _ = client.Close() })
	return ratelimit.New(ratelimit.Config{Store: redisstore.New(client)}).Rule(name, ratelimit.ByIP(), ratelimit.Allow(limit))
}

func TestAGoServiceSharesTheQuota(t *testing.T) {
	store := testserver.Redis(t).Addr
	command := serve(t, "--upstream", app(t, showCaller), "--limit", "100/h", "--store", "redis://"+store).Addr
	service := strings.TrimPrefix(app(t, goRule(t, store, "default", ratelimit.PerHour(100)).Handler(http.HandlerFunc(showCaller)).ServeHTTP), "http://")
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() { admitted.Add(int64(tally(t, 20, []string{command, service}[i%2], "GET /")[200])) })
	}
	wg.Wait()
	assert.EqualValues(t, 100, admitted.Load())
}

func TestSlow_InstancesShareEachStore(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"memcached": func(t *testing.T) string { return "memcached://" + testserver.Memcached(t).Addr },
		"postgres":  func(t *testing.T) string { return "postgres://test@" + testserver.PostgreSQL(t).Addr + "/postgres" },
		"mysql":     func(t *testing.T) string { return "mysql://test:test@" + testserver.MySQL(t).Addr + "/test" },
		"sentinel": func(t *testing.T) string {
			addr := testserver.FreeAddr(t)
			file := write(t, t.TempDir(), "sentinel.conf", fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor main 127.0.0.1 %s 1\n", testserver.Port(addr), testserver.Port(testserver.Redis(t).Addr)))
			return "redis+sentinel://" + testserver.Start(t, addr, testserver.RedisProgram(t), file, "--sentinel").Addr + "?master_name=main"
		},
		"cluster": func(t *testing.T) string {
			_, addrs := testserver.RedisCluster(t, 3)
			return "redis+cluster://" + addrs[0] + "?addr=" + addrs[1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			args := []string{"--upstream", app(t, showCaller), "--limit", "5/h", "--store", url(t)}
			assert.Equal(t, map[int]int{200: 3}, tally(t, 3, serve(t, args...).Addr, "GET /"))
			assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(t, 3, serve(t, args...).Addr, "GET /"))
		})
	}
}

func TestAnUpstreamThatFails(t *testing.T) {
	dead := serve(t, "--upstream", "http://"+testserver.FreeAddr(t), "--limit", "5/h")
	assert.Equal(t, http.StatusBadGateway, send(t, dead.Addr, "GET /?token=hunter2").status)
	assert.Contains(t, dead.Log(), "the upstream failed")
	assert.NotContains(t, dead.Log(), "hunter2")
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, send(t, dead.Addr, "GET /", "X-Large: "+strings.Repeat("x", 80<<10)).status)

	settling := serve(t, "-c", configFile(t, "upstream: http://%s\nrules: {api: {cost: 5, settle: X-Cost, limits: 10/h}}", testserver.FreeAddr(t)))
	assert.Equal(t, map[int]int{502: 4}, tally(t, 4, settling.Addr, "GET /"), "an estimate is refunded")

	silent := app(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	slow := serve(t, "-c", configFile(t, "upstream: %s\nupstream_timeout: 50ms\nrules: {api: 5/h}", silent))
	assert.Equal(t, http.StatusGatewayTimeout, send(t, slow.Addr, "GET /").status)
}

func TestARequestIsForwardedAsItCame(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RequestURI+" "+r.Header.Get("X-Forwarded-For"))
	})
	direct := serve(t, "--upstream", upstream, "--limit", "50/h").Addr
	for _, target := range []string{"//login", "/%6Cogin", "/a%2Fb?x=1;y=%zz", "/a|b"} {
		assert.Equal(t, target+" 127.0.0.1", send(t, direct, "GET "+target, "X-Forwarded-For: 192.0.2.1").body)
	}
	behind := serve(t, "--upstream", upstream, "--limit", "1/h", "--trusted-proxies", "127.0.0.1").Addr
	for _, client := range []string{"192.0.2.1", "192.0.2.2"} {
		assert.Equal(t, "/ "+client+", 127.0.0.1", send(t, behind, "GET /", "X-Forwarded-For: "+client).body)
	}
}

func TestRulesThatDependOnTheResponse(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Cost", r.URL.Query().Get("cost"))
		if r.URL.Query().Has("wrong") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	addr := serve(t, "-c", configFile(t, `upstream: %s
rules:
  login: {match: [/login], count_if: [401], limits: 2/h}
  tokens: {match: [/chat], cost: 10, settle: X-Cost, limits: 20/h}
  all: {skip: [/health, /chat], limits: 8/h}`, upstream)).Addr
	assert.Equal(t, map[int]int{200: 4}, tally(t, 4, addr, "GET /login"))
	assert.Equal(t, map[int]int{401: 2, 429: 3}, tally(t, 5, addr, "GET /login?wrong"))
	assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(t, 3, addr, "GET /other"), "a refusal by one rule charges no other")
	assert.Equal(t, map[int]int{200: 6, 429: 1}, tally(t, 7, addr, "GET /chat?cost=2"))
	assert.Equal(t, http.StatusOK, send(t, addr, "GET /health").status)
	assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "GET //health").status, "only what is certainly skipped is")
}

func TestTheAdminListener(t *testing.T) {
	t.Setenv("ADMIN_PASSWORD", "hunter2")
	admin := testserver.FreeAddr(t)
	p := serve(t, "-c", configFile(t, "upstream: %s\nadmin: {listen: %s, password: '${ADMIN_PASSWORD}', token: job-token}"+frontRules, app(t, showCaller), admin))
	const job = "Authorization: Bearer job-token"
	staff := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("admin:hunter2"))

	taken := sendBody(t, admin, "POST /v1/take", `{"rule": "api", "key": "vera", "cost": 4}`, job)
	assert.Regexp(t, `"allowed":true.*"key":"account:vera","tier":"vip".*"limit":5,"remaining":1`, taken.body)
	assert.Equal(t, map[int]int{200: 1, 429: 1}, tally(t, 2, p.Addr, "GET /api/", "X-API-Key: vera-key"))
	assert.Regexp(t, `"allowed":false.*"retry_after":3[56]\d\d`, sendBody(t, admin, "POST /v1/take", `{"rule": "api", "key": "vera"}`, staff).body)
	assert.Contains(t, sendBody(t, admin, "POST /v1/take", `{"rule": "api", "key": 42}`, job).body, `"key":"account:42"`)
	for body, status := range map[string]int{
		`{"rule": "api"}`: 400, `{"rule": "api", "key": "a", "cost": 0}`: 400, `{"rule": "api", "key": "a", "kost": 1}`: 400,
		`{"rule": "login", "key": "bob"}`: 400, `rule=api`: 400, `{"rule": "none", "key": "a"}`: 404, strings.Repeat(" ", 20<<10): 413,
	} {
		assert.Equal(t, status, sendBody(t, admin, "POST /v1/take", body, job).status, "%.60s", body)
	}

	assert.Equal(t, http.StatusUnauthorized, sendBody(t, admin, "POST /v1/take", `{"rule": "api", "key": "a"}`).status)
	assert.Equal(t, http.StatusUnauthorized, send(t, admin, "GET /admin/", job).status)
	assert.Contains(t, send(t, admin, "GET /admin/", staff).body, "<title>")
	assert.JSONEq(t, `{"status": "ok", "store": "up"}`, send(t, admin, "GET /healthz").body)
	assert.Contains(t, send(t, admin, "GET /metrics").body, `rule="api"`)
	assert.Equal(t, "caller=/", send(t, p.Addr, "GET /metrics").body)
	assert.NotRegexp(t, "hunter2|job-token|vera-key", p.Log())
}

func TestStreamsPassAndHoldTheirPermits(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: first\n\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			return
		}
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	})
	addr := serve(t, "--upstream", upstream, "--limit", "2 in flight").Addr
	open := func(headers, expected string) (net.Conn, *bufio.Reader) {
		conn, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n"+headers+"\r\n")
		lines := bufio.NewReader(conn)
		for line := ""; line != expected; line, err = lines.ReadString('\n') {
			require.NoError(t, err)
		}
		return conn, lines
	}
	open("", "data: first\n")
	socket, echoes := open("Connection: Upgrade\r\nUpgrade: websocket\r\n", "\r\n")
	_, err := io.WriteString(socket, "ping\n")
	require.NoError(t, err)
	echo, err := echoes.ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "ping\n", echo)
	assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "GET /").status)
}

func TestSlow_AGigabytePassesEachWayInFlatMemory(t *testing.T) {
	const size = 1 << 30
	gigabyte := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("X-Received", fmt.Sprint(n))
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.Copy(w, gigabyte())
	})
	admin := testserver.FreeAddr(t)
	addr := serve(t, "-c", configFile(t, "upstream: %s\nadmin: {listen: %s}\nrules: {api: 5/h}", upstream, admin)).Addr
	memory := func() float64 { return peakMegabytes(t, admin) }
	before := memory()
	resp, err := http.Post("http://"+addr, "application/octet-stream", gigabyte())
	require.NoError(t, err)
	n, err := io.Copy(io.Discard, resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, []any{fmt.Sprint(size), int64(size)}, []any{resp.Header.Get("X-Received"), n})
	t.Logf("%.0f MB before, and %.0f MB after", before, memory())
	assert.Less(t, memory()-before, 20.)
}

func TestTLS(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer issuer.Close()
	certificate := issuer.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(t, err)
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Header.Get("X-Forwarded-Proto"))
	})
	path := configFile(t, "upstream: %s\ntls: {cert: cert.pem, key: key.pem}\nrules: {api: 5/h}", upstream)
	write(t, filepath.Dir(path), "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})))
	write(t, filepath.Dir(path), "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	resp, err := issuer.Client().Get("https://" + serve(t, "-c", path).Addr)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, []string{"https", "4"}, []string{resp.Header.Get("X-Seen"), resp.Header.Get("X-RateLimit-Remaining")})
}

func TestTheLogCanBeJSON(t *testing.T) {
	p := serve(t, "--forward-auth", "caddy", "--limit", "5/m", "--log", "json")
	awaitLog(t, p, `"msg":"listening"`, 1)
	for line := range strings.Lines(p.Log()) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}

func TestAJobsCostReachesAThresholdAtOnce(t *testing.T) {
	admin := testserver.FreeAddr(t)
	p := serve(t, "-c", configFile(t, "forward_auth: nginx\nadmin: {listen: '%s', user: a, password: b, token: job}\nrules: {mail: {key: everyone, limits: 10/month notify 50%%}}", admin))
	require.Eventually(t, func() bool { return strings.Contains(p.Log(), admin) }, 30*time.Second, 5*time.Millisecond)
	assert.Contains(t, sendBody(t, admin, "POST /v1/take", `{"rule": "mail", "cost": 9}`, "Authorization: Bearer job").body, `"remaining":1`)
	awaitLog(t, p, "threshold reached", 1)
}
