package ledger

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A ledger that is apart from the store has a row for each record too. It restores a single record when it
// finds that it has more than the store has shown. It restores them all after a loss, and at the
// start if a node lacks its mark. That is a record which says that the node has been filled from the ledger.

const (
	restoreWorkers = 64
	restoreChunk   = 4096
	retryEvery     = 5 * time.Second
	never          = math.MaxInt64
)

var markLease = []protocol.Limit{{Algorithm: protocol.InFlight, Count: 1, Window: protocol.MaxDuration}}

type restorer struct {
	nextTry atomic.Int64 // in Unix nanoseconds, or never
	failing atomic.Bool
	lost    atomic.Bool // the marks are not to be trusted
	turn    chan struct{}
}

// recordRows returns a row for each entry that is newer than the ledger's. It first restores any record that lacks what the ledger has.
func (l *Layer) recordRows(ctx context.Context, entries []*entry) (rows []protocol.Row, _ error) {
	if l.archive() == nil || len(entries) == 0 {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.key.String()
	}
	found, err := l.archive().Get(ctx, ledgerrow.Records, names)
	if err != nil {
		return nil, err
	}
	kept := make(map[string]ledgerrow.Record, len(found))
	for _, row := range found {
		if r, err := ledgerrow.ParseRecord(row); err == nil { // A later release's row has the greater value, and so stays.
			kept[row.Name] = r
		}
	}

	errs, replaced := make([]error, len(entries)), make([]bool, len(entries))
	parallel.Times(len(entries), restoreWorkers, func(i int) {
		if e, r := entries[i], kept[names[i]]; r.Data != nil && r.Order[0] < e.order[0] && algo.Lacks(e.record, r.Data) {
			var res protocol.Result
			res, errs[i] = l.Ask(ctx, protocol.Request{Op: protocol.Restore, Key: e.key, Known: r.Data, Detail: protocol.Summary})
			if errs[i] == nil {
				l.note(&e.key, e.plan, res.Copy)
				replaced[i] = true
			}
		}
	})
	for i, e := range entries {
		if errs[i] == nil && !replaced[i] {
			lasting, _ := algo.Lasting(e.record)
			r := ledgerrow.Record{Key: e.key, Order: e.order, Data: lasting.Data}
			rows = append(rows, r.Row(time.UnixMilli(lasting.Wall+min(lasting.Life, algo.Longest))))
		}
	}
	return rows, cmp.Or(errs...)
}

// restoreOnce starts restoring in the background, at the first call and then until that has worked.
func (l *Layer) restoreOnce() {
	r := &l.restorer
	if next := r.nextTry.Load(); next != never && time.Now().UnixNano() >= next && r.nextTry.CompareAndSwap(next, never) {
		go func() {
			if err := l.Restore(context.Background()); err != nil && !r.failing.Swap(true) {
				l.Logger().Warn("ratelimit: the store cannot be checked against the ledger; that will be tried again", "error", err)
			}
		}()
	}
}

// AfterLoss has all that is in the ledger put back.
func (l *Layer) AfterLoss() {
	l.restorer.lost.Store(true)
	l.restorer.nextTry.Store(0)
	l.restoreOnce()
}

// Restore fills the store from the ledger, unless that has been done since it last lost its data.
func (l *Layer) Restore(ctx context.Context) (err error) {
	r := &l.restorer
	r.nextTry.Store(never)
	if l.archive() == nil {
		return nil
	}
	lost := r.lost.Swap(false)
	defer func() {
		r.failing.CompareAndSwap(true, err != nil)
		if err != nil {
			r.lost.CompareAndSwap(false, lost)
			r.nextTry.Store(time.Now().Add(retryEvery).UnixNano())
		}
	}()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}

	isMarked, err := l.eachMark(ctx, protocol.Peek)
	if err != nil || isMarked && !lost {
		return err
	}
	if err := l.restoreAll(ctx); err != nil {
		return err
	}
	_, err = l.eachMark(ctx, protocol.Renew)
	return err
}

// eachMark reads or writes the mark of each node, and reports whether all are there.
func (l *Layer) eachMark(ctx context.Context, op protocol.Op) (all bool, _ error) {
	// A Cluster's client knows its nodes only after a first call.
	if _, err := l.Ask(ctx, protocol.Request{Op: protocol.Peek, Key: protocol.Key{Rule: "ledger", Role: protocol.Witness}, Cost: 1}); err != nil {
		return false, err
	}
	all = true
	for _, onNode := range l.Nodes() {
		key, _ := protocol.KeyOnNode(protocol.Key{Rule: "ledger", Role: protocol.Witness}, l.NodeOf(onNode), l.NodeOf)
		res, err := l.Ask(ctx, protocol.Request{Op: op, Key: key, Cost: 1, Limits: markLease, Leases: []uint64{1}})
		if err != nil {
			return false, err
		}
		all = all && res.Usage[0].Used > 0
	}
	return all, nil
}

func (l *Layer) restoreAll(ctx context.Context) error {
	var chunk []protocol.Row
	for row, err := range ledgerrow.Scan(ctx, l.Ledger, ledgerrow.Records, "") {
		if err != nil {
			return err
		}
		chunk = append(chunk, row)
		if len(chunk) == restoreChunk {
			if err := l.restoreRows(ctx, chunk); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
	}
	return l.restoreRows(ctx, chunk)
}

func (l *Layer) restoreRows(ctx context.Context, rows []protocol.Row) error {
	var failure atomic.Pointer[error]
	parallel.Each(rows, restoreWorkers, func(row protocol.Row) {
		r, err := ledgerrow.ParseRecord(row)
		if err == nil && failure.Load() == nil {
			_, err = l.Ask(ctx, protocol.Request{Op: protocol.Restore, Key: r.Key, Known: r.Data})
		}
		if err != nil && !fault.Permanent(err) {
			failure.Store(&err)
		}
	})
	return *cmp.Or(failure.Load(), new(error))
}
