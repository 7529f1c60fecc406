// Package redisstore keeps usage in Redis or Valkey, so that all instances of
// an application share their limits.
//
// Each decision is one atomic script on the server's clock. Requests that
// arrive together share a script call, and a charge is never sent twice,
// whatever the client's retry options.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// maxBatch bounds the time for which one call blocks Redis.
const maxBatch = 64

// A Store is a [store.Store] on Redis.
type Store struct {
	client   redis.UniversalClient
	topology topology
	prefix   string
	inline   *inlineClient // nil if calls cannot go inline
	queues   sync.Map      // a *batch.Queue for each node

	oneKey    atomic.Bool               // keys may live on different servers
	unsharded atomic.Bool               // a check has found that they do not (shards.go)
	lastCheck atomic.Pointer[time.Time] // when the latest check started

	clockAhead atomic.Int64 // milliseconds by which the server's clock was last found to be far off ours
}

// An Option configures a [Store].
type Option func(*Store)

// Prefix sets the start of every key, "rl:" by default. Applications that
// share a server need different prefixes. Prefix panics if p has a brace,
// which would put all keys in one Cluster slot.
func Prefix(p string) Option {
	if strings.ContainsAny(p, "{}") {
		panic(fmt.Sprintf("redisstore: prefix %q has a brace, which would put every key in one Cluster slot", p))
	}
	return func(s *Store) { s.prefix = p }
}

// OneKeyPerCall keeps different keys out of one script call. The store finds
// a sharding proxy by itself, so set this only if the proxy may gain its second
// server later, or if groups have to be exact from the very first request.
func OneKeyPerCall() Option {
	return func(s *Store) { s.oneKey.Store(true) }
}

// New returns a store on client, which may be a plain, Sentinel, Cluster or
// Ring client, or a struct that embeds a pointer to one. It does no I/O, and the
// client stays the caller's to close.
func New(client redis.UniversalClient, options ...Option) *Store {
	s := &Store{client: client, prefix: "rl:"}
	switch c, plain := client.(*redis.Client); {
	case client == nil || plain && c == nil:
		panic("redisstore: the client is nil")
	case plain:
		s.inline = newInlineClient(c)
	default:
		// Any other client may shard, and a Ring would misroute in silence.
		s.oneKey.Store(true)
	}
	s.topology = topologyOf(client)
	for _, option := range options {
		option(s)
	}
	return s
}

// Do implements [store.Store].
func (s *Store) Do(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	switch {
	case req.Op == protocol.Describe:
		nodes := func() []protocol.Key { return protocol.KeysOnNodes(s.topology.size(), s.Node) }
		return protocol.Result{Description: &protocol.Description{Timeout: protocol.QuickTimeout, Nodes: nodes}}, nil
	case req.Op == protocol.CountEvictions:
		return s.evictions(ctx, s.name(req.Key))
	case req.Op == protocol.TakeAll && !s.TakesAll():
		return protocol.Result{}, fmt.Errorf("redisstore: several keys that may live apart: %w", errors.ErrUnsupported)
	}
	name := s.name(req.Key)
	queue := s.queue(s.topology.node(name))
	res, err := queue.Do(ctx, "", name, &req)
	if off, ok := errors.AsType[offCalendar](err); ok {
		s.clockAhead.Store(time.Until(off.serverTime).Milliseconds())
		res, err = queue.Do(ctx, "", name, &req)
	}
	if err != nil {
		if ctx.Err() == nil {
			err = s.topology.failed(ctx, err)
		}
		return res, fmt.Errorf("redisstore: %w", err)
	}
	return res, nil
}

// TakesAll implements [store.AllTaker]. It is true for a plain or Sentinel client of one server.
func (s *Store) TakesAll() bool { return !s.oneKey.Load() }

func (s *Store) name(key protocol.Key) string { return s.prefix + key.String() }

// serverTime guesses the server's Unix milliseconds. To be within a day is enough.
func (s *Store) serverTime() int64 { return time.Now().UnixMilli() + s.clockAhead.Load() }

// Node implements [store.Store].
func (s *Store) Node(key protocol.Key) string {
	if addr, ok := s.topology.(oneNode); ok {
		return string(addr)
	}
	return s.topology.node(s.name(key))
}

func (s *Store) queue(node string) *batch.Queue {
	q, ok := s.queues.Load(node)
	if !ok {
		q, _ = s.queues.LoadOrStore(node, &batch.Queue{Send: s.send, Refund: s.refund, Size: maxBatch, Width: 3, MaxWidth: 8, Inline: s.inline != nil})
	}
	return q.(*batch.Queue)
}

// refund has nobody to tell of an error, after which the charge stands.
func (s *Store) refund(req protocol.Request) { _, _ = s.Do(context.Background(), req) }
