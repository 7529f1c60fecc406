package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/server"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/state"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

const benchClients = 32

// serveBareProxy keeps enough idle connections. With the default of two, it would spend its time dialling.
func serveBareProxy(addr, upstream string) error {
	target, err := url.Parse(upstream)
	if err != nil {
		return err
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 1024}
	return http.ListenAndServe(addr, proxy)
}

// BenchmarkProxies has four proxies take turns, for half a second each in every round.
func BenchmarkProxies(b *testing.B) {
	upstream, store, bareAddr := app(b, showCaller), testserver.Redis(b).Addr, testserver.FreeAddr(b)
	const limit = "1000000/s burst 1000000" // Traefik's limiter is a bucket too.
	addrs := []string{
		testserver.Start(b, bareAddr, self(b), beBareProxy, bareAddr, upstream).Addr,
		serve(b, "--upstream", upstream, "--limit", limit).Addr,
		startTraefik(b, fmt.Sprintf(`http:
  routers: {app: {rule: 'PathPrefix("/")', middlewares: [limit], service: app}}
  middlewares: {limit: {rateLimit: {average: 1000000, burst: 1000000, redis: {endpoints: ["%s"]}}}}
  services: {app: {loadBalancer: {servers: [{url: "%s"}]}}}`, store, upstream)),
		serve(b, "--upstream", upstream, "--limit", limit, "--store", "redis://"+store).Addr,
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: benchClients}, Timeout: 30 * time.Second}
	var total [4]float64
	for b.Loop() {
		for i, addr := range addrs {
			total[i] += requestsPerSecond(b, client, addr, 1)
		}
	}
	for i, name := range []string{"bare", "memory", "traefik", "redis"} {
		b.ReportMetric(total[i]/float64(b.N), name+"-req/s")
	}
	b.ReportMetric(total[1]/total[0], "memory/bare")
	b.ReportMetric(total[3]/total[2], "redis/traefik")
}

// BenchmarkLedger has the command serve a monthly quota with a ledger and without, in turns that each have some of the ledger's writes.
func BenchmarkLedger(b *testing.B) {
	for _, tenants := range []int{1000, 10_000} {
		for _, store := range []string{"memory", "redis"} {
			b.Run(fmt.Sprintf("%s/%d", store, tenants), func(b *testing.B) {
				upstream := app(b, showCaller)
				var addrs []string
				for _, settings := range []string{"", "ledger: none\nstate: none"} {
					if store == "redis" {
						settings += "\nstore: redis://" + testserver.Redis(b).Addr
					}
					file := configFile(b, "upstream: %s\nrules: {plan: {key: 'header:X-Tenant', limits: 1000000000/month}}\n%s", upstream, settings)
					addrs = append(addrs, serve(b, "--config", file).Addr)
				}
				client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: benchClients}, Timeout: 30 * time.Second}
				var total [2]float64
				for b.Loop() {
					for i, addr := range addrs {
						for range 3 {
							total[i] += requestsPerSecond(b, client, addr, tenants) / 3
						}
					}
				}
				b.ReportMetric(total[0]/float64(b.N), "req/s")
				b.ReportMetric(total[0]/total[1], "with/without")
			})
		}
	}
}

// BenchmarkExport has the command print a month of a million accounts.
func BenchmarkExport(b *testing.B) {
	for name, settings := range map[string]func(*testing.B) string{
		"file":       func(b *testing.B) string { return "state: " + b.TempDir() },
		"redis":      func(b *testing.B) string { return "store: redis://" + testserver.Redis(b).Addr },
		"postgresql": func(b *testing.B) string { return "ledger: " + postgresURL(b) },
	} {
		b.Run(name, func(b *testing.B) {
			file := configFile(b, "rules: {plan: 100/month}\n%s", settings(b))
			c, err := config.LoadStorage(file)
			require.NoError(b, err)
			if c.Server.State != "" {
				made, err := state.Open(state.Path(c.Server.State, c.Server.Listen), 0)
				require.NoError(b, cmp.Or(err, made.Close()))
			}
			kept, err := server.ReadLedger(b.Context(), &c.Server)
			require.NoError(b, err)
			const accounts, batch = 1_000_000, 10_000
			for first := 0; first < accounts; first += batch {
				var rows []protocol.Row
				for i := range batch {
					p := ledgerrow.Period{Key: fmt.Sprintf("account:customer-%07d", first+i), Rule: "plan", Start: time.Now(), End: time.Now().Add(time.Hour), Used: 7}
					rows = append(rows, p.Row(1))
				}
				require.NoError(b, kept.Put(b.Context(), rows))
			}

			for b.Loop() {
				// A process inherits its parent's peak memory, so GNU time comes between them.
				cmd := exec.CommandContext(b.Context(), "sh", "-c", `/usr/bin/time -f %M "$0" "$@" | wc -l`, self(b), beCommand, "usage", "--config", file)
				out, err := cmd.CombinedOutput()
				require.NoError(b, err, "%s", out)
				var kilobytes, lines float64
				_, err = fmt.Sscan(string(out), &kilobytes, &lines)
				require.NoError(b, err, "%s", out)
				require.InDelta(b, accounts+1, lines, 0)
				b.ReportMetric(kilobytes/1024, "MB")
			}
		})
	}
}

func requestsPerSecond(b *testing.B, client *http.Client, addr string, tenants int) float64 {
	var count atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range benchClients {
		wg.Go(func() {
			for time.Since(start) < 500*time.Millisecond {
				resp, err := client.Do(&http.Request{URL: &url.URL{Scheme: "http", Host: addr}, Header: http.Header{"X-Tenant": {strconv.Itoa(rand.IntN(tenants))}}})
				if !assert.NoError(b, err) {
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
				if !assert.Equal(b, http.StatusOK, resp.StatusCode) {
					return
				}
				count.Add(1)
			}
		})
	}
	wg.Wait()
	return float64(count.Load()) / time.Since(start).Seconds()
}
