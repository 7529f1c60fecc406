package accesslog

import (
	"bufio"
	"bytes"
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
}

func TestLines(t *testing.T) {
	for line, want := range lines {
		got, err := new(parser).parse(line)
		require.NoError(t, err, line)
		want.Start, want.Headers, got.Start = time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC), []string{}, got.Start.UTC()
		assert.Equal(t, want, got)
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
