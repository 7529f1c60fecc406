package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

func goCommand(t *testing.T, dir string, args ...string) {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func build(t *testing.T, dir string) string {
	program := filepath.Join(t.TempDir(), "program")
	goCommand(t, dir, "build", "-o", program)
	return program
}

func TestChiExample(t *testing.T) {
	s := serve(t, build(t, "../chi"))
	assert.Equal(t, map[int]int{200: 5, 429: 1}, s.tally(6, "GET /search"))
	assert.Equal(t, map[int]int{200: 44, 429: 1}, s.tally(45, "GET /"))
}

func TestStdlibExampleOnRedis(t *testing.T) {
	program, redis := build(t, "../stdlib"), testserver.Redis(t).Addr
	a, b := serve(t, program, "-redis", redis), serve(t, program, "-redis", redis)
	assert.Equal(t, map[int]int{200: 3}, a.tally(3, "GET /items/1"))
	assert.Equal(t, map[int]int{200: 2, 429: 1}, b.tally(3, "GET /items/2"))
	assert.Equal(t, 200, b.do("GET /search").status)
}

func TestREADMEProgramInAFreshModule(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	program := string(regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1])
	dir, addr := t.TempDir(), testserver.FreeAddr(t)
	require.Contains(t, program, "127.0.0.1:8080")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(strings.ReplaceAll(program, "127.0.0.1:8080", addr)), 0o600))
	goCommand(t, dir, "mod", "init", "example.com/app")
	goCommand(t, dir, "mod", "edit", "-replace", "github.com/ratelimit/ratelimit="+root)
	goCommand(t, dir, "mod", "tidy")

	s := site{t: t, Process: testserver.Start(t, addr, build(t, dir))}
	assert.Equal(t, map[int]int{200: 50, 429: 1}, s.tally(51, "GET /"))
}

func TestBehindNginx(t *testing.T) {
	nginx := testserver.Program(t, "NGINX", "nginx", "/usr/sbin/nginx")
	app, addr, dir := demo(t, "-trusted-proxy", "127.0.0.1"), testserver.FreeAddr(t), t.TempDir()
	config, err := os.ReadFile("../nginx/nginx.conf")
	require.NoError(t, err)
	// The slow refill lets the burst run out on any machine.
	edited := strings.NewReplacer("127.0.0.1:8080", app.Addr, "127.0.0.1:8081", addr, "rate=20r/s", "rate=1r/m").Replace(string(config))
	path := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(path, []byte(edited), 0o600))
	proxy := testserver.Start(t, addr, nginx, "-e", "stderr", "-p", dir, "-c", path)
	from := func(last byte) site { return site{Process: proxy, t: t, from: net.IPv4(127, 0, 0, last)} }
	if l, err := net.Listen("tcp", "127.0.0.2:0"); err != nil {
		t.Skip("this system has only one loopback address")
	} else {
		require.NoError(t, l.Close())
	}

	assert.Equal(t, map[int]int{200: 50}, from(2).tally(50, "GET /public"))
	assert.Contains(t, from(2).do("GET /public", "X-Forwarded-For: 198.51.100.1").body, "blocked", "a forged address does not help")
	assert.Equal(t, 200, from(3).do("GET /public").status, "clients do not share the proxy's quota")

	assert.Equal(t, map[int]int{200: 6}, from(3).tally(6, "GET /api/hello", normalKey))
	assert.Equal(t, map[int]int{200: 4, 429: 2}, from(4).tally(6, "GET /api/hello", normalKey), "an account is limited across addresses")

	assert.Equal(t, map[int]int{200: 101, 429: 99}, statuses(atOnce([]site{from(5)}, 200, "GET /healthz")))
	flood := from(5).do("GET /healthz")
	assert.Contains(t, flood.body, `"reason":"flood"`)
	assert.Equal(t, "1", flood.header.Get("Retry-After"))
}
