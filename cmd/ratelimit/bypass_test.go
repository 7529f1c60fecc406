package main

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// hypercorn starts a server that accepts an upgrade to h2c. It answers with its protocol, and the account that it has been told of.
func hypercorn(t *testing.T) string {
	program, addr := testserver.Program(t, "HYPERCORN", "hypercorn"), testserver.FreeAddr(t)
	file := write(t, t.TempDir(), "app.py", `
async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
    elif scope["type"] == "http":
        account = dict(scope["headers"]).get(b"x-ratelimit-account", b"")
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"http/" + scope["http_version"].encode() + b" account=" + account + b"\n"})
`)
	return testserver.Start(t, addr, program, "--bind", addr, file+":app").Addr
}

func TestAnUpgradeTunnelsNoRequests(t *testing.T) {
	curl, upstream := testserver.Program(t, "CURL", "curl"), hypercorn(t)
	sendSix := func(t *testing.T, addr string) string {
		out, err := exec.CommandContext(t.Context(), curl, "--silent", "--noproxy", "*", "--http2", "--max-time", "30",
			"--header", "X-Ratelimit-Account: acme", "http://"+addr+"/api/[1-6]").Output()
		require.NoError(t, err)
		return string(out)
	}
	require.Equal(t, 6, strings.Count(sendSix(t, upstream), "http/2 account=acme"), "the server accepts the upgrade")

	checking := func(t *testing.T, proxy string) string {
		return serve(t, "-c", configFile(t, "forward_auth: %s\nrules: {api: {match: [/api/], limits: 2/m}}", proxy)).Addr
	}
	for name, start := range map[string]func(*testing.T) string{
		"the command": func(t *testing.T) string { return serve(t, "--upstream", "http://"+upstream, "--limit", "2/m").Addr },
		"nginx": func(t *testing.T) string {
			addr := testserver.FreeAddr(t)
			return startNginx(t, addr, "access_log off;\n"+shipped(t, "nginx.conf", "listen 80", "listen "+addr, "127.0.0.1:8080", checking(t, "nginx"),
				"fastcgi_pass 127.0.0.1:9000", "proxy_set_header X-Ratelimit-Account $rl_account; proxy_pass http://"+upstream))
		},
		"caddy": func(t *testing.T) string {
			addr := testserver.FreeAddr(t)
			return startCaddy(t, addr, shipped(t, "Caddyfile", ":80 {", ":"+testserver.Port(addr)+" {\nbind 127.0.0.1", "127.0.0.1:8080", checking(t, "caddy"),
				"php_fastcgi 127.0.0.1:9000", "reverse_proxy "+upstream))
		},
		"traefik": func(t *testing.T) string {
			return startTraefik(t, shipped(t, "traefik.yaml", "127.0.0.1:8080", checking(t, "traefik"), "127.0.0.1:9000", upstream))
		},
	} {
		t.Run(name, func(t *testing.T) {
			addr := start(t)
			for i, upgrade := range []string{"h2c", "websocket, h2c", "h2c\r\nUpgrade: websocket", "websocket\r\nUpgrade: h2c"} {
				answer := sendFrom(t, fmt.Sprint("127.0.1.", i+1), addr, "GET /api/", "", "Connection: Upgrade, HTTP2-Settings", "Upgrade: "+upgrade, "HTTP2-Settings: AAMAAABk")
				assert.NotEqual(t, http.StatusSwitchingProtocols, answer.status, upgrade)
			}
			if name != "nginx" { // Its file is for PHP-FPM, which has no WebSockets.
				assert.Equal(t, http.StatusSwitchingProtocols, sendFrom(t, "127.0.2.1", addr, "GET /api/", "",
					"Connection: keep-alive, Upgrade", "Upgrade: WebSocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==").status)
			}
			out := sendSix(t, addr)
			assert.Equal(t, 2, strings.Count(out, "account=\n"), out)
			assert.Equal(t, 4, strings.Count(out, "limit_exceeded"), out)
		})
	}
}

func TestOtherMethodsAndFormatsCount(t *testing.T) {
	echo := app(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	addr := serve(t, "-c", configFile(t, "upstream: %s\nrules: {login: {match: [POST /login], limits: 0/m}, removal: {match: [DELETE /items/], limits: 0/m}}", echo)).Addr
	const form = "Content-Type: application/x-www-form-urlencoded"
	assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "POST /login.json").status)
	assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "POST /items/1?_method=DELETE").status)
	assert.Equal(t, http.StatusTooManyRequests, sendBody(t, addr, "POST /items/1", "a=b&_method=delete", form).status)
	for _, header := range []string{"X-HTTP-Method-Override: DELETE", "X-HTTP-Method: delete", "X_HTTP_Method_Override: DELETE"} {
		assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "POST /items/1", header).status, header)
	}
	assert.Equal(t, "a=b&_method=put", sendBody(t, addr, "POST /items/1", "a=b&_method=put", form).body)
}

func TestOnlyATrustedProxyDescribesTheClient(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	addr := serve(t, "--upstream", upstream, "--limit", "100/m", "--trusted-proxies", balancerIP).Addr
	for _, name := range []string{
		"X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Ssl", "X-Forwarded-Host", "Client-IP", "True-Client-IP", "CF-Connecting-IP", "X-Original-URL", "X-Rewrite-URL", "Forwarded", "X-Real-IP",
	} {
		assert.NotContains(t, send(t, addr, "GET /", name+": /forged").body, "forged", name)
		assert.Contains(t, sendFrom(t, balancerIP, addr, "GET /", "", name+": /true").body, "true", name)
		if respelt := strings.ReplaceAll(name, "-", "_"); respelt != name {
			assert.NotContains(t, sendFrom(t, balancerIP, addr, "GET /", "", respelt+": /forged").body, "forged", respelt)
		}
	}
	assert.Contains(t, send(t, addr, "GET /", "X-Request-Id: kept").body, "kept")
}

func TestAKeyByHost(t *testing.T) {
	addr := serve(t, "-c", configFile(t, "upstream: %s\nrules: {site: {key: 'header:Host', limits: 1/m}}", app(t, showCaller))).Addr
	assert.Equal(t, http.StatusOK, send(t, addr, "GET /", "Host: a.example").status)
	assert.Equal(t, http.StatusOK, send(t, addr, "GET /", "Host: b.example").status)
	assert.Equal(t, http.StatusTooManyRequests, sendFrom(t, "127.0.1.1", addr, "GET /", "", "Host: A.example.:80").status)
}

func TestARefusalByTheNinthRuleChargesNoOther(t *testing.T) {
	var rules strings.Builder
	for i := range 8 {
		fmt.Fprintf(&rules, "r%d: 3/m, ", i)
	}
	addr := serve(t, "-c", configFile(t, "upstream: %s\nrules: {%s closed: {match: [/closed], limits: 0/m}}", app(t, showCaller), &rules)).Addr
	assert.Equal(t, map[int]int{429: 5}, tally(t, 5, addr, "GET /closed"))
	assert.Equal(t, map[int]int{200: 2}, tally(t, 2, addr, "GET /"))
}

func TestAKeyIsRevokedWhateverElseIsWrong(t *testing.T) {
	rules := "upstream: " + app(t, showCaller) + "\naccounts: [{keys: keys.yaml}]\nrules: {api: 1000/m}"
	path := configFile(t, "%s", rules)
	dir := filepath.Dir(path)
	write(t, dir, "keys.yaml", keysOf("a", "b", "c"))
	p := serve(t, "-c", path)
	callers := func() (all string) {
		for _, name := range []string{"a", "b", "c", "d"} {
			all += strings.Trim(strings.TrimPrefix(send(t, p.Addr, "GET /", "X-API-Key: key-"+name).body, "caller="), "/")
		}
		return all
	}
	const refused = "the old one stays in force"

	write(t, dir, "ratelimit.yaml", rules+"\ntypo: 1")
	awaitLog(t, p, refused, 1)
	write(t, dir, "keys.yaml", keysOf("b", "c", "d"))
	awaitLog(t, p, refused, 2)
	assert.Equal(t, "bcd", callers(), "the keys reload on their own")

	write(t, dir, "ratelimit.yaml", rules)
	awaitLog(t, p, "reloaded", 1)
	write(t, dir, "keys.yaml", "# "+keysOf("b")+"- {broken\n"+keysOf("a", "c", "d"))
	awaitLog(t, p, refused, 3)
	assert.Equal(t, "cd", callers(), "a file with a mistake only revokes")

	write(t, dir, "keys.yaml", keysOf("a", "d")+manyKeys(90_000))
	awaitLog(t, p, "reloaded", 2)
	assert.Equal(t, "ad", callers(), "the file is over 8 MB")
}
