package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

// openStore sets the store that text names, and a timeout that suits it. A
// store that is down is no error: the outage mode covers it.
func openStore(ctx context.Context, text string, config *ratelimit.Config) error {
	scheme, rest, _ := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	switch scheme {
	case "memory":
		return nil
	case "memcached":
		return openMemcached(rest, config)
	case "redis", "rediss", "postgres", "postgresql", "mysql":
	default:
		return errors.New("want memory, or a URL that starts with redis://, memcached://, postgres:// or mysql://")
	}

	u, err := url.Parse(text)
	if err != nil {
		return fmt.Errorf("bad %s URL: %w", scheme, errors.Unwrap(err)) // the wrapper would quote the password
	}
	switch scheme {
	case "mysql":
		return openMySQL(ctx, u, config)
	case "postgres", "postgresql":
		options, err := pgx.ParseConfig(u.String())
		if err != nil {
			return err
		}
		return openSQL(ctx, stdlib.OpenDB(*options), sqlstore.PostgreSQL, config)
	}
	options, err := redis.ParseURL(text)
	if err != nil {
		return err
	}
	client := redis.NewClient(options)
	config.Store = redisstore.New(client)
	go func() {
		if err := client.Ping(ctx).Err(); err != nil {
			slog.Warn("Redis is not usable yet; limiting in memory until it is", "error", err)
		}
	}()
	return nil
}

// indexOf returns the index of penalties that goes with a store, or nil for Memcached, which has none.
func indexOf(s store.Store) store.Index {
	switch s := s.(type) {
	case nil:
		return memstore.NewIndex()
	case *redisstore.Store:
		return s.Index()
	case *sqlstore.Store:
		return s.Index()
	}
	return nil
}

var memcachedServer = regexp.MustCompile(`^([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?$`)

func openMemcached(list string, config *ratelimit.Config) error {
	var servers []string
	for server := range strings.SplitSeq(strings.TrimSuffix(list, "/"), ",") {
		m := memcachedServer.FindStringSubmatch(server)
		if m == nil {
			return errors.New("bad memcached URL: want memcached://HOST:PORT, with commas between servers")
		}
		servers = append(servers, m[1]+":"+cmp.Or(m[2], "11211"))
	}
	config.Store, config.Timeout = memcachestore.New(servers), time.Second
	return nil
}

func openMySQL(ctx context.Context, u *url.URL, config *ratelimit.Config) error {
	options, err := mysql.ParseDSN("/?" + u.RawQuery)
	if err != nil {
		return fmt.Errorf("bad mysql URL: %w", err)
	}
	options.Addr, options.DBName = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")), strings.TrimPrefix(u.Path, "/")
	if u.Hostname() == "" || options.DBName == "" {
		return errors.New("bad mysql URL: want mysql://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	options.User = u.User.Username()
	options.Passwd, _ = u.User.Password()
	options.InterpolateParams = true // one round trip per statement
	connector, err := mysql.NewConnector(options)
	if err != nil {
		return err
	}
	return openSQL(ctx, sql.OpenDB(connector), sqlstore.MySQL, config)
}

func openSQL(ctx context.Context, db *sql.DB, dialect sqlstore.Dialect, config *ratelimit.Config) error {
	db.SetMaxIdleConns(8)
	s := sqlstore.New(db, dialect)
	config.Store, config.Timeout = s, time.Second
	create := func() error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if err := s.CreateTable(ctx); err != nil {
			return err
		}
		if err := s.Index().CreateTable(ctx); err != nil { // Limiting works without it.
			slog.Warn("the admin page cannot list bans", "error", err)
		}
		return nil
	}
	err := create()
	if err == nil || refusedByServer(err) {
		return err
	}
	slog.Warn("the database is not usable yet; limiting in memory until it is", "error", err)
	go func() {
		for create() != nil && ctx.Err() == nil {
			time.Sleep(500 * time.Millisecond)
		}
	}()
	return nil
}

// refusedByServer reports an error that waiting will not mend, such as a wrong password.
func refusedByServer(err error) bool {
	const startingUp = "57P03"
	var postgres *pgconn.PgError
	var maria *mysql.MySQLError
	return errors.As(err, &postgres) && postgres.Code != startingUp || errors.As(err, &maria)
}
