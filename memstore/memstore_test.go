package memstore

import (
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func TestConformance(t *testing.T) {
	shared := New()
	storetest.Run(t, storetest.Subject{
		Open:   func(*testing.T) store.Store { return shared },
		OpenAt: func(_ *testing.T, now func() time.Time) store.Store { return New(Clock(now)) },
	})
}

func take(t *testing.T, s *Store, id string, count int64) bool {
	res, err := s.Do(t.Context(), protocol.Request{
		Op: protocol.Take, Key: protocol.Key{Rule: "r", ID: id}, Cost: 1, Limits: []protocol.Limit{{Count: count, Window: time.Minute}},
	})
	assert.NoError(t, err)
	return res.Allowed
}

func flood(t *testing.T, s *Store, name string, keys int, count int64) {
	for i := range keys {
		take(t, s, name+strconv.Itoa(i), count)
	}
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func ban(t *testing.T, s *Store, id string) {
	_, err := s.Do(t.Context(), protocol.Request{Op: protocol.Ban, Key: protocol.Key{Rule: "r", ID: id}, Duration: time.Hour})
	require.NoError(t, err)
}

func TestFloodSparesHeldCallers(t *testing.T) {
	s := New(MaxKeys(1000))
	ban(t, s, "banned")
	flood(t, s, "exhausted", 499, 1)
	flood(t, s, "new", 10_000, 1_000_000)

	assert.Equal(t, 1000, s.Len())
	assert.False(t, take(t, s, "banned", 1))
	for i := range 499 {
		require.False(t, take(t, s, "exhausted"+strconv.Itoa(i), 1))
	}
}

func TestFloodOfExhaustedKeysSparesALongerBan(t *testing.T) {
	s := New(MaxKeys(1000))
	ban(t, s, "banned")
	flood(t, s, "exhausted", 10_000, 1)
	assert.False(t, take(t, s, "banned", 1))
}

func TestEvictionCannotBeGamed(t *testing.T) {
	for _, maxKeys := range []int{4, 100, 1000} {
		s := New(MaxKeys(maxKeys))
		flood(t, s, "exhausted", maxKeys, 1)
		passes := map[string]int{}
		for range 20 {
			for _, id := range []string{"a", "b"} {
				if take(t, s, id, 3) {
					passes[id]++
				}
			}
		}
		assert.Equal(t, map[string]int{"a": 3, "b": 3}, passes, "cap %d", maxKeys)
	}
}

func TestCapHoldsUnderParallelFloods(t *testing.T) {
	s := New(MaxKeys(500))
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() { flood(t, s, strconv.Itoa(g)+"-", 2000, int64(1+g%2)) })
	}
	wg.Wait()
	assert.LessOrEqual(t, s.Len(), 500)
}

func TestMemoryFollowsHitsAndIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 125_000 // loads the tables as a million does
		s, before := New(), heap()
		flood(t, s, "k", keys, 1_000_000)
		require.Equal(t, keys, s.Len())
		assert.LessOrEqual(t, (heap()-before)/keys, int64(150), "bytes per key")

		time.Sleep(time.Minute)
		for range maxShards * 4096 / sweepBuckets * sweepEvery { // one pass over the largest that a shard gets here
			take(t, s, "the only caller left", 1)
		}
		assert.Equal(t, 1, s.Len())
		assert.Less(t, heap()-before, int64(100<<10))
		runtime.KeepAlive(s)
	})
}

func TestSweepKeepsWhatMatters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(MaxKeys(1000))
		ban(t, s, "banned")
		for round := range 5 {
			flood(t, s, strconv.Itoa(round)+"-", 300, 1)
			time.Sleep(time.Minute)
			for range 200 {
				require.False(t, take(t, s, "banned", 1))
			}
			assert.Equal(t, 1, s.Len())
			assert.EqualValues(t, 1, s.groups[s.groupOf(&protocol.Key{Rule: "r"})].held.Load())
		}
	})
}

func TestBadCapPanics(t *testing.T) {
	assert.PanicsWithValue(t, "memstore: MaxKeys is 0, and must be at least 1", func() { MaxKeys(0) })
}
