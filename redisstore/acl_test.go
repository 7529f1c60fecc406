package redisstore

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

const documentedACL = "reset on >secret ~rl:* +evalsha +eval +time +mget +set +del +info"

func grant(t *testing.T, admin *redis.Client, rules string) {
	require.NoError(t, admin.ACLSetUser(t.Context(), "limiter", strings.Fields(rules)...).Err())
}

// appOn returns an app on client, and closes the client when the test ends.
func appOn(t *testing.T, client redis.UniversalClient) *faulttest.App {
	t.Cleanup(func() { _ = client.Close() })
	return faulttest.New(t, New(client))
}

// awaitDenial makes requests until the log has an outage that names the command.
func awaitDenial(t *testing.T, a *faulttest.App, command string) {
	t.Helper()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		a.Take(time.Now().String())
		assert.Regexp(c, "outage started.*'"+command, a.Log())
	}, 10*time.Second, 20*time.Millisecond)
}

// The additions to the ACL that docs/stores.md gives.
func TestWhatEachClientAddsToTheACL(t *testing.T) {
	_, single := start(t)
	nodes, addrs := testserver.RedisCluster(t, 1)
	plain := func(o redis.Options) func() redis.UniversalClient {
		o.Addr, o.Username, o.Password = single.Options().Addr, "limiter", "secret"
		return func() redis.UniversalClient { return redis.NewClient(new(o)) }
	}
	for name, c := range map[string]struct {
		admin         *redis.Client
		rules, logged string // Redis 6.2 logs a command without its subcommand.
		open          func() redis.UniversalClient
	}{
		"DB":         {single, "+select", "select", plain(redis.Options{DB: 1})},
		"ClientName": {single, "+client|setname", "client", plain(redis.Options{ClientName: "shop"})},
		"Ring": {single, "+ping", "ping", func() redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{
				Addrs: map[string]string{"only": single.Options().Addr}, Username: "limiter", Password: "secret", HeartbeatFrequency: 20 * time.Millisecond,
			})
		}},
		"Cluster": {nodes[0].Client, "+cluster|shards +cluster|slots", "cluster", func() redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, Username: "limiter", Password: "secret"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Run("denied", func(t *testing.T) {
				grant(t, c.admin, documentedACL)
				awaitDenial(t, appOn(t, c.open()), c.logged)
			})
			t.Run("granted", func(t *testing.T) {
				grant(t, c.admin, documentedACL+" "+c.rules)
				client := c.open()
				a := appOn(t, client)
				time.Sleep(200 * time.Millisecond) // A Ring drops its shard after three denied heartbeats.
				assert.Equal(t, 3, a.Passes(name, 5, false))
				assert.Empty(t, a.Log())
				_, errs := inOneBatch(t, New(client), take("a", 9, time.Hour), take("b", 9, time.Hour))
				assert.Equal(t, []error{nil, nil}, errs)
			})
		})
	}
}

func TestACommandThatTheScriptIsDeniedIsNamed(t *testing.T) {
	server, admin := start(t)
	require.NoError(t, admin.ACLSetUser(t.Context(), "limiter", strings.Fields(documentedACL+" -time")...).Err())
	_, err := New(connect(t, redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret"})).Do(t.Context(), take("a", 1, time.Hour))
	assert.ErrorContains(t, err, "'time'")
}
