package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
)

func TestWhatLastsIsPutBack(t *testing.T) {
	for name, lose := range map[string]func(t *testing.T, server *testserver.Process, admin *redis.Client){
		"a restart from an old snapshot": func(_ *testing.T, server *testserver.Process, _ *redis.Client) {
			server.Kill()
			server.Restart()
		},
		"a flush": func(t *testing.T, _ *testserver.Process, admin *redis.Client) {
			require.NoError(t, admin.FlushAll(t.Context()).Err())
		},
		// Only the callers' records go, so nothing but the server's count of evictions tells this from a reset.
		"eviction": func(t *testing.T, _ *testserver.Process, admin *redis.Client) {
			for _, name := range admin.Keys(t.Context(), "rl:*").Val() {
				if strings.Contains(name, "~") {
					require.NoError(t, admin.Persist(t.Context(), name).Err())
				} else {
					require.NoError(t, admin.Expire(t.Context(), name, time.Hour).Err())
				}
			}
			require.NoError(t, admin.Do(t.Context(), "config", "set", "maxmemory-policy", "volatile-random").Err())
			require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
			require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			admin := connect(t, redis.Options{Addr: server.Addr})
			require.NoError(t, admin.Save(t.Context()).Err())
			open := func(t *testing.T) store.Store { return New(connect(t, redis.Options{Addr: server.Addr})) }
			faulttest.Loss(t, open, func() { lose(t, server, admin) })
		})
	}
}

func TestFaults(t *testing.T) {
	for name, options := range map[string]redis.Options{"default options": {}, "context timeouts": {ContextTimeoutEnabled: true}} {
		t.Run(name, func(t *testing.T) {
			server := testserver.Redis(t)
			options.Addr = server.Addr
			faulttest.Run(t, server, func(t *testing.T) store.Store { return New(connect(t, options)) })
		})
	}
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	server, direct := start(t)
	proxy, check := testserver.NewProxy(t, server.Addr), faulttest.New(t, New(direct))
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": proxy.Addr}, HeartbeatFrequency: protocol.MaxDuration})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{Start: 0, End: 16383, Nodes: []redis.ClusterNode{{Addr: proxy.Addr}}}}, nil
	}})
	for name, client := range map[string]redis.UniversalClient{
		"plain":   redis.NewClient(&redis.Options{Addr: proxy.Addr}),
		"inline":  redis.NewClient(&redis.Options{Addr: proxy.Addr, ContextTimeoutEnabled: true}),
		"ring":    ring,
		"cluster": cluster,
	} {
		s := New(client)
		a := faulttest.New(t, s)
		for _, how := range []int32{testserver.HangUp, testserver.Swallow} {
			account := name + strconv.Itoa(int(how))
			for range 20 { // enough for calls to go inline
				a.AwaitStore()
			}
			proxy.LoseReplyTo(faulttest.Name(account), how)
			assert.Equal(t, 1, a.Passes(account, 1, true))
			assert.Equal(t, 1, check.Used(account), account)
		}

		// The same for a batch, which on a sharded client is a pipeline.
		batch := []protocol.Request{take(name+"x", 3, time.Hour), take(name+"y", 3, time.Hour)}
		inOneBatch(t, s, batch...)
		proxy.LoseReplyTo(faulttest.Name(name+"x"), testserver.HangUp)
		_, errs := inOneBatch(t, s, batch...)
		require.Error(t, errs[0])
		assert.Equal(t, [2]int{2, 2}, [2]int{check.Used(name + "x"), check.Used(name + "y")}, name)
		require.NoError(t, client.Close())
	}
}

func TestOutOfMemory(t *testing.T) {
	_, client := start(t)
	limit := func(bytes string) func() {
		return func() { require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
	}
	a := faulttest.New(t, New(client))
	a.Survives(limit("1"), limit("0"))
	assert.Contains(t, a.Errors()[0], "OOM")
}

func TestDemotedPrimary(t *testing.T) {
	_, client := start(t)
	host, port, err := net.SplitHostPort(testserver.Redis(t).Addr)
	require.NoError(t, err)
	replicaOf := func(host, port string) func() {
		return func() { require.NoError(t, client.Do(t.Context(), "REPLICAOF", host, port).Err()) }
	}
	a := faulttest.New(t, New(client))
	a.Survives(replicaOf(host, port), replicaOf("NO", "ONE"))
	assert.Contains(t, a.Errors()[0], "READONLY")
}

func TestSlow_ADistantServerIsReachedAndStaysInUse(t *testing.T) {
	server := testserver.Redis(t)
	for _, timeouts := range []bool{true, false} {
		proxy := testserver.NewProxy(t, server.Addr)
		proxy.SetRoundTrip(faulttest.Timeout * 6 / 10)
		a := faulttest.New(t, New(connect(t, redis.Options{Addr: proxy.Addr, ContextTimeoutEnabled: timeouts, DB: 1})))
		a.AwaitStore() // though a new connection takes longer than the timeout
		a.Passes(rand.Text(), 2, false)

		var wg sync.WaitGroup
		for range 200 { // which need more connections
			wg.Go(func() { a.Passes(rand.Text(), 1, false) })
			time.Sleep(5 * time.Millisecond)
		}
		wg.Wait()
	}
}

// throughTLS returns options that reach addr over connections whose closing go-redis cannot see in advance.
func throughTLS(t *testing.T, addr string) redis.Options {
	certified := httptest.NewTLSServer(nil)
	t.Cleanup(certified.Close)
	l, err := tls.Listen("tcp", "127.0.0.1:0", certified.TLS)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			if server, err := net.Dial("tcp", addr); err == nil {
				go pipe(client, server)
				go pipe(server, client)
			}
		}
	}()
	return redis.Options{Addr: l.Addr().String(), TLSConfig: certified.Client().Transport.(*http.Transport).TLSClientConfig}
}

func TestClosedTLSConnectionsCostOnlyTheCallInDoubt(t *testing.T) {
	server, admin := start(t)
	client := connect(t, throughTLS(t, server.Addr))
	a := faulttest.New(t, New(client))
	a.AwaitStore()
	killPool := func() {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { client.Do(t.Context(), "BLPOP", "nothing", "0.2") })
		}
		wg.Wait()
		require.GreaterOrEqual(t, admin.ClientKillByFilter(t.Context(), "TYPE", "normal").Val(), int64(8))
		time.Sleep(50 * time.Millisecond)
	}

	killPool()
	assert.Zero(t, a.Used("alice"), "a read is repeated")
	killPool()
	a.Take("alice")
	assert.Equal(t, 3, a.Passes("bob", 5, false))
	assert.LessOrEqual(t, len(a.Errors()), 1)
	assert.Zero(t, a.Outages())
}

func TestShortDeadlinesOnAFrozenServerOpenTheBreaker(t *testing.T) {
	server := testserver.Redis(t)
	l := ratelimit.New(ratelimit.Config{
		Store: New(connect(t, redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true})), Logger: slog.New(slog.DiscardHandler),
	})
	h := http.TimeoutHandler(l.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1000))).Handler(http.NotFoundHandler()), 80*time.Millisecond, "")
	served := func() bool {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w.Code == http.StatusNotFound
	}
	eventually(t, "the server is used", served)
	server.Freeze()
	require.False(t, served())
	eventually(t, "the outage mode serves", served)
}

func TestWhatTheServerRefusedIsWrittenBack(t *testing.T) {
	_, client := start(t)
	a := faulttest.New(t, New(client))
	a.AwaitStore()
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	assert.Equal(t, 2, a.Passes("alice", 2, true))
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	other := faulttest.New(t, New(client))
	eventually(t, "the usage arrives", func() bool { return other.Used("alice") == 2 })
}
