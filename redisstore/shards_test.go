package redisstore

import (
	"context"
	"hash/crc32"
	"net"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
)

// behindProxy returns a client of a proxy for two servers, which sends each command to the server
// of its first key. With a refusal, the proxy answers that to any script that has several keys.
func behindProxy(t *testing.T, refusal string) *redis.Client {
	_, a := start(t)
	_, b := start(t)
	addr := standIn(t, func(client *server.Peer, command []string) {
		key := command[1]
		if command[0] == "EVAL" || command[0] == "EVALSHA" {
			if refusal != "" && command[2] != "1" {
				client.WriteError(refusal)
				return
			}
			key = command[3]
		}
		writeReply(client, ask([]*redis.Client{a, b}[crc32.ChecksumIEEE([]byte(key))%2], command))
	})
	return connect(t, redis.Options{Addr: addr})
}

func takesOfMany() (requests []protocol.Request) {
	for i := range 20 {
		requests = append(requests, take(strconv.Itoa(i), 9, time.Hour))
	}
	return requests
}

func groupOfTwo() protocol.Request {
	members := takesOfMany()[:2]
	return protocol.Request{Op: protocol.TakeAll, Key: members[0].Key, Timeout: time.Minute, Members: members}
}

func TestAShardingProxyIsFound(t *testing.T) {
	for name, refusal := range map[string]string{"silent": "", "with words of its own": "ERR keys span backends"} {
		t.Run(name, func(t *testing.T) {
			client := behindProxy(t, refusal)
			s := New(client)
			for round := range int64(2) { // before the check has a result, and after
				_, errs := sendTogether(t, s, takesOfMany()...)
				for i, req := range takesOfMany() {
					require.NoError(t, errs[i])
					req.Op = protocol.Peek
					require.Equal(t, round+1, do(t, s, req).Usage[0].Used)
				}
				eventually(t, "the proxy is found", func() bool { return !s.TakesAll() })
			}
			faulttest.Groups(t, func(*testing.T) store.Store { return s })
		})
	}
}

func TestAGroupStartsTheCheck(t *testing.T) {
	s := New(behindProxy(t, ""))
	do(t, s, groupOfTwo())
	eventually(t, "the proxy is found", func() bool { return !s.TakesAll() })
}

func TestOneServerPassesTheCheckUnderTheDocumentedACL(t *testing.T) {
	server, admin := start(t)
	s := New(connect(t, redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret"}))
	for _, lacking := range []string{" -set", " -eval", " -del"} {
		grant(t, admin, documentedACL+lacking)
		s.checkShards()
		require.True(t, s.TakesAll(), "a check that fails says nothing about shards:%s", lacking)
	}
	grant(t, admin, documentedACL)
	require.NoError(t, admin.FlushAll(t.Context()).Err())

	sendTogether(t, s, takesOfMany()...)
	eventually(t, "the check passes", s.unsharded.Load)
	assert.EqualValues(t, 20, admin.DBSize(t.Context()).Val(), "the check leaves no key")

	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())
	sendTogether(t, s, takesOfMany()...)
	stats := admin.Info(t.Context(), "commandstats").Val()
	assert.Contains(t, stats, "cmdstat_evalsha:calls=1,")
	assert.NotContains(t, stats, "cmdstat_eval:")
}

// A bubble panics if a goroutine is still waiting when the test ends.
func TestTheCheckEndsWithATestInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := miniredis.NewMiniRedis()
		defer m.Close()
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() }})
		defer func() { assert.NoError(t, client.Close()) }()
		do(t, New(client), groupOfTwo())
	})
}

func TestAPlainClientOfAClusterIsNamed(t *testing.T) {
	_, addrs := testserver.RedisCluster(t, 2)
	a := appOn(t, redis.NewClient(&redis.Options{Addr: addrs[0]}))
	for i := range 20 {
		a.Take(strconv.Itoa(i))
	}
	assert.Contains(t, a.Log(), "redis.NewClusterClient")
}
