package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// exported returns the units that the command's export has for each key.
func exported(t *testing.T, args ...string) map[string]int {
	t.Helper()
	stdout, stderr, ok := run(t, append([]string{"usage"}, args...)...)
	require.True(t, ok, stderr)
	rows, err := csv.NewReader(strings.NewReader(stdout)).ReadAll()
	require.NoError(t, err)
	require.Equal(t, "rule,key,tier,period_start,period_end,used,included,granted,overage", strings.Join(rows[0], ","))
	used := map[string]int{}
	for _, row := range rows[1:] {
		require.NotContains(t, used, row[1])
		used[row[1]], err = strconv.Atoi(row[5])
		require.NoError(t, err)
	}
	return used
}

func admitted(t *testing.T, server *testserver.Process, n int) (passes int) {
	for range n {
		if send(t, server.Addr, "GET /", "X-API-Key: alice-key").status == http.StatusOK {
			passes++
		}
	}
	return passes
}

func terminate(t *testing.T, server *testserver.Process) {
	before := strings.Count(server.Log(), "msg=stopped")
	server.Signal(syscall.SIGTERM)
	require.Eventually(t, func() bool { return strings.Count(server.Log(), "msg=stopped") > before }, time.Minute, 10*time.Millisecond)
	server.Kill()
}

const monthlyPlan = "upstream: %s\naccounts: [{keys: keys.yaml}]\nrules: {plan: {key: account, limits: 20/month}}\n%s"

func TestTheDefaultStoreOutlastsARestart(t *testing.T) {
	t.Parallel()
	file := configFile(t, monthlyPlan, app(t, showCaller), "")
	server := serve(t, "--config", file)
	require.Equal(t, 8, admitted(t, server, 8))
	terminate(t, server)
	assert.Equal(t, map[string]int{"account:alice": 8}, exported(t, "--config", file, "--listen", server.Addr))

	server.Restart()
	require.Equal(t, 7, admitted(t, server, 7))
	assert.Eventually(t, func() bool { return exported(t, "--config", file, "--listen", server.Addr)["account:alice"] == 15 }, time.Minute, 100*time.Millisecond)
	server.Kill()
	server.Restart()
	assert.Equal(t, 5, admitted(t, server, 20))

	_, stderr, ok := run(t, "serve", "--config", file, "--listen", server.Addr)
	assert.False(t, ok)
	assert.Contains(t, stderr, "another ratelimit is using it")
}

func TestAStateFileThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	upstream, addr, dir := app(t, showCaller), testserver.FreeAddr(t), t.TempDir()
	damaged := write(t, dir, "state_"+strings.ReplaceAll(addr, ":", "_")+".db", "not a database")
	for state, want := range map[string]string{dir: damaged + ": it is damaged", filepath.Join(damaged, "below"): "not a directory"} {
		_, stderr, ok := run(t, "serve", "--upstream", upstream, "--limit", "20/month", "--listen", addr, "--state", state)
		assert.False(t, ok)
		assert.Contains(t, stderr, want)
	}
	content, err := os.ReadFile(damaged)
	require.NoError(t, err)
	assert.Equal(t, "not a database", string(content))

	// The default directory is needed only for a calendar quota.
	command := []string{"env", "STATE_DIRECTORY=" + damaged, self(t), beCommand, "serve", "--upstream", upstream, "--listen", addr}
	assert.Equal(t, 2, admitted(t, testserver.Start(t, addr, append(command, "--limit", "2/h")...), 3))
	for _, limit := range []string{"20/month", "5/d in Europe/Berlin", "9/w in UTC"} {
		out, err := exec.CommandContext(t.Context(), command[0], append(command[1:], "--limit", limit)...).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), `give "state" or --state a directory`)
	}
}

func TestWithoutAStateFile(t *testing.T) {
	t.Parallel()
	file := configFile(t, monthlyPlan, app(t, showCaller), "state: none")
	server := serve(t, "--config", file)
	require.Equal(t, 20, admitted(t, server, 21))
	terminate(t, server)
	server.Restart()
	assert.Equal(t, 20, admitted(t, server, 21))

	for want, args := range map[string][]string{
		"keep no ledger":          {"--config", file},
		"no such file":            {"--state", t.TempDir()},
		`want a year and a month`: {"--month", "January"},
	} {
		stdout, stderr, ok := run(t, append([]string{"usage"}, args...)...)
		assert.False(t, ok)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
}

func postgresURL(t testing.TB) string {
	return "postgres://test@" + testserver.PostgreSQL(t).Addr + "/postgres?sslmode=disable"
}

func TestSlow_AddingADatabaseBringsTheUsageAlong(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]string{"memory": "memory", "redis": "redis://" + testserver.Redis(t).Addr} {
		upstream, settings := app(t, showCaller), "state: "+t.TempDir()+"\nstore: "+store
		file := configFile(t, monthlyPlan, upstream, settings)
		server := serve(t, "--config", file)
		require.Equal(t, 8, admitted(t, server, 8), name)
		terminate(t, server)

		write(t, filepath.Dir(file), "ratelimit.yaml", fmt.Sprintf(monthlyPlan, upstream, settings+"\nledger: "+postgresURL(t)))
		server.Restart()
		assert.Eventually(t, func() bool { return exported(t, "--config", file)["account:alice"] == 8 }, time.Minute, 100*time.Millisecond, name)
		assert.Equal(t, 12, admitted(t, server, 20), name)
	}
}

// The tier comes from verify, so an instance learns it only from a request, or from the ledger.
func TestStaffSeeTiersAndBansAfterARestart(t *testing.T) {
	t.Parallel()
	admin := testserver.FreeAddr(t)
	verify := app(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"account": "alice", "tier": "pro"}`)
	})
	file := configFile(t, `upstream: %s
admin: {listen: %s, user: a, password: b}
accounts: [{verify: %s}]
rules:
  plan: {key: account, default: free, tiers: {free: 2/month soft, pro: 100/month soft}}
  burst: {key: account, default: free, tiers: {free: 2/h, pro: 100/h}}`, app(t, showCaller), admin, verify)
	staff := func(request, body string) string {
		return sendBody(t, admin, request, body, "Authorization: Basic YTpi", "Content-Type: application/json").body
	}
	server := serve(t, "--config", file)
	require.Equal(t, 8, admitted(t, server, 8))
	require.Contains(t, staff("POST /admin/ban", `{"key": "account:bob", "rule": "plan", "duration": "1h"}`), "done")
	terminate(t, server)

	server.Restart()
	assert.Contains(t, staff("GET /admin/bans", ""), "account:bob")
	caller := staff("GET /admin/caller?key=alice", "")
	assert.Equal(t, 2, strings.Count(caller, `"tier":"pro"`), caller)
	require.Contains(t, staff("POST /admin/grant", `{"key": "account:alice", "rule": "plan", "units": 5}`), "done")
	terminate(t, server)

	// A billing job has only the store's secrets.
	write(t, filepath.Dir(file), "ratelimit.yaml", strings.Replace(read(t, file), "password: b", `password: "${NOT_SET_ANYWHERE}"`, 1))
	export, _, _ := run(t, "usage", "--config", file, "--listen", server.Addr)
	assert.Regexp(t, `plan,account:alice,pro,.*,8,100,5,0\n`, export)
}

func TestSlow_ALedgerInSQLRestoresAnEmptiedStore(t *testing.T) {
	t.Parallel()
	cache := testserver.Redis(t)
	file := configFile(t, monthlyPlan, app(t, showCaller), "store: redis://"+cache.Addr+"\nledger: "+postgresURL(t))
	servers := []*testserver.Process{serve(t, "--config", file), serve(t, "--config", file)}
	require.Equal(t, 20, admitted(t, servers[0], 10)+admitted(t, servers[1], 15))
	for _, server := range servers {
		terminate(t, server)
	}
	client := redis.NewClient(&redis.Options{Addr: cache.Addr})
	defer func() { _ = client.Close() }()
	require.NoError(t, client.FlushAll(t.Context()).Err())
	for _, server := range servers {
		server.Restart()
		assert.Zero(t, admitted(t, server, 5))
	}
	assert.Equal(t, map[string]int{"account:alice": 20}, exported(t, "--config", file))
}

// A till is an application that keeps its own count of what each tenant's requests have cost.
type till struct {
	mu    sync.Mutex
	costs [2]map[string]int // in the period that the request has begun in
	end   time.Time
}

func (c *till) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	period, cost := 0, rand.IntN(20)
	if time.Now().After(c.end) {
		period = 1
	}
	if r.URL.Path == "/slow" { // whose refund comes after the end of its period
		cost %= 10
		time.Sleep(time.Until(c.end) + 300*time.Millisecond)
	}
	if cost == 7 {
		w.WriteHeader(http.StatusInternalServerError) // which does not count
		return
	}
	c.mu.Lock()
	c.costs[period]["custom.x-tenant:"+r.Header.Get("X-Tenant")] += cost
	c.mu.Unlock()
	w.Header().Set("X-Cost", strconv.Itoa(cost))
}

func TestSlow_TheExportEqualsAnIndependentCount(t *testing.T) {
	t.Parallel()
	for _, ledger := range []string{"Redis", "PostgreSQL"} {
		t.Run(ledger, func(t *testing.T) {
			t.Parallel()
			cache := testserver.Redis(t, "--appendonly", "yes")
			settings := "store: redis://" + cache.Addr
			if ledger == "PostgreSQL" {
				settings += "\nledger: " + postgresURL(t)
			}
			// A month that is anchored a few seconds from now.
			end := time.Now().UTC().Add(14 * time.Second).Truncate(time.Second)
			application := &till{end: end, costs: [2]map[string]int{{}, {}}}
			file := configFile(t, "upstream: %s\n%s\nrules: {plan: {key: 'header:X-Tenant', cost: 10, settle: X-Cost, count_if: [200], limits: '100/month from day %d at %s soft'}}",
				app(t, application.ServeHTTP), settings, end.Day(), end.Format(time.TimeOnly))
			servers := []*testserver.Process{serve(t, "--config", file), serve(t, "--config", file), serve(t, "--config", file)}
			traffic := func(path string, n int) {
				var wg sync.WaitGroup
				for i := range 12 {
					wg.Go(func() {
						for j := range n {
							send(t, servers[(i+j)%len(servers)].Addr, "GET "+path, fmt.Sprint("X-Tenant: ", rand.IntN(10)))
						}
					})
				}
				wg.Wait()
				time.Sleep(100 * time.Millisecond) // for the settlements, so that no reply is lost to what comes next
			}

			traffic("/", 10)
			cache.Kill()
			traffic("/", 10)
			cache.Restart()
			time.Sleep(3 * time.Second)
			traffic("/", 10)
			time.Sleep(1500 * time.Millisecond) // The instance may lose its last second.
			servers[2].Kill()
			servers = servers[:2]
			require.True(t, time.Until(end) > time.Second, "the machine is too busy for this test")
			traffic("/slow", 1)
			traffic("/", 10)

			lastMonth := time.Date(end.Year(), end.Month()-1, 1, 0, 0, 0, 0, time.UTC).Format("2006-01")
			assert.EventuallyWithT(t, func(c *assert.CollectT) {
				assert.Equal(c, application.costs[0], exported(t, "--config", file, "--month", lastMonth))
				assert.Equal(c, application.costs[1], exported(t, "--config", file))
			}, 10*time.Second, 500*time.Millisecond)
		})
	}
}
