package apitest

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func FuzzKeyText(f *testing.F) {
	for _, seed := range [][2]string{{"a:b", "c"}, {"a", "b:c"}, {"a%3Ab", "c"}, {"", "&= \xff"}, {"%25", "joined:x"}} {
		f.Add(seed[0], seed[1])
	}
	l := ratelimit.New(ratelimit.Config{})
	f.Fuzz(func(t *testing.T, kind, id string) {
		if id == "" {
			return
		}
		custom, address := ratelimit.CustomKey(kind, id), l.IPKey(netip.MustParseAddr("2001:db8::1"))
		for _, key := range []ratelimit.Key{custom, ratelimit.AccountKey(id), address, l.IPKey(netip.Addr{}), ratelimit.JoinKeys(custom, address, custom)} {
			parsed, err := ratelimit.ParseKey(key.String())
			require.NoError(t, err)
			require.Equal(t, key, parsed)
		}
	})
}

func TestKeyText(t *testing.T) {
	assert.Equal(t, "custom.a%3Ab:c", ratelimit.CustomKey("a:b", "c").String())
	assert.Equal(t, "custom.a:b:c", ratelimit.CustomKey("a", "b:c").String())

	var keys []ratelimit.Key
	require.NoError(t, json.Unmarshal([]byte(`["account:alice", ""]`), &keys))
	assert.Equal(t, []ratelimit.Key{alice, {}}, keys)

	for text, want := range map[string]string{
		"": "want a kind", "alice": "want a kind", "account:": "want a kind", "user:alice": "want a kind",
		"ip:2001:db8::1": "IPv6 prefix", "ip:2001:db8::1/64": "IPv6 prefix", "ip:192.0.2.01": "IPv4 address",
		"joined:account=a&user=b": `"user=b" is no key`, "joined:account=a b": `write it as "joined:account=a+b"`,
	} {
		_, err := ratelimit.ParseKey(text)
		assert.ErrorContains(t, err, want, text)
	}
}
