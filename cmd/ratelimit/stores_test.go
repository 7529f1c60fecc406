package main

import (
	"crypto/rand"
	"crypto/tls"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// oddPassword has the signs that mean something in a URL.
const oddPassword = "12/hun@ter#2?a&b%"

// A storeLogin is a value for "store", and one for "store_password" or none.
type storeLogin struct{ url, password string }

// config returns a configuration in which each value of X-Caller has 3 requests, whatever other tests have used.
func (l storeLogin) config(t *testing.T) string {
	var password string
	if l.password != "" {
		t.Setenv("STORE_PASSWORD", l.password)
		password = "store_password: ${STORE_PASSWORD}"
	}
	return configFile(t, "upstream: %s\nstore: %q\n%s\nrules: {r%s: {key: \"header:X-Caller\", limits: 3/h}}",
		app(t, showCaller), l.url, password, strings.ToLower(rand.Text()))
}

// assertShared checks that two instances count together, for enough callers to reach every node.
func (l storeLogin) assertShared(t *testing.T) {
	t.Helper()
	file := l.config(t)
	assertShareQuotas(t, serve(t, "-c", file), serve(t, "-c", file))
}

func assertShareQuotas(t *testing.T, a, b *testserver.Process) {
	t.Helper()
	for range 10 {
		caller := "X-Caller: " + rand.Text()
		require.Equal(t, map[int]int{200: 2}, tally(t, 2, a.Addr, "GET /", caller), a.Log())
		require.Equal(t, map[int]int{200: 1, 429: 1}, tally(t, 2, b.Addr, "GET /", caller), b.Log())
	}
}

// assertExits checks that the command does not start, and says why.
func (l storeLogin) assertExits(t *testing.T, cause string) {
	t.Helper()
	_, stderr, ok := run(t, "serve", "--listen", testserver.FreeAddr(t), "-c", l.config(t))
	assert.False(t, ok)
	assert.Contains(t, stderr, cause)
	assert.NotContains(t, stderr, "hun")
}

// assertWaits checks that the command starts while the database turns it away, and uses that after release.
func (l storeLogin) assertWaits(t *testing.T, cause string, release func()) {
	t.Helper()
	file := l.config(t)
	a := serve(t, "-c", file)
	assert.Contains(t, a.Log(), cause)
	awaitLog(t, a, "store outage started", 1)
	release()
	awaitLog(t, a, "the database is ready", 1)
	for i := 0; !strings.Contains(a.Log(), "store outage ended"); i++ {
		require.Less(t, i, 600, a.Log())
		send(t, a.Addr, "GET /", "X-Caller: "+rand.Text())
		time.Sleep(50 * time.Millisecond)
	}
	assertShareQuotas(t, a, serve(t, "-c", file))
}

func assertEachShared(t *testing.T, logins map[string]storeLogin) {
	for name, l := range logins {
		t.Run(name, l.assertShared)
	}
}

// trustedCA returns a CA that the command takes for one of the system's.
func trustedCA(t *testing.T) *testserver.CA {
	ca := testserver.NewCA(t)
	t.Setenv("SSL_CERT_FILE", ca.File)
	return ca
}

func byName(addr string) string { return "localhost:" + testserver.Port(addr) }

func openDatabase(t *testing.T, driver, dsn string, statements ...string) *sql.DB {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
	return db
}

// occupy opens connections until the database refuses one, and returns a function that closes them.
func occupy(t *testing.T, db *sql.DB) (release func()) {
	db.SetMaxIdleConns(0)
	var held []*sql.Conn
	release = func() {
		for _, conn := range held {
			_ = conn.Close()
		}
	}
	t.Cleanup(release)
	for range 50 {
		conn, err := db.Conn(t.Context())
		if err != nil {
			return release
		}
		held = append(held, conn)
	}
	t.Fatal("the database has no cap on connections")
	return nil
}

func TestSlow_MySQLURLs(t *testing.T) {
	ca, otherCA := testserver.NewCA(t), testserver.NewCA(t)
	cert, key := ca.Issue(t, "localhost")
	addr := testserver.MySQLWith(t, "--ssl-cert="+cert, "--ssl-key="+key, "--max-connections=20").Addr
	admin := openDatabase(t, "mysql", "test:test@tcp("+addr+")/test",
		"CREATE USER secure@'127.0.0.1' IDENTIFIED BY 'hunter2' REQUIRE SSL", "GRANT ALL ON *.* TO secure@'127.0.0.1'",
		"CREATE USER odd@'127.0.0.1' IDENTIFIED BY '"+oddPassword+"'", "GRANT ALL ON test.* TO odd@'127.0.0.1'",
		"CREATE USER capped@'127.0.0.1' IDENTIFIED BY 'hunter2' WITH MAX_USER_CONNECTIONS 6", "GRANT ALL ON test.* TO capped@'127.0.0.1'")
	// The certificate is for the name, and not for the address.
	named, unnamed := "mysql://secure:hunter2@"+byName(addr)+"/test?", "mysql://secure:hunter2@"+addr+"/test?"

	t.Run("the server's cap", func(t *testing.T) { // This comes first, so that the tables are missing.
		release := occupy(t, openDatabase(t, "mysql", "test:test@tcp("+addr+")/test"))
		storeLogin{url: "mysql://test:test@" + addr + "/test"}.assertWaits(t, "Too many connections", release)
	})
	t.Run("the user's cap", func(t *testing.T) {
		release := occupy(t, openDatabase(t, "mysql", "capped:hunter2@tcp("+addr+")/test"))
		storeLogin{url: "mysql://capped:hunter2@" + addr + "/test"}.assertWaits(t, "max_user_connections", release)
	})
	assertEachShared(t, map[string]storeLogin{
		"PREFERRED":       {url: unnamed + "ssl-mode=PREFERRED"},
		"REQUIRED":        {url: unnamed + "ssl-mode=REQUIRED"},
		"VERIFY_CA":       {url: unnamed + "ssl-mode=VERIFY_CA&ssl-ca=" + ca.File},
		"VERIFY_IDENTITY": {url: named + "sslMode=verify_identity&ssl_ca=" + url.QueryEscape(ca.File)},
		"ssl-ca alone":    {url: unnamed + "ssl-ca=" + ca.File},
		"tls with ssl-ca": {url: named + "tls=true&ssl-ca=" + ca.File},
		"mariadb":         {url: "mariadb://test:test@" + addr + "/test?ssl-mode=DISABLED&charset=utf8mb4,utf8"},
		"store_password":  {"mysql://odd@" + addr + "/test", oddPassword},
	})
	t.Run("the system's CA", func(t *testing.T) {
		t.Setenv("SSL_CERT_FILE", ca.File)
		assertEachShared(t, map[string]storeLogin{"tls": {url: named + "tls=true"}, "ssl-mode": {url: named + "ssl-mode=VERIFY_IDENTITY"}})
	})
	t.Run("a wrong certificate", func(t *testing.T) {
		storeLogin{url: unnamed + "ssl-mode=VERIFY_IDENTITY&ssl-ca=" + ca.File}.assertExits(t, "certificate for 127.0.0.1")
		storeLogin{url: unnamed + "tls=true&ssl-ca=" + ca.File}.assertExits(t, "certificate for 127.0.0.1")
		storeLogin{url: named + "ssl-mode=VERIFY_CA"}.assertExits(t, "unknown authority")
		storeLogin{url: named + "ssl-mode=REQUIRED&ssl-ca=" + otherCA.File}.assertExits(t, "unknown authority")
	})
	t.Run("a refusal", func(t *testing.T) {
		storeLogin{url: named + "ssl-mode=DISABLED"}.assertExits(t, "Access denied")
		storeLogin{url: "mysql://odd:hunter2@" + addr + "/test"}.assertExits(t, "Access denied")
	})
	t.Run("autocommit is off", func(t *testing.T) {
		_, err := admin.ExecContext(t.Context(), "SET GLOBAL autocommit = 0")
		require.NoError(t, err)
		storeLogin{url: "mysql://test:test@" + addr + "/test"}.assertShared(t)
	})
}

func TestSlow_PostgresURLs(t *testing.T) {
	ca := trustedCA(t)
	cert, key := ca.Issue(t, "localhost")
	server := testserver.PostgreSQLWith(t, "--ssl=on", "--ssl-cert-file="+cert, "--ssl-key-file="+key, "--max-connections=20")
	open := "postgres://test@" + server.Addr + "/postgres"
	admin := openDatabase(t, "pgx", open, "CREATE USER odd SUPERUSER PASSWORD '"+oddPassword+"'")
	named := "postgres://odd@" + byName(server.Addr) + "/postgres?"

	t.Run("the server's cap", func(t *testing.T) { // This comes first, so that the tables are missing.
		storeLogin{url: open}.assertWaits(t, "too many clients", occupy(t, openDatabase(t, "pgx", open)))
	})
	assertEachShared(t, map[string]storeLogin{
		"require":     {named + "sslmode=require", oddPassword},
		"verify-full": {named + "sslmode=verify-full", oddPassword},
		"sslrootcert": {"postgresql://odd:old@" + server.Addr + "/postgres?sslmode=verify-ca&sslrootcert=" + ca.File, oddPassword},
	})
	t.Run("a wrong certificate", func(t *testing.T) {
		storeLogin{url: open + "?sslmode=verify-full"}.assertExits(t, "certificate for 127.0.0.1")
	})
	t.Run("a refusal", func(t *testing.T) {
		storeLogin{url: named + "password=hunter2"}.assertExits(t, "password authentication failed")
	})
	t.Run("PgBouncer", func(t *testing.T) {
		require.NoError(t, admin.Close())
		// With one connection to the server, the two instances are sure to meet each other's prepared statements.
		pooler := "postgres://test@" + testserver.PgBouncer(t, server, "default_pool_size = 1", "max_client_conn = 10").Addr
		pooled := storeLogin{url: pooler + "/postgres"}
		t.Run("prepared statements", pooled.assertShared)
		t.Run("its cap", func(t *testing.T) {
			pooled.assertWaits(t, "no more connections", occupy(t, openDatabase(t, "pgx", pooled.url)))
		})
		t.Run("a refusal", func(t *testing.T) { storeLogin{url: pooler + "/missing"}.assertExits(t, "SQLSTATE 08P01") })
	})
}

// startRedis starts a server with the lines of configuration. With a CA it speaks only TLS, as the host.
func startRedis(t *testing.T, ca *testserver.CA, host, lines string, args ...string) (addr string) {
	addr = testserver.FreeAddr(t)
	listen := "port " + testserver.Port(addr)
	if ca != nil {
		cert, key := ca.Issue(t, host)
		listen = fmt.Sprintf("port 0\ntls-%s\ntls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %q\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes",
			listen, cert, key, ca.File)
	}
	dir := t.TempDir()
	file := write(t, dir, "redis.conf", fmt.Sprintf("bind 127.0.0.1\ndir %q\n%s\n%s\n", dir, listen, lines))
	testserver.Start(t, addr, append([]string{testserver.RedisProgram(t), file}, args...)...)
	return addr
}

const requireOddPassword = `requirepass "` + oddPassword + `"`

func TestRedisURLs(t *testing.T) {
	plain := startRedis(t, nil, "", requireOddPassword+"\nuser app on >hun@ter2 ~rl:* +evalsha +eval +time +mget +set +del")
	secure := startRedis(t, trustedCA(t), "localhost", requireOddPassword)
	assertEachShared(t, map[string]storeLogin{
		"store_password":      {"redis://" + plain, oddPassword},
		"valkey":              {url: "valkey://:" + url.QueryEscape(oddPassword) + "@" + plain + "/1"},
		"an @ in the URL's":   {url: "redis://app:hun@ter2@" + plain},
		"the user in the URL": {"redis://app@" + plain, "hun@ter2"},
		"rediss":              {"rediss://" + byName(secure), oddPassword},
		"valkeys":             {"valkeys://" + byName(secure), oddPassword},
	})
	t.Run("a wrong certificate", func(t *testing.T) {
		storeLogin{url: "rediss://" + secure}.assertExits(t, "certificate for 127.0.0.1")
	})
	t.Run("a wrong login", func(t *testing.T) {
		storeLogin{"redis://" + plain, "hunter2"}.assertExits(t, "WRONGPASS")
		storeLogin{"redis+cluster://" + plain, "hunter2"}.assertExits(t, "WRONGPASS")
		storeLogin{url: "redis://" + plain}.assertExits(t, "NOAUTH")
		storeLogin{"redis://" + plain + "/99", oddPassword}.assertExits(t, "DB index")
	})
}

func TestSlow_ClusterURLs(t *testing.T) {
	// The nodes call each other by address. The first has a certificate for its name alone, and the second for its address.
	ca := trustedCA(t)
	var addrs []string
	var nodes []*redis.Client
	for i, host := range []string{"localhost", "127.0.0.1"} {
		addr := startRedis(t, ca, host, requireOddPassword+"\ncluster-enabled yes")
		node := redis.NewClient(&redis.Options{Addr: addr, Password: oddPassword, TLSConfig: &tls.Config{InsecureSkipVerify: true}})
		t.Cleanup(func() { _ = node.Close() })
		require.NoError(t, node.ClusterAddSlotsRange(t.Context(), i*8192, i*8192+8191).Err())
		addrs, nodes = append(addrs, addr), append(nodes, node)
	}
	require.NoError(t, nodes[1].ClusterMeet(t.Context(), "127.0.0.1", testserver.Port(addrs[0])).Err())
	for _, node := range nodes {
		require.Eventually(t, func() bool {
			return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		}, time.Minute, 20*time.Millisecond)
	}
	assertEachShared(t, map[string]storeLogin{
		"rediss+cluster": {"rediss+cluster://" + byName(addrs[0]), oddPassword},
		"rediss":         {url: "rediss://:" + url.QueryEscape(oddPassword) + "@" + byName(addrs[0]) + "/0"},
	})
	t.Run("a wrong certificate", func(t *testing.T) {
		storeLogin{url: "rediss+cluster://" + addrs[0]}.assertExits(t, "certificate for 127.0.0.1")
		t.Setenv("SSL_CERT_FILE", testserver.NewCA(t).File)
		storeLogin{url: "rediss+cluster://" + byName(addrs[0])}.assertExits(t, "unknown authority")
	})
}

func TestSlow_SentinelURLs(t *testing.T) {
	const user = "\nuser app on >hunter3 ~* &* +@all"
	monitor := func(name, addr, password string) string {
		line := fmt.Sprintf("\nsentinel monitor %s 127.0.0.1 %s 1", name, testserver.Port(addr))
		if password != "" {
			line += fmt.Sprintf("\nsentinel auth-pass %s %q", name, password)
		}
		return line
	}
	primaries := monitor("locked", startRedis(t, nil, "", "requirepass hunter2"+user), "hunter2") +
		monitor("odd", startRedis(t, nil, "", requireOddPassword), oddPassword) +
		monitor("open", startRedis(t, nil, "", ""), "")
	open := startRedis(t, nil, "", primaries, "--sentinel") + "?master_name="
	locked := startRedis(t, nil, "", "requirepass hunter2"+user+primaries, "--sentinel") + "?master_name="

	ca := trustedCA(t)
	securePrimary := startRedis(t, ca, "127.0.0.1", "requirepass hunter2")
	secure := startRedis(t, ca, "localhost", "requirepass hunter2"+monitor("main", securePrimary, "hunter2"), "--sentinel")

	assertEachShared(t, map[string]storeLogin{
		"one password for both":            {url: "redis+sentinel://:hunter2@" + locked + "locked"},
		"one store_password for both":      {"valkey+sentinel://" + locked + "locked&db=2", "hunter2"},
		"one user for both":                {"redis+sentinel://app@" + locked + "locked", "hunter3"},
		"only the primary has a password":  {url: "redis+sentinel://:hunter2@" + open + "locked"},
		"only the primary has a user":      {url: "redis+sentinel://app:hunter3@" + open + "locked"},
		"only the primary has an odd one":  {"redis+sentinel://" + open + "odd", oddPassword},
		"only the sentinel has a password": {url: "redis+sentinel://:hunter2@" + locked + "open"},
		"only the sentinel has a user":     {url: "redis+sentinel://app:hunter3@" + locked + "open"},
		"each has its own":                 {"redis+sentinel://:hunter2@" + locked + "odd", oddPassword},
		"the primary's is in the query":    {url: "redis+sentinel://:hunter2@" + locked + "locked&username=app&password=hunter3"},
		"each has its own certificate":     {url: "rediss+sentinel://:hunter2@" + byName(secure) + "?master_name=main"},
	})
	t.Run("a wrong password", func(t *testing.T) {
		storeLogin{url: "redis+sentinel://:hunter9@" + open + "locked"}.assertExits(t, "rejects the user or the password")
	})
}

// These only check a configuration, so nothing is dialled.
func TestAPasswordThatSpillsOutOfTheURLIsNamed(t *testing.T) {
	check := func(store string) (stderr string, ok bool) {
		t.Setenv("STORE", store)
		_, stderr, ok = run(t, "check", write(t, t.TempDir(), "ratelimit.yaml", "upstream: http://127.0.0.1:1\nstore: ${STORE}\nrules: {api: 1/h}"))
		return stderr, ok
	}
	var spilled []string
	for _, password := range []string{"hunter/two", "4711/hunter", "4711#hunter", "4711?hunter", "4711?hunter=two", "a@hunter/two", "a@hunter#two", "#hunter", "hunter%two"} {
		for _, format := range []string{"redis://:%s@127.0.0.1:1/0", "redis+cluster://:%s@127.0.0.1/", "postgres://u:%s@127.0.0.1/db", "mysql://u:%s@127.0.0.1/db"} {
			spilled = append(spilled, fmt.Sprintf(format, password))
		}
	}
	for _, store := range append(spilled,
		"redis://:a@hunter/two@127.0.0.1", "redis://:4711?hunter=two@127.0.0.1", "postgres://u:4711/hunter@127.0.0.1",
		"redis+sentinel://127.0.0.1?master_name=main&password=a&hunter", "postgres://127.0.0.1/db?password=a#hunter",
	) {
		stderr, ok := check(store)
		assert.False(t, ok, store)
		assert.Contains(t, stderr, "store_password", store)
		assert.NotRegexp(t, "hunter|two|4711", stderr[strings.Index(stderr, "line")+1:], store)
	}

	for _, store := range []string{
		"redis://127.0.0.1?prefix=shop@eu:", "redis://:a@b@127.0.0.1#primary", "redis+sentinel://127.0.0.1?master_name=main&password=a@b/c",
		"postgres://127.0.0.1/db?user=alice@example.com", "postgres://u:p@127.0.0.1/shop@eu", "postgres://127.0.0.1/shop%40eu",
	} {
		stderr, ok := check(store)
		assert.True(t, ok, "%s: %s", store, stderr)
	}
}

func TestAMistakeInMySQLsTLSIsNamed(t *testing.T) {
	for query, want := range map[string]string{
		"ssl-mode=ON":                "VERIFY_IDENTITY",
		"ssl-mode=REQUIRED&tls=true": "leave out tls",
		"useSSL=true":                "use ssl-mode",
		"ssl-ca=missing.pem":         "ssl-ca: open missing.pem",
	} {
		_, stderr, ok := run(t, "check", storeLogin{url: "mysql://u:p@127.0.0.1:1/db?" + query}.config(t))
		assert.False(t, ok, query)
		assert.Contains(t, stderr, want)
	}
}
