package redisstore

import (
	"strings"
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
	l := ratelimit.New(ratelimit.Config{Store: New(client), Timeout: time.Minute, RefusalCache: -1}) // so that each refusal is asked for
	rule := func(name string, limit ratelimit.Limit) *ratelimit.Rule {
		return l.Rule(name, ratelimit.ByIP(), ratelimit.Allow(limit).Penalize(time.Hour, ratelimit.Penalty{Strikes: 2, Duration: time.Hour}))
	}
	monthly, key := rule("c", ratelimit.PerMonth(1).From(time.Now().AddDate(0, 0, -15))), ratelimit.AccountKey("alice")
	group := ratelimit.All(rule("a", ratelimit.PerHour(10)), rule("b", ratelimit.PerHour(10).Burst(10)), monthly)
	require.NoError(t, monthly.Grant(t.Context(), key, 4))

	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())
	for i := range 8 {
		d, err := group.Take(t.Context(), key, key, key)
		require.NoError(t, err)
		assert.Equal(t, i < 5, d.Allowed)
	}
	assert.Contains(t, admin.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:calls=8,")
}
