package redisstore

import (
	"crypto/rand"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func eventually(t *testing.T, what string, f func() bool) {
	t.Helper()
	require.Eventually(t, f, time.Minute, 20*time.Millisecond, what)
}

// traced is a client inside an application's own struct.
type traced struct{ *redis.ClusterClient }

func clusterClientOf(t *testing.T, addrs []string) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// accountOn returns a new account whose record lives on the node.
func accountOn(s *Store, addr string) string {
	for {
		if account := rand.Text(); s.Node(faulttest.Key(account)) == addr {
			return account
		}
	}
}

func TestCluster(t *testing.T) {
	nodes, addrs := testserver.RedisCluster(t, 3)
	open := func(t *testing.T) *Store { return New(clusterClientOf(t, addrs)) }

	t.Run("keys spread whatever users are called", func(t *testing.T) {
		s := open(t)
		for i := range 900 {
			do(t, s, take("{tenant}"+strconv.Itoa(i), 1, time.Hour))
		}
		for _, n := range nodes {
			assert.InDelta(t, 300, n.DBSize(t.Context()).Val(), 60)
		}
	})

	t.Run("conformance", func(t *testing.T) {
		storetest.Run(t, storetest.Subject{Open: func(t *testing.T) store.Store { return open(t) }})
	})

	t.Run("groups", func(t *testing.T) { faulttest.Groups(t, func(t *testing.T) store.Store { return open(t) }) })

	t.Run("a slot moves", func(t *testing.T) {
		s := open(t)
		a := faulttest.New(t, s)
		a.AwaitStore()
		from, to := nodes[0], nodes[1]
		account := accountOn(s, from.Addr)
		slot := from.ClusterKeySlot(t.Context(), "rl:"+faulttest.Name(account)).Val()
		passes := a.Passes(account, 1, false)

		to.Must(t, "SCRIPT", "FLUSH")
		to.Must(t, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.ID)
		from.Must(t, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.ID)
		for _, key := range from.ClusterGetKeysInSlot(t.Context(), int(slot), 1000).Val() {
			from.Must(t, "MIGRATE", "127.0.0.1", testserver.Port(to.Addr), key, 0, 5000)
		}
		passes += a.Passes(account, 1, false) // by way of ASK
		for _, n := range []testserver.RedisNode{to, from, nodes[2]} {
			n.Must(t, "CLUSTER", "SETSLOT", slot, "NODE", to.ID)
		}
		assert.Equal(t, 3, passes+a.Passes(account, 3, false))
	})
}

// Most of the time goes into waiting for the Cluster to notice that a node has gone, or has come back.
func TestSlow_ClusterFaults(t *testing.T) {
	nodes, addrs := testserver.RedisCluster(t, 3)
	open := func(t *testing.T) *Store { return New(clusterClientOf(t, addrs)) }

	for name, fault := range map[string][2]func(){"frozen": {nodes[2].Freeze, nodes[2].Thaw}, "dead": {nodes[2].Kill, nodes[2].Restart}} {
		t.Run("a node is "+name, func(t *testing.T) {
			s := open(t)
			a := faulttest.New(t, s)
			a.AwaitStore()
			fault[0]()
			var wg sync.WaitGroup
			for i := range 90 {
				account := accountOn(s, nodes[i%3].Addr)
				wg.Go(func() { assert.Equal(t, 3, a.Passes(account, 5, i%3 == 2)) })
			}
			wg.Wait()
			assert.Equal(t, [2]int{1, 0}, a.Outages())
			fault[1]()
			eventually(t, "the node is used again", func() bool { return !a.Take(accountOn(s, nodes[2].Addr)).Degraded })
		})
	}

	t.Run("a replica takes over", func(t *testing.T) {
		primary, replica := nodes[0], testserver.ClusterReplica(t, nodes, nodes[0])
		s, wrapped := open(t), New(traced{clusterClientOf(t, addrs)})
		b := faulttest.New(t, wrapped)
		b.AwaitStore()
		a := faulttest.New(t, s)
		a.AwaitStore()
		account := accountOn(s, primary.Addr)
		a.Passes(account, 2, false)
		eventually(t, "the replica catches up", func() bool {
			return replica.DBSize(t.Context()).Val() == primary.DBSize(t.Context()).Val() && primary.Wait(t.Context(), 1, time.Second).Val() == 1
		})

		primary.Kill()
		other := accountOn(s, primary.Addr)
		assert.Equal(t, 3, b.Passes(accountOn(wrapped, primary.Addr), 5, true))
		assert.Equal(t, 3, b.Passes(accountOn(wrapped, nodes[1].Addr), 5, false), "a wrapped client has a breaker for each node")
		eventually(t, "the replica is used", func() bool { return !a.Take(other).Degraded })
		assert.Equal(t, 1, a.Passes(account, 3, false))
		assert.Eventually(t, func() bool { return !b.Take(other).Degraded }, 10*time.Second, 20*time.Millisecond, "by the wrapped client too")
	})
}

func TestAClientThatHidesItsNodesIsWarnedOf(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	New(traced{clusterClientOf(t, nil)})
	assert.Empty(t, log.String())
	New(struct{ redis.UniversalClient }{clusterClientOf(t, nil)})
	assert.Equal(t, 1, strings.Count(log.String(), "hides its nodes"))
}

func TestPlainClientOnAShardedService(t *testing.T) {
	t.Parallel()
	nodes, _ := testserver.RedisCluster(t, 1)
	s := New(nodes[0].Client)
	results, errs := inOneBatch(t, s, take("a", 3, time.Hour), take("b", 3, time.Hour))
	assert.Equal(t, []error{nil, nil}, errs)
	assert.EqualValues(t, 1, results[1].Usage[0].Used)
	assert.True(t, s.oneKey.Load(), "after CROSSSLOT")

	faulttest.Groups(t, func(*testing.T) store.Store { return New(nodes[0].Client) })
}

func TestRing(t *testing.T) {
	servers := []*testserver.Process{testserver.Redis(t), testserver.Redis(t)}
	open := func(t *testing.T) *Store {
		client := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": servers[0].Addr, "b": servers[1].Addr}})
		t.Cleanup(func() { _ = client.Close() })
		return New(client)
	}
	storetest.Run(t, storetest.Subject{Open: func(t *testing.T) store.Store { return open(t) }})

	s := open(t)
	a, lost, kept := faulttest.New(t, s), accountOn(s, servers[0].Addr), accountOn(s, servers[1].Addr)
	servers[0].Kill()
	assert.True(t, a.Take(lost).Degraded)
	assert.Equal(t, 3, a.Passes(kept, 5, false))
	eventually(t, "the ring drops the shard", func() bool { return !a.Take(lost).Degraded })
}

func TestSlow_SentinelFailover(t *testing.T) {
	primary, replica, addr := testserver.RedisSentinel(t)
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{addr}})
	defer func() { _ = client.Close() }()
	a := faulttest.New(t, New(client))
	a.Passes("alice", 2, false)
	a.Survives(func() {
		eventually(t, "the replica catches up", func() bool { return replica.Exists(t.Context(), "rl:"+faulttest.Name("alice")).Val() == 1 })
		primary.Kill()
	}, func() {})
	assert.Equal(t, 1, a.Passes("alice", 3, false), "usage came along")
}
