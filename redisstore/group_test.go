package redisstore

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAGroupIsOneRoundTripUnderTheReleasedACL(t *testing.T) {
	server, admin := start(t)
	require.NoError(t, admin.ACLSetUser(t.Context(), "limiter", strings.Fields("on >secret ~rl:* +evalsha +eval +time +mget +set +del")...).Err())
	client := connect(t, redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret"})
	var sent requestCounter
	client.AddHook(&sent)
	l := ratelimit.New(ratelimit.Config{Store: New(client), Timeout: time.Minute, RefusalCache: -1}) // so that each refusal is asked for
	rule := func(name string, limit ratelimit.Limit) *ratelimit.Rule {
		return l.Rule(name, ratelimit.ByIP(), ratelimit.Allow(limit).Penalize(time.Hour, ratelimit.Penalty{Strikes: 2, Duration: time.Hour}))
	}
	monthly, key := rule("c", ratelimit.PerMonth(1).From(time.Now().AddDate(0, 0, -15))), ratelimit.AccountKey("alice")
	group := ratelimit.All(rule("a", ratelimit.PerHour(10)), rule("b", ratelimit.PerHour(10).Burst(10)), monthly)
	require.NoError(t, monthly.Grant(t.Context(), key, 4))

	sent.Store(0)
	for i := range 8 {
		d, err := group.Take(t.Context(), key, key, key)
		require.NoError(t, err)
		assert.Equal(t, i < 5, d.Allowed)
	}
	assert.EqualValues(t, 8, sent.Load())
}

// A requestCounter counts the scripts that are run on records of the rules a and b. The limiter's upkeep in the background touches neither.
type requestCounter struct{ atomic.Int64 }

func (c *requestCounter) count(commands ...redis.Cmder) {
	for _, command := range commands {
		if text := command.String(); command.Name() == "evalsha" && (strings.Contains(text, "rl:a:") || strings.Contains(text, "rl:b:")) {
			c.Add(1)
		}
	}
}

func (*requestCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *requestCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		c.count(command)
		return next(ctx, command)
	}
}

func (c *requestCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		c.count(commands...)
		return next(ctx, commands)
	}
}
