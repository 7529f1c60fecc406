package main

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// A loggingServer says how to start a real server, and what its log records.
type loggingServer struct {
	start  func(t *testing.T, log string) (addr string)
	format string // for --format

	user, agent, host, fractions bool
	logsTLS                      bool // it writes a line for a handshake on its plain port
}

func loggingNginx(format string) func(*testing.T, string) string {
	return func(t *testing.T, log string) string {
		addr, name := testserver.FreeAddr(t), "combined"
		if format != "" {
			name = "own"
		}
		return startNginx(t, addr, fmt.Sprintf("%s access_log %s %s; server { listen %s; return 200 ok; }", format, log, name, addr))
	}
}

func loggingApache(format string) func(*testing.T, string) string {
	return func(t *testing.T, log string) string {
		program, addr, dir := testserver.Program(t, "APACHE", "apache2", "/usr/sbin/apache2"), testserver.FreeAddr(t), t.TempDir()
		modules := filepath.Join(filepath.Dir(program), "../lib/apache2/modules")
		file := write(t, dir, "httpd.conf", fmt.Sprintf(`LoadModule mpm_event_module %[1]s/mod_mpm_event.so
			LoadModule authz_core_module %[1]s/mod_authz_core.so
			LoadModule alias_module %[1]s/mod_alias.so
			ServerName site.example
			Listen %[2]s
			PidFile pid
			ErrorLog errors
			User #65534
			Group #65534
			Redirect 204 /
			CustomLog %[3]s %[4]q
			`, modules, addr, log, format))
		return testserver.Start(t, addr, "env", "TZ=Asia/Kathmandu", program, "-X", "-d", dir, "-f", file).Addr
	}
}

func loggingCaddy(options string) func(*testing.T, string) string {
	return func(t *testing.T, log string) string {
		addr := testserver.FreeAddr(t)
		return startCaddy(t, addr, fmt.Sprintf(":%s {\nbind 127.0.0.1\nrespond ok\nlog {\noutput file %s\nformat json {\n%s\n}\n}\n}", testserver.Port(addr), log, options))
	}
}

func loggingHAProxy(format string) func(*testing.T, string) string {
	return func(t *testing.T, log string) string {
		program, addr := testserver.Program(t, "HAPROXY", "haproxy", "/usr/sbin/haproxy"), testserver.FreeAddr(t)
		file := write(t, t.TempDir(), "haproxy.cfg", fmt.Sprintf(`global
			nbthread 1
			frontend web
			mode http
			bind %s
			log stdout format %s local0
			option httplog
			timeout client 10s
			capture request header User-Agent len 64
			http-request return status 200
			`, addr, format)+"\n")
		return testserver.Start(t, addr, "sh", "-c", `TZ=UTC exec "$0" -db -f "$1" >"$2"`, program, file, log).Addr
	}
}

func loggingTraefik(format string) func(*testing.T, string) string {
	return func(t *testing.T, log string) string {
		return startTraefik(t, fmt.Sprintf(`http:
  routers: {app: {rule: 'PathPrefix("/")', service: app}}
  services: {app: {loadBalancer: {servers: [{url: "%s"}]}}}`, app(t, showCaller)),
			"--accesslog.filepath="+log, "--accesslog.format="+format, "--accesslog.fields.headers.names.User-Agent=keep")
	}
}

// awaitFile waits until a server has logged a request that it has answered.
func awaitFile(t *testing.T, path, text string) {
	require.Eventually(t, func() bool {
		data, err := os.ReadFile(path)
		return err == nil && strings.Contains(string(data), text) && strings.HasSuffix(string(data), "\n")
	}, 30*time.Second, 5*time.Millisecond, "the log has no %q", text)
}

func TestTheLogsOfRealServers(t *testing.T) {
	const (
		ownFormat = `log_format own '$time_iso8601|$host|$remote_addr|$upstream_addr '
			'"$request" $status "$http_user_agent" $request_time $msec';`
		jsonFormat = `log_format own escape=json '{"at":"$time_local","ip":"$remote_addr","user":"$remote_user",'
			'"agent":"$http_user_agent","method":"$request_method","uri":"$request_uri","status":$status}';`
		namesFormat = `log_format own escape=json '{"msec":"$msec","remote_addr":"$remote_addr","remote_user":"$remote_user",'
			'"http_user_agent":"$http_user_agent","request":"$request","status":"$status"}';`
		managerFormat = `log_format own '[$time_local] $upstream_cache_status $upstream_status $status - $request_method $scheme $host "$request_uri" '
			'[Client $remote_addr] [Length $body_bytes_sent] [Gzip $gzip_ratio] [Sent-to 10.0.0.1] "$http_user_agent" "$http_referer"';`
	)
	for name, s := range map[string]loggingServer{
		"nginx":                            {start: loggingNginx(""), user: true, agent: true, logsTLS: true},
		"nginx with its own format":        {start: loggingNginx(ownFormat), format: ownFormat, agent: true, host: true, fractions: true, logsTLS: true},
		"nginx with JSON":                  {start: loggingNginx(jsonFormat), format: jsonFormat, user: true, agent: true, logsTLS: true},
		"Apache, common":                   {start: loggingApache(`%h %l %u %t "%r" %>s %b`), logsTLS: true},
		"Apache, virtual host":             {start: loggingApache(`%V:%p %h %l %u %t "%r" %>s %O "%{Referer}i" "%{User-Agent}i"`), agent: true, host: true, logsTLS: true},
		"Caddy":                            {start: loggingCaddy(""), agent: true, host: true, fractions: true},
		"Caddy, in nanoseconds":            {start: loggingCaddy("time_format unix_nano\nduration_format nano"), agent: true, host: true, fractions: true},
		"Caddy, in milliseconds":           {start: loggingCaddy("time_format unix_milli_float\nduration_format string"), agent: true, host: true, fractions: true},
		"Caddy, in ISO 8601":               {start: loggingCaddy("time_format iso8601"), agent: true, host: true, fractions: true},
		"Caddy, by the wall":               {start: loggingCaddy("time_format wall"), agent: true, host: true},
		"HAProxy":                          {start: loggingHAProxy("raw"), fractions: true, logsTLS: true},
		"HAProxy, to syslog":               {start: loggingHAProxy("rfc3164"), fractions: true, logsTLS: true},
		"HAProxy, by RFC 5424":             {start: loggingHAProxy("rfc5424"), fractions: true, logsTLS: true},
		"nginx with its variables as JSON": {start: loggingNginx(namesFormat), user: true, agent: true, fractions: true, logsTLS: true},
		"Nginx Proxy Manager":              {start: loggingNginx(managerFormat), agent: true, host: true, logsTLS: true},
		"Traefik":                          {start: loggingTraefik("json"), agent: true, host: true, fractions: true},
		"Traefik, text":                    {start: loggingTraefik("common")},
	} {
		t.Run(name, func(t *testing.T) { checkLog(t, s) })
	}
}

func checkLog(t *testing.T, s loggingServer) {
	const user, agent = `a] "b" [01/Jan/2020`, `say "hi" \" 200 é\`
	path := filepath.Join(t.TempDir(), "access.log")
	addr, before := s.start(t, path), time.Now()

	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Second)))
	assert.Error(t, tls.Client(conn, &tls.Config{ServerName: "site.example"}).Handshake())
	require.NoError(t, conn.Close())

	status := send(t, addr, `POST /t/a"b\c%20d?secret="1"`, "User-Agent: "+agent, "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(user+":x"))).status
	await := func(text string) { // HAProxy's times can be a millisecond or two out.
		awaitFile(t, path, text)
		time.Sleep(10 * time.Millisecond)
	}
	await("/t/a")
	send(t, addr, "GET http://"+addr+"/t/absolute")
	await("/t/absolute")
	send(t, addr, "DELETE /t/last")
	awaitFile(t, path, "/t/last")

	var options accesslog.Options
	if s.format != "" {
		options.Format, err = accesslog.ParseFormat(s.format)
		require.NoError(t, err)
	}
	log, err := accesslog.Read([]string{path}, options)
	require.NoError(t, err)
	defer func() { assert.NoError(t, log.Close()) }()
	var entries []accesslog.Entry
	require.NoError(t, log.Each(func(e *accesslog.Entry) error {
		if strings.HasPrefix(e.Path, "/t/") {
			entries = append(entries, *e)
		}
		return nil
	}))
	require.Len(t, entries, 3)
	for i, want := range []string{`POST /t/a"b\c%20d`, "GET /t/absolute", "DELETE /t/last"} {
		e := entries[i]
		assert.Equal(t, want, e.Method+" "+strings.NewReplacer("%22", `"`, "#22", `"`, "%5C", `\`).Replace(e.Path))
		assert.Equal(t, "127.0.0.1", e.Client)
		assert.WithinRange(t, e.Start, before.Add(-time.Second), time.Now())
	}
	first := entries[0]
	assert.Equal(t, status, first.Status)
	assert.Equal(t, []bool{s.user, s.agent, s.host, s.fractions}, []bool{first.User == user, first.Agent == agent, strings.HasPrefix(first.Host, "127.0.0.1"), !log.WholeSeconds}, "%+v", first)
	assert.Equal(t, []any{s.logsTLS, log.SkippedLines}, []any{log.SkippedLines > 0, log.WithoutRequest}, "%v", log.FirstSkipped)
}

func TestAReplayOfNginxsLogRefusesWhatServeDid(t *testing.T) {
	const format = `log_format precise '$remote_addr $msec $request_time "$request" $status "$http_x_api_key"';`
	file := configFile(t, "forward_auth: nginx"+frontRules+"  burst: {match: [/burst], limits: 4/2s}\n")
	addr, limiter, dir := testserver.FreeAddr(t), serve(t, "-c", file).Addr, t.TempDir()
	precise, combined := filepath.Join(dir, "precise.log"), filepath.Join(dir, "combined.log")
	startNginx(t, addr, fmt.Sprintf("%s access_log %s precise; access_log %s;\n", format, precise, combined)+
		shipped(t, "nginx.conf", "listen 80", "listen "+addr, "127.0.0.1:8080", limiter, "127.0.0.1:9000", phpFPM(t), "/var/www/html", phpApp(t)))

	refused := map[string]int{}
	visit := func(caller string, n int, request string, headers ...string) {
		refused[caller] += tally(t, n, addr, request, headers...)[http.StatusTooManyRequests]
	}
	visit("127.0.0.1", 7, "GET /burst")
	spent := time.Now()
	visit("account:alice", 6, "GET /api/items", "X-API-Key: alice-key")
	visit("account:vera", 6, "GET /api/items", "X-API-Key: vera-key")
	visit("127.0.0.1", 5, "GET /api/items")
	visit("127.0.0.1", 2, "POST /login")
	visit("127.0.0.1", 2, "POST //a/%6Cogin")
	require.Equal(t, map[int]int{400: 2}, tally(t, 2, addr, "POST /a/../login"))
	time.Sleep(time.Until(spent.Add(2100 * time.Millisecond)))
	visit("127.0.0.1", 6, "GET /burst")
	send(t, addr, "GET /last")
	awaitFile(t, combined, "/last")
	require.Equal(t, map[string]int{"127.0.0.1": 10, "account:alice": 3, "account:vera": 1}, refused)

	assert.Equal(t, refused, refusalsOf(replayed(t, precise, "--format", format, "--config", file).Candidates[0]))

	// The default format has no keys, so all 17 requests for the API count as the address's. Its whole seconds can hide a pause.
	rules := replayed(t, combined, "--config", file).Candidates[0].Rules
	assert.Equal(t, []int{17 - 3, 3}, []int{rules[0].Refused, rules[1].Refused})
	assert.GreaterOrEqual(t, rules[2].Refused, 5)
}
