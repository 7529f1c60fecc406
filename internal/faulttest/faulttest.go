// Package faulttest puts a limiter in front of a real store, for tests that break the store.
package faulttest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
)

// Timeout leaves a busy machine room to answer, and is well below the clients' own.
const Timeout = 500 * time.Millisecond

// An App is one rule of three an hour.
type App struct {
	t    *testing.T
	rule *ratelimit.Rule

	mu     sync.Mutex
	log    strings.Builder
	errors []string
}

// New returns an app on s.
func New(t *testing.T, s store.Store) *App {
	a := &App{t: t}
	a.rule = ratelimit.New(ratelimit.Config{
		Store: s, Timeout: Timeout, Logger: slog.New(slog.NewTextHandler(a, nil)),
		Outage: ratelimit.OutageLocal(1), // The apps of earlier tests on the same server would otherwise count as its fleet.
		Observer: func(_ context.Context, e ratelimit.Event) {
			if e.Kind == ratelimit.EventStoreError {
				a.mu.Lock()
				defer a.mu.Unlock()
				a.errors = append(a.errors, e.Err.Error())
			}
		},
	}).Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(3)))
	return a
}

func (a *App) Write(b []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.Write(b)
}

// Log returns what the limiter has logged.
func (a *App) Log() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.String()
}

// Outages returns how many have been logged as started, and as ended.
func (a *App) Outages() [2]int {
	log := a.Log()
	return [2]int{strings.Count(log, "outage started"), strings.Count(log, "outage ended")}
}

// Errors returns the store errors that the observer has had.
func (a *App) Errors() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.errors
}

// Name returns the name of an account's record.
func Name(account string) string { return Key(account).String() }

// Key returns the key of an account's record.
func Key(account string) protocol.Key { return protocol.Key{Rule: "api", Kind: "account", ID: account} }

// Take makes one request.
func (a *App) Take(account string) ratelimit.Decision {
	d, err := a.rule.Take(a.t.Context(), ratelimit.AccountKey(account), 1)
	assert.NoError(a.t, err)
	return d
}

// Passes makes n requests, checks who decided them, and counts those admitted.
func (a *App) Passes(account string, n int, degraded bool) (passes int) {
	a.t.Helper()
	for range n {
		d := a.Take(account)
		assert.Equal(a.t, degraded, d.Degraded, "degraded; the errors are %q", a.Errors())
		if d.Allowed {
			passes++
		}
	}
	return passes
}

// Used returns an account's usage in the store.
func (a *App) Used(account string) int {
	a.t.Helper()
	d, err := a.rule.Peek(a.t.Context(), ratelimit.AccountKey(account))
	require.NoError(a.t, err)
	require.False(a.t, d.Degraded)
	return d.Limits[0].Used
}

// AwaitStore waits until the store decides again.
func (a *App) AwaitStore() {
	a.t.Helper()
	require.Eventually(a.t, func() bool { return !a.Take(rand.Text()).Degraded }, time.Minute, 20*time.Millisecond)
}

// Survives checks a whole outage, which the two functions start and end.
func (a *App) Survives(start, end func()) {
	a.t.Helper()
	refused, during, after := rand.Text(), rand.Text(), rand.Text()
	a.AwaitStore()
	require.Equal(a.t, 3, a.Passes(refused, 4, false))
	outages, goroutines := a.Outages(), runtime.NumGoroutine()

	start()
	var wg sync.WaitGroup
	for range 200 {
		wg.Go(func() { assert.Equal(a.t, 1, a.Passes(rand.Text(), 1, true)) })
	}
	wg.Wait()
	calls := len(a.Errors())
	assert.Equal(a.t, 3, a.Passes(during, 1000, true), "limits hold on the instance")
	assert.False(a.t, a.Take(refused).Allowed, "a refused caller stays so")
	assert.Len(a.t, a.Errors(), calls, "no request goes to the store once the breaker is open")
	assert.Eventually(a.t, func() bool { return runtime.NumGoroutine() < goroutines+100 }, 2*time.Second, 10*time.Millisecond)
	assert.Equal(a.t, [2]int{outages[0] + 1, outages[1]}, a.Outages())

	end()
	a.AwaitStore()
	assert.Equal(a.t, 3, a.Passes(after, 4, false))
	assert.Equal(a.t, 3, a.Used(during), "what was admitted in the outage is written back")
	assert.Equal(a.t, [2]int{outages[0] + 1, outages[1] + 1}, a.Outages())
}

// Run checks the faults that every server can have. Open returns a new store on it.
func Run(t *testing.T, server *testserver.Process, open func(*testing.T) store.Store) {
	t.Run("groups", func(t *testing.T) { Groups(t, open) })
	t.Run("callers leave", func(t *testing.T) { LeavingCallers(t, open(t)) })
	t.Run("down at start", func(t *testing.T) {
		server.Kill()
		a := New(t, open(t))
		assert.Equal(t, 3, a.Passes("alice", 5, true))
		server.Restart()
		a.AwaitStore()
		assert.Equal(t, [2]int{1, 1}, a.Outages())
	})
	t.Run("killed", func(t *testing.T) { New(t, open(t)).Survives(server.Kill, server.Restart) })
	t.Run("frozen", func(t *testing.T) { New(t, open(t)).Survives(server.Freeze, server.Thaw) })
}
