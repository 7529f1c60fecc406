package main

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func TestAWrongFileLeavesTheOldOneInForce(t *testing.T) {
	upstream := "upstream: " + app(t, showCaller) + "\naccounts: [{keys: keys.yaml}]\n"
	path := configFile(t, "%srules: {api: 2/h}", upstream)
	p, dir := serve(t, "-c", path), filepath.Dir(path)
	assert.Equal(t, http.StatusOK, send(t, p.Addr, "GET /").status)

	write(t, dir, "ratelimit.yaml", upstream+"rules: {api: {limit: 9/h}}")
	awaitLog(t, p, "the old one stays in force", 1)
	assert.Regexp(t, `ratelimit.yaml: line 3.*did you mean \\"limits`, p.Log())
	assert.Equal(t, map[int]int{200: 1, 429: 1}, tally(t, 2, p.Addr, "GET /"))

	write(t, dir, "ratelimit.yaml", upstream+"store: redis://127.0.0.1:1\nrules: {api: 4/h}")
	awaitLog(t, p, "reloaded", 1)
	assert.Contains(t, p.Log(), `need a restart" fields=store`)
	write(t, dir, "keys.yaml", config.KeyEntry("new-key", accounts.Caller{Account: "nora"}))
	awaitLog(t, p, "reloaded", 2)
	assert.Equal(t, "caller=nora/", send(t, p.Addr, "GET /", "X-API-Key: new-key").body)
	assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", "X-API-Key: alice-key").body)
	assert.Equal(t, http.StatusTooManyRequests, send(t, p.Addr, "GET /").status)
}

func TestReloadsAndATerminationDropNoRequestAndLoseNoCount(t *testing.T) {
	var served, answered atomic.Int64
	upstream := app(t, func(http.ResponseWriter, *http.Request) {
		served.Add(1)
		time.Sleep(5 * time.Millisecond)
	})
	store := testserver.Redis(t).Addr
	version := func(i int) string {
		return fmt.Sprintf("upstream: %s\nstore: redis://%s\nrules: {api: %d/h; 100 in flight, other%d: 1000000/h}", upstream, store, 1_000_000+i, i%3)
	}
	path := configFile(t, "%s", version(0))
	p := serve(t, "-c", path)

	var terminated atomic.Bool
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			client := &http.Client{Transport: new(http.Transport), Timeout: 30 * time.Second}
			for range 50_000 {
				resp, err := client.Post("http://"+p.Addr, "", nil) // The client would repeat a GET that is dropped.
				if err != nil {
					assert.True(t, terminated.Load())
					assert.ErrorIs(t, err, syscall.ECONNREFUSED)
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
				assert.Equal(t, http.StatusOK, resp.StatusCode)
				answered.Add(1)
			}
		})
	}
	for i := 1; i <= 100; i++ {
		write(t, filepath.Dir(path), "ratelimit.yaml", version(i))
		p.Signal(syscall.SIGHUP)
		awaitLog(t, p, "reloaded", i)
	}
	terminated.Store(true)
	p.Signal(syscall.SIGTERM)
	wg.Wait()
	awaitLog(t, p, "stopped", 1)

	t.Log(answered.Load(), "requests")
	assert.Equal(t, served.Load(), answered.Load())
	rule := goRule(t, store, "api", ratelimit.PerHour(1))
	require.NoError(t, rule.SetPolicy(ratelimit.Allow(ratelimit.PerHour(1_000_000), ratelimit.InFlight(100))))
	d, err := rule.Peek(t.Context(), ratelimit.New(ratelimit.Config{}).IPKey(netip.MustParseAddr("127.0.0.1")))
	require.NoError(t, err)
	assert.ElementsMatch(t, []int{int(answered.Load()), 0}, []int{d.Limits[0].Used, d.Limits[1].Used})
}

func TestATerminationFlushesWhatWasCountedInAnOutage(t *testing.T) {
	link := testserver.NewProxy(t, testserver.Redis(t).Addr)
	link.Cut()
	args := []string{"--upstream", app(t, showCaller), "--limit", "5/h", "--store", "redis://" + link.Addr}
	p := serve(t, args...)
	awaitLog(t, p, "store outage started", 1)
	assert.Equal(t, map[int]int{200: 3}, tally(t, 3, p.Addr, "GET /"))
	p.Signal(syscall.SIGTERM)
	awaitLog(t, p, "draining", 1)
	link.Mend()
	awaitLog(t, p, "stopped", 1)
	assert.Equal(t, map[int]int{200: 2, 429: 1}, tally(t, 3, serve(t, args...).Addr, "GET /"), p.Log())
}
