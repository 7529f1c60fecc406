package sqlstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Ledger is a store.Ledger in a table of its own, whose name is that of the store's table and "_ledger".
// It takes one connection beyond [MaxConns] to write, and one for each reader.
type Ledger struct {
	sideTable
	upsert string // what follows the rows of an insert
	trim   string
}

const (
	ledgerBatch = 500
	trimBatch   = "20000"
)

// Ledger returns a ledger for Config.Ledger, whether or not the limiter also uses this store. If it uses another, the ledger
// restores what that loses. It does no I/O: the table comes from [Ledger.CreateTable], or from [Ledger.Schema] in a migration.
func (s *Store) Ledger() *Ledger {
	l := &Ledger{sideTable: s.sideTable("ledger")}
	byExpiry := l.name[strings.IndexByte(l.name, '.')+1:] + "_ends"
	if s.dialect == PostgreSQL {
		l.upsert = "ON CONFLICT (list, name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at WHERE " + l.table + ".value < excluded.value"
		l.trim = "DELETE FROM " + l.table + " WHERE ctid = ANY (ARRAY (SELECT ctid FROM " + l.table + " WHERE expires_at <= ? LIMIT " + trimBatch + "))"
		l.schema = []string{
			"CREATE TABLE IF NOT EXISTS " + l.table + ` (
    list       bytea  NOT NULL,
    name       bytea  NOT NULL,
    value      bytea  NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (list, name)
)`,
			"CREATE INDEX IF NOT EXISTS " + byExpiry + " ON " + l.table + " (expires_at)",
		}
		return l
	}
	l.upsert = "ON DUPLICATE KEY UPDATE expires_at = IF(value < VALUES(value), VALUES(expires_at), expires_at), value = GREATEST(value, VALUES(value))"
	l.trim = "DELETE FROM " + l.table + " WHERE expires_at <= ? LIMIT " + trimBatch
	l.schema = []string{"CREATE TABLE IF NOT EXISTS " + l.table + ` (
    list       VARBINARY(32)  NOT NULL,
    name       VARBINARY(700) NOT NULL,
    value      MEDIUMBLOB     NOT NULL,
    expires_at BIGINT         NOT NULL,
    PRIMARY KEY (list, name),
    INDEX ` + byExpiry + ` (expires_at)
) ENGINE = InnoDB`}
	return l
}

// Schema returns the SQL that creates the table.
func (l *Ledger) Schema() string { return l.schemaText() }

// CreateTable creates the table unless it is there. Any number of instances
// may call it at once. If the table is there, it needs no right to create one.
func (l *Ledger) CreateTable(ctx context.Context) error {
	return l.create(ctx, func() error {
		_, err := l.List(ctx, "", "", 2)
		return err
	})
}

// Put implements store.Ledger.
func (l *Ledger) Put(ctx context.Context, rows []protocol.Row) error {
	for batch := range slices.Chunk(rows, ledgerBatch) {
		args := make([]any, 0, 4*len(batch))
		for _, row := range batch {
			args = append(args, []byte(row.List), []byte(row.Name), []byte(row.Value), row.Expires.UnixMilli())
		}
		values := "(?, ?, ?, ?)" + strings.Repeat(", (?, ?, ?, ?)", len(batch)-1)
		if _, err := l.exec(ctx, "INSERT INTO "+l.table+" (list, name, value, expires_at) VALUES "+values+" "+l.upsert, args...); err != nil {
			return err
		}
	}
	return nil
}

// List implements store.Ledger.
func (l *Ledger) List(ctx context.Context, list, from string, limit int) ([]protocol.Row, error) {
	if l.store.dialect != PostgreSQL {
		return l.read(ctx, nil, list, "list = ? AND name >= ? ORDER BY name LIMIT ?", []byte(from), limit)
	}
	// Until it has statistics on a list, PostgreSQL takes "list = ?" for a few rows, and sorts the whole list for each page.
	return l.read(ctx, nil, list, "(list, name) >= (?, ?) ORDER BY list, name LIMIT ?", []byte(from), limit)
}

// Get is for the limiter, which restores records from a ledger that is apart from its store.
func (l *Ledger) Get(ctx context.Context, list string, names []string) (rows []protocol.Row, err error) {
	for batch := range slices.Chunk(names, ledgerBatch) {
		args := make([]any, len(batch))
		for i, name := range batch {
			args[i] = []byte(name)
		}
		if rows, err = l.read(ctx, rows, list, "list = ? AND name IN (?"+strings.Repeat(", ?", len(batch)-1)+")", args...); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// Outlasts is for the limiter too, and reports whether the named node is another than the ledger's own store.
func (l *Ledger) Outlasts(node string) bool { return node != l.store.table }

// read appends the rows of a list that meet a condition, whose first parameter is the list.
func (l *Ledger) read(ctx context.Context, rows []protocol.Row, list, condition string, args ...any) ([]protocol.Row, error) {
	query := "SELECT list, name, value FROM " + l.table + " WHERE " + condition
	found, err := l.store.db.QueryContext(ctx, l.bind(query), append([]any{[]byte(list)}, args...)...)
	if err != nil {
		return nil, l.explain(err)
	}
	defer func() { _ = found.Close() }()
	for found.Next() {
		var row protocol.Row
		if err := found.Scan(&row.List, &row.Name, &row.Value); err != nil {
			return nil, l.explain(err)
		}
		if row.List == list {
			rows = append(rows, row)
		}
	}
	return rows, l.explain(found.Err())
}

// Trim implements store.Ledger.
func (l *Ledger) Trim(ctx context.Context, now time.Time) error {
	_, err := l.exec(ctx, l.trim, now.UnixMilli())
	return err
}
