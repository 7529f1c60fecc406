package redisstore

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

const indexACL = " +zadd +zrem +zscore +zcard +zcount +zrange +pexpireat"

func TestIndex(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) redis.UniversalClient{
		"plain, under the documented ACL": func(t *testing.T) redis.UniversalClient {
			server, admin := start(t)
			grant(t, admin, documentedACL+indexACL)
			return redis.NewClient(&redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret", Protocol: 2})
		},
		"Cluster, under the documented ACL": func(t *testing.T) redis.UniversalClient {
			nodes, addrs := testserver.RedisCluster(t, 3)
			for _, node := range nodes {
				grant(t, node.Client, documentedACL+indexACL+" +cluster|shards +cluster|slots")
			}
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, Username: "limiter", Password: "secret"})
		},
		"Sentinel": func(t *testing.T) redis.UniversalClient {
			_, _, sentinel := testserver.RedisSentinel(t)
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel}})
		},
		"Ring": func(t *testing.T) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": testserver.Redis(t).Addr, "b": testserver.Redis(t).Addr}})
		},
		"miniredis": func(t *testing.T) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			client := open(t)
			t.Cleanup(func() { _ = client.Close() })
			storetest.RunIndex(t, func(*testing.T) store.Index { return New(client, Prefix("rl:"+rand.Text())).Index() })
		})
	}
}

// Instances of different releases share an index, so each has to write and read the same two sets.
func TestIndexFormatNeverChanges(t *testing.T) {
	_, client := start(t)
	ctx, x := t.Context(), New(client).Index()
	sets := map[string][]redis.Z{}
	for _, e := range formattest.IndexEntries {
		sets["rl:{index}:names"] = append(sets["rl:{index}:names"], redis.Z{Member: e.Name, Score: 0})
		sets["rl:{index}:ends"] = append(sets["rl:{index}:ends"], redis.Z{Member: e.Name, Score: float64(e.End)})
	}

	for key, members := range sets {
		require.NoError(t, client.ZAdd(ctx, key, members...).Err())
	}
	listed, err := x.List(ctx, "", store.MaxIndexBatch)
	require.NoError(t, err)
	assert.Equal(t, formattest.IndexEntries, formattest.AsStored(listed))

	require.NoError(t, client.FlushAll(ctx).Err())
	require.NoError(t, x.Add(ctx, formattest.IndexEntries.ToAdd()))
	assert.Len(t, client.Keys(ctx, "*").Val(), len(sets))
	for key, members := range sets {
		assert.ElementsMatch(t, members, client.ZRangeWithScores(ctx, key, 0, -1).Val(), key)
	}
}

func TestIndexExpiresWithItsLastEntry(t *testing.T) {
	_, client := start(t)
	x := New(client).Index()
	for _, hours := range []time.Duration{1, 3, 2} {
		require.NoError(t, x.Add(t.Context(), []store.IndexEntry{{Name: hours.String(), End: time.Now().Add(hours * time.Hour)}}))
	}
	for _, key := range []string{"rl:{index}:names", "rl:{index}:ends"} {
		assert.InDelta(t, 3, client.TTL(t.Context(), key).Val().Hours(), 0.1, key)
	}
}

func TestIndexGivesUpOnAFrozenServer(t *testing.T) {
	server, _ := start(t)
	x := New(connect(t, redis.Options{Addr: server.Addr, ReadTimeout: -1})).Index()
	server.Freeze()
	defer server.Thaw()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := x.List(ctx, "", 1)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestIndexNamesWhatTheACLLacks(t *testing.T) {
	server, admin := start(t)
	grant(t, admin, documentedACL)
	x := New(connect(t, redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret"})).Index()
	_, err := x.List(t.Context(), "", 1)
	assert.ErrorContains(t, err, indexACL)
	assert.ErrorContains(t, x.Add(t.Context(), []store.IndexEntry{{Name: "a", End: time.Now().Add(time.Hour)}}), indexACL)
}
