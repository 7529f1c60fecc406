package sqlstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// A sideTable is a table that goes with the store's own: the index or the ledger.
type sideTable struct {
	store  *Store
	kind   string
	name   string
	table  string // the name, quoted
	schema []string
}

func (s *Store) sideTable(kind string) sideTable {
	quote, name := "`", s.table+"_"+kind
	if s.dialect == PostgreSQL {
		quote = `"`
	}
	return sideTable{store: s, kind: kind, name: name, table: quote + strings.Replace(name, ".", quote+"."+quote, 1) + quote}
}

func (x *sideTable) schemaText() string { return strings.Join(x.schema, ";\n") + ";\n" }

// create creates the table unless it can be read.
func (x *sideTable) create(ctx context.Context, read func() error) error {
	if read() == nil {
		return nil
	}
	for _, statement := range x.schema {
		if err := x.store.define(ctx, statement); err != nil {
			return x.explain(err)
		}
	}
	return read()
}

func (x *sideTable) exec(ctx context.Context, statement string, args ...any) (affected int, err error) {
	result, err := x.store.db.ExecContext(ctx, x.bind(statement), args...)
	if err != nil {
		return 0, x.explain(err)
	}
	n, err := result.RowsAffected()
	return int(n), x.explain(err)
}

// bind numbers the placeholders, for the dialect that wants that.
func (x *sideTable) bind(query string) string {
	if x.store.dialect != PostgreSQL {
		return query
	}
	parts := strings.Split(query, "?")
	for n := 1; n < len(parts); n++ {
		parts[n] = "$" + strconv.Itoa(n) + parts[n]
	}
	return strings.Join(parts, "")
}

func (x *sideTable) explain(err error) error {
	if err == nil {
		return nil
	}
	if state := sqlState(err); state == "42P01" || state == "42S02" {
		return fmt.Errorf("sqlstore: table %s is missing; call the %s's CreateTable or apply its Schema: %w", x.name, x.kind, err)
	}
	return fmt.Errorf("sqlstore: table %s: %w", x.name, err)
}
