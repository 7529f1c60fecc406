package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// phpApp returns the directory of an application that answers as showCaller does.
func phpApp(t *testing.T) string {
	return filepath.Dir(write(t, t.TempDir(), "index.php",
		`<?php echo "caller=", $_SERVER["HTTP_X_RATELIMIT_ACCOUNT"] ?? "", "/", $_SERVER["HTTP_X_RATELIMIT_TIER"] ?? "";`))
}

// phpFPM has no settings but the given ones.
func phpFPM(t *testing.T, settings ...string) string {
	program, addr := testserver.Program(t, "PHP_FPM", "php-fpm", "/usr/sbin/php-fpm*"), testserver.FreeAddr(t)
	dir := t.TempDir()
	file := write(t, dir, "fpm.conf", fmt.Sprintf("[global]\nerror_log = %s/log\n[www]\nlisten = %s\npm = static\npm.max_children = 2\n", dir, addr))
	command := []string{program, "--nodaemonize", "--allow-to-run-as-root", "--no-php-ini", "--fpm-config", file}
	for _, setting := range settings {
		command = append(command, "-d", setting)
	}
	return testserver.Start(t, addr, command...).Addr
}

// phpServer returns the address of phpApp on PHP's own HTTP server.
func phpServer(t *testing.T) string { return servePHP(t, phpApp(t)) }

func servePHP(t *testing.T, app string) string {
	program, addr := testserver.Program(t, "PHP", "php"), testserver.FreeAddr(t)
	return testserver.Start(t, addr, program, "-n", "-S", addr, filepath.Join(app, "index.php")).Addr
}

// shipped returns a file of the proxies directory, with other addresses and paths in place of its own.
func shipped(t *testing.T, name string, replacements ...string) string {
	text, err := os.ReadFile(filepath.Join("proxies", name))
	require.NoError(t, err)
	return strings.NewReplacer(replacements...).Replace(string(text))
}

// A front starts a shipped file's proxy before the limiter and the PHP application in a directory.
type front func(t *testing.T, limiter, app string) string

var fronts = map[string]front{"nginx": nginx, "caddy": caddy, "traefik": traefik}

func nginx(t *testing.T, limiter, app string) string {
	addr := testserver.FreeAddr(t)
	return startNginx(t, addr, "access_log off;\n"+shipped(t, "nginx.conf", "listen 80", "listen "+addr, "127.0.0.1:8080", limiter, "127.0.0.1:9000", phpFPM(t), "/var/www/html", app))
}

func startNginx(t *testing.T, addr, site string) string {
	program, dir := testserver.Program(t, "NGINX", "nginx", "/usr/sbin/nginx"), t.TempDir()
	write(t, dir, "fastcgi_params", "fastcgi_param REQUEST_METHOD $request_method;\nfastcgi_param CONTENT_LENGTH $content_length;\nfastcgi_param REQUEST_URI $request_uri;\nfastcgi_param SCRIPT_NAME $fastcgi_script_name;\n"+
		"fastcgi_param CONTENT_TYPE $content_type;\nfastcgi_param QUERY_STRING $query_string;\nfastcgi_param SERVER_PROTOCOL $server_protocol;\nfastcgi_param REMOTE_ADDR $remote_addr;\n")
	file := write(t, dir, "nginx.conf", `daemon off; master_process off; pid pid; events {}
		http { client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;`+"\n"+site+"}")
	return testserver.Start(t, addr, program, "-p", dir, "-e", "stderr", "-c", file).Addr
}

func caddy(t *testing.T, limiter, app string) string {
	addr := testserver.FreeAddr(t)
	return startCaddy(t, addr, shipped(t, "Caddyfile", ":80 {", ":"+testserver.Port(addr)+" {\nbind 127.0.0.1", "127.0.0.1:8080", limiter, "127.0.0.1:9000", phpFPM(t), "/var/www/html", app))
}

func startCaddy(t *testing.T, addr, site string) string {
	program, dir := testserver.Program(t, "CADDY", "caddy"), t.TempDir()
	file := write(t, dir, "Caddyfile", "{\nadmin off\nauto_https off\n}\n"+site)
	return testserver.Start(t, addr, "env", "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir, program, "run", "--config", file).Addr
}

// traefik has the flag that the manual gives for a load balancer.
func traefik(t *testing.T, limiter, app string) string {
	return startTraefik(t, shipped(t, "traefik.yaml", "127.0.0.1:8080", limiter, "127.0.0.1:9000", servePHP(t, app)), "--entrypoints.web.forwardedHeaders.trustedIPs="+balancerIP)
}

// startTraefik returns once a request for /health has passed, as Traefik listens before it has its routes.
func startTraefik(t testing.TB, dynamic string, flags ...string) string {
	installed, err := filepath.Abs("../../bin/traefik/bin/traefik")
	require.NoError(t, err)
	program, addr := testserver.Program(t, "TRAEFIK", "traefik", installed), testserver.FreeAddr(t)
	p := testserver.Start(t, addr, append([]string{
		program, "--global.checknewversion=false", "--global.sendanonymoususage=false",
		"--entrypoints.web.address=" + addr, "--providers.file.filename=" + write(t, t.TempDir(), "dynamic.yaml", dynamic),
	}, flags...)...)
	for deadline := time.Now().Add(30 * time.Second); send(t, addr, "GET /health").status != http.StatusOK; time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), p.Log())
	}
	return addr
}

const frontRules = `
accounts: [{keys: keys.yaml}]
rules:
  api: {match: [/api/], key: account, default: normal, tiers: {normal: 3/h, vip: 5/h}}
  login: {match: [POST /login], limits: 1/h}
`

func TestBehindEachProxy(t *testing.T) {
	for name, start := range fronts {
		t.Run(name, func(t *testing.T) {
			checkFront(t, start(t, serve(t, "-c", configFile(t, "forward_auth: %s"+frontRules, name)).Addr, phpApp(t)), name != "traefik")
		})
	}
}

const balancerIP = "127.0.0.2"

// balancer starts nginx as a load balancer that connects from balancerIP.
func balancer(t *testing.T, backend string) string {
	addr := testserver.FreeAddr(t)
	return startNginx(t, addr, fmt.Sprintf(`access_log off; server { listen %s; location / {
		proxy_bind %s; proxy_pass http://%s; proxy_set_header Host $host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; } }`, addr, balancerIP, backend))
}

func TestEachProxyBehindABalancer(t *testing.T) {
	for name, start := range fronts {
		t.Run(name, func(t *testing.T) {
			limiter := serve(t, "-c", configFile(t, "forward_auth: %s\ntrusted_proxies: [%s]\nrules: {login: {match: [POST shop.example/login], limits: 2/m}}", name, balancerIP))
			proxy := start(t, limiter.Addr, phpApp(t))
			addr := balancer(t, proxy)
			logIn := func(client, addr string, headers ...string) int {
				return sendFrom(t, client, addr, "POST /login", "", append(headers, "Host: shop.example")...).status
			}
			for _, client := range []string{"127.0.1.1", "127.0.1.2", "127.0.1.3", "127.0.1.4"} {
				assert.Equal(t, http.StatusOK, logIn(client, addr), client)
			}
			assert.Equal(t, http.StatusOK, logIn("127.0.1.1", addr))
			for _, header := range []string{
				"X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.1, " + balancerIP, "X-Forwarded-Uri: /health", "X-Forwarded-Method: GET", "X-Forwarded-Host: other.example",
			} {
				assert.Equal(t, http.StatusTooManyRequests, logIn("127.0.1.1", addr, header), header)
				assert.Equal(t, http.StatusTooManyRequests, logIn("127.0.1.1", proxy, header), "past the balancer: %s", header)
			}
		})
	}
}

func TestAsTheProxy(t *testing.T) {
	checkFront(t, serve(t, "-c", configFile(t, "upstream: http://%s"+frontRules, phpServer(t))).Addr, true)
}

// checkFront is a client of an application under frontRules.
func checkFront(t *testing.T, addr string, admitsWithHeaders bool) {
	const vera = "X-API-Key: vera-key"
	forged := []string{"X-Ratelimit-Account: vera", "X-Ratelimit-Tier: vip"}
	first := sendBody(t, addr, "POST /api/items?a=b", strings.Repeat("x", 2<<20), vera)
	require.Equal(t, "caller=vera/vip", first.body)
	if admitsWithHeaders {
		assert.Equal(t, []string{"5", "4"}, []string{first.header.Get("X-RateLimit-Limit"), first.header.Get("X-RateLimit-Remaining")})
	}
	assert.Equal(t, map[int]int{200: 4, 429: 1}, tally(t, 5, addr, "GET /api/items", vera))
	refused := send(t, addr, "GET /api/items", vera)
	assert.Equal(t, []string{"5", "0"}, []string{refused.header.Get("X-RateLimit-Limit"), refused.header.Get("X-RateLimit-Remaining")})
	assert.Regexp(t, `^3[56]\d\d \d{10}$`, refused.header.Get("Retry-After")+" "+refused.header.Get("X-RateLimit-Reset"))
	assert.Contains(t, refused.body, `"reason":"limit_exceeded"`)
	assert.Equal(t, "application/json", refused.header.Get("Content-Type"))

	unlimited := send(t, addr, "GET /health", forged...)
	assert.Equal(t, "caller=/", unlimited.body)
	assert.Empty(t, unlimited.header.Values("X-RateLimit-Limit"))
	assert.Equal(t, "caller=alice/normal", send(t, addr, "GET /api/items", append(forged, "Authorization: Bearer alice-key")...).body)
	for _, header := range []string{"X_Ratelimit_Account: vera", "X.Ratelimit.Account: vera", "Connection: X-Ratelimit-Account\r\nX-Ratelimit-Account: vera"} {
		assert.NotContains(t, send(t, addr, "GET /health", header).body, "vera", header)
	}

	assert.Equal(t, http.StatusOK, send(t, addr, "POST /login").status)
	for _, header := range []string{
		"X-Forwarded-For: 192.0.2.1", "X-Real-IP: 192.0.2.2", "Forwarded: for=192.0.2.3", "X-Forwarded-Uri: /health",
		"X-Forwarded-Method: GET", "X-Original-URI: /health", "X-Forwarded-Host: other.example",
	} {
		assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "POST /login", header).status, header)
	}
	for _, target := range []string{"//login", "/%6Cogin", "/login/", "/LOGIN", "/login?/health", "/index.php/login", "/login.json", "http://" + addr + "/login"} {
		assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "POST "+target).status, target)
	}
	for _, target := range []string{"/a/../login", "/./login", "/login#x"} { // Some proxies resolve or escape these first.
		assert.Contains(t, []int{400, 429}, send(t, addr, "POST "+target).status, target)
	}
	assert.Equal(t, http.StatusBadRequest, send(t, addr, "GET /health", "X-Odd: a\x01b").status)

	const origin = "https://app.example"
	readable := send(t, addr, "POST /login", "Origin: "+origin)
	assert.Equal(t, []string{origin}, readable.header.Values("Access-Control-Allow-Origin"))
	assert.Contains(t, readable.header.Get("Access-Control-Expose-Headers"), "Retry-After")
	assert.Empty(t, send(t, addr, "GET /health", "Origin: "+origin).header.Values("Access-Control-Allow-Origin"), "the application decides who reads its own answers")
	assert.Equal(t, map[int]int{200: 5}, tally(t, 5, addr, "OPTIONS /api/items", "Origin: "+origin, "Access-Control-Request-Method: GET"))
}
