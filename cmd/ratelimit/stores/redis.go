package stores

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/redisstore"
)

// redisScheme has a group for the "s" that stands for TLS, and one for the topology.
var redisScheme = regexp.MustCompile(`^(?:redis|valkey)(s?)(?:\+(cluster|sentinel))?$`)

// parseRedis takes go-redis's options in the query, and "prefix" for the start of every key.
func parseRedis(u *url.URL, password string) (Opener, error) {
	query := u.Query()
	prefix := cmp.Or(query.Get("prefix"), "rl:")
	if strings.ContainsAny(prefix, "{}") {
		return nil, errors.New("the prefix has a brace, which would put every key in one Cluster slot")
	}
	query.Del("prefix")
	// go-redis would dial again until the limiter gave up, and the log would then name a timeout instead of the cause.
	if !query.Has("dialer_retries") {
		query.Set("dialer_retries", "1")
	}
	scheme := redisScheme.FindStringSubmatch(u.Scheme)
	u.Scheme, u.RawQuery = "redis"+scheme[1], query.Encode()

	var connect func(context.Context) redis.UniversalClient
	var err error
	switch scheme[2] {
	case "cluster":
		connect, err = parseCluster(u, password)
	case "sentinel":
		connect, err = parseSentinel(u, password)
	default:
		connect, err = parseOneAddress(u, password, prefix)
	}
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (Store, error) {
		redis.SetLogger(redisLog{})
		client := connect(ctx)
		if err := checkLogin(ctx, client); err != nil {
			_ = client.Close()
			return Store{}, fmt.Errorf("connecting to Redis: %w", err)
		}
		s := redisstore.New(client, redisstore.Prefix(prefix))
		return Store{Store: s, Index: s.Index(), Ledger: s.Ledger()}, nil
	}, nil
}

// rejected is in the errors of a login that will never work. Those from sentinels reach us only as text.
var rejected = regexp.MustCompile(`NOAUTH|WRONGPASS|invalid password|rejects the user|DB index is out of range`)

// checkLogin returns nil for a server that is down or busy, and for a user that may not ping.
func checkLogin(ctx context.Context, client redis.UniversalClient) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := client.Ping(ctx).Err(); err != nil && (rejected.MatchString(err.Error()) || isTLSMistake(err)) {
		return err
	}
	return nil
}

// parseOneAddress reads the URL of one server, which may turn out to be a node of a Cluster.
func parseOneAddress(u *url.URL, password, prefix string) (func(context.Context) redis.UniversalClient, error) {
	options, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	options.Password = cmp.Or(password, options.Password)
	options.ContextTimeoutEnabled = true
	return func(ctx context.Context) redis.UniversalClient {
		connectToCluster, err := parseCluster(u, password) // It fails for an option that only a plain client has.
		if err == nil && redirects(ctx, *options, prefix) {
			slog.Info("the store is a Redis Cluster")
			return connectToCluster(ctx)
		}
		return redis.NewClient(options)
	}, nil
}

// redirects reports whether the server sends its clients elsewhere for some keys, as a node of a Cluster does.
// CLUSTER INFO would need another right, and some proxies answer it though they need no Cluster client.
func redirects(ctx context.Context, options redis.Options, prefix string) bool {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	options.MaxRetries = -1 // A server that is down must not hold up the start.
	client := redis.NewClient(&options)
	defer func() { _ = client.Close() }()
	pipe := client.Pipeline()
	for i := range 32 { // so many keys that they do not all live on one node
		pipe.MGet(ctx, prefix+"check:"+strconv.Itoa(i))
	}
	replies, _ := pipe.Exec(ctx) // Each reply has its own error.
	return slices.ContainsFunc(replies, func(reply redis.Cmder) bool {
		_, moved := redis.IsMovedError(reply.Err())
		return moved
	})
}

func parseCluster(u *url.URL, password string) (func(context.Context) redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(u.String())
	if err != nil {
		return nil, err
	}
	options.Password = cmp.Or(password, options.Password)
	options.Dialer = nodeDialer{tls: options.TLSConfig, timeout: options.DialTimeout}.dial
	return func(context.Context) redis.UniversalClient { return redis.NewClusterClient(options) }, nil
}

// parseSentinel gives the primary and the sentinels the same login, unless each has been given its own.
// Then the one before the host is the sentinels', as it is in go-redis.
func parseSentinel(u *url.URL, password string) (func(context.Context) redis.UniversalClient, error) {
	options, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil, err
	}
	if options.MasterName == "" {
		return nil, errors.New("want the primary's name, as in redis+sentinel://HOST:26379?master_name=main")
	}
	if u.Port() == "" { // go-redis has assumed 6379, and uses whichever address answers as a sentinel.
		options.SentinelAddrs = append(options.SentinelAddrs, net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), "26379"))
	}

	dialer := nodeDialer{tls: options.TLSConfig, timeout: options.DialTimeout}
	twoLogins := options.Username != "" || options.Password != "" || password != "" && options.SentinelPassword != ""
	if twoLogins {
		options.Password = cmp.Or(password, options.Password)
	} else if shared := cmp.Or(password, options.SentinelPassword); shared != "" {
		dialer.user, dialer.password = cmp.Or(options.SentinelUsername, "default"), shared
		options.SentinelUsername, options.SentinelPassword = "", ""
	}
	options.Dialer = dialer.dial
	return func(context.Context) redis.UniversalClient { return redis.NewFailoverClient(options) }, nil
}

// redisLog keeps go-redis's lines out of sight. It has one for each failed dial, and the limiter logs an outage once.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}
