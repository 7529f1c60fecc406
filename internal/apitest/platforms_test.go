package apitest

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// The recipes of docs/keys.md. In the headers, IP is the client's address, and
// IP:PORT has brackets around IPv6. Each client has also forged 192.0.2.66
// wherever the platform lets that through.
var platforms = map[string]struct {
	trusted      []string
	header, peer string
	sends        []string
}{
	"AWS ALB": {
		[]string{"10.0.0.0/16"}, "", "10.0.1.5",
		[]string{"X-Forwarded-For: 192.0.2.66, IP"},
	},
	"AWS ALB with client ports": {
		[]string{"10.0.0.0/16"}, "", "10.0.1.5",
		[]string{"X-Forwarded-For: 192.0.2.66, IP:PORT"},
	},
	"CloudFront before an ALB": {
		[]string{"10.0.0.0/16"}, "CloudFront-Viewer-Address", "10.0.1.5",
		[]string{"CloudFront-Viewer-Address: IP:4711", "X-Forwarded-For: 192.0.2.66, IP, 203.0.113.7"},
	},
	"Google Cloud": {
		[]string{"35.191.0.0/16", "130.211.0.0/22", "2600:2d00:1:1::/64", "2600:2d00:1:b029::/64", "203.0.113.7"}, "", "35.191.3.4",
		[]string{"X-Forwarded-For: 192.0.2.66,IP,203.0.113.7"},
	},
	"Cloudflare": {
		[]string{"203.0.113.0/24"}, "CF-Connecting-IP", "203.0.113.7",
		[]string{"CF-Connecting-IP: IP", "X-Forwarded-For: 192.0.2.66,IP"},
	},
	"Azure Application Gateway": {
		[]string{"10.1.0.0/24"}, "", "10.1.0.4",
		[]string{"X-Forwarded-For: 192.0.2.66, IP:PORT"},
	},
	"Azure Front Door": {
		[]string{"203.0.113.0/24"}, "X-Azure-SocketIP", "203.0.113.7",
		[]string{"X-Azure-SocketIP: IP", "X-Azure-ClientIP: 192.0.2.66", "X-Forwarded-For: 192.0.2.66, IP"},
	},
	"Fly": {
		[]string{"172.16.0.0/12"}, "Fly-Client-IP", "172.16.5.2",
		[]string{"Fly-Client-IP: IP", "X-Forwarded-For: 192.0.2.66, IP, 203.0.113.7"},
	},
	"nginx": {
		[]string{"127.0.0.1"}, "", "127.0.0.1",
		[]string{"X-Forwarded-For: 192.0.2.66, IP"},
	},
}

// through returns the edits that make a request from client, by way of peer.
func through(peer string, headers []string, client string) []edit {
	edits := []edit{from(peer + ":1")}
	fill := strings.NewReplacer("IP:PORT", net.JoinHostPort(client, "4711"), "IP", client)
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		edits = append(edits, header(name, fill.Replace(value)))
	}
	return edits
}

func TestPlatformRecipes(t *testing.T) {
	for name, p := range platforms {
		t.Run(name, func(t *testing.T) {
			l := newRig(ratelimit.Config{TrustedProxies: p.trusted, ClientIPHeader: p.header})
			keyFor := func(peer, client string) string {
				return keyOf(l, ratelimit.ByIP(), through(peer, p.sends, client)...).IP()
			}
			for i := range 20 {
				client := fmt.Sprint("198.51.100.", i)
				assert.Equal(t, client, keyFor(p.peer, client))
			}
			assert.Equal(t, "2001:db8:1:2::/64", keyFor(p.peer, "2001:db8:1:2:3:4:5:6"))
			assert.Equal(t, "2001:db8::/64", keyFor(p.peer, "2001:db8::3:4:5:6"))
			assert.Zero(t, l.logged("level=WARN"))
			assert.Equal(t, "192.0.2.9", keyFor("192.0.2.9", "198.51.100.1"), "a client that goes around the platform")
		})
	}
}

func TestABalancerThatAppendsItselfIsWarnedOf(t *testing.T) {
	l := newRig(ratelimit.Config{TrustedProxies: []string{"35.191.0.0/16"}})
	h := l.Rule("api", ratelimit.ByIP(), perMinute(100)).Handler(okHandler)
	for i := range 20 {
		send(h, through("35.191.3.4", []string{"X-Forwarded-For: IP,203.0.113.7"}, fmt.Sprint("198.51.100.", i))...)
	}
	assert.Equal(t, 1, l.logged("address=203.0.113.7"))
}
