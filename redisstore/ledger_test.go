package redisstore

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func TestLedger(t *testing.T) {
	t.Parallel()
	admin := connect(t, redis.Options{Addr: testserver.Redis(t).Addr})
	grant(t, admin, documentedACL)
	l := New(connect(t, redis.Options{Addr: admin.Options().Addr, Username: "limiter", Password: "secret"})).Ledger()
	row := protocol.Row{List: formattest.PeriodList, Name: formattest.PeriodName, Value: formattest.PeriodValue(), Expires: time.Now().Add(time.Hour)}
	require.ErrorContains(t, l.Put(t.Context(), []protocol.Row{row}), "add to the ACL: +zadd +zremrangebylex +zrange +pexpireat")
	grant(t, admin, "+zadd +zremrangebylex +zrange +pexpireat")
	formattest.Ledger(t, l)

	require.NoError(t, l.Put(t.Context(), []protocol.Row{row}))
	assert.Equal(t, []redis.Z{{Member: row.Name + "\x00" + row.Value}}, admin.ZRangeWithScores(t.Context(), "rl:{ledger}:"+row.List, 0, -1).Val())
}

func TestAClustersLedgerOutlastsANode(t *testing.T) {
	t.Parallel()
	nodes, addrs := testserver.RedisCluster(t, 3)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, DialerRetries: 1, MaxRedirects: -1})
	defer func() { _ = client.Close() }()
	l := New(client).Ledger()
	formattest.Ledger(t, l)

	nodes[0].Kill()
	err := l.Put(t.Context(), []protocol.Row{{List: "2100-01", Name: "new", Value: "v", Expires: time.Now().Add(time.Hour)}})
	require.ErrorIs(t, err, fault.ErrPartly)
	rows := 0
	for _, err := range ledgerrow.Scan(t.Context(), l, "2100-01", "") {
		require.NoError(t, err)
		rows++
	}
	assert.Equal(t, 701, rows)
}
