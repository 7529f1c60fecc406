// Package stores opens the store that a URL names.
package stores

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/store"
)

// A Store is open, though its server may be down. The outage mode covers that.
type Store struct {
	store.Store
	Index   store.Index   // nil for Memcached, which has none
	Timeout time.Duration // that suits it; zero is the limiter's default
}

// An Opener connects to a store. It fails only for a mistake that waiting will not mend, such as a wrong password.
type Opener func(context.Context) (Store, error)

// Parse does no I/O. Its errors leave out the URL, which may have a password.
func Parse(text, password string) (Opener, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); scheme {
	case "", "memory":
		return opened(func() Store { return Store{Store: memstore.New(), Index: memstore.NewIndex()} }), nil
	case "memcached":
		return parseMemcached(rest)
	}
	parse := map[string]func(*url.URL) (Opener, error){
		"redis": parseRedis, "rediss": parseRedis, "redis+cluster": parseRedis, "rediss+cluster": parseRedis, "redis+sentinel": parseRedis, "rediss+sentinel": parseRedis,
		"postgres": parsePostgres, "postgresql": parsePostgres, "mysql": parseMySQL,
	}[scheme]
	if parse == nil || rest == "" {
		return nil, errors.New("want memory, or a URL that starts with redis://, rediss://, redis+cluster://, redis+sentinel://, memcached://, postgres:// or mysql://")
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the %s URL is not valid; in a password, write signs such as / # ? %% as %%2F %%23 %%3F %%25", scheme)
	}
	return parse(u)
}

func opened(open func() Store) Opener {
	return func(context.Context) (Store, error) { return open(), nil }
}

var memcachedServer = regexp.MustCompile(`^([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?$`)

func parseMemcached(list string) (Opener, error) {
	var servers []string
	for server := range strings.SplitSeq(strings.TrimSuffix(list, "/"), ",") {
		m := memcachedServer.FindStringSubmatch(server)
		if m == nil {
			return nil, errors.New("want memcached://HOST:PORT, with commas between servers")
		}
		servers = append(servers, m[1]+":"+cmp.Or(m[2], "11211"))
	}
	return opened(func() Store { return Store{Store: memcachestore.New(servers), Timeout: 250 * time.Millisecond} }), nil
}

// parseRedis takes go-redis's options in the query, and "prefix" for the start of every key.
func parseRedis(u *url.URL) (Opener, error) {
	query := u.Query()
	prefix := cmp.Or(query.Get("prefix"), "rl:")
	if strings.ContainsAny(prefix, "{}") {
		return nil, errors.New("the prefix has a brace, which would put every key in one Cluster slot")
	}
	query.Del("prefix")
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	u.Scheme, u.RawQuery = scheme, query.Encode()
	connect, err := redisClient(topology, u.String())
	return opened(func() Store {
		redis.SetLogger(redisLog{})
		s := redisstore.New(connect(), redisstore.Prefix(prefix))
		return Store{Store: s, Index: s.Index()}
	}), err
}

func redisClient(topology, address string) (connect func() redis.UniversalClient, _ error) {
	switch topology {
	case "cluster":
		options, err := redis.ParseClusterURL(address)
		return func() redis.UniversalClient { return redis.NewClusterClient(options) }, err
	case "sentinel":
		options, err := redis.ParseFailoverURL(address)
		if err == nil && options.MasterName == "" {
			err = errors.New("want the primary's name, as in redis+sentinel://HOST:26379?master_name=main")
		}
		return func() redis.UniversalClient { return redis.NewFailoverClient(options) }, err
	}
	options, err := redis.ParseURL(address)
	return func() redis.UniversalClient {
		options.ContextTimeoutEnabled = true
		return redis.NewClient(options)
	}, err
}

// redisLog keeps go-redis's lines out of sight. It has one for each failed dial, and the limiter logs an outage once.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}
