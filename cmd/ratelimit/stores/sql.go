package stores

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ratelimit/ratelimit/sqlstore"
)

const (
	sqlConnections = 8
	createEvery    = time.Second // while the database is not ready
)

func parsePostgres(u *url.URL, password string) (Opener, error) {
	options, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, fmt.Errorf("the postgres URL is not valid: %w", cmp.Or(errors.Unwrap(err), errors.New("check its parameters")))
	}
	options.Password = cmp.Or(password, options.Password)
	// pgx would keep prepared statements, which a pooler such as PgBouncer mixes up between its clients.
	if !u.Query().Has("default_query_exec_mode") {
		options.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	return sqlOpener(stdlib.GetConnector(*options), sqlstore.PostgreSQL), nil
}

// sqlOpener creates the tables. If the database is not ready, it goes on trying in the background until ctx ends.
func sqlOpener(connector driver.Connector, dialect sqlstore.Dialect) Opener {
	return func(ctx context.Context) (Store, error) {
		db := sql.OpenDB(connector)
		db.SetMaxIdleConns(sqlConnections)
		s := sqlstore.New(db, dialect)
		err := createTables(ctx, db, s)
		if isTLSMistake(err) {
			return Store{}, fmt.Errorf("connecting to the database: %w", err)
		}
		if isRefusal(err) {
			return Store{}, fmt.Errorf("creating the store's tables: %w", err)
		}
		if err != nil {
			slog.Warn("the database does not answer yet", "error", err)
			go awaitTables(ctx, db, s)
		}
		return Store{s, s.Index(), s.Ledger()}, nil
	}
}

// awaitTables tries to create the tables until it has, or ctx ends. It logs the first refusal.
func awaitTables(ctx context.Context, db *sql.DB, s *sqlstore.Store) {
	logged := false
	for ctx.Err() == nil {
		time.Sleep(createEvery)
		err := createTables(ctx, db, s)
		if err == nil {
			slog.Info("the database is ready")
			return
		}
		if isRefusal(err) && !logged {
			slog.Error("the database refuses to create the store's tables", "error", err)
			logged = true
		}
	}
}

func createTables(ctx context.Context, db *sql.DB, s *sqlstore.Store) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// Without a connection the store would take its table for missing, and might lack the right to create one.
	if err := db.PingContext(ctx); err != nil {
		return err
	}
	if err := s.CreateTable(ctx); err != nil {
		return err
	}
	if err := s.Index().CreateTable(ctx); err != nil {
		return err
	}
	// A user that may not make tables still serves, as it may never need this one. The first write to it logs the cause.
	if err := s.Ledger().CreateTable(ctx); !isRefusal(err) {
		return err
	}
	return nil
}

// isRefusal reports whether the database has answered with an error that will not pass by itself.
func isRefusal(err error) bool {
	if postgres, ok := errors.AsType[*pgconn.PgError](err); ok {
		if postgres.Code == "08P01" { // PgBouncer has this one code for nearly everything, even a wrong password.
			return !transientInPgBouncer.MatchString(postgres.Message)
		}
		return !transientInPostgres.MatchString(postgres.Code)
	}
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && !slices.Contains(transientInMySQL, refusal.Number)
}

var (
	// These are the classes for a lost connection, a rollback, a lack of resources and
	// an operator's action such as a restart, and the code for a lock that is held.
	transientInPostgres = regexp.MustCompile(`^(08|40|53|57|55P03)`)

	transientInPgBouncer = regexp.MustCompile(`no more connections|timeout|cannot connect|try again|crashed|shutting down`)

	transientInMySQL = []uint16{
		1040, 1203, 1226, // too many connections or queries, in all or for the user
		1021, 1037, 1038, 1041, 1135, // out of disk, memory or threads
		1047, 1053, 3032, // a node that has yet to join its cluster, is shutting down or is offline
		1158, 1159, 1160, 1161, // a fault in the network
		1205, 1213, // a lock that is held, or a deadlock
		1317, 1927, 1969, 3024, // a statement that was killed or ran out of time
	}
)
