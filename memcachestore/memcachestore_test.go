package memcachestore

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func openAt(servers ...string) func(*testing.T, func() time.Time) store.Store {
	return func(_ *testing.T, now func() time.Time) store.Store {
		s := New(servers)
		s.now = now
		return s
	}
}

func TestConformance(t *testing.T) {
	servers := []string{testserver.Memcached(t).Addr, testserver.Memcached(t).Addr}
	storetest.Run(t, storetest.Subject{
		Open:   func(*testing.T) store.Store { return New(servers) },
		OpenAt: openAt(servers...), InstanceClock: true,
	})
}

func TestFormats(t *testing.T) {
	addr := testserver.Memcached(t).Addr
	client := memcache.New(addr)
	client.Timeout = time.Minute
	formattest.Run(t, formattest.Storage{
		OpenAt: openAt(addr),
		Put: func(name string, data []byte) {
			require.NoError(t, client.Set(&memcache.Item{Key: "rl:" + name, Value: data}))
		},
		Get: func(name string) []byte {
			item, err := client.Get("rl:" + name)
			require.NoError(t, err)
			return item.Value
		},
	})
}

func TestWhatLastsIsPutBack(t *testing.T) {
	server := testserver.Memcached(t, "-m", "2", "-I", "512k")
	open := func(*testing.T) store.Store { return New([]string{server.Addr}) }
	t.Run("a restart", func(t *testing.T) {
		faulttest.Loss(t, open, func() {
			server.Kill()
			server.Restart()
		})
	})
	t.Run("evictions are counted", func(t *testing.T) {
		count := func() int64 {
			res, err := open(t).Do(t.Context(), protocol.Request{Op: protocol.CountEvictions})
			require.NoError(t, err)
			return res.Evictions
		}
		assert.Zero(t, count())
		cache := memcache.New(server.Addr)
		for i := range 500 {
			require.NoError(t, cache.Set(&memcache.Item{Key: strconv.Itoa(i), Value: make([]byte, 10_000)}))
		}
		assert.Positive(t, count())
	})
}

func TestFaults(t *testing.T) {
	server := testserver.Memcached(t)
	faulttest.Run(t, server, func(*testing.T) store.Store { return New([]string{server.Addr}) })
}

func TestOneDeadServerLeavesTheOther(t *testing.T) {
	dead, live := testserver.FreeAddr(t), testserver.Memcached(t).Addr
	s := New([]string{dead, live})
	a := faulttest.New(t, s)
	for i := range 20 {
		account := strconv.Itoa(i)
		assert.Equal(t, 3, a.Passes(account, 4, s.Node(faulttest.Key(account)) == dead))
	}
}

// The choice of server is part of the stored format.
func TestServerChoice(t *testing.T) {
	for _, servers := range [][]string{{"a:1", "b:1", "c:1"}, {"c:1", "a:1", "b:1"}} {
		var chosen string
		for i := range 16 {
			chosen += New(servers).Node(faulttest.Key(strconv.Itoa(i)))[:1]
		}
		assert.Equal(t, "abaabcbbcabcbbaa", chosen)
	}
}

// lifetime asks the server for a record's seconds to live, which is -1 for ever.
func lifetime(t *testing.T, addr, account string) (seconds int) {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	_, err = fmt.Fprintf(conn, "mg rl:%s t\r\n", faulttest.Name(account))
	require.NoError(t, err)
	_, err = fmt.Fscanf(conn, "HD t%d", &seconds)
	require.NoError(t, err)
	return seconds
}

func TestExpiry(t *testing.T) {
	const day = 24 * time.Hour
	addr := testserver.Memcached(t).Addr
	for account, c := range map[string]struct{ window, ban time.Duration }{
		"short": {250 * time.Millisecond, 0}, "month": {30 * day, 0}, "longer": {31 * day, 0}, "banned": {time.Minute, 45 * day},
	} {
		l := ratelimit.New(ratelimit.Config{Store: New([]string{addr}), Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
		rule, key := l.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.Per(2, c.window))), ratelimit.AccountKey(account)
		for range 2 { // by add, and by compare-and-swap
			_, err := rule.Take(t.Context(), key, 1)
			require.NoError(t, err)
		}
		if c.ban > 0 {
			require.NoError(t, rule.Ban(t.Context(), key, c.ban))
		}
		assert.InDelta(t, max(c.window, c.ban).Seconds()+2.5, lifetime(t, addr, account), 2.5, account)
	}
	assert.Zero(t, expiration(time.Now().UnixMilli(), algo.Never))
}

func TestSkewMovesNoStamp(t *testing.T) {
	addr, now := testserver.Memcached(t).Addr, time.Now()
	ahead := faulttest.New(t, openAt(addr)(t, func() time.Time { return now.Add(30 * time.Second) }))
	behind := faulttest.New(t, openAt(addr)(t, func() time.Time { return now }))
	assert.Equal(t, 3, ahead.Passes("alice", 1, false)+behind.Passes("alice", 1, false)+ahead.Passes("alice", 5, false))
	assert.Equal(t, time.Hour+30*time.Second, behind.Take("alice").RetryAfter)
	assert.InDelta(t, time.Hour, ahead.Take("alice").RetryAfter, float64(100*time.Millisecond))
}

// hooked calls a function before each command.
type hooked struct {
	net.Conn
	before func(command string)
}

func (c hooked) Write(b []byte) (int, error) {
	command, _, _ := strings.Cut(string(b), " ")
	c.before(command)
	return c.Conn.Write(b)
}

func withHook(addr string, before func(command string)) *Store {
	return New([]string{addr}, Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return hooked{conn, before}, err
	}))
}

func TestContentionIsNoOutage(t *testing.T) {
	addr := testserver.Memcached(t).Addr
	rival := New([]string{addr})
	a := faulttest.New(t, withHook(addr, func(command string) {
		if command != "gets" { // the rival always writes first
			_, _ = rival.Do(context.Background(), store.Request{Op: protocol.Probe, Key: faulttest.Key("alice"), Timeout: time.Minute})
		}
	}))
	for range 4 {
		assert.Equal(t, ratelimit.ReasonContended, a.Take("alice").Reason)
	}
	assert.Zero(t, a.Used("alice"))
	assert.Zero(t, a.Outages())
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	addr := testserver.Memcached(t).Addr
	proxy := testserver.NewProxy(t, addr)
	a := faulttest.New(t, withHook(proxy.Addr, func(command string) {
		if command == "add" {
			proxy.LoseReplyTo("add ", testserver.HangUp)
		}
	}))
	assert.Equal(t, 1, a.Passes("alice", 1, true))
	assert.Equal(t, 1, a.Used("alice"))
}

func TestIdleConnectionsThatTheServerClosedAreNoOutage(t *testing.T) {
	a := faulttest.New(t, New([]string{testserver.Memcached(t, "-o", "idle_timeout=1").Addr}))
	for round := range 2 {
		time.Sleep(time.Duration(round) * 3500 * time.Millisecond)
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { assert.Equal(t, 3, a.Passes(strconv.Itoa(1000*round+i), 4, false)) })
		}
		wg.Wait()
	}
}

func TestServerWithoutCAS(t *testing.T) {
	a := faulttest.New(t, New([]string{testserver.Memcached(t, "-C").Addr}))
	a.Take("alice")
	a.Passes("alice", 1, true)
	assert.Contains(t, a.Errors()[0], "memcached -C")
}

func TestBadWiring(t *testing.T) {
	assert.PanicsWithValue(t, "memcachestore: no servers", func() { New(nil) })
	assert.PanicsWithValue(t, `memcachestore: server "cache" is neither host:port nor the path of a Unix socket`, func() { New([]string{"cache"}) })
	assert.Panics(t, func() { Prefix("my app") })
}

func TestLargestRecord(t *testing.T) {
	formattest.Largest(t, New([]string{testserver.Memcached(t).Addr}))
}
