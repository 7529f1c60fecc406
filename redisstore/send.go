package redisstore

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/fault"
)

// send decides the calls of a batch, which live on one node.
func (s *Store) send(ctx context.Context, b *batch.Batch) {
	b.Asking()
	s.topology.prepare(ctx, b.Calls[0].Name)
	// Equal takes that are adjacent become one step of the script.
	slices.SortStableFunc(b.Calls, func(a, b *batch.Call) int {
		return cmp.Or(cmp.Compare(len(a.Request.Members), len(b.Request.Members)), strings.Compare(a.Name, b.Name))
	})

	first, last := b.Calls[0], b.Calls[len(b.Calls)-1]
	severalKeys := first.Name != last.Name || isGroup(last)
	if severalKeys {
		s.checkShardsIfDue()
	}
	// Until the check has a result, each key has its own call. Those go out together, in one round trip.
	mayShare := s.unsharded.Load() || !severalKeys
	if mayShare && !s.oneKey.Load() {
		c := s.newCommand(ctx, b, b.Calls)
		s.run(ctx, b, c)
		if !c.spansShards() {
			c.finish()
			return
		}
		s.oneKey.Store(true) // the script did not run
	}

	var commands []*command
	for run := range byKey(b.Calls) {
		commands = append(commands, s.newCommand(ctx, b, run))
	}
	s.run(ctx, b, commands...)
	for _, c := range commands {
		c.finish()
	}
}

// byKey yields the runs of calls that are for one key. A TakeAll is a run by itself.
func byKey(calls []*batch.Call) iter.Seq[[]*batch.Call] {
	return func(yield func([]*batch.Call) bool) {
		start := 0
		for i := 1; i <= len(calls); i++ {
			if i == len(calls) || calls[i].Name != calls[start].Name || isGroup(calls[i]) || isGroup(calls[start]) {
				if !yield(calls[start:i]) {
					return
				}
				start = i
			}
		}
	}
}

// run sends commands, and again with the script's text those that did not
// run because the server's cache lacks it.
func (s *Store) run(ctx context.Context, b *batch.Batch, commands ...*command) {
	s.process(ctx, b, commands)
	var again []*command
	for _, c := range commands {
		if c.refusedWith("NOSCRIPT") {
			for _, call := range c.calls {
				call.Uncommit()
			}
			args := slices.Clone(c.Args())
			args[0], args[1] = "eval", script
			c.Cmd = redis.NewCmd(ctx, args...)
			again = append(again, c)
		}
	}
	if again != nil {
		s.process(ctx, b, again)
	}
}

// clientFor returns the client to send b with.
func (s *Store) clientFor(b *batch.Batch) redis.UniversalClient {
	if b.Inline {
		return s.inline.get()
	}
	return s.client
}

// process leaves each command's outcome in the command.
func (s *Store) process(ctx context.Context, b *batch.Batch, commands []*command) {
	if len(commands) == 1 {
		if err := s.clientFor(b).Process(ctx, commands[0]); err != nil {
			commands[0].SetErr(err)
		}
	} else {
		pipe := s.clientFor(b).Pipeline()
		for _, c := range commands {
			_ = pipe.Process(ctx, c)
		}
		_, _ = pipe.Exec(ctx)
	}

	if slices.ContainsFunc(commands, (*command).answered) {
		b.Answered()
	}
	closed := func(c *command) bool { return c.Err() != nil && fault.Closed(c.Err()) }
	if slices.ContainsFunc(commands, closed) && s.reconnect(ctx, b) {
		for _, c := range commands {
			if closed(c) {
				c.SetErr(fault.Lost(c.Err()))
			}
		}
	}
}

// onceOnly is a command that go-redis does not retry, and so does not pause for.
type onceOnly struct{ *redis.Cmd }

func (onceOnly) NoRetry() bool { return true }

// reconnect reports whether the node answers after a connection was found
// closed. go-redis cannot see that an idle TLS connection is closed, and the rest
// of its pool may be too, so this uses those up with reads before charges meet them.
func (s *Store) reconnect(ctx context.Context, b *batch.Batch) bool {
	for range s.client.PoolStats().IdleConns + 1 {
		err := s.clientFor(b).Process(ctx, onceOnly{redis.NewCmd(ctx, "mget", b.Calls[0].Name)})
		if err == nil {
			b.Answered()
		}
		if !fault.Closed(err) {
			return err == nil
		}
	}
	return false
}
