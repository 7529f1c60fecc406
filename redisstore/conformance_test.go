package redisstore

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func connect(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// timed sets a server's clock before each request.
type timed struct {
	store.Store
	set func(context.Context) error
}

func (s timed) Do(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	if err := s.set(ctx); err != nil {
		return protocol.Result{}, err
	}
	return s.Store.Do(ctx, req)
}

// scriptSwap sends another script in place of the store's.
type scriptSwap struct{ hash string }

func (scriptSwap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (scriptSwap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s scriptSwap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			cmd.Args()[1] = s.hash
		}
		return next(ctx, cmd)
	}
}

// openAt runs the script on a real server, changed in two ways: it reads the
// time from a key, and its records do not expire by the server's real clock.
func openAt(t *testing.T, addr string, now func() time.Time) store.Store {
	client, source := connect(t, redis.Options{Addr: addr, ContextTimeoutEnabled: true}), script
	for old, replacement := range map[string]string{
		"call('TIME')":       "call('HMGET', 'clock', 's', 'us')",
		"format('%d', life)": "format('3600000')",
		"'PX', ARGV[1 + i]":  "'PX', '3600000'",
	} {
		require.Equal(t, 1, strings.Count(source, old), old)
		source = strings.Replace(source, old, replacement, 1)
	}
	hash, err := client.ScriptLoad(t.Context(), source).Result()
	require.NoError(t, err)
	client.AddHook(scriptSwap{hash})
	return timed{New(client), func(ctx context.Context) error {
		return client.HSet(context.WithoutCancel(ctx), "clock", "s", now().Unix(), "us", now().Nanosecond()/1000+999).Err()
	}}
}

// OnRedis and OnLua54 start a server, and return a way to open stores on it whose clock a test moves.
func OnRedis(t *testing.T) func(*testing.T, func() time.Time) store.Store {
	return openerFor(testserver.Redis(t).Addr)
}
func OnLua54(t *testing.T) func(*testing.T, func() time.Time) store.Store {
	return openerFor(startLua54(t))
}

func openerFor(addr string) func(*testing.T, func() time.Time) store.Store {
	return func(t *testing.T, now func() time.Time) store.Store { return openAt(t, addr, now) }
}

// The tests of this package that run in parallel give each request a minute. They start when those
// with short deadlines, and those that count goroutines, have ended.
func TestConformance(t *testing.T) {
	t.Parallel()
	addr := testserver.Redis(t).Addr
	storetest.Run(t, storetest.Subject{
		Open:   func(t *testing.T) store.Store { return New(connect(t, redis.Options{Addr: addr})) },
		OpenAt: openerFor(addr),
	})
}

func TestConformanceOfOtherPaths(t *testing.T) {
	t.Parallel()
	addr := testserver.Redis(t).Addr
	for name, open := range map[string]func(*testing.T) store.Store{
		"inline": func(t *testing.T) store.Store {
			return New(connect(t, redis.Options{Addr: addr, ContextTimeoutEnabled: true}))
		},
		"one key per call, RESP2": func(t *testing.T) store.Store {
			return New(connect(t, redis.Options{Addr: addr, Protocol: 2}), OneKeyPerCall())
		},
	} {
		t.Run(name, func(t *testing.T) { storetest.Run(t, storetest.Subject{Open: open}) })
	}
}

// Miniredis compiles the script anew for each call.
func TestSlow_ConformanceOnMiniredis(t *testing.T) {
	shared := miniredis.RunT(t)
	storetest.Run(t, storetest.Subject{
		Open: func(t *testing.T) store.Store {
			// Under the race detector, its Lua takes seconds over a call that hundreds of requests share.
			return New(connect(t, redis.Options{Addr: shared.Addr(), ReadTimeout: time.Minute}))
		},
		OpenAt: func(t *testing.T, now func() time.Time) store.Store {
			m, last := miniredis.RunT(t), now()
			return timed{New(connect(t, redis.Options{Addr: m.Addr()})), func(context.Context) error {
				m.SetTime(now())
				m.FastForward(now().Sub(last))
				last = now()
				return nil
			}}
		},
	})
}
