package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// An Index is a [store.Index] in a table of its own, whose name is that of the
// store's table and "_index". Each call takes a connection beyond [MaxConns].
type Index struct {
	sideTable
	upsert string // what follows the rows of an insert
}

// Index returns the index of penalties that goes with the store, for package admin.
// It does no I/O: the table comes from [Index.CreateTable], or from [Index.Schema] in a migration.
func (s *Store) Index() *Index {
	x := &Index{sideTable: s.sideTable("index")}
	byEnd := x.name[strings.IndexByte(x.name, '.')+1:] + "_ends"
	if s.dialect == PostgreSQL {
		x.upsert = "ON CONFLICT (name) DO UPDATE SET ends_at = GREATEST(" + x.table + ".ends_at, excluded.ends_at)"
		x.schema = []string{
			"CREATE TABLE IF NOT EXISTS " + x.table + ` (
    name    bytea  PRIMARY KEY,
    ends_at bigint NOT NULL
)`,
			"CREATE INDEX IF NOT EXISTS " + byEnd + " ON " + x.table + " (ends_at)",
		}
		return x
	}
	x.upsert = "ON DUPLICATE KEY UPDATE ends_at = GREATEST(ends_at, VALUES(ends_at))"
	x.schema = []string{"CREATE TABLE IF NOT EXISTS " + x.table + ` (
    name    VARBINARY(512) PRIMARY KEY,
    ends_at BIGINT         NOT NULL,
    INDEX ` + byEnd + ` (ends_at)
) ENGINE = InnoDB`}
	return x
}

// Schema returns the SQL that creates the table.
func (x *Index) Schema() string { return x.schemaText() }

// CreateTable creates the table unless it is there. Any number of instances
// may call it at once. If the table is there, it needs no right to create one.
func (x *Index) CreateTable(ctx context.Context) error {
	return x.create(ctx, func() error {
		_, err := x.List(ctx, "", 1)
		return err
	})
}

// Add implements [store.Index].
func (x *Index) Add(ctx context.Context, entries []store.IndexEntry) error {
	if len(entries) == 0 {
		return nil
	}
	var args []any
	for _, e := range entries {
		args = append(args, []byte(e.Name), e.End.UnixMilli())
	}
	values := "(?, ?)" + strings.Repeat(", (?, ?)", len(entries)-1)
	_, err := x.exec(ctx, "INSERT INTO "+x.table+" (name, ends_at) VALUES "+values+" "+x.upsert, args...)
	return err
}

// Remove implements [store.Index].
func (x *Index) Remove(ctx context.Context, names []string) (removed int, err error) {
	if len(names) == 0 {
		return 0, nil
	}
	var args []any
	for _, name := range names {
		args = append(args, []byte(name))
	}
	return x.exec(ctx, "DELETE FROM "+x.table+" WHERE name IN (?"+strings.Repeat(", ?", len(names)-1)+")", args...)
}

// List implements [store.Index].
func (x *Index) List(ctx context.Context, after string, limit int) ([]store.IndexEntry, error) {
	query := "SELECT name, ends_at FROM " + x.table + " WHERE name > ? ORDER BY name LIMIT ?"
	found, err := x.store.db.QueryContext(ctx, x.bind(query), []byte(after), limit)
	if err != nil {
		return nil, x.explain(err)
	}
	defer func() { _ = found.Close() }()
	var page []store.IndexEntry
	for found.Next() {
		var name string
		var end int64
		if err := found.Scan(&name, &end); err != nil {
			return nil, x.explain(err)
		}
		page = append(page, store.IndexEntry{Name: name, End: time.UnixMilli(end)})
	}
	return page, x.explain(found.Err())
}

// Trim implements [store.Index].
func (x *Index) Trim(ctx context.Context, keep int) (left int, err error) {
	clock, err := rows{x.store}.Read(ctx, "")
	if err != nil {
		return 0, fmt.Errorf("sqlstore: %w", err)
	}
	if _, err := x.exec(ctx, "DELETE FROM "+x.table+" WHERE ends_at <= ?", clock.Now.UnixMilli()); err != nil {
		return 0, err
	}
	if err := x.store.db.QueryRowContext(ctx, "SELECT count(*) FROM "+x.table).Scan(&left); err != nil || left <= keep {
		return left, x.explain(err)
	}

	// Counting from the entries that stay lets instances trim at once, and not each remove the excess.
	var name []byte
	var end int64
	lastToGo := "SELECT name, ends_at FROM " + x.table + " ORDER BY ends_at DESC, name DESC LIMIT 1 OFFSET ?"
	err = x.store.db.QueryRowContext(ctx, x.bind(lastToGo), keep).Scan(&name, &end)
	if errors.Is(err, sql.ErrNoRows) {
		return keep, nil
	} else if err != nil {
		return 0, x.explain(err)
	}
	_, err = x.exec(ctx, "DELETE FROM "+x.table+" WHERE ends_at < ? OR ends_at = ? AND name <= ?", end, end, name)
	return keep, err
}
