package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// Ledger returns the ledger that goes with the store, for Config.Ledger. It does no I/O. Each month is one key, which
// starts with the store's prefix. A Cluster or a Ring has it twice, so that it can be read while a node is down.
//
// An ACL has to allow, beyond what the store needs:
//
//	+zadd +zremrangebylex +zrange +pexpireat
func (s *Store) Ledger() store.Ledger {
	// The braces choose the slots 2,466 and 15,439, which are on different nodes of any evenly divided Cluster.
	l := ledger{s.client, []string{s.prefix + "{ledger}:"}}
	if _, isOne := s.topology.(oneNode); !isOne {
		l.copies = append(l.copies, s.prefix+"{mirror}:")
	}
	return l
}

// A ledger keeps each list as a sorted set whose scores are all zero. A member is a row's name, a NUL and its value.
// A name may have several for a time, of which the last has the greatest value.
type ledger struct {
	client redis.UniversalClient
	copies []string // how the keys of each start
}

// ledgerBatch bounds the time for which one write keeps decisions waiting.
const ledgerBatch = 200

func (l ledger) Put(ctx context.Context, rows []protocol.Row) error {
	errs := make([]error, len(l.copies))
	parallel.Times(len(l.copies), len(l.copies), func(i int) {
		for batch := range slices.Chunk(rows, ledgerBatch) {
			if errs[i] = l.put(ctx, l.copies[i], batch); errs[i] != nil {
				return
			}
		}
	})
	err := errors.Join(errs...)
	if err != nil && slices.Contains(errs, nil) {
		err = fmt.Errorf("%w: %w", fault.ErrPartly, err)
	}
	return explainLedger(err)
}

func (l ledger) put(ctx context.Context, prefix string, rows []protocol.Row) error {
	pipe := l.client.Pipeline()
	for len(rows) > 0 {
		key, end := prefix+rows[0].List, 1
		for end < len(rows) && rows[end].List == rows[0].List {
			end++
		}
		add := append(make([]any, 0, 2+2*end), "zadd", key)
		for _, row := range rows[:end] {
			add = append(add, 0, row.Name+"\x00"+row.Value)
		}
		pipe.Do(ctx, add...)
		pipe.PExpireAt(ctx, key, rows[0].Expires) // A month's rows all expire together.
		for _, row := range rows[:end] {
			pipe.ZRemRangeByLex(ctx, key, "["+row.Name+"\x00", "("+row.Name+"\x00"+row.Value)
		}
		rows = rows[end:]
	}
	_, err := pipe.Exec(ctx)
	return err
}

// List merges the copies, since one may have been down for a time.
func (l ledger) List(ctx context.Context, list, from string, limit int) ([]protocol.Row, error) {
	pages, errs := make([][]string, len(l.copies)), make([]error, len(l.copies))
	parallel.Times(len(l.copies), len(l.copies), func(i int) {
		pages[i], errs[i] = l.client.ZRangeArgs(ctx, redis.ZRangeArgs{Key: l.copies[i] + list, Start: "[" + from, Stop: "+", ByLex: true, Count: int64(limit)}).Result()
	})
	if !slices.Contains(errs, nil) {
		return nil, explainLedger(errors.Join(errs...))
	}

	var rows []protocol.Row
	var unsure []string // A full page may end before the last value of a name.
	for _, page := range pages {
		for i, member := range page {
			name, value, _ := strings.Cut(member, "\x00")
			rows = append(rows, protocol.Row{List: list, Name: name, Value: value})
			if i == limit-1 {
				unsure = append(unsure, name)
			}
		}
	}
	slices.SortFunc(rows, func(a, b protocol.Row) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Value, a.Value)) })
	rows = slices.CompactFunc(rows, func(a, b protocol.Row) bool { return a.Name == b.Name })
	if len(unsure) > 0 {
		rows = slices.DeleteFunc(rows, func(row protocol.Row) bool { return row.Name >= slices.Min(unsure) })
		if len(rows) == 0 { // Few instances write one row at once, so this soon ends.
			rows, err := l.List(ctx, list, from, 2*limit)
			return rows[:min(len(rows), limit)], err
		}
	}
	return rows[:min(len(rows), limit)], nil
}

// Trim has nothing to do, since the keys expire.
func (ledger) Trim(context.Context, time.Time) error { return nil }

func explainLedger(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "NOPERM"):
		return fmt.Errorf("redisstore: ledger: %w (add to the ACL: +zadd +zremrangebylex +zrange +pexpireat)", err)
	}
	return fmt.Errorf("redisstore: ledger: %w", err)
}
