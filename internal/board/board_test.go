package board_test

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/store"
)

func boardOn(s store.Store) *board.Board {
	return ratelimit.New(ratelimit.Config{Store: s, Timeout: 2 * time.Second}).Board()
}

func storeOf(t *testing.T, client redis.UniversalClient) store.Store {
	t.Cleanup(func() { _ = client.Close() })
	return redisstore.New(client)
}

func othersOf(t *testing.T, b *board.Board) (texts []string) {
	notes, err := b.Others(t.Context())
	require.NoError(t, err)
	for _, note := range notes {
		texts = append(texts, string(note.Data))
	}
	return texts
}

func begin(t *testing.T, try board.Try) board.Progress {
	progress, err := try.Begin(t.Context())
	assert.NoError(t, err)
	return progress
}

func TestNotesAndChangesAgeAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		a, b := boardOn(s), boardOn(s)
		assert.False(t, a.Shared)
		require.NoError(t, a.Post(t.Context(), []byte("a"), time.Minute))
		a.Try("x").Finish(t.Context())
		time.Sleep(59 * time.Second)
		notes, err := b.Others(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []board.Note{{Data: []byte("a"), Age: 59 * time.Second}}, notes)

		time.Sleep(time.Second)
		assert.Empty(t, othersOf(t, b))
		assert.Equal(t, board.Made, begin(t, b.Try("x")))
		time.Sleep(board.ChangeLife)
		assert.Equal(t, board.Untried, begin(t, b.Try("x")))
	})
}

func TestABoardHasRoomForSoManyInstances(t *testing.T) {
	s := memstore.New()
	for range board.MaxInstances {
		require.NoError(t, boardOn(s).Post(t.Context(), []byte("x"), time.Minute))
	}
	assert.ErrorIs(t, boardOn(s).Post(t.Context(), []byte("x"), time.Minute), board.ErrFull)
}

func TestOnRedis(t *testing.T) {
	server := testserver.Redis(t)
	s := storeOf(t, redis.NewClient(&redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true}))
	a, b, c := boardOn(s), boardOn(s), boardOn(s)
	assert.True(t, a.Shared)

	largest := bytes.Repeat([]byte{0, 0xff, '"'}, board.MaxNote/3)
	require.NoError(t, a.Post(t.Context(), []byte("replaced"), time.Minute))
	require.NoError(t, a.Post(t.Context(), largest, time.Minute))
	require.NoError(t, b.Post(t.Context(), []byte("b"), time.Minute))
	assert.Equal(t, []string{"b"}, othersOf(t, a))
	assert.ElementsMatch(t, []string{string(largest), "b"}, othersOf(t, c))

	first, second := a.Try("x"), b.Try("x")
	assert.Equal(t, board.Untried, begin(t, first))
	assert.Equal(t, board.Begun, begin(t, second))
	second.Withdraw(t.Context())
	assert.Equal(t, board.Begun, begin(t, c.Try("x")), "a try withdraws only itself")
	first.Withdraw(t.Context())
	assert.Equal(t, board.Untried, begin(t, second))
	second.Finish(t.Context())
	assert.Equal(t, board.Made, begin(t, c.Try("x")))

	var winners atomic.Int32
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			if begin(t, a.Try("raced")) == board.Untried {
				winners.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, winners.Load())

	server.Kill()
	_, err := a.Others(t.Context())
	assert.Error(t, err)
	assert.Error(t, a.Post(t.Context(), []byte("a"), time.Minute))
	_, err = a.Try("y").Begin(t.Context())
	assert.Error(t, err)
}

func TestOnAClusterWithANodeDown(t *testing.T) {
	nodes, addrs := testserver.RedisCluster(t, 3)
	connect := func() *board.Board {
		return boardOn(storeOf(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ContextTimeoutEnabled: true})))
	}
	a, b := connect(), connect()
	require.NoError(t, a.Post(t.Context(), []byte("before"), time.Minute))
	assert.Equal(t, []string{"before"}, othersOf(t, b), "at each client's first call")
	require.Equal(t, board.Untried, begin(t, a.Try("x")))
	a.Try("x").Finish(t.Context())

	var holders []testserver.RedisNode
	for _, node := range nodes {
		if len(node.Keys(t.Context(), "*~board*").Val()) > 0 {
			holders = append(holders, node)
		}
	}
	require.Len(t, holders, 2)
	holders[0].Kill()

	assert.Equal(t, []string{"before"}, othersOf(t, b))
	require.NoError(t, a.Post(t.Context(), []byte("after"), time.Minute))
	assert.Equal(t, []string{"after"}, othersOf(t, b))
	assert.Equal(t, board.Made, begin(t, b.Try("x")))
	assert.Equal(t, board.Untried, begin(t, b.Try("y")))
	assert.Equal(t, board.Begun, begin(t, a.Try("y")))
}
