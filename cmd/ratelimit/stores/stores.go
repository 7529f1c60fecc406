// Package stores opens the store that a URL names, for the command and the demo.
//
// It is outside internal only because the demo is another module. Its API may change in any release.
package stores

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// startTimeout is for how long an Opener waits for a store's answer before it returns without one.
const startTimeout = 3 * time.Second

// A Store is open, though its server may be down. The outage mode covers that.
type Store struct {
	store.Store
	Index  store.Index  // nil for Memcached, which has none
	Ledger store.Ledger // likewise
}

// IsMemory reports whether a URL names the store that is in this process.
func IsMemory(text string) bool {
	return text == "" || strings.EqualFold(strings.TrimSuffix(text, "://"), "memory")
}

// IsSQL reports whether a URL names a database.
func IsSQL(text string) bool { return sqlScheme.MatchString(text) }

var sqlScheme = regexp.MustCompile(`(?i)^(postgres|postgresql|mysql|mariadb)://`)

// An Opener connects to a store. It fails only for a mistake that waiting will not mend, such as a wrong password.
type Opener func(context.Context) (Store, error)

// Parse reads a store's URL. A password that is not empty takes the place of the URL's, in a store that has one.
// Parse reads any certificates that the URL names, and connects to nothing. Its errors quote no password.
func Parse(text, password string) (Opener, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	var parse func(u *url.URL, password string) (Opener, error)
	switch {
	case IsMemory(text):
		return opened(func() Store {
			return Store{Store: memstore.New(), Index: memstore.NewIndex(), Ledger: memstore.NewLedger()}
		}), nil
	case scheme == "memcached":
		return parseMemcached(rest)
	case redisScheme.MatchString(scheme):
		parse = parseRedis
	case scheme == "postgres" || scheme == "postgresql":
		parse = parsePostgres
	case scheme == "mysql" || scheme == "mariadb":
		parse = parseMySQL
	}
	if parse == nil || rest == "" {
		return nil, errors.New("want memory, or a URL that starts with redis://, rediss://, valkey://, redis+cluster://, redis+sentinel://, " +
			"memcached://, postgres://, mysql:// or mariadb://")
	}

	u, err := url.Parse(text)
	if err != nil || passwordSpilled(u) {
		return nil, errPasswordSigns
	}
	// A driver's error quotes what it cannot read, and here that may be the rest of a password.
	mayQuotePassword := strings.Contains(u.Path+u.RawQuery, "@") || u.Query().Has("password")
	open, err := parse(u, password)
	if err != nil && mayQuotePassword {
		return nil, errPasswordSigns
	}
	return open, err
}

var errPasswordSigns = errors.New(`the URL is not valid; if its password has signs such as @ / # ? & or %, ` +
	`percent-encode them, or give the password as "store_password" in the command's file`)

// passwordSpilled reports whether a sign in the password has evidently ended that part of the URL.
// The @ that should have ended it then comes later, with the real host after it.
func passwordSpilled(u *url.URL) bool {
	if strings.Contains(u.Fragment, "@") || u.Fragment != "" && u.Query().Has("password") {
		return true
	}
	// The name of a database may have an @, but then the login has ended, and no port or path follows.
	_, afterAt, found := strings.Cut(cmp.Or(u.RawPath, u.EscapedPath()), "@")
	if found && (u.User == nil || strings.ContainsAny(afterAt, ":/")) {
		return true
	}
	// So may the value of a parameter, as in user=alice@example.com.
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		_, afterAt, _ := strings.Cut(value, "@")
		hasTheRealPath := u.Path == "" && name != "password" && strings.Contains(afterAt, "/")
		if strings.Contains(name, "@") || hasTheRealPath {
			return true
		}
	}
	return false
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
		port := cmp.Or(m[2], "11211")
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("port %s is above 65535", port)
		}
		servers = append(servers, m[1]+":"+port)
	}
	return opened(func() Store { return Store{Store: memcachestore.New(servers)} }), nil
}
