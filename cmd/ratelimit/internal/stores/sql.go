package stores

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ratelimit/ratelimit/sqlstore"
)

const (
	sqlConnections = 8
	createTimeout  = 3 * time.Second
)

func parsePostgres(u *url.URL) (Opener, error) {
	options, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, fmt.Errorf("the postgres URL is not valid: %w", cmp.Or(errors.Unwrap(err), errors.New("check its parameters")))
	}
	return sqlOpener(stdlib.GetConnector(*options), sqlstore.PostgreSQL), nil
}

func parseMySQL(u *url.URL) (Opener, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if u.Hostname() == "" || database == "" {
		return nil, errors.New("want mysql://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	options, err := mysql.ParseDSN("/?interpolateParams=true&" + u.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("the mysql URL is not valid: %w", err)
	}
	options.Passwd, _ = u.User.Password()
	options.User, options.Addr, options.DBName = u.User.Username(), net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")), database
	connector, err := mysql.NewConnector(options)
	return sqlOpener(connector, sqlstore.MySQL), err
}

// sqlOpener creates the tables. If the database is down, it goes on trying in the background until ctx ends.
func sqlOpener(connector driver.Connector, dialect sqlstore.Dialect) Opener {
	return func(ctx context.Context) (Store, error) {
		db := sql.OpenDB(connector)
		db.SetMaxIdleConns(sqlConnections)
		s := sqlstore.New(db, dialect)
		err := createTables(ctx, s)
		if isRefusal(err) {
			return Store{}, fmt.Errorf("creating the store's tables: %w", err)
		}
		if err != nil {
			slog.Warn("the database does not answer yet", "error", err)
			go func() {
				for ctx.Err() == nil && createTables(ctx, s) != nil {
					time.Sleep(time.Second)
				}
			}()
		}
		return Store{s, s.Index(), time.Second}, nil
	}
}

func createTables(ctx context.Context, s *sqlstore.Store) error {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	if err := s.CreateTable(ctx); err != nil {
		return err
	}
	return s.Index().CreateTable(ctx)
}

// isRefusal reports whether the database has answered with an error, other than that it is starting.
func isRefusal(err error) bool {
	if postgres, ok := errors.AsType[*pgconn.PgError](err); ok {
		return postgres.Code != "57P03"
	}
	_, ok := errors.AsType[*mysql.MySQLError](err)
	return ok
}
