package faulttest

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
)

// An Archive is a ledger in memory that stands for one in a database beside the store, on a fake clock.
type Archive struct {
	protocol.Ledger

	// Before runs ahead of each call, which fails with any error that it returns.
	Before atomic.Pointer[func() error]
}

// NewArchive returns an empty one.
func NewArchive() *Archive { return &Archive{Ledger: memstore.NewLedger()} }

func (a *Archive) before() error {
	if f := a.Before.Load(); f != nil {
		return (*f)()
	}
	return nil
}

// Put implements [protocol.Ledger].
func (a *Archive) Put(ctx context.Context, rows []protocol.Row) error {
	if err := a.before(); err != nil {
		return err
	}
	return a.Ledger.Put(ctx, rows)
}

// Trim keeps everything, since the rows of the records would otherwise go together.
func (*Archive) Trim(context.Context, time.Time) error { return nil }

// Outlasts implements [protocol.Archive].
func (*Archive) Outlasts(string) bool { return true }

// Get implements [protocol.Archive].
func (a *Archive) Get(ctx context.Context, list string, names []string) (rows []protocol.Row, _ error) {
	for _, name := range names {
		if page, _ := a.List(ctx, list, name, 2); len(page) > 0 && page[0].Name == name { // Memory does not fail.
			rows = append(rows, page[0])
		}
	}
	return rows, a.before()
}
