package admin

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

func numbered(i int) ratelimit.Key { return ratelimit.AccountKey(fmt.Sprintf("user-%06d", i)) }

func TestBansAndDemotionsAreListedEverywhereUntilTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := memstore.New(), Config{Index: memstore.NewIndex()}
		in := newInstance(t, s, c)
		in.take(in.api, alice, 3)
		in.take(in.api, bob, 5)
		in.take(in.api.Shadow(), numbered(1), 3)
		synctest.Wait()
		assert.Equal(t, 2, size(t, c.Index))

		other, end := newInstance(t, s, c), time.Now().Add(time.Hour).Unix()
		page := other.bans("")
		require.Len(t, page.Bans, 2)
		assert.Equal(t, end, page.Bans[0].BannedUntil)
		assert.Equal(t, end, page.Bans[1].DemotedUntil)

		time.Sleep(time.Hour)
		assert.Equal(t, banPage{Bans: []ban{}, Total: new(0)}, other.bans(""))
	})
}

func TestPagesSkipAndRemoveStaleNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		in, unindexed := newInstance(t, s, Config{Index: memstore.NewIndex()}), newInstance(t, s, Config{})
		var want, got []string
		for i := range 1300 {
			in.ban(numbered(i), time.Hour)
			if i%2 == 0 && (i < 100 || i > 700) {
				want = append(want, numbered(i).String())
			} else {
				require.NoError(t, unindexed.api.Unban(t.Context(), numbered(i)))
			}
		}
		for page := in.bans("limit=40"); ; page = in.bans("limit=40&after=" + page.Next) {
			for _, b := range page.Bans {
				got = append(got, b.Key)
			}
			if page.Next == "" {
				assert.Equal(t, len(want), *page.Total)
				break
			}
			require.Len(t, page.Bans, 40)
		}
		assert.Equal(t, want, got)
		assert.Len(t, in.bans("q=USER-00129").Bans, 5)
		assert.Len(t, in.bans("q=account:user-00129").Bans, 5)
		assert.Empty(t, in.bans("q=ip:user-00129").Bans)
		assert.Empty(t, in.bans("q=account").Bans, "without a colon, the kind is not searched")
	})
}

func TestASlowSearchStopsAndSaysWhereToGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := newHookedIndex()
		in := newInstance(t, nil, Config{Index: index})
		for i := range 1200 {
			in.ban(numbered(i), time.Hour)
		}
		synctest.Wait()
		index.before(func(context.Context, string) error { time.Sleep(time.Second); return nil })
		first := in.bans("q=001199")
		assert.Empty(t, first.Bans)
		assert.Len(t, in.bans("q=001199&after="+first.Next).Bans, 1)
	})
}

func TestNamesOfOtherRulesAreLeftAlone(t *testing.T) {
	index := memstore.NewIndex()
	end := time.Now().Add(time.Hour)
	require.NoError(t, index.Add(t.Context(), []store.IndexEntry{{Name: "account:a\x00elsewhere\x00", End: end}, {Name: "junk", End: end}}))
	assert.Equal(t, banPage{Bans: []ban{}, Total: new(2)}, newInstance(t, nil, Config{Index: index}).bans(""))
}

func TestWithoutAnIndex(t *testing.T) {
	in := newInstance(t, nil, Config{})
	in.ban(alice, time.Hour)
	w := send(in.handler, "GET /bans", "")
	assert.Equal(t, 501, w.Code)
	assert.Contains(t, w.Body.String(), "Memcached cannot")
	assert.NotZero(t, in.caller("alice").Quotas[0].BannedUntil)
	in.post("unban", `{"key":"account:alice"}`)
	assert.False(t, in.isBanned(in.api, alice))
}

func TestAListingGivesUpOnAnIndexThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := newHookedIndex()
		in := newInstance(t, nil, Config{Index: index})
		for i := range 600 {
			in.ban(numbered(i), time.Hour)
		}
		synctest.Wait()
		answers := 1
		index.before(func(ctx context.Context, _ string) error {
			if answers--; answers < 0 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		page := in.bans("q=000001")
		assert.Len(t, page.Bans, 1, "what was read in time is kept")
		assert.NotEmpty(t, page.Next)

		start := time.Now()
		assert.Equal(t, 503, send(in.handler, "GET /bans", "").Code)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestPagesByCallerKeepEachCallerWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.limiter.Rule("third", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(1)))
		for i := range 200 { // One caller's three names then straddle two reads of the index.
			in.post("ban", `{"key":"`+numbered(i).String()+`","duration":"1h"}`)
		}
		first := in.bans("by=caller&limit=167")
		assert.Len(t, first.Bans, 3*167)
		second := in.bans("by=caller&limit=33&after=" + first.Next)
		assert.Len(t, second.Bans, 3*33)
		assert.Empty(t, second.Next)
		assert.Len(t, in.bans("by=caller&limit=2&q=00019").Bans, 3*2)
		assert.Len(t, in.bans("limit=7").Bans, 7)
		assert.True(t, first.Bans[0].BannedByHand)
	})
}

func TestBansAreCountedByCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		for i := range 8 {
			in.limiter.Rule(fmt.Sprint("rule-", i), ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(1)))
		}
		for i := range 46 {
			in.post("ban", `{"key":"`+numbered(i).String()+`","duration":"1h"}`)
		}
		page := in.bans("by=caller&limit=20")
		assert.Equal(t, 460, *page.Total)
		assert.Equal(t, &callerCount{Count: 46}, page.Callers)

		for i := range maxCounted {
			in.ban(numbered(100+i), time.Hour)
		}
		assert.Equal(t, &callerCount{Count: maxCounted - 460 + 46, More: true}, in.bans("by=caller").Callers)
	})
}
