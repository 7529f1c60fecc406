package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/fault"
)

// A topology knows which server holds a key.
type topology interface {
	// node and size do no I/O. The size is the most servers that there may be.
	node(name string) string
	size() int
	// prepare comes before each call, and may do I/O.
	prepare(ctx context.Context, name string)
	// failed comes after a call that failed with err, and may explain it better.
	failed(ctx context.Context, err error) error
}

// unknownNode stands for a server that the client cannot name.
const unknownNode = "redis"

// topologyOf goes by methods instead of types, so that it sees through a struct that embeds a client.
func topologyOf(client redis.UniversalClient) topology {
	switch c := client.(type) {
	case clusterClient:
		return &cluster{client: c}
	case ringClient:
		return ring{c}
	case interface{ Options() *redis.Options }:
		return oneNode(c.Options().Addr)
	}
	slog.Warn("redisstore: the client hides its nodes, so they share one circuit breaker, and a Cluster failover is noticed late; "+
		"embed the *redis.ClusterClient, *redis.Ring or *redis.Client itself", "type", fmt.Sprintf("%T", client))
	return oneNode(unknownNode)
}

// oneNode is the address of a plain or Sentinel client.
type oneNode string

func (n oneNode) node(string) string            { return string(n) }
func (oneNode) size() int                       { return 1 }
func (oneNode) prepare(context.Context, string) {}

func (oneNode) failed(_ context.Context, err error) error {
	if _, moved := redis.IsMovedError(err); moved {
		return fault.Misconfigured(fmt.Errorf("the server is part of a Cluster, which needs redis.NewClusterClient, "+
			"or a redis+cluster:// URL for the ratelimit command: %w", err))
	}
	return err
}

type ringClient interface {
	GetShardClientForKey(key string) (*redis.Client, error)
	Len() int
}

type ring struct{ client ringClient }

func (r ring) node(name string) string {
	shard, err := r.client.GetShardClientForKey(name)
	if err != nil {
		return unknownNode
	}
	return shard.Options().Addr
}

func (r ring) size() int { return max(r.client.Len(), 1) }

func (ring) prepare(context.Context, string) {}

func (ring) failed(_ context.Context, err error) error {
	if strings.Contains(err.Error(), "ring shards are down") {
		return fmt.Errorf("%w (so they seem to a Ring whose ACL denies the 'ping' command)", err)
	}
	return err
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

type cluster struct {
	client clusterClient
	mapped atomic.Bool // the client has loaded its slot map; before that, asking it would do I/O
}

func (c *cluster) node(name string) string {
	if c.mapped.Load() {
		if primary, err := c.client.MasterForKey(context.Background(), name); err == nil {
			return primary.Options().Addr
		}
	}
	return unknownNode
}

// size is not known, since a Cluster client lists its primaries only by asking them.
func (*cluster) size() int { return math.MaxInt }

func (c *cluster) prepare(ctx context.Context, name string) {
	if !c.mapped.Load() {
		if _, err := c.client.MasterForKey(ctx, name); err == nil {
			c.mapped.Store(true)
		}
	}
}

// failed makes the client look for a failover. Left alone it would not, since
// it does so between retries, and there are none.
func (c *cluster) failed(ctx context.Context, err error) error {
	c.client.ReloadState(ctx)
	return err
}
