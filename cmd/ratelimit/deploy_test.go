package main

import (
	"cmp"
	"crypto/tls"
	"encoding/csv"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/internal/version"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestTheShippedFilesAreOfThisVersionAndPassCheck(t *testing.T) {
	t.Setenv("REDIS_PASSWORD", "a")
	t.Setenv("ADMIN_PASSWORD", "b")
	inManifest := regexp.MustCompile(`(?s)ratelimit.yaml: \|\n(.*?)---`).FindStringSubmatch(read(t, "deploy/kubernetes.yaml"))[1]
	for _, text := range []string{inManifest, read(t, "deploy/ratelimit.yaml")} {
		_, stderr, ok := run(t, "check", configFile(t, "%s", text))
		assert.True(t, ok)
		assert.Empty(t, stderr)
	}
	for _, path := range []string{"deploy/kubernetes.yaml", "deploy/Dockerfile", "../../docs/deploying.md"} {
		for _, named := range regexp.MustCompile(`ratelimit[:_](\d+\.\d+\.\d+)`).FindAllStringSubmatch(read(t, path), -1) {
			assert.Equal(t, version.Number, named[1], path)
		}
	}
	assert.Contains(t, read(t, "../../CHANGELOG.md"), "\n## "+version.Number+"\n")
}

func awaitStatus(t *testing.T, want int, addr, request string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); send(t, addr, request).status != want; time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "%s never gave %d", request, want)
	}
}

func TestAnInstanceIsReadyFromItsFirstWriteUntilSIGTERM(t *testing.T) {
	store, admin := testserver.Redis(t), testserver.FreeAddr(t)
	store.Kill()
	hangs := app(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
		}
	})
	p := serve(t, "-c", configFile(t, "upstream: %s\nstore: redis://%s\nadmin: {listen: %s}\nshutdown_delay: 2s\nshutdown_timeout: 100ms\nrules: {a: 9/h}", hangs, store.Addr, admin))
	awaitLog(t, p, "store outage started", 1)
	assert.Equal(t, http.StatusServiceUnavailable, send(t, admin, "GET /readyz").status)
	store.Restart()
	awaitStatus(t, http.StatusOK, admin, "GET /readyz")
	store.Kill()
	assert.Contains(t, send(t, admin, "GET /healthz").body, `"store":"down"`)
	assert.Equal(t, http.StatusOK, send(t, admin, "GET /readyz").status)
	store.Restart()

	p.Signal(syscall.SIGTERM)
	awaitStatus(t, http.StatusServiceUnavailable, admin, "GET /readyz")
	assert.Equal(t, http.StatusOK, send(t, p.Addr, "GET /").status, "it accepts requests during the delay")
	_, err := http.Get("http://" + p.Addr + "/hang")
	assert.Error(t, err)
	awaitLog(t, p, "have been cut off", 1)
	awaitLog(t, p, "stopped", 1)
}

func TestTheCommandsOwnMetrics(t *testing.T) {
	admin := testserver.FreeAddr(t)
	file := configFile(t, "upstream: http://%s\nadmin: {listen: %s}\nrules: {a: 9/h}", testserver.FreeAddr(t), admin)
	p, good := serve(t, "-c", file), read(t, file)
	assert.Equal(t, http.StatusOK, send(t, admin, "GET /readyz").status)
	assert.Equal(t, map[int]int{502: 2}, tally(t, 2, p.Addr, "GET /"))
	write(t, filepath.Dir(file), "ratelimit.yaml", "rules: {a: often}")
	awaitLog(t, p, "the configuration was refused", 1)
	for _, line := range []string{
		`ratelimit_build_info{version="` + version.Number + `"} 1`, "ratelimit_config_reload_failures_total 1", "ratelimit_config_last_reload_successful 0",
		`ratelimit_upstream_errors_total{reason="upstream_failed"} 2`, `ratelimit_upstream_errors_total{reason="upstream_timeout"} 0`,
	} {
		assert.Contains(t, send(t, admin, "GET /metrics").body, "\n"+line+"\n")
	}
	write(t, filepath.Dir(file), "ratelimit.yaml", good)
	awaitLog(t, p, "reloaded", 1)
	assert.Contains(t, send(t, admin, "GET /metrics").body, "\nratelimit_config_last_reload_successful 1\n")
}

func TestARenewedCertificateIsPickedUp(t *testing.T) {
	ca := testserver.NewCA(t)
	cert, key := ca.Issue(t, "old.example")
	p := serve(t, "-c", configFile(t, "upstream: %s\ntls: {cert: %s, key: %s}\nrules: {}", app(t, showCaller), cert, key))
	served := func() string {
		conn, err := tls.Dial("tcp", p.Addr, &tls.Config{InsecureSkipVerify: true})
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		return conn.ConnectionState().PeerCertificates[0].DNSNames[0]
	}
	newCert, newKey := ca.Issue(t, "new.example")
	require.NoError(t, os.Rename(newCert, cert))
	for i := 0; !strings.Contains(p.Log(), "the old one stays"); i++ {
		require.Less(t, i, 300)
		require.Equal(t, "old.example", served(), "the key has yet to be replaced")
		time.Sleep(100 * time.Millisecond)
	}
	require.NoError(t, os.Rename(newKey, key))
	require.Eventually(t, func() bool { return served() == "new.example" }, 30*time.Second, 100*time.Millisecond)
}

// The fleet has the configuration of the manual's page, and so has HAProxy. That tries no request twice, so it hides no failure.
func TestSlow_AFleetIsReplacedWithoutAFailedRequest(t *testing.T) {
	blockWith := func(text string) string {
		return regexp.MustCompile("```\\w+\n([^`]*" + text + "[^`]*)```").FindStringSubmatch(read(t, "../../docs/deploying.md"))[1]
	}
	t.Setenv("REDIS_PASSWORD", "secret")
	t.Setenv("ADMIN_PASSWORD", "secret")
	store := testserver.Redis(t, "--requirepass", "secret")
	var served atomic.Int64
	upstream := app(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(time.Duration(served.Add(1)%20) * time.Millisecond)
	})

	front, port, adminPort := testserver.FreeAddr(t), testserver.Port(testserver.FreeAddr(t)), testserver.Port(testserver.FreeAddr(t))
	var file string
	var fleet []*testserver.Process
	for _, host := range []string{"127.0.0.11", "127.0.0.12", "127.0.0.13"} {
		addr := net.JoinHostPort(host, port)
		file = configFile(t, "%s", strings.NewReplacer(
			`":8080"`, addr, `":8081"`, net.JoinHostPort(host, adminPort), "http://127.0.0.1:9000", upstream, "10.0.0.5:6379", store.Addr,
			"10.0.0.2", "127.0.0.1", "100/m; 100000/month", "1000000/m; 10000000/month", "shutdown_delay: 5s", "shutdown_delay: 1s",
		).Replace(blockWith("shutdown_delay")))
		fleet = append(fleet, testserver.Start(t, addr, self(t), beCommand, "serve", "-c", file))
	}
	balancer := strings.NewReplacer("10.0.0.", "127.0.0.", ":8080", ":"+port, "8081", adminPort, "bind :80", "bind "+front, "inter 1s", "inter 200ms").Replace(blockWith("httpchk"))
	testserver.Start(t, front, testserver.Program(t, "HAPROXY", "haproxy", "/usr/sbin/haproxy"), "-db", "-f",
		write(t, t.TempDir(), "haproxy.cfg", "defaults\n  retries 0\n  timeout connect 30s\n  timeout client 30s\n  timeout server 30s\n"+balancer))

	var sent atomic.Int64
	var done atomic.Bool
	var load sync.WaitGroup
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	for i := range 16 {
		load.Go(func() {
			for !done.Load() {
				req, _ := http.NewRequest(http.MethodPost, "http://"+front, io.NopCloser(strings.NewReader("work"))) // Go cannot send such a body again.
				req.Header.Set("X-API-Key", []string{"alice-key", "vera-key"}[i%2])
				resp, err := client.Do(req)
				if !assert.NoError(t, err) || !assert.NoError(t, resp.Body.Close()) || !assert.Equal(t, http.StatusOK, resp.StatusCode) {
					return
				}
				sent.Add(1)
			}
		})
	}
	stopLoad := func() { done.Store(true); load.Wait() }
	defer stopLoad()
	for i, p := range fleet {
		time.Sleep(time.Second)
		p.Stop()
		p.Restart()
		awaitStatus(t, http.StatusOK, net.JoinHostPort(fmt.Sprint("127.0.0.1", i+1), adminPort), "GET /readyz")
	}
	stopLoad()
	for _, p := range fleet {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range fleet {
		awaitLog(t, p, "stopped", 2)
	}

	export, stderr, ok := run(t, "usage", "-c", file)
	require.True(t, ok, stderr)
	rows, err := csv.NewReader(strings.NewReader(export)).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 3)
	alice, err1 := strconv.ParseInt(rows[1][5], 10, 64)
	vera, err2 := strconv.ParseInt(rows[2][5], 10, 64)
	require.NoError(t, cmp.Or(err1, err2))
	assert.Equal(t, [2]int64{sent.Load(), sent.Load()}, [2]int64{served.Load(), alice + vera})
	t.Log(sent.Load(), "requests")
}
