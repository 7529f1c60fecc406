package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

// A database is a running server, and how to talk to it.
type database struct {
	*testserver.Process
	dialect sqlstore.Dialect

	// connector applies settings, in the form name=value, to each session.
	connector func(addr string, settings ...string) (driver.Connector, error)
	strictest string // the setting for the strictest isolation
	waiting   string // the table of the statements that wait for a lock
	clock     string // the text that reads the clock in the store's query
	clockAt   func(time.Time) string
}

func postgreSQL(t testing.TB) *database {
	return &database{
		Process: testserver.PostgreSQL(t), dialect: sqlstore.PostgreSQL,
		connector: func(addr string, settings ...string) (driver.Connector, error) {
			config, err := pgx.ParseConfig("postgres://test@" + addr + "/postgres?sslmode=disable&timezone=Asia/Kolkata&" + strings.Join(settings, "&"))
			if err != nil {
				return nil, err
			}
			return stdlib.GetConnector(*config), nil
		},
		strictest: "default_transaction_isolation=serializable",
		waiting:   "pg_locks WHERE NOT granted",
		clock:     "clock_timestamp()",
		clockAt:   func(t time.Time) string { return "timestamptz '" + t.Format(time.RFC3339Nano) + "'" },
	}
}

func mySQL(t testing.TB) *database {
	return &database{
		Process: testserver.MySQL(t), dialect: sqlstore.MySQL,
		connector: func(addr string, settings ...string) (driver.Connector, error) {
			config, err := mysql.ParseDSN("test:test@tcp(" + addr + ")/test?time_zone='%2B05:30'&" + strings.Join(settings, "&"))
			if err != nil {
				return nil, err
			}
			config.Logger = &mysql.NopLogger{}
			return mysql.NewConnector(config)
		},
		strictest: "innodb_lock_wait_timeout=1",
		waiting:   "information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'",
		clock:     "UTC_TIMESTAMP(6)",
		clockAt:   func(t time.Time) string { return "'" + t.UTC().Format("2006-01-02 15:04:05.000000") + "'" },
	}
}

// hooks come between database/sql and the driver.
type hooks struct {
	driver.Connector
	rewrite    func(query string) string
	beforeExec func()
}

type hookedConn struct {
	driver.Conn
	hooks
}

type hookedStmt struct {
	driver.Stmt
	hooks
}

func (h hooks) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := h.Connector.Connect(ctx)
	return hookedConn{conn, h}, err
}

func (c hookedConn) Prepare(query string) (driver.Stmt, error) {
	if c.rewrite != nil {
		query = c.rewrite(query)
	}
	stmt, err := c.Conn.Prepare(query)
	return hookedStmt{stmt, c.hooks}, err
}

func (s hookedStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if s.beforeExec != nil {
		s.beforeExec()
	}
	return s.Stmt.(driver.StmtExecContext).ExecContext(ctx, args)
}

func (s hookedStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.Stmt.(driver.StmtQueryContext).QueryContext(ctx, args)
}

func (d *database) connect(t testing.TB, addr string, h *hooks, settings ...string) *sql.DB {
	connector, err := d.connector(addr, settings...)
	require.NoError(t, err)
	if h != nil {
		h.Connector, connector = connector, h
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(8)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (d *database) db(t testing.TB, settings ...string) *sql.DB {
	return d.connect(t, d.Addr, nil, settings...)
}

func (d *database) open(t *testing.T) store.Store { return sqlstore.New(d.db(t), d.dialect) }

// newTable creates a table for one test.
func (d *database) newTable(t testing.TB) string {
	table := fmt.Sprint("t", tables.Add(1))
	require.NoError(t, sqlstore.New(d.db(t), d.dialect, sqlstore.Table(table)).CreateTable(t.Context()))
	return table
}

var tables atomic.Int64

// openAt returns a store whose queries find the given time in place of the database's.
func (d *database) openAt(t *testing.T, table string, now func() time.Time) store.Store {
	db := d.connect(t, d.Addr, &hooks{rewrite: func(query string) string {
		if strings.Contains(query, d.clock) {
			return strings.Replace(query, d.clock, d.clockAt(now()), 1)
		}
		return query
	}})
	return sqlstore.New(db, d.dialect, sqlstore.Table(table))
}

// bytes returns b as a literal.
func (d *database) bytes(b []byte) string {
	if d.dialect == sqlstore.PostgreSQL {
		return fmt.Sprintf(`'\x%x'`, b)
	}
	return fmt.Sprintf("X'%x'", b)
}
