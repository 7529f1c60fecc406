package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// Index returns the index of penalties that goes with the store, for package
// admin. It does no I/O. Its two keys start with the store's prefix, and live on one node.
//
// An ACL has to allow, beyond what the store needs:
//
//	+zadd +zrem +zscore +zcard +zcount +zrange +pexpireat
func (s *Store) Index() store.Index {
	// The braces put both in one Cluster slot, and no rule's name has any.
	return index{s.client, []string{s.prefix + "{index}:names", s.prefix + "{index}:ends"}}
}

// An index is two sorted sets of the same names. In the first every score is
// zero, which sorts it by name. In the second the score is the entry's end.
type index struct {
	client redis.UniversalClient
	keys   []string
}

var addToIndex = redis.NewScript(`
for i = 1, #ARGV, 2 do
	redis.call('ZADD', KEYS[1], '0', ARGV[i])
	redis.call('ZADD', KEYS[2], 'GT', ARGV[i + 1], ARGV[i])
end
local last = redis.call('ZRANGE', KEYS[2], '-1', '-1', 'WITHSCORES')
for _, key in ipairs(KEYS) do
	redis.call('PEXPIREAT', key, string.format('%.0f', tonumber(last[2])))
end
return 0`)

func (x index) Add(ctx context.Context, entries []store.IndexEntry) error {
	if len(entries) == 0 {
		return nil
	}
	var args []any
	for _, e := range entries {
		args = append(args, e.Name, e.End.UnixMilli())
	}
	return x.run(ctx, addToIndex, args...).Err()
}

var removeFromIndex = redis.NewScript(`
redis.call('ZREM', KEYS[2], unpack(ARGV))
return redis.call('ZREM', KEYS[1], unpack(ARGV))`)

func (x index) Remove(ctx context.Context, names []string) (removed int, err error) {
	if len(names) == 0 {
		return 0, nil
	}
	var args []any
	for _, name := range names {
		args = append(args, name)
	}
	return x.run(ctx, removeFromIndex, args...).Int()
}

// A name lacks its end only if Redis has evicted one set and not the other.
// The end is formatted because Dragonfly gives a score as a number, where Redis gives text.
var listIndex = redis.NewScript(`
local page = {}
for _, name in ipairs(redis.call('ZRANGE', KEYS[1], '[' .. ARGV[1], '+', 'BYLEX', 'LIMIT', '0', ARGV[2])) do
	page[#page + 1] = name
	page[#page + 1] = string.format('%.0f', tonumber(redis.call('ZSCORE', KEYS[2], name) or '0'))
end
return page`)

func (x index) List(ctx context.Context, after string, limit int) ([]store.IndexEntry, error) {
	first := after + "\x00" // the least name that comes after it
	reply, err := x.run(ctx, listIndex, first, limit).StringSlice()
	if err != nil {
		return nil, err
	}
	var page []store.IndexEntry
	for i := 0; i < len(reply); i += 2 {
		end, err := strconv.ParseFloat(reply[i+1], 64)
		if err != nil {
			return nil, fmt.Errorf("redisstore: index: %w", err)
		}
		page = append(page, store.IndexEntry{Name: reply[i], End: time.UnixMilli(int64(end))})
	}
	return page, nil
}

// trimIndex removes one batch, so that decisions get their turn in between. It
// returns how many entries are left, and how many of those have yet to go.
var trimIndex = redis.NewScript(`
local time = redis.call('TIME')
local now = string.format('%.0f', tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000))
local size = redis.call('ZCARD', KEYS[2])
local excess = math.max(redis.call('ZCOUNT', KEYS[2], '-inf', now), size - tonumber(ARGV[1]))
local batch = math.min(excess, tonumber(ARGV[2]))
if batch > 0 then
	local names = redis.call('ZRANGE', KEYS[2], '0', string.format('%d', batch - 1))
	redis.call('ZREM', KEYS[1], unpack(names))
	redis.call('ZREM', KEYS[2], unpack(names))
end
return {size - batch, excess - batch}`)

func (x index) Trim(ctx context.Context, keep int) (left int, err error) {
	for {
		reply, err := x.run(ctx, trimIndex, keep, store.MaxIndexBatch).Int64Slice()
		if err != nil {
			return 0, err
		}
		if left, excess := reply[0], reply[1]; excess == 0 {
			return int(left), nil
		}
	}
}

// run returns when ctx ends, which go-redis by default does not. The call then
// goes on until the client's own timeout.
func (x index) run(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	done := make(chan *redis.Cmd, 1)
	go func() { done <- script.Run(ctx, x.client, x.keys, args...) }()
	var cmd *redis.Cmd
	select {
	case cmd = <-done:
	case <-ctx.Done():
		cmd = redis.NewCmdResult(nil, ctx.Err())
	}
	if err := cmd.Err(); err != nil {
		if deniedInScript(err) {
			err = fmt.Errorf("%w (for the index, add to the ACL: %s)", err, indexCommands)
		}
		cmd.SetErr(fmt.Errorf("redisstore: index: %w", err))
	}
	return cmd
}

const indexCommands = "+zadd +zrem +zscore +zcard +zcount +zrange +pexpireat"

// deniedInScript knows the words of Redis up to 7.0, which names no command, and those of later versions.
func deniedInScript(err error) bool {
	return strings.Contains(err.Error(), "user executing the script") || strings.Contains(err.Error(), "ACL failure in script")
}
