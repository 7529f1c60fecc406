package apitest

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func forwarded(value string) edit { return header("X-Forwarded-For", value) }

// keyOf returns the key that a request gets under source.
func keyOf(l *rig, source ratelimit.KeySource, edits ...edit) ratelimit.Key {
	send(l.Rule("r"+strconv.Itoa(len(l.events)), source, ratelimit.Unlimited()).Handler(okHandler), edits...)
	return l.events[len(l.events)-1].Decision.Key
}

func TestUntrustedHeader(t *testing.T) {
	l := newRig(ratelimit.Config{})
	h := l.Rule("api", ratelimit.ByIP(), perMinute(2)).Handler(okHandler)
	assert.Equal(t, []int{200, 200, 429}, each(h, forwarded("198.51.100.1"), forwarded("198.51.100.2"), forwarded("198.51.100.3")))
	assert.Zero(t, l.logged("TrustedProxies"), "a public peer is no proxy of ours")
	tally(h, 3, from("10.0.0.1:1"), forwarded("198.51.100.1"))
	assert.Equal(t, 1, l.logged("TrustedProxies"))
}

func TestProxyIsNotTheClient(t *testing.T) {
	h := newRig(ratelimit.Config{TrustedProxies: []string{"192.0.2.0/24"}}).Rule("api", ratelimit.ByIP(), perMinute(1)).Handler(okHandler)
	assert.Equal(t, []int{200, 200, 429}, each(h, forwarded("198.51.100.1"), forwarded("198.51.100.2"), forwarded("203.0.113.9, 198.51.100.1")))
}

func TestIPv6Rotation(t *testing.T) {
	h := ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(1))(okHandler)
	assert.Equal(t, []int{200, 429, 200}, each(h, from("[2001:db8:1:100::1]:1"), from("[2001:db8:1:100::2]:2"), from("[2001:db8:2:100::1]:1")))
}

func TestClientAddress(t *testing.T) {
	trusting := ratelimit.Config{TrustedProxies: []string{"192.0.2.0/24", "::ffff:10.0.0.0/104", "fd00::/8", "unix"}}
	single := ratelimit.Config{TrustedProxies: []string{"0.0.0.0/0"}, ClientIPHeader: "x-real-ip"}
	onSocket := within(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{Net: "unix"}))
	for name, c := range map[string]struct {
		config ratelimit.Config
		edits  []edit
		want   string
	}{
		"peer without a port":   {edits: []edit{from("198.51.100.1")}, want: "198.51.100.1"},
		"mapped peer":           {edits: []edit{from("[::ffff:198.51.100.1]:80")}, want: "198.51.100.1"},
		"peer with a zone":      {edits: []edit{from("[fe80::1%eth0]:80")}, want: "fe80::/64"},
		"no peer":               {edits: []edit{from("@")}, want: "unknown"},
		"another IPv6 prefix":   {ratelimit.Config{IPv6Prefix: 48}, []edit{from("[2001:db8:1:2::1]:1")}, "2001:db8:1::/48"},
		"chain of proxies":      {trusting, []edit{forwarded("203.0.113.9, 198.51.100.1, 10.1.1.1, fd00::1")}, "198.51.100.1"},
		"several lines":         {trusting, []edit{forwarded("203.0.113.9"), forwarded("198.51.100.1, "), forwarded("10.1.1.1")}, "198.51.100.1"},
		"port":                  {trusting, []edit{forwarded("198.51.100.1:4711")}, "198.51.100.1"},
		"brackets":              {trusting, []edit{forwarded("[2001:DB8::1]:4711")}, "2001:db8::/64"},
		"junk on the left":      {trusting, []edit{forwarded("\xff\"," + strings.Repeat("x,", 100_000) + "198.51.100.1")}, "198.51.100.1"},
		"junk on the right":     {trusting, []edit{forwarded("203.0.113.9, unknown, 10.1.1.1")}, "10.1.1.1"},
		"leading zeros":         {trusting, []edit{forwarded("198.51.100.01")}, "192.0.2.1"},
		"only proxies":          {trusting, []edit{forwarded("10.1.1.1, 10.2.2.2")}, "10.1.1.1"},
		"untrusted peer":        {trusting, []edit{from("203.0.113.9:1"), forwarded("198.51.100.1")}, "203.0.113.9"},
		"other headers":         {trusting, []edit{header("X-Real-IP", "198.51.100.1")}, "192.0.2.1"},
		"Unix socket":           {trusting, []edit{from("@"), onSocket, forwarded("198.51.100.1")}, "198.51.100.1"},
		"untrusted Unix socket": {single, []edit{from("@"), onSocket, header("X-Real-IP", "198.51.100.1")}, "unknown"},
		"single-value header":   {single, []edit{header("X-Real-IP", "203.0.113.9"), header("X-Real-IP", "198.51.100.1"), forwarded("203.0.113.8")}, "198.51.100.1"},
	} {
		assert.Equal(t, c.want, keyOf(newRig(c.config), ratelimit.ByIP(), c.edits...).IP(), name)
	}
}

func TestChiSuppliesTheAddress(t *testing.T) {
	l := newRig(ratelimit.Config{ClientIP: chimiddleware.GetClientIPAddr})
	h := chimiddleware.ClientIPFromXFF("192.0.2.0/24")(l.Rule("api", ratelimit.ByIP(), perMinute(1)).Handler(okHandler))
	assert.Equal(t, []int{200, 200, 429, 200, 429},
		each(h, forwarded("198.51.100.1"), forwarded("198.51.100.2"), forwarded("198.51.100.1"), forwarded("junk"), forwarded("other junk")))
}

func FuzzForwardedAddress(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.1", "[::1%x]:80, 10.0.0.1", ",,", "::ffff:1.2.3.4", "[", "1.2.3.4:5:6", "\x00\xff"} {
		f.Add(seed, seed)
	}
	l := ratelimit.New(ratelimit.Config{TrustedProxies: []string{"192.0.2.0/24", "10.0.0.0/8"}})
	rule := l.Rule("api", ratelimit.ByIP(), ratelimit.Unlimited())
	f.Fuzz(func(t *testing.T, peer, value string) {
		var key ratelimit.Key
		h := rule.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { key = rule.Decision(r.Context()).Key }))

		send(h, forwarded(value+", 198.51.100.7"))
		assert.Equal(t, "198.51.100.7", key.IP(), "nothing to the left of the proxy's entry matters")

		for _, e := range []edit{from(peer), func(*http.Request) {}} {
			send(h, e, forwarded(value))
			text, _, _ := strings.Cut(key.IP(), "/")
			addr, _ := netip.ParseAddr(text)
			assert.Equal(t, l.IPKey(addr), key, "every address has one spelling")
		}
	})
}

func TestTranslatedAddresses(t *testing.T) {
	l := newRig(ratelimit.Config{})
	for peer, want := range map[string]string{
		"64:ff9b::192.0.2.1":      "192.0.2.1",
		"64:ff9b::198.51.100.2":   "198.51.100.2",
		"::ffff:0:198.51.100.2":   "198.51.100.2",
		"64:ff9b:1::198.51.100.2": "64:ff9b:1::c633:6402/128",
		"64:ff9b:1:c633:64:200::": "64:ff9b:1:c633:64:200::/128",
	} {
		key := keyOf(l, ratelimit.ByIP(), from("["+peer+"]:1"))
		assert.Equal(t, want, key.IP())
		assert.Equal(t, key, l.IPKey(netip.MustParseAddr(peer)))
	}
	for _, network := range []string{"192.0.2.0/24", "64:ff9b::/96"} {
		h := l.Rule("skip"+network, ratelimit.ByIP(), perMinute(0)).SkipIPs(network).Handler(okHandler)
		assert.Equal(t, 200, send(h, from("[64:ff9b::192.0.2.1]:1")).Code, network)
	}
}
