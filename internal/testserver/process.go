// Package testserver starts real servers for tests, on free loopback ports,
// and stops them when the test ends.
package testserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Program returns the path of a server program: the one in the environment
// variable, or the first candidate that is on PATH or matches as a glob.
// Without one the test is skipped, or fails if CI is true.
func Program(t testing.TB, variable string, candidates ...string) string {
	t.Helper()
	if path := os.Getenv(variable); path != "" {
		return path
	}
	for _, name := range candidates {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
		if paths, _ := filepath.Glob(name); filepath.IsAbs(name) && len(paths) > 0 {
			return paths[len(paths)-1]
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed, and CI needs it", candidates[0])
	}
	t.Skipf("%s is not installed; install it or set %s", candidates[0], variable)
	return ""
}

var handedOut sync.Map

// FreeAddr returns a loopback address that nothing listens on. Its port is
// below the range for outgoing connections, so it stays free while a server
// is down. So is the port 10,000 above, which Redis Cluster takes for its bus.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr := func(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
	free := func(port int) bool {
		l, err := net.Listen("tcp", addr(port))
		return err == nil && l.Close() == nil
	}
	for i := range 10_000 {
		port := 12_000 + (os.Getpid()*331+i)%10_000 // apart from the tests of other packages
		if _, taken := handedOut.LoadOrStore(port, true); !taken && free(port) && free(port+10_000) {
			return addr(port)
		}
	}
	t.Fatal("no free port")
	return ""
}

// Port returns the port of addr.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// A Process is a server that a test may kill, restart and freeze.
type Process struct {
	Addr string

	t       testing.TB
	command []string
	user    *syscall.Credential
	log     string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start runs command, and waits until it listens on addr.
func Start(t testing.TB, addr string, command ...string) *Process {
	t.Helper()
	return startAs(t, nil, addr, command...)
}

func startAs(t testing.TB, user *syscall.Credential, addr string, command ...string) *Process {
	t.Helper()
	p := &Process{Addr: addr, t: t, command: command, user: user, log: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(p.Kill)
	p.Restart()
	return p
}

// Restart starts a killed server again, on the same address.
func (p *Process) Restart() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(p.t, err)
	cmd, exited := exec.Command(p.command[0], p.command[1:]...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = os.TempDir(), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.user}
	require.NoError(p.t, cmd.Start())
	require.NoError(p.t, log.Close())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()

	for range 6000 {
		if conn, err := net.Dial("tcp", p.Addr); err == nil {
			require.NoError(p.t, conn.Close())
			return
		}
		select {
		case <-exited:
			p.t.Fatalf("%s exited:\n%s", p.command[0], p.Log())
		case <-time.After(10 * time.Millisecond):
		}
	}
	p.t.Fatalf("%s does not listen on %s:\n%s", p.command[0], p.Addr, p.Log())
}

// PID returns the id of the running server's process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the server has printed.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.log)
	require.NoError(p.t, err)
	return string(log)
}

// Signal signals the server, its process group, and its children, which in
// PostgreSQL have left that group.
func (p *Process) Signal(sig syscall.Signal) {
	if p.cmd == nil {
		return
	}
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.cmd.Process.Pid)).Output() // fails if there are none
	_ = syscall.Kill(-p.cmd.Process.Pid, sig)
	for child := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, sig)
		}
	}
}

// Kill ends the server without warning.
func (p *Process) Kill() { p.stop(syscall.SIGKILL) }

// Stop asks the server to end, and waits until it has.
func (p *Process) Stop() { p.stop(syscall.SIGTERM) }

func (p *Process) stop(sig syscall.Signal) {
	if p.cmd != nil {
		p.Signal(sig)
		p.Thaw()
		<-p.exited
		p.cmd = nil
	}
}

// Freeze stops the server with its connections open.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	time.Sleep(20 * time.Millisecond) // for the signal to reach every thread
}

// Thaw lets a frozen server go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }
