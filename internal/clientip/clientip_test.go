package clientip

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A site is a finder whose log can be read.
type site struct {
	*Finder
	log strings.Builder
}

func newSite(t *testing.T, header string, trusted ...string) *site {
	s := new(site)
	var err error
	s.Finder, err = New(Config{TrustedProxies: trusted, ClientIPHeader: header, Logger: func() *slog.Logger { return slog.New(slog.NewTextHandler(&s.log, nil)) }})
	require.NoError(t, err)
	return s
}

// key takes headers such as "A: b".
func (s *site) key(peer string, headers ...string) string {
	r := &http.Request{RemoteAddr: peer, Header: http.Header{}}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return s.Find(r).Key(64)
}

func TestPortsAfterIPv6(t *testing.T) {
	cloudFront, other := newSite(t, "CloudFront-Viewer-Address", "10.0.0.0/8"), newSite(t, "", "10.0.0.0/8")
	for value, want := range map[string]string{
		"198.51.100.10:46532":          "198.51.100.10",
		"2001:db8:1:2:3:4:5:6:46532":   "2001:db8:1:2::/64",
		"2001:db8:1:2:3:4:5:6:443":     "2001:db8:1:2::/64",
		"2001:db8:1:2::6:46532":        "2001:db8:1:2::/64",
		"[2001:db8:1:2::6]:46532":      "2001:db8:1:2::/64",
		"2001:db8:1:2:::46532":         "2001:db8:1:2::/64",
		"::ffff:198.51.100.10:46532":   "198.51.100.10",
		"2001:db8:1:2:3:4:5:6:7:46532": "10.0.0.1",
	} {
		assert.Equal(t, want, other.key("10.0.0.1:1", "X-Forwarded-For: "+value), value)
		if want != "10.0.0.1" {
			assert.Equal(t, want, cloudFront.key("10.0.0.1:1", "CloudFront-Viewer-Address: "+value), value)
		}
	}
	assert.Equal(t, "2001:db8::/64", cloudFront.key("10.0.0.1:1", "CloudFront-Viewer-Address: 2001:db8::3:4:5:6:8080"),
		"a short port would pass for a group, and shift the others")
	assert.Empty(t, cloudFront.log.String())
}

func TestSetUpsThatShareAQuotaAreWarnedOfOnce(t *testing.T) {
	for name, c := range map[string]struct {
		site         *site
		peer, header string // the header has a place for the client
		warning      string
	}{
		"nothing trusted":       {newSite(t, ""), "10.0.0.1:1", "X-Forwarded-For: %s", "not in TrustedProxies"},
		"carrier-grade NAT":     {newSite(t, ""), "100.64.0.1:1", "X-Forwarded-For: %s", "peer=100.64.0.1"},
		"link-local":            {newSite(t, ""), "169.254.1.1:1", "Fly-Client-IP: %s", "not in TrustedProxies"},
		"a wrong CIDR":          {newSite(t, "", "10.1.0.0/16"), "10.2.0.1:1", "X-Forwarded-For: %s", "not in TrustedProxies"},
		"a public proxy":        {newSite(t, "", "10.0.0.0/8"), "203.0.113.1:1", "X-Forwarded-For: %s", "address=203.0.113.1"},
		"a balancer's own hop":  {newSite(t, "", "10.0.0.0/8"), "10.0.0.1:1", "X-Forwarded-For: %s, 203.0.113.1", "address=203.0.113.1"},
		"an unreadable address": {newSite(t, "X-Real-IP", "10.0.0.0/8"), "10.0.0.1:1", "X-Real-IP: for=%s", "unreadable"},
		"the wrong header":      {newSite(t, "", "10.0.0.0/8"), "10.0.0.1:1", "X-Real-IP: %s", "check ClientIPHeader"},
		"a Unix socket":         {newSite(t, ""), "@", "X-Forwarded-For: %s", "Unix socket"},
	} {
		for i := range 100 {
			c.site.key(c.peer, fmt.Sprintf(c.header, fmt.Sprint("198.51.100.", i)))
		}
		assert.Contains(t, c.site.log.String(), c.warning, name)
		assert.Equal(t, 1, strings.Count(c.site.log.String(), "\n"), name)
	}
}

func TestSoundSetUpsAreNotWarnedOf(t *testing.T) {
	s := newSite(t, "", "10.0.0.0/8", "203.0.113.1")
	for i := range 200 {
		client := fmt.Sprint("198.51.100.", i)
		assert.Equal(t, client, s.key("10.0.0.1:1", "X-Forwarded-For: "+client+", 203.0.113.1"))
		assert.Equal(t, client, s.key("10.0.0.1:1", "X-Forwarded-For: 192.0.2.7, "+client), "many clients that each tell one lie")
		assert.Equal(t, "192.0.2.9", s.key("10.0.0.1:1", fmt.Sprintf("X-Forwarded-For: 172.16.0.%d, 192.0.2.9", i)), "an office's own proxy")
		assert.Equal(t, "10.0.0.1", s.key("10.0.0.1:1", "User-Agent: health check"))
	}
	assert.Empty(t, s.log.String())
}

func TestACrowdIsCountedAsKeysAre(t *testing.T) {
	for name, c := range map[string]struct {
		ipv6Prefix      int
		peer, forwarded string // Each has a place for the number of the request.
		warning         string
	}{
		"peers of one /64":           {0, "[2001:db8:1:1::%d]:1", "198.51.100.%d", "address=2001:db8:1:1::/64"},
		"peers of one /48":           {48, "[2001:db8:1:%d::1]:1", "198.51.100.%d", "address=2001:db8:1::/48"},
		"a balancer's own hops":      {0, "10.0.0.%d:1", "198.51.100.%[1]d, 2001:db8:1:1::%[1]d", "address=2001:db8:1:1::/64"},
		"peers with keys apart":      {128, "[2001:db8:1:1::%d]:1", "198.51.100.%d", ""},
		"one client's own addresses": {0, "203.0.113.1:%d", "2001:db8:2:2::%d", ""},
		"a proxy in its own network": {0, "[2001:db8:1:1::1]:%d", "2001:db8:1:1::1:%d", ""},
		"translated private clients": {0, "203.0.113.1:%d", "64:ff9b::192.168.0.%d", ""},
	} {
		var log strings.Builder
		f, err := New(Config{
			TrustedProxies: []string{"10.0.0.0/8"}, IPv6Prefix: c.ipv6Prefix,
			Logger: func() *slog.Logger { return slog.New(slog.NewTextHandler(&log, nil)) },
		})
		require.NoError(t, err)
		for i := 1; i <= 12; i++ {
			f.Find(&http.Request{RemoteAddr: fmt.Sprintf(c.peer, i), Header: http.Header{forwardedFor: {fmt.Sprintf(c.forwarded, i)}}})
		}
		assert.Contains(t, log.String(), c.warning, name)
		assert.Equal(t, c.warning == "", log.Len() == 0, name)
	}
}

// The ranges are those of the recipe in docs/keys.md.
func TestGoogleCloudWithIPv6Backends(t *testing.T) {
	s := newSite(t, "", "35.191.0.0/16", "130.211.0.0/22", "2600:2d00:1:1::/64", "2600:2d00:1:b029::/64", "203.0.113.7")
	for _, peer := range []string{"[2600:2d00:1:1::%d]:1", "[2600:2d00:1:b029::%d]:1"} {
		for i := range 12 {
			client := fmt.Sprint("198.51.100.", i)
			assert.Equal(t, client, s.key(fmt.Sprintf(peer, i), "X-Forwarded-For: 192.0.2.66,"+client+",203.0.113.7"))
		}
	}
	assert.Empty(t, s.log.String())
}

func TestAWarningQuotesLittle(t *testing.T) {
	s := newSite(t, "", "10.0.0.0/8")
	s.key("10.0.0.1:1", "X-Forwarded-For: "+strings.Repeat("x\n", 100_000))
	assert.Less(t, s.log.Len(), 400)
	assert.Equal(t, 1, strings.Count(s.log.String(), "\n"))
}
