package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/state"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
	"github.com/ratelimit/ratelimit/store"
)

// restoreTimeout is for how long the start waits for a database. The rest is restored while requests are served.
const restoreTimeout = 10 * time.Second

// hasStateFile reports whether the settings keep their usage in one.
func hasStateFile(s *config.Server) bool {
	anyPort := strings.HasSuffix(s.Listen, ":0") && s.State == "" // which is another address at each start
	return stores.IsMemory(s.Store) && !stores.IsSQL(s.Ledger) && s.State != config.None && !anyPort
}

func statePath(s *config.Server) (path string, err error) {
	dir := s.State
	if dir == "" {
		if dir, err = state.DefaultDir(); err != nil {
			return "", fmt.Errorf("there is no directory for the state file: %w", err)
		}
	}
	return state.Path(dir, s.Listen), nil
}

func openStore(ctx context.Context, address, password string) (stores.Store, error) {
	open, err := stores.Parse(address, password)
	if err != nil {
		return stores.Store{}, err
	}
	return open(ctx)
}

// sharedLedger returns the ledger of settings that have no state file, or nil.
func sharedLedger(ctx context.Context, s *config.Server, own stores.Store) (store.Ledger, error) {
	switch s.Ledger {
	case "":
		return own.Ledger, nil
	case config.None:
		return nil, nil
	}
	database, err := openStore(ctx, s.Ledger, "")
	if err != nil {
		return nil, fmt.Errorf("ledger: %w", err)
	}
	return database.Ledger, nil
}

// ReadLedger returns the ledger that a server with these settings writes, whether or not one is running.
func ReadLedger(ctx context.Context, s *config.Server) (store.Ledger, error) {
	if hasStateFile(s) {
		path, err := statePath(s)
		if _, missing := os.Stat(path); err == nil && missing != nil {
			err = fmt.Errorf("%w; if serve has run, give usage the same --listen and --state, and run it as the same user", missing)
		}
		return state.Read(path), err
	}
	own, err := stores.Store{}, error(nil)
	if s.Ledger == "" && !stores.IsMemory(s.Store) {
		if own, err = openStore(ctx, s.Store, s.StorePassword); err != nil {
			return nil, err
		}
	}
	ledger, err := sharedLedger(ctx, s, own)
	if ledger == nil && err == nil {
		err = errors.New(`these settings keep no ledger that another process can read; give "ledger" the URL of a database, or "state" a directory`)
	}
	return ledger, err
}

// openLedger returns the ledger to write, or nil. It sets s.file if that is what it is.
func (s *server) openLedger(ctx context.Context, c *config.Config, own stores.Store) (store.Ledger, error) {
	if !hasStateFile(&s.settings) {
		return s.openSharedLedger(ctx, own)
	}
	path, err := statePath(&s.settings)
	if err == nil {
		warnOfOtherFiles(path)
		s.file, err = state.Open(path, 0)
	}
	// The process that has it may have stopped listening, and be finishing its requests.
	if errors.Is(err, state.ErrInUse) && isFree(s.settings.Listen) {
		slog.Info("waiting for another ratelimit to close the state file", "file", path)
		s.file, err = state.Open(path, s.lockWait())
	}
	switch {
	case err == nil:
		slog.Info("the state file is open", "file", path)
		return s.file, nil
	case errors.Is(err, state.ErrDamaged) || errors.Is(err, state.ErrInUse):
		return nil, err
	case c.HasCalendarQuota() || s.settings.State != "":
		return nil, fmt.Errorf(`%w; give "state" or --state a directory that can be written, or "none" to lose all usage at a restart`, err)
	}
	slog.Warn("bans and boosts will be lost at a restart", "error", err)
	s.stateErr = err
	return own.Ledger, nil
}

func (s *server) openSharedLedger(ctx context.Context, own stores.Store) (store.Ledger, error) {
	ledger, err := sharedLedger(ctx, &s.settings, own)
	switch {
	case err != nil || !stores.IsSQL(s.settings.Ledger):
	case stores.IsMemory(s.settings.Store):
		err = s.moveStateFile(ctx, ledger)
	case own.Ledger != nil:
		go s.copyOwnLedger(ctx, ledger, own)
	}
	return ledger, err
}

// lockWait is how long another process may take to finish its requests and close the state file.
func (s *server) lockWait() time.Duration {
	return s.settings.ShutdownTimeout + flushTimeout + time.Second
}

func isFree(address string) bool {
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}

// checkLedger returns an error if c's quotas would be lost at a restart, and warns if they will not be in a ledger.
func (s *server) checkLedger(c *config.Config) error {
	switch {
	case !c.HasCalendarQuota():
	case s.stateErr != nil:
		return fmt.Errorf("a calendar quota needs the state file: %w", s.stateErr)
	case s.limiter.Ledger() == nil && s.settings.Ledger == "":
		slog.Warn(`this store has no ledger, so a period's usage is forgotten when it ends; to keep it, give "ledger" the URL of a database`)
	}
	return nil
}

// restore puts back what the store has lost since the last run, before any request is decided.
func (s *server) restore(ctx context.Context) error {
	if s.file != nil {
		return s.limiter.Restore(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	if err := s.limiter.Restore(ctx); err != nil {
		slog.Warn("serving before the store has been checked against the ledger", "error", err)
	}
	return nil
}
