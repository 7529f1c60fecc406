package admin

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

func TestNamesInTheIndexNeverChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := memstore.NewIndex()
		in := newInstance(t, nil, Config{Index: index})
		in.take(in.api.Route("/items"), alice, 3)
		synctest.Wait()
		entries, err := index.List(t.Context(), "", 10)
		require.NoError(t, err)
		assert.Equal(t, []store.IndexEntry{{Name: "account:alice\x00api\x00/items", End: time.UnixMilli(time.Now().Add(time.Hour).UnixMilli())}}, entries)
	})
}

func TestABrokenIndexNeverAffectsLimiting(t *testing.T) {
	for name, fault := range map[string]func(context.Context, string) error{
		"fails":  func(context.Context, string) error { return errDown },
		"hangs":  func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() },
		"panics": func(context.Context, string) error { panic("broken") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				index := newHookedIndex()
				index.before(fault)
				in, start := newInstance(t, newSharedStore(), Config{Index: index}), time.Now()
				for i := range 700 {
					require.Equal(t, 2, in.take(in.api, numbered(i), 4))
				}
				assert.Zero(t, time.Since(start))
				assert.True(t, in.isBanned(in.api, numbered(699)))

				time.Sleep(time.Minute)
				assert.NotEmpty(t, in.overview().Index.Error)
				assert.Zero(t, in.overview().Nodes[0].DownSince)
				assert.Equal(t, 1, strings.Count(in.log.String(), "cannot write to the index"))

				index.mend()
				time.Sleep(time.Minute)
				assert.Equal(t, 700, size(t, index))
				assert.Equal(t, &indexHealth{}, in.overview().Index)
				assert.Contains(t, in.log.String(), "the index works again")
			})
		})
	}
}

func TestABanIsLiftedWhileTheIndexIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := newHookedIndex()
		in := newInstance(t, nil, Config{Index: index})
		index.fail()
		in.ban(alice, time.Hour)
		w := send(in.handler, "GET /bans", "")
		assert.Equal(t, 503, w.Code)
		assert.JSONEq(t, `{"error": "The list of bans cannot be read, because its store did not answer.", "detail": "it is down"}`, w.Body.String())
		in.post("unban", `{"key":"account:alice"}`)
		assert.False(t, in.isBanned(in.api, alice))
		index.mend()
		assert.Empty(t, in.listed())
	})
}

func TestRetriesAndTheQueueAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		index := newHookedIndex()
		index.before(func(context.Context, string) error { calls.Add(1); return errDown })
		x := newIndexer(Config{Index: index, Logger: quiet}, nil)
		for i := range maxQueued + 7 {
			x.add(record{key: numbered(i), rule: "api"}, time.Now().Add(48*time.Hour))
		}
		time.Sleep(24 * time.Hour)
		assert.EqualValues(t, 1+maxRetries, calls.Load())
		assert.Equal(t, &indexHealth{Queued: maxQueued, Missed: 7, Error: "it is down"}, x.health())
	})
}

func TestTheIndexKeepsThePenaltiesThatEndLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		index := memstore.NewIndex()
		in := newInstance(t, nil, Config{Index: index, MaxIndexed: 2})
		for i, hours := range []time.Duration{3, 1, 4, 2} {
			in.ban(numbered(i), hours*time.Hour)
		}
		synctest.Wait()
		assert.Equal(t, 2, size(t, index))
		assert.Equal(t, []string{"account:user-000000 api", "account:user-000002 api"}, in.listed())
		assert.True(t, in.isBanned(in.api, numbered(1)))
	})
}

func TestAKeyTooLongToListIsStillBanned(t *testing.T) {
	in, id := newIndexed(t), strings.Repeat("x", store.MaxIndexName)
	in.take(in.api, ratelimit.AccountKey(id), 3)
	assert.Empty(t, in.listed())
	assert.Equal(t, 1, in.overview().Index.Missed)
	assert.NotZero(t, in.caller(id).Quotas[0].BannedUntil)
}

func TestABanOlderThanTheIndexIsListedOnceItRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, index := memstore.New(), newHookedIndex()
		old, in := newInstance(t, s, Config{}), newInstance(t, s, Config{Index: index})
		var writes atomic.Int64
		index.before(func(context.Context, string) error { writes.Add(1); return nil })
		old.ban(alice, time.Hour)
		for range 100 {
			in.take(in.api, alice, 1)
			synctest.Wait()
		}
		assert.EqualValues(t, 1, writes.Load())
		assert.Equal(t, []string{"account:alice api"}, in.listed())

		for i := range 1000 {
			old.ban(numbered(i), time.Hour)
			in.take(in.api, numbered(i), 1)
		}
		synctest.Wait()
		assert.Equal(t, maxRemindersPerSecond, size(t, index), "a flood is no load on the index")
	})
}

func TestALateRemovalDoesNotHideANewBan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, index := memstore.New(), newHookedIndex()
		slow, other := newInstance(t, s, Config{Index: index}), newInstance(t, s, Config{Index: index.Index})
		slow.ban(alice, time.Hour)
		synctest.Wait()
		index.before(func(context.Context, string) error { time.Sleep(time.Second); return nil })
		require.NoError(t, slow.api.Unban(t.Context(), alice))
		other.ban(alice, ratelimit.Forever)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"account:alice api"}, other.listed())

		require.NoError(t, other.api.Reset(t.Context(), alice))
		synctest.Wait()
		assert.Zero(t, size(t, index), "the key does not stay behind in clear")
	})
}
