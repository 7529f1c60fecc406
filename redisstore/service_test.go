package redisstore

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// shardingProxy has the server refuse each script call with several keys, in a proxy's words.
type shardingProxy struct {
	scriptSwap // for the hooks that change nothing
	refusal    string
	refused    *int
}

func (p shardingProxy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "evalsha" || cmd.Args()[2] == 1 {
			return next(ctx, cmd)
		}
		*p.refused++
		// The keys and the payload still go out, as they would to a proxy.
		cmd.Args()[0], cmd.Args()[1] = "eval", "return redis.error_reply("+strconv.Quote(p.refusal)+")"
		return next(ctx, cmd)
	}
}

func TestAShardingProxyGetsOneKeyPerCall(t *testing.T) {
	server := testserver.Redis(t)
	for _, refusal := range []string{
		"CROSSSLOT Keys in request don't hash to the same slot",
		"ERR 'EVALSHA' command keys must in same slot",
		"ERR eval/evalsha command keys must be in same slot",
	} {
		client, refused := connect(t, redis.Options{Addr: server.Addr}), 0
		client.AddHook(shardingProxy{refusal: refusal, refused: &refused})
		s := New(client)
		for used := range int64(3) {
			results, errs := inOneBatch(t, s, take("a"+refusal, 9, time.Hour), take("b"+refusal, 9, time.Hour))
			require.Equal(t, []error{nil, nil}, errs, refusal)
			assert.Equal(t, [2]int64{used + 1, used + 1}, [2]int64{results[0].Usage[0].Used, results[1].Usage[0].Used}, refusal)
		}
		assert.Equal(t, 1, refused, refusal)
	}
}

func TestAnEmbeddedClientNamesItsNodes(t *testing.T) {
	server, client := start(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": server.Addr}})
	defer func() { _ = ring.Close() }()
	for name, wrapped := range map[string]redis.UniversalClient{"plain": struct{ *redis.Client }{client}, "ring": struct{ *redis.Ring }{ring}} {
		s := New(wrapped)
		assert.Equal(t, server.Addr, s.Node(faulttest.Key(name)), name)
		assert.Equal(t, 3, faulttest.New(t, s).Passes(name, 5, false), name)
	}
}

func TestACallToAFrozenServerKeepsItsConnection(t *testing.T) {
	for _, timeouts := range []bool{false, true} {
		server := testserver.Redis(t)
		client := connect(t, redis.Options{Addr: server.Addr, ContextTimeoutEnabled: timeouts, ReadTimeout: time.Minute})
		a := faulttest.New(t, New(client))
		a.AwaitStore()
		server.Freeze()
		require.True(t, a.Take("alice").Degraded)
		server.Thaw()
		eventually(t, "the late reply frees the connection", func() bool { return client.PoolStats().IdleConns > 0 })
		assert.EqualValues(t, 1, client.PoolStats().Misses, "no second connection was opened")
	}
}

// warm makes enough calls for the next to go inline.
func warm(t *testing.T, s *Store) {
	for range 40 {
		_, err := s.Do(t.Context(), protocol.Request{Op: protocol.Peek, Key: faulttest.Key("warm"), Timeout: 10 * time.Second})
		require.NoError(t, err)
	}
}

func TestAnInlineCallEndsOnTimeWithTheDefaultOptions(t *testing.T) {
	server := testserver.Redis(t)
	client := connect(t, redis.Options{Addr: server.Addr, ReadTimeout: time.Hour})
	s := New(client)
	warm(t, s)
	server.Freeze()
	defer server.Thaw()
	_, err := s.Do(t.Context(), protocol.Request{Op: protocol.Peek, Key: faulttest.Key("alice"), Timeout: 100 * time.Millisecond})
	require.Error(t, err, "and not an hour later")
	assert.NotNil(t, s.inline.latest.Load(), "calls went inline")
	assert.False(t, client.Options().ContextTimeoutEnabled, "the application's client is as it was")
}

type commandCounter struct {
	scriptSwap
	commands *atomic.Int32
}

func (c commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.commands.Add(1)
		return next(ctx, cmd)
	}
}

func TestInlineCallsReachAHookThatIsAddedLater(t *testing.T) {
	client := connect(t, redis.Options{Addr: testserver.Redis(t).Addr})
	s := New(client)
	warm(t, s)
	var commands atomic.Int32
	client.AddHook(commandCounter{commands: &commands})
	time.Sleep(2 * cloneLife)
	warm(t, s)
	assert.EqualValues(t, 40, commands.Load())
}
