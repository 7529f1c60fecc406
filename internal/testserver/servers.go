package testserver

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// RedisProgram returns the path of redis-server.
func RedisProgram(t testing.TB) string {
	t.Helper()
	return Program(t, "REDIS_SERVER", "redis-server")
}

// Redis starts redis-server, without persistence.
func Redis(t testing.TB, args ...string) *Process {
	t.Helper()
	program, addr := RedisProgram(t), FreeAddr(t)
	return Start(t, addr, append([]string{
		program, "--bind", "127.0.0.1", "--port", Port(addr), "--save", "", "--dir", t.TempDir(),
	}, args...)...)
}

// Memcached starts memcached.
func Memcached(t testing.TB, args ...string) *Process {
	t.Helper()
	program, addr := Program(t, "MEMCACHED", "memcached"), FreeAddr(t)
	return startAs(t, unprivileged(t), addr, append([]string{program, "-l", "127.0.0.1", "-p", Port(addr), "-U", "0"}, args...)...)
}

// PostgreSQL starts a new cluster, whose user "test" needs no password for the database "postgres".
func PostgreSQL(t testing.TB) *Process {
	t.Helper()
	return PostgreSQLWith(t)
}

// PostgreSQLWith is [PostgreSQL] with more arguments for the server. Any user but "test" needs a password.
func PostgreSQLWith(t testing.TB, args ...string) *Process {
	t.Helper()
	program, addr := Program(t, "POSTGRES", "postgres", "/usr/lib/postgresql/*/bin/postgres"), FreeAddr(t)
	program, err := filepath.EvalSymlinks(program) // to find the tools beside it
	require.NoError(t, err)
	owner, bin := unprivileged(t), filepath.Dir(program)
	dir := dataDir(t, owner)
	run(t, owner, filepath.Join(bin, "initdb"), "-D", dir, "-U", "test", "-A", "trust", "--no-sync")
	const access = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pg_hba.conf"), []byte(access), 0o600))
	p := startAs(t, owner, addr, append([]string{program, "-D", dir, "-h", "127.0.0.1", "-p", Port(addr), "-k", ""}, args...)...)
	t.Cleanup(func() { p.stop(syscall.SIGQUIT) }) // which, unlike SIGKILL, frees shared memory
	require.Eventually(t, func() bool {
		return exec.Command(filepath.Join(bin, "pg_isready"), "-h", "127.0.0.1", "-p", Port(addr), "-U", "test", "-d", "postgres").Run() == nil
	}, time.Minute, 20*time.Millisecond)
	return p
}

// PgBouncer starts a pooler in transaction mode in front of a server from [PostgreSQL].
// Each setting is a line of its configuration.
func PgBouncer(t testing.TB, postgres *Process, settings ...string) *Process {
	t.Helper()
	program, addr := Program(t, "PGBOUNCER", "pgbouncer", "/usr/sbin/pgbouncer"), FreeAddr(t)
	owner := unprivileged(t)
	config := filepath.Join(dataDir(t, owner), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(config, []byte(`[databases]
postgres = host=127.0.0.1 port=`+Port(postgres.Addr)+` user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = `+Port(addr)+`
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
ignore_startup_parameters = extra_float_digits
`+strings.Join(settings, "\n")+"\n"), 0o644))
	return startAs(t, owner, addr, program, config)
}

// MySQL starts a new MariaDB or MySQL, whose user "test" has the password
// "test" and the database "test".
func MySQL(t testing.TB) *Process {
	t.Helper()
	return MySQLWith(t)
}

// MySQLWith is [MySQL] with more arguments for the server.
func MySQLWith(t testing.TB, args ...string) *Process {
	t.Helper()
	program, addr := Program(t, "MYSQLD", "mariadbd", "/usr/sbin/mariadbd", "mysqld"), FreeAddr(t)
	owner := unprivileged(t)
	dir := dataDir(t, owner)
	options := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data")}
	if strings.Contains(run(t, owner, program, "--version"), "MariaDB") {
		run(t, owner, "mariadb-install-db", append(options, "--skip-test-db")...)
	} else {
		run(t, owner, program, append(options, "--initialize-insecure")...)
	}
	setup := filepath.Join(dir, "setup.sql")
	require.NoError(t, os.WriteFile(setup, []byte(`CREATE DATABASE IF NOT EXISTS test;
CREATE USER IF NOT EXISTS test@'127.0.0.1' IDENTIFIED BY 'test';
GRANT ALL ON *.* TO test@'127.0.0.1' WITH GRANT OPTION;
`), 0o644))
	return startAs(t, owner, addr, append(slices.Concat([]string{program}, options, args),
		"--bind-address=127.0.0.1", "--port="+Port(addr), "--socket="+filepath.Join(dir, "socket"),
		"--skip-name-resolve", "--loose-mysqlx=OFF", "--init-file="+setup)...)
}

// unprivileged returns a user for servers that refuse to run as root, or nil.
func unprivileged(t testing.TB) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	require.NoError(t, err)
	uid, err := strconv.ParseUint(nobody.Uid, 10, 32)
	require.NoError(t, err)
	gid, err := strconv.ParseUint(nobody.Gid, 10, 32)
	require.NoError(t, err)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// dataDir returns a directory for owner, who could not enter t.TempDir.
func dataDir(t testing.TB, owner *syscall.Credential) string {
	dir, err := os.MkdirTemp("", "ratelimit")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if owner != nil {
		require.NoError(t, os.Chown(dir, int(owner.Uid), int(owner.Gid)))
	}
	return dir
}

func run(t testing.TB, owner *syscall.Credential, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = os.TempDir(), &syscall.SysProcAttr{Credential: owner}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", program, out)
	return string(out)
}
