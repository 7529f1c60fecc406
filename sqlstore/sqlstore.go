// Package sqlstore keeps usage in PostgreSQL, MySQL or MariaDB, through
// database/sql and the caller's own driver.
//
// A decision reads one row with the database's clock, and writes it back only
// if nobody else has. No transaction stays open, a refusal writes nothing, and
// a hot key takes one connection. Expired rows are removed as calls go on.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/store"
)

// A Store is a [store.Store] on a SQL table.
type Store struct {
	db       *sql.DB
	dialect  Dialect
	table    string
	maxConns int

	sql     statements
	records *casstore.Store

	nextSweep     atomic.Int64 // on the database's clock
	sweeping      atomic.Bool
	sweepFailures int // in a row; only the sweeper touches it
}

// An Option configures a [Store].
type Option func(*Store)

var legalTable = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,49}$`)

// Table names the table, "ratelimit_records" by default. A schema and a dot may
// come first. Table panics unless the name is up to 50 lower-case letters,
// digits and underscores.
func Table(name string) Option {
	if !legalTable.MatchString(name) {
		panic(fmt.Sprintf("sqlstore: table name %q is not up to 50 lower-case letters, digits and underscores", name))
	}
	return func(s *Store) { s.table = name }
}

// MaxConns caps the connections that decisions use at once. The default is 8,
// or half the pool's MaxOpenConns if that is less. It panics if n is below 1.
func MaxConns(n int) Option {
	if n < 1 {
		panic(fmt.Sprintf("sqlstore: MaxConns is %d, and must be at least 1", n))
	}
	return func(s *Store) { s.maxConns = n }
}

// New returns a store on db, which must reach the primary. It does no I/O: the
// table comes from [Store.CreateTable], or from [Store.Schema] in a migration.
func New(db *sql.DB, dialect Dialect, options ...Option) *Store {
	if db == nil {
		panic("sqlstore: the database is nil")
	}
	s := &Store{db: db, dialect: dialect, table: "ratelimit_records", maxConns: 8}
	if open := db.Stats().MaxOpenConnections; open > 0 {
		s.maxConns = min(s.maxConns, max(open/2, 1))
	}
	for _, option := range options {
		option(s)
	}
	s.sql = dialect.statements(s.table)
	// The timeout is long, because a write waits for the database's disk.
	s.records = casstore.New(rows{s}, casstore.Config{Node: s.table, MaxCalls: s.maxConns, Timeout: time.Second})
	return s
}

// Schema returns the SQL that creates the table and its index.
func (s *Store) Schema() string { return strings.Join(s.sql.schema, ";\n") + ";\n" }

// CreateTable creates the table unless it is there. Any number of instances
// may call it at once. If the table is there, it needs no right to create one.
func (s *Store) CreateTable(ctx context.Context) error {
	if _, err := (rows{s}).Read(ctx, ""); err == nil {
		return nil
	} else if errors.Is(err, fault.ErrMisconfigured) {
		return fmt.Errorf("sqlstore: %w", err)
	}
	for _, statement := range s.sql.schema {
		if err := s.define(ctx, statement); err != nil {
			return fmt.Errorf("sqlstore: creating table %s: %w", s.table, err)
		}
	}
	if _, err := (rows{s}).Read(ctx, ""); err != nil {
		return fmt.Errorf("sqlstore: table %s is not the one in Schema: %w", s.table, err)
	}
	return nil
}

// define runs a statement of a schema. PostgreSQL fails the loser of a race to create, once the winner has committed.
func (s *Store) define(ctx context.Context, statement string) error {
	_, err := s.db.ExecContext(ctx, statement)
	if code := sqlState(err); code == "23505" || code == "42P07" || code == "42710" {
		_, err = s.db.ExecContext(ctx, statement)
	}
	return err
}

// Do implements [store.Store].
func (s *Store) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.records.Do(ctx, req)
	if err != nil {
		return res, fmt.Errorf("sqlstore: %w", err)
	}
	if !res.Now.IsZero() {
		s.sweepIfDue(res.Now)
	}
	return res, nil
}

// Node implements [store.Store].
func (s *Store) Node(store.Key) string { return s.table }
