package redisstore

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

// A proxy may spread keys over several servers, and yet send a script to the server
// of its first key without complaint. A call with several keys would then miscount.
// So the store checks once, in the background, that a script sees all its keys.

const (
	checkKeys    = 32 // so many that they do not land on one server by chance
	checkTimeout = 5 * time.Second
	checkEvery   = 10 * time.Second // while no check has come to a result
	checkKeyLife = time.Minute
)

// checkShardsIfDue starts a check, unless one has come to a result or has started lately.
func (s *Store) checkShardsIfDue() {
	last := s.lastCheck.Load()
	if s.unsharded.Load() || s.oneKey.Load() || last != nil && time.Since(*last) < checkEvery {
		return
	}
	if s.lastCheck.CompareAndSwap(last, new(time.Now())) {
		go s.checkShards()
	}
}

// checkShards sets keys one by one, and has a script delete them and say how many it found.
func (s *Store) checkShards() {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	var names []any
	pipe := s.client.Pipeline()
	for range checkKeys {
		name := s.prefix + "check:" + rand.Text()
		names = append(names, name)
		_ = pipe.Process(ctx, onceOnly{redis.NewCmd(ctx, "set", name, "1", "px", checkKeyLife.Milliseconds())})
	}
	_, err := pipe.Exec(ctx)
	// One key goes first, so that a refusal of the rest can be put down to their being several.
	if err != nil || s.deleteByScript(ctx, names[:1]).Err() != nil {
		return
	}
	rest := names[1:]
	c := s.deleteByScript(ctx, rest)
	found, err := c.Int()
	// If the script finds not even its first key, the server has lost its data, which says nothing about shards.
	switch {
	case found == len(rest):
		s.unsharded.Store(true)
	case found > 0, err != nil && c.answered() && !c.refusedForNow():
		s.oneKey.Store(true)
		slog.Info("redisstore: the server seems to be a sharding proxy, so each call has one key", "node", s.topology.node(""))
	}
}

func (s *Store) deleteByScript(ctx context.Context, names []any) *command {
	args := append([]any{"eval", "return redis.call('DEL', unpack(KEYS))", len(names)}, names...)
	c := &command{Cmd: redis.NewCmd(ctx, args...)}
	c.SetErr(s.client.Process(ctx, c))
	return c
}
