package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// The test binary is the command, or a bare proxy, when its first argument is one of these.
const beCommand, beBareProxy = "be-command", "be-bare-proxy"

func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case beCommand:
		os.Args = os.Args[1:]
		main()
	case beBareProxy:
		log.Fatal(serveBareProxy(os.Args[2], os.Args[3]))
	default:
		// Otherwise each process that the tests start would sleep for a second as it exits.
		if err := os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1"); err != nil {
			log.Fatal(err)
		}
		// The state files must not be the developer's own, nor those of an earlier run.
		dir, err := os.MkdirTemp("", "state")
		if err := cmp.Or(err, os.Setenv("STATE_DIRECTORY", dir)); err != nil {
			log.Fatal(err)
		}
		status := m.Run()
		_ = os.RemoveAll(dir)
		os.Exit(status)
	}
}

func self(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// run returns what the command prints, and whether it exits with 0.
func run(t *testing.T, args ...string) (stdout, stderr string, ok bool) {
	var out, errs strings.Builder
	cmd := exec.CommandContext(t.Context(), self(t), append([]string{beCommand}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	err := cmd.Run()
	return out.String(), errs.String(), err == nil
}

func serve(t testing.TB, args ...string) *testserver.Process {
	addr := testserver.FreeAddr(t)
	return testserver.Start(t, addr, append([]string{self(t), beCommand, "serve", "--listen", addr}, args...)...)
}

// write replaces a file in one step, and returns its path.
func write(t testing.TB, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

// configFile writes a configuration beside a keys.yaml, in which alice-key is normal and vera-key is vip.
func configFile(t testing.TB, format string, args ...any) string {
	dir := t.TempDir()
	write(t, dir, "keys.yaml", config.KeyEntry("alice-key", accounts.Caller{Account: "alice"})+config.KeyEntry("vera-key", accounts.Caller{Account: "vera", Tier: "vip"}))
	return write(t, dir, "ratelimit.yaml", fmt.Sprintf(format, args...))
}

func app(t testing.TB, handler http.HandlerFunc) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}

// showCaller is an application that answers with the caller that it has been told of.
func showCaller(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "caller=%s/%s", r.Header.Get("X-Ratelimit-Account"), r.Header.Get("X-Ratelimit-Tier"))
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send writes a request such as "GET /a/../b" exactly as it is spelt.
func send(t testing.TB, addr, request string, headers ...string) reply {
	t.Helper()
	return sendBody(t, addr, request, "", headers...)
}

func sendBody(t testing.TB, addr, request, body string, headers ...string) reply {
	t.Helper()
	return sendFrom(t, "127.0.0.1", addr, request, body, headers...)
}

// sendFrom connects from a loopback address of its choice.
func sendFrom(t testing.TB, client, addr, request, body string, headers ...string) reply {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}).Dial("tcp", addr)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	lines := append([]string{request + " HTTP/1.1", fmt.Sprint("Content-Length: ", len(body))}, headers...)
	if !slices.ContainsFunc(headers, func(h string) bool { return strings.HasPrefix(h, "Host:") }) {
		lines = append(lines, "Host: "+addr)
	}
	_, err = io.WriteString(conn, strings.Join(lines, "\r\n")+"\r\n\r\n"+body)
	require.NoError(t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return reply{resp.StatusCode, resp.Header, string(text)}
}

// tally counts the statuses of n such requests.
func tally(t *testing.T, n int, addr, request string, headers ...string) map[int]int {
	t.Helper()
	statuses := map[int]int{}
	for range n {
		statuses[send(t, addr, request, headers...).status]++
	}
	return statuses
}

func awaitLog(t *testing.T, p *testserver.Process, text string, times int) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); strings.Count(p.Log(), text) < times; time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the log has no %q:\n%s", text, p.Log())
	}
}

// keysOf returns a file in which each account has the key "key-" and its name.
func keysOf(names ...string) string {
	var file strings.Builder
	for _, name := range names {
		file.WriteString(config.KeyEntry("key-"+name, accounts.Caller{Account: name}))
	}
	return file.String()
}

func manyKeys(n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("customer-number-", i)
	}
	return keysOf(names...)
}
