package apitest

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/store"
)

// A key that got another name would lose its record.
func TestStoredNamesNeverChange(t *testing.T) {
	s := newRemote()
	var names []string
	s.intercept(func(req store.Request) error {
		names = append(names, req.Key.String())
		return nil
	})
	l := newRig(ratelimit.Config{Store: s})
	api, ip := l.Rule("api", byAccount, perMinute(1)), l.IPKey(netip.MustParseAddr("192.0.2.1"))
	used(t, api, ip)
	used(t, api, l.IPKey(netip.MustParseAddr("2001:db8::7")))
	used(t, l.Rule("pay", byAccount, perMinute(1)).Route("POST /payments/{id}"), alice)
	used(t, l.Rule("login", byAccount, perMinute(1)), ratelimit.JoinKeys(ip, ratelimit.CustomKey("user", "a b&c")))
	used(t, api, ratelimit.CustomKey("tenant", "acme"))
	used(t, api.Shadow(), alice)

	var want []string
	for _, r := range formattest.Records(t) {
		want = append(want, r.Name)
	}
	assert.Equal(t, want, names)
}
