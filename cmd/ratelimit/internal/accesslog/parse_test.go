package accesslog

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The command's tests read the logs of real servers. These lines have what a server on loopback
// cannot be made to write, and those of a load balancer follow the fields in AWS's guide.
var lines = map[string]Entry{
	`2001:db8::1 - - [28/Mar/2026:13:00:00 +0100] "GET /a HTTP/2.0" 200 - "-" "-" "192.0.2.1, 10.0.0.2"`: {
		Client: "2001:db8::1", ForwardedFor: "192.0.2.1, 10.0.0.2", Method: "GET", Path: "/a", Status: 200,
	},
	`Crawler.Example.com - jo ann [28/Mar/2026:12:00:00 +0000] "GET /a b" 404 9`: {
		Client: "crawler.example.com", User: "jo ann", Method: "GET", Path: "/a b", Status: 404,
	},
	`site.example:443 198.51.100.1 - "" [28/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 401 9`: {
		Host: "site.example:443", Client: "198.51.100.1", Method: "GET", Path: "/", Status: 401,
	},
	`h2 2026-03-28T12:00:02.500000Z app/shop/1a2b 2001:db8::7:5043 10.0.0.1:80 0.000 2.499 0.000 201 201 34 366 "POST https://shop.example:443/cart?id=1 HTTP/2.0" "an \"app\"" ` +
		`ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:group "Root=1-2" "shop.example" "arn:aws:cert" 0 2026-03-28T12:00:00.000000Z "forward" "-" "-" "10.0.0.1:80" "201" "-" "-" new-field`: {
		Duration: 2500 * time.Millisecond, Client: "2001:db8::7", Agent: `an "app"`, Method: "POST", Host: "shop.example:443", Path: "/cart", Status: 201,
	},
	`http 2026-03-28T12:00:00.000000Z app/shop/1a2b 198.51.100.1:2817 - -1 -1 -1 460 - 34 0 "GET http://shop.example:80/ HTTP/1.1" "-" - -`: {
		Client: "198.51.100.1", Method: "GET", Host: "shop.example:80", Path: "/", Status: 460,
	},
	`{"logger":"http.log.access.log0","ts":1774699201.25,"duration":1.25,"status":200,"user_id":"jo",` +
		`"request":{"remote_ip":"10.0.0.1","client_ip":"198.51.100.1","method":"GET","host":"a","uri":"/b?c","headers":{"X-Forwarded-For":["198.51.100.1"]}}}`: {
		Duration: 1250 * time.Millisecond, Client: "198.51.100.1", User: "jo", Method: "GET", Host: "a", Path: "/b", Status: 200,
	},
	`{"StartUTC":"2026-03-28T12:00:00Z","Duration":5000000,"ClientHost":"192.0.2.1, 198.51.100.1","ClientUsername":"-","RequestMethod":"GET","RequestPath":"/b?c","DownstreamStatus":200}`: {
		Duration: 5 * time.Millisecond, Client: "198.51.100.1", ForwardedFor: "192.0.2.1", Method: "GET", Path: "/b", Status: 200,
	},
	`{"StartLocal":"2026-03-28T20:00:00+08:00","ClientHost":"198.51.100.1","RequestMethod":"GET","RequestPath":"/b","DownstreamStatus":200}`: plain,

	// Traefik's text, behind proxies that it trusts
	`192.0.2.1, 198.51.100.1 - - [28/Mar/2026:12:00:00 +0000] "GET /b HTTP/1.1" 200 2 "-" "-" 7 "app@file" "http://10.0.0.1" 5ms`: {
		Duration: 5 * time.Millisecond, Client: "198.51.100.1", ForwardedFor: "192.0.2.1", Method: "GET", Path: "/b", Status: 200,
	},
	`192.0.2.1, 192.0.2.2,198.51.100.1 - jo [28/Mar/2026:12:00:00 +0000] "GET /b HTTP/1.1" 200 2`: {
		Client: "198.51.100.1", ForwardedFor: "192.0.2.1, 192.0.2.2", User: "jo", Method: "GET", Path: "/b", Status: 200,
	},

	// Caddy, with each time_format and duration_format
	caddy(`1774699201`, `1000000000`):                   second,
	caddy(`1774699201000.0`, `1.0`):                     second,
	caddy(`1774699201000000000`, `"1s"`):                second,
	caddy(`"2026-03-28T20:00:01.000+0800"`, `1.0`):      second,
	caddy(`"2026/03/28 12:00:01"`, `1.0`):               second,
	caddy(`"28/Mar/2026:13:00:01 +0100"`, `1000000000`): second,
	caddy(`1774699200`, `12`):                           plain,

	// HAProxy
	`2001:db8::7:5043 [28/Mar/2026:12:00:00.000] web~ app/one 0/0/1/999/+1000 200 75 - - ---- 1/1/0/0/0 0/0 {a b|c} "GET https://shop.example/b?c HTTP/2.0" 0/0/0/0/0 a/TLSv1.3/b`: {
		Duration: time.Second, Client: "2001:db8::7", Method: "GET", Host: "shop.example", Path: "/b", Status: 200,
	},
	`198.51.100.1:5043 [28/Mar/2026:12:00:00.000] web app/<NOSRV> 0/-1/-1/-1/0 -1 0 - - CC-- 1/1/0/0/0 0/0 "GET /b HTTP/1.1"`: {Client: "198.51.100.1", Method: "GET", Path: "/b"},

	// a classic ELB
	`2026-03-28T12:00:00.000000Z shop 198.51.100.1:2817 10.0.0.1:80 0.000073 1.000000 0.000057 200 200 0 29 "GET http://a:80/b HTTP/1.1" "curl/8" - -`: {
		Duration: time.Second, Client: "198.51.100.1", Agent: "curl/8", Method: "GET", Host: "a:80", Path: "/b", Status: 200,
	},
	`2026-03-28T12:00:00.000000Z shop 198.51.100.1:2817 - -1 -1 -1 503 0 0 0 "GET http://a:80/b HTTP/1.1"`: {Client: "198.51.100.1", Method: "GET", Host: "a:80", Path: "/b", Status: 503},

	// Envoy, alone and under Istio and Envoy Gateway
	`[2026-03-28T12:00:00.000Z] "GET /b?c HTTP/2" 200 - 0 9 1000 998 "192.0.2.1,198.51.100.1" "an app" "id" "a" "10.0.0.1:80"`:                                                                                                                       proxied,
	`[2026-03-28T12:00:00.000Z] "GET /b HTTP/1.1" 200 - via_upstream - "-" 0 9 1000 - "192.0.2.1" "an app" "id" "a" "10.0.0.1:80" outbound|80||a 10.0.0.2:4 10.0.0.2:80 198.51.100.1:5043 - default`:                                                 proxied,
	`{"start_time":"2026-03-28T12:00:00.000Z","method":"GET","path":"/b","response_code":200,"duration":1000,"x_forwarded_for":"192.0.2.1","user_agent":"an app","authority":"a","downstream_remote_address":"198.51.100.1:5043","route_name":null}`: proxied,
	`{"start_time":"2026-03-28T12:00:00.000Z","method":"GET","x-envoy-origin-path":"/b","response_code":"200","duration":"1000","x-forwarded-for":"192.0.2.1,198.51.100.1","user-agent":"an app",":authority":"a"}`:                                  proxied,

	// nginx's JSON, and Nginx Proxy Manager
	`{"time_local":"28/Mar/2026:12:00:01 +0000","remote_addr":"198.51.100.1","remote_user":"","request":"GET /b HTTP/1.1","status":"200","request_time":"1.000","host":"a","http_user_agent":"an app","http_x_forwarded_for":"192.0.2.1"}`: proxied,
	`{"@timestamp":"2026-03-28T12:00:00+00:00","remote_addr":"198.51.100.1","method":"GET","uri":"/index.php","request_uri":"/b","status":200}`:                                                                                            plain,
	`[28/Mar/2026:12:00:00 +0000] - 502, 200 200 - GET https a "/b?c" [Client 198.51.100.1] [Length 9] [Gzip -] [Sent-to 10.0.0.1] "an app" "-"`:                                                                                           managed,
	`[28/Mar/2026:12:00:00 +0000] - - 200 - GET https a "/b" [Client 198.51.100.1] [Length 9] [Gzip -] [Sent-to 10.0.0.1] "an app" "-"`:                                                                                                    managed,
	`[28/Mar/2026:12:00:00 +0000] 200 - GET http a "/b" [Client 198.51.100.1] [Length 9] [Gzip 1.5] "an app" "-"`:                                                                                                                          managed,
}

var (
	plain   = Entry{Client: "198.51.100.1", Method: "GET", Path: "/b", Status: 200}
	second  = Entry{Duration: time.Second, Client: "198.51.100.1", Method: "GET", Path: "/b", Status: 200}
	managed = Entry{Client: "198.51.100.1", Agent: "an app", Method: "GET", Host: "a", Path: "/b", Status: 200}
	proxied = Entry{Duration: time.Second, Client: "198.51.100.1", ForwardedFor: "192.0.2.1", Agent: "an app", Method: "GET", Host: "a", Path: "/b", Status: 200}
)

func caddy(ts, duration string) string {
	return `{"logger":"http.log.access","ts":` + ts + `,"duration":` + duration + `,"status":200,"request":{"remote_ip":"198.51.100.1","method":"GET","uri":"/b"}}`
}

// wrappers each return the lines in which a server's line is kept.
var wrappers = map[string]func(line string) string{
	"none":         prefix(""),
	"syslog":       prefix("Mar  8 12:00:00 web-1 nginx: "),
	"on the wire":  prefix("<134>Mar 28 12:00:00 haproxy[17]: "),
	"rsyslog":      prefix("2026-03-28T13:00:00.123456+01:00 web-1 haproxy[17]: "),
	"RFC 5424":     prefix(`<134>1 2026-03-28T12:00:00Z web-1 haproxy 17 - [a b="\]"] `),
	"compose":      prefix("web-1  | "),
	"in colour":    prefix("\x1b[36mweb-1  | \x1b[0m"),
	"--timestamps": prefix("2026-03-28T12:00:00.123456789Z "),
	"CRI":          prefix("2026-03-28T12:00:00.123456789Z stdout F "),
	"CRI, in parts": func(line string) string {
		cut := strings.IndexAny(line, " :") + 1
		return fmt.Sprintf("%[1]s stdout P %[2]s\n%[1]s stderr F \n%[1]s stdout F %[3]s", "2026-03-28T12:00:00.1+01:00", line[:cut], line[cut:])
	},
	"Docker, in parts": func(line string) string {
		return fmt.Sprintf(`{"log":%[2]q,%[1]s`+"\n"+`{"log":%[3]q,%[1]s`, `"stream":"stdout","time":"2026-03-28T12:00:00Z"}`, line[:9], line[9:]+"\r\n")
	},
}

func prefix(text string) func(string) string { return func(line string) string { return text + line } }

func checkFile(t *testing.T, text string, want Entry) {
	log, err := Read([]string{file(t, text)}, Options{})
	if assert.NoError(t, err, text) {
		want.Start = time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC)
		assert.Equal(t, []Entry{want}, entriesOf(t, log.Each), text)
		assert.Zero(t, log.SkippedLines, text)
	}
}

func TestLines(t *testing.T) {
	for line, want := range lines {
		checkFile(t, line, want)
		for name, wrap := range wrappers {
			var p parser
			var got Entry
			for part := range strings.SplitSeq(wrap(line), "\n") {
				got, _ = p.parse(part)
			}
			bare, _ := new(parser).parse(line)
			assert.Equal(t, bare, got, "%s: %s", name, line)
		}
	}
	for _, wrap := range wrappers {
		checkFile(t, wrap(caddy("1774699201", "1.0")), second)
	}
}

func TestW3C(t *testing.T) {
	checkFile(t, `#Software: Microsoft Internet Information Services 10.0
#Fields: date time c-ip
#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query cs-username c-ip cs(User-Agent) cs-host sc-status sc-substatus time-taken X-Forwarded-For
2026-03-28 12:00:01 10.0.0.1 GET /b c=1 - 198.51.100.1 an+app a 200 0 1000 192.0.2.1`, proxied)
	checkFile(t, "#Version: 1.0\n#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status cs(User-Agent) x-host-header time-taken x-forwarded-for\n"+
		"2026-03-28\t12:00:01\t198.51.100.1\tGET\td1.cloudfront.example\t/b\t200\tan%20app\ta\t1.000\t192.0.2.1", proxied)
}

func TestAFormatIsReadInsideAWrapperOrWithIt(t *testing.T) {
	const line = "2026-03-28T12:00:00+00:00 web nginx: 198.51.100.1 1774699200 200"
	for _, text := range []string{"$remote_addr $msec $status", "$time_iso8601 $hostname nginx: $remote_addr $start $status"} {
		format, err := ParseFormat(text)
		require.NoError(t, err)
		e, err := (&parser{format: format}).parse(line)
		require.NoError(t, err, text)
		assert.Equal(t, []any{"198.51.100.1", int64(1774699200)}, []any{e.Client, e.Start.Unix()})
	}
}

func TestWhatIsAssumedIsNoted(t *testing.T) {
	for text, note := range map[string]string{caddy(`"2026/03/28 12:00:01"`, "0.1"): "no zone", caddy("1774699200", "12"): `"duration"`} {
		assumed := read(t, file(t, text+"\n"+text)).Assumed
		require.Len(t, assumed, 1)
		assert.Contains(t, assumed[0], note)
	}
	assert.Empty(t, read(t, file(t, "#Fields: date time c-ip\n2026-03-28 12:00:00 ::1")).Assumed)
}

func TestWhyALineIsNotRead(t *testing.T) {
	for text, cause := range map[string]string{
		caddy(`"03/04/2026 12:00"`, "0.1"): `in "ts", its time is "03/04/2026 12:00"`,
		"[\n{},\n{}\n]":                    "JSON array",
		`{"msec":1774699200,"remote_addr":"::1","method":"GET ","uri":"/"}`:                        `its method is "GET "`,
		"#Fields: time c-ip\n12:00:00 ::1":                                                         "lacks one of date, time and c-ip",
		"#Fields: date time c-ip\n2026-03-28 12:00:00 ::1 200":                                     "it has 4 fields",
		`{"time":"2026-03-28T12:00:00Z","remote_addr":"::1","u":"/"}`:                              "use --format",
		`{"level":"info","ts":1774699200,"msg":"serving"}`:                                         "another message",
		`::1:5043 [28/Mar/2026:12:00:00.000] web/1: SSL handshake failure`:                         "another message",
		`::1:5043 [28/Mar/2026:12:00:00.000] tcp app/one 0/0/5007 212 -- 0/0/0/0/3 0/0`:            "HAProxy's format",
		`[2026-03-28T12:00:00.000Z] "GET / HTTP/2" 200 - 0 9 1 1 "-" "app" "id" "a" "10.0.0.1:80"`: "client's address is empty",
		`[2026-03-28T12:00:00.000Z] "- - -" 0 - 0 9 1 - "-" "-" "-" "-" "10.0.0.1:80"`:             "no HTTP request",
	} {
		_, err := Read([]string{file(t, text)}, Options{})
		assert.ErrorContains(t, err, cause)
	}
}

func TestAUserNameMayLookLikeASeparator(t *testing.T) {
	const user = "a [b] 25/Oct ["
	for text, stamp := range map[string]string{"[$time_local]": "[28/Mar/2026:12:00:00 +0000]", "$time_iso8601": "2026-03-28T12:00:00+00:00"} {
		format, err := ParseFormat("$remote_addr $remote_user " + text + " [$status]")
		require.NoError(t, err)
		e, err := (&parser{format: format}).parse("2001:db8::1 " + user + " " + stamp + " [401]")
		require.NoError(t, err, text)
		assert.Equal(t, []any{user, 401}, []any{e.User, e.Status})
	}
}

// checkParsed requires that what a parser accepts is bounded, and comes back from the sorter as it went in.
func checkParsed(t *testing.T, p *parser, line string) {
	e, err := p.parse(line)
	if err != nil {
		return
	}
	require.True(t, e.Client != "" && e.Method != "" && strings.HasPrefix(e.Path, "/") && !strings.Contains(e.Path, "?"), "%+v", e)
	data := appendEntry(nil, &e)
	require.Less(t, len(data), 10*maxText)

	var back Entry
	require.NoError(t, (&entryReader{from: bufio.NewReader(bytes.NewReader(data))}).read(&back))
	e.Start, e.Duration = e.Start.Truncate(time.Microsecond).UTC(), e.Duration.Truncate(time.Millisecond)
	require.Equal(t, e, back)
}

func FuzzLine(f *testing.F) {
	for line := range lines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) { checkParsed(t, &parser{headers: []string{"X-Api-Key"}}, line) })
}

func FuzzFormat(f *testing.F) {
	f.Add(`$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_x_api_key"`, strings.TrimSpace(goodLine))
	f.Add(`log_format a '$http_x_forwarded_for $msec ' "$request $request_time";`, `192.0.2.1, 10.0.0.1 1774699201.250 GET / HTTP/1.1 0.250`)
	f.Add(`{"t":"${time_iso8601}","ip":"$remote_addr","u":"$uri"}`, `{"t":"2026-03-28T12:00:00+00:00","ip":"::1","u":"/\"a"}`)
	f.Fuzz(func(t *testing.T, text, line string) {
		if format, err := ParseFormat(text); err == nil {
			checkParsed(t, &parser{headers: []string{"X-Api-Key"}, format: format}, line)
		}
	})
}
