package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A command is one script call. go-redis would send it again after a lost
// reply, and so charge twice, were it not for NoRetry.
type command struct {
	*redis.Cmd
	payload
	windows [protocol.MaxMembers]int64 // the further arguments of a uniform call
}

func (*command) NoRetry() bool    { return true }
func (c *command) String() string { return c.Cmd.String() }

// newCommand returns the command for calls, in which equal keys are adjacent and any TakeAll comes last.
func (s *Store) newCommand(ctx context.Context, b *batch.Batch, calls []*batch.Call) *command {
	c := &command{payload: payload{store: s, batch: b, calls: calls, fresh: rand.Uint32()}}
	c.parts = slices.Grow(c.alone[:0], len(calls)*max(len(calls[len(calls)-1].Request.Members), 1))
	names := make([]string, 0, 2*maxBatch)
	for _, call := range calls {
		if !isGroup(call) {
			if len(names) == 0 || names[len(names)-1] != call.Name {
				names = append(names, call.Name)
			}
			c.parts = append(c.parts, part{Request: &call.Request, key: len(names) - 1})
			continue
		}
		call.Request.Members = slices.Clone(call.Request.Members) // so that they can be disarmed
		members := call.Request.Members
		for i := range members {
			name := call.Name
			if members[i].Key != call.Request.Key {
				name = s.name(members[i].Key)
			}
			key := slices.Index(names, name)
			if key < 0 {
				key, names = len(names), append(names, name)
			}
			c.parts = append(c.parts, part{Request: &members[i], key: key, more: len(members) - 1 - i})
		}
	}

	c.keys, c.uniform = len(names), uniformRequest(c.parts)
	args := append(make([]any, 0, len(names)+len(c.uniform)+4), evalSHA, scriptHashArg, len(names))
	for _, name := range names {
		args = append(args, name)
	}
	args = append(args, &c.payload)
	for i, p := range c.uniform {
		c.windows[i] = p.Limits[0].Window.Milliseconds()
		args = append(args, &c.windows[i])
	}
	c.Cmd = redis.NewCmd(ctx, args...)
	return c
}

func isGroup(c *batch.Call) bool { return c.Request.Members != nil }

// A part is what a call asks of one record: the whole call, or a member of a TakeAll.
type part struct {
	*protocol.Request
	key    int // among the command's
	more   int // members that follow
	policy span
}

// These are converted once, to save each command an allocation.
var evalSHA, scriptHashArg any = "evalsha", scriptHash

// A payload is the script's packed argument. go-redis asks for its bytes once it
// has a connection to write them to, and that is the only sign it gives of
// that moment. Until then, a caller can give up and know that nothing was charged.
type payload struct {
	store *Store
	batch *batch.Batch
	calls []*batch.Call

	parts   []part
	uniform []part // the first request, if the call is uniform
	alone   [1]part
	keys    int
	fresh   uint32 // the id of any new record
}

func (p *payload) MarshalBinary() ([]byte, error) {
	for _, c := range p.calls {
		if !c.Commit() {
			disarm(&c.Request) // its key is in the command already, so it has to stay
		}
	}
	p.batch.Written()
	return pack(p.parts, p.uniform, p.fresh, p.store.serverTime), nil
}

// disarm makes req change nothing.
func disarm(req *protocol.Request) {
	req.Op, req.Refund = protocol.Peek, 0
	for i := range req.Members {
		disarm(&req.Members[i])
	}
}

// String is what tracing hooks show.
func (*payload) String() string { return "(requests)" }

// answered reports whether the server replied, even if with an error.
func (c *command) answered() bool {
	_, fromServer := errors.AsType[redis.Error](c.Err())
	return c.Err() == nil || fromServer
}

// refusedWith reports whether the server's error has one of the texts. They
// need not come first, as Redis 6.2 wraps the errors of scripts.
func (c *command) refusedWith(texts ...string) bool {
	return c.Err() != nil && c.answered() &&
		slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(c.Err().Error(), text) })
}

// spansShards reports whether a sharded service refused the command for having several keys.
func (c *command) spansShards() bool {
	return c.refusedWith("CROSSSLOT", "same slot", "same hash slot", "same node", "same shard")
}

// wroteNothing reports whether the script failed before its first write.
func (c *command) wroteNothing() bool {
	return c.spansShards() || c.refusedForNow() || c.refusedWith("MOVED ")
}

// refusedForNow reports whether the server was in no state to run the command.
func (c *command) refusedForNow() bool {
	return c.refusedWith("OOM ", "READONLY ", "LOADING ", "CLUSTERDOWN ", "MASTERDOWN ", "TRYAGAIN ", "NOREPLICAS ", "BUSY ", "MISCONF ", "NOAUTH ")
}

// finish hands the reply, or the error, to the command's calls.
func (c *command) finish() {
	reply, err := c.Result()
	if err == nil {
		err = c.readReply(reply)
	}
	if err == nil {
		return
	}
	if c.spansShards() { // which by now only a TakeAll can
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	if c.refusedWith("user executing the script") { // which does not say what the ACL denied
		err = fmt.Errorf("%w (the script runs 'time', 'mget', 'set' and 'del')", err)
	}
	for _, call := range c.calls {
		call.Err = err
		if c.wroteNothing() {
			call.Uncommit()
		}
	}
}
