package admin

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// Instances of different releases share an index, so each has to write and read the same entries.
func TestIndexEntriesNeverChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(formattest.IndexedAt)))
		s, written := memstore.New(), memstore.NewIndex()
		in := newInstance(t, s, Config{Index: written})
		ip := in.limiter.IPKey(netip.MustParseAddr("192.0.2.1"))
		in.ban(ratelimit.AccountKey("a\x00\xff"), time.Minute)
		require.NoError(t, in.reports.Route("GET /reports/{id}").Ban(t.Context(), alice, 24*time.Hour))
		in.take(in.api, bob, 5) // The fifth request earns a demotion of an hour.
		in.ban(ratelimit.CustomKey("a:b%", "acme"), 1500*time.Millisecond)
		in.ban(ip, ratelimit.Forever)
		in.ban(in.limiter.IPKey(netip.MustParseAddr("2001:db8::7")), time.Hour)
		in.ban(ratelimit.JoinKeys(ip, ratelimit.CustomKey("user", "a b&c")), time.Hour)
		synctest.Wait()

		entries, err := written.List(t.Context(), "", store.MaxIndexBatch)
		require.NoError(t, err)
		assert.Equal(t, formattest.IndexEntries, formattest.AsStored(entries))

		released := memstore.NewIndex()
		require.NoError(t, released.Add(t.Context(), formattest.IndexEntries.ToAdd()))
		assert.Equal(t, []string{
			`"account:a\x00\xff" api`,
			"account:alice reports GET /reports/{id}",
			"account:bob api",
			"custom.a%3Ab%25:acme api",
			"ip:192.0.2.1 api",
			"ip:2001:db8::/64 api",
			"joined:ip=192.0.2.1&custom.user=a+b%26c api",
		}, newInstance(t, s, Config{Index: released}).listed())
	})
}
