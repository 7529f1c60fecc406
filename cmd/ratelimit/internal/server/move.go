package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/state"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// This file brings along the usage so far, when a configuration gains a database for its ledger.

// moveStateFile copies any state file of these settings into the ledger, and then renames it.
func (s *server) moveStateFile(ctx context.Context, to store.Ledger) error {
	path, err := statePath(&s.settings)
	if err != nil || s.settings.State == config.None {
		return nil //nolint:nilerr // Without a directory there is no file.
	}
	if _, err := os.Stat(path); err != nil {
		return nil //nolint:nilerr // Nor is there one that this user could have written.
	}
	file, err := state.Open(path, s.lockWait())
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // That only gives up a lock.
	if err := copyLedger(ctx, to, file, s.limiterMonths()); err != nil {
		return fmt.Errorf("copying %s into the ledger: %w", path, err)
	}
	slog.Info("the state file has been copied into the ledger, and is no longer used", "file", path+".copied")
	return os.Rename(path, path+".copied")
}

// copyPeriod is for how long after the first start with a database each start copies again, since other instances may still write the old ledger.
const copyPeriod = 24 * time.Hour

// copyOwnLedger copies a shared store's ledger into the database. If it fails, the next start tries again.
func (s *server) copyOwnLedger(ctx context.Context, to store.Ledger, own stores.Store) {
	const list = "copied"
	marks, err := to.List(ctx, list, "", 2)
	if err == nil && len(marks) > 0 && marks[0].Value < time.Now().Add(-copyPeriod).UTC().Format(time.RFC3339) {
		return
	}
	if err == nil {
		err = copyLedger(ctx, to, own.Ledger, s.limiterMonths())
	}
	if err == nil && len(marks) == 0 {
		now := time.Now().UTC()
		err = to.Put(ctx, []protocol.Row{{List: list, Name: "store", Value: now.Format(time.RFC3339), Expires: now.AddDate(0, s.limiterMonths()+2, 0)}})
	}
	if err != nil && ctx.Err() == nil {
		slog.Warn("any periods in the store's own ledger are not in the database yet; the next start tries again", "error", err)
	}
}

func (s *server) limiterMonths() int { return cmp.Or(s.settings.LedgerMonths, ledgerrow.DefaultMonths) }

// copyLedger is safe to repeat, and while either ledger is being written, since the greater of two values stays.
func copyLedger(ctx context.Context, to, from store.Ledger, months int) error {
	lists, now := []string{ledgerrow.Records}, time.Now().UTC()
	for back := -1; back <= months+1; back++ {
		month := time.Date(now.Year(), now.Month()-time.Month(back), 1, 0, 0, 0, 0, time.UTC)
		lists = append(lists, ledgerrow.List(month.Year(), month.Month(), false), ledgerrow.List(month.Year(), month.Month(), true))
	}
	const batchSize = 4096
	var batch []protocol.Row
	for _, list := range lists {
		for row, err := range ledgerrow.Scan(ctx, from, list, "") {
			if err != nil {
				return err
			}
			if p, err := ledgerrow.ParsePeriod(row); list != ledgerrow.Records && err == nil {
				row.List, row.Expires = list, p.Row(months).Expires // which Redis keeps for a whole list
			}
			if batch = append(batch, row); len(batch) == batchSize {
				if err := to.Put(ctx, batch); err != nil {
					return err
				}
				batch = nil
			}
		}
	}
	if batch == nil {
		return nil
	}
	return to.Put(ctx, batch)
}

// warnOfOtherFiles is for a state file that is about to be made, as after a change of the listen address.
func warnOfOtherFiles(path string) {
	others, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "state_*.db")) // The pattern is right.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && others != nil {
		slog.Warn("starting with no usage; if the listen address has changed, stop the command and give the old state file this name", "file", path, "other", others[0])
	}
}
