package memstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

const maxLedgerRows = 1_000_000

// NewLedger returns a ledger in this process, which ends with it. It holds a million rows, of about 300 bytes each, and then takes no new ones.
func NewLedger() store.Ledger { return &ledger{lists: map[string]*list{}} }

type ledger struct {
	mu    sync.Mutex
	lists map[string]*list
	size  int
}

type list struct {
	rows    map[string]protocol.Row
	expires time.Time // A month's rows all expire together.
	sorted  []string  // the names, or nil since one was added
}

func (l *ledger) Put(_ context.Context, rows []protocol.Row) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, row := range rows {
		in := l.lists[row.List]
		if in == nil {
			in = &list{rows: map[string]protocol.Row{}, expires: row.Expires}
			l.lists[row.List] = in
		}
		old, found := in.rows[row.Name]
		switch {
		case !found && l.size == maxLedgerRows:
			err = fmt.Errorf("memstore: the ledger is full, at %d rows", maxLedgerRows)
		case !found:
			in.rows[row.Name], in.sorted = row, nil
			l.size++
		case row.Value > old.Value:
			in.rows[row.Name] = row
		}
	}
	return err
}

func (l *ledger) List(_ context.Context, name, from string, limit int) (page []protocol.Row, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.lists[name]
	if in == nil {
		return nil, nil
	}
	if in.sorted == nil {
		in.sorted = slices.Sorted(maps.Keys(in.rows))
	}
	first, _ := slices.BinarySearch(in.sorted, from)
	for _, name := range in.sorted[first:min(first+limit, len(in.sorted))] {
		page = append(page, in.rows[name])
	}
	return page, nil
}

func (l *ledger) Trim(_ context.Context, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, in := range l.lists {
		if !in.expires.After(now) {
			l.size -= len(in.rows)
			delete(l.lists, name)
		}
	}
	return nil
}
