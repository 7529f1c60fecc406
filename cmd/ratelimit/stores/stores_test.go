package stores

import (
	"context"
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func TestParseTakesEachScheme(t *testing.T) {
	for _, text := range []string{
		"REDIS://cache", "valkeys://cache:6380/2", "rediss+cluster://cache?addr=other:6379", "valkey+sentinel://cache?master_name=main",
		"memcached://a,b:11212,[::1]:11211/", "postgresql://u:p@db/shop", "mariadb://u:p@db/shop?loc=Europe/Paris&ssl_mode=required",
	} {
		_, err := Parse(text, "")
		assert.NoError(t, err, text)
	}
}

func TestParseNamesAMistakeAndQuotesNoPassword(t *testing.T) {
	for text, want := range map[string]string{
		"redis":                                   "want memory, or a URL",
		"cache:6379":                              "want memory, or a URL",
		"://cache:6379":                           "want memory, or a URL",
		"memory://cache:6379":                     "want memory, or a URL",
		"memcached://cache:99999":                 "port 99999",
		"redis+ring://:hunter2@cache":             "want memory, or a URL",
		"redis://:hunter2@cache?prefix={a}":       "has a brace",
		"redis://:hunter2@cache?colour=red":       "colour",
		"redis+sentinel://:hunter2@cache":         "master_name",
		"memcached://a,,b":                        "want memcached://",
		"memcached://u:hunter2@cache":             "want memcached://",
		"mysql://u:hunter2@db":                    "want mysql://",
		"mysql://u:hunter2@db/shop?timeout=soon":  "mysql URL is not valid",
		"postgres://u:hunter2@db/shop?sslmode=on": "postgres URL is not valid",
	} {
		_, err := Parse(text, "")
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// remaining opens a store anew, takes one of ten units, and returns the rest.
func remaining(t *testing.T, text string) int {
	open, err := Parse(text, "")
	require.NoError(t, err)
	s, err := open(t.Context())
	require.NoError(t, err)
	rule := ratelimit.New(ratelimit.Config{Store: s.Store}).Rule("api", ratelimit.Everyone(), ratelimit.Allow(ratelimit.PerHour(10)))
	d, err := rule.Take(t.Context(), ratelimit.EveryoneKey(), 1)
	require.NoError(t, err)
	require.False(t, d.Degraded, text)
	return d.Remaining
}

func TestEachMemoryStoreIsItsOwn(t *testing.T) {
	for _, text := range []string{"", "memory", "memory", "Memory://"} {
		assert.Equal(t, 9, remaining(t, text), text)
	}
}

func TestRedisSharesUsageWithinAPrefix(t *testing.T) {
	server := "redis://" + testserver.Redis(t).Addr
	assert.Equal(t, 9, remaining(t, server))
	assert.Equal(t, 8, remaining(t, server+"?prefix=rl:"), "that is the default")
	assert.Equal(t, 9, remaining(t, server+"?prefix=shop:"))
}

func TestANodesCertificateIsForItsOwnHostOrTheURLs(t *testing.T) {
	ca, stranger := testserver.NewCA(t), testserver.NewCA(t)
	roots, err := readRoots(ca.File)
	require.NoError(t, err)
	dialer := nodeDialer{tls: &tls.Config{RootCAs: roots, ServerName: "cache.example"}}
	for _, c := range []struct {
		issuer     *testserver.CA
		host, want string
	}{
		{ca, "127.0.0.1", "^<nil>$"},
		{ca, "cache.example", "^<nil>$"},
		{ca, "other.example", "cannot validate certificate for 127.0.0.1"},
		{stranger, "127.0.0.1", "unknown authority"},
	} {
		certificate, err := tls.LoadX509KeyPair(c.issuer.Issue(t, c.host))
		require.NoError(t, err)
		node, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
		require.NoError(t, err)
		go func() {
			if conn, err := node.Accept(); err == nil {
				_ = conn.(*tls.Conn).Handshake() // The client's error is the one to check.
				_ = conn.Close()
			}
		}()
		conn, err := dialer.dial(t.Context(), "tcp", node.Addr().String())
		assert.Regexp(t, c.want, fmt.Sprint(err), c.host)
		if err == nil {
			_ = conn.Close()
		}
		require.NoError(t, node.Close())
	}
}

func TestOnlyAnErrorThatWillNotPassIsARefusal(t *testing.T) {
	for err, want := range map[error]bool{
		context.DeadlineExceeded:                                                  false,
		&pgconn.PgError{Code: "28P01", Message: "wrong password"}:                 true,
		&pgconn.PgError{Code: "57P03", Message: "starting up"}:                    false,
		&pgconn.PgError{Code: "08P01", Message: "password authentication failed"}: true,
		&pgconn.PgError{Code: "08P01", Message: "no more connections allowed"}:    false,
		&mysql.MySQLError{Number: 1045, Message: "access denied"}:                 true,
		&mysql.MySQLError{Number: 1040, Message: "too many connections"}:          false,
	} {
		assert.Equal(t, want, isRefusal(fmt.Errorf("connecting: %w", err)), err)
	}
}
