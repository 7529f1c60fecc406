package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
			total[i] += requestsPerSecond(b, client, addr)
		}
	}
	for i, name := range []string{"bare", "memory", "traefik", "redis"} {
		b.ReportMetric(total[i]/float64(b.N), name+"-req/s")
	}
	b.ReportMetric(total[1]/total[0], "memory/bare")
	b.ReportMetric(total[3]/total[2], "redis/traefik")
}

func requestsPerSecond(b *testing.B, client *http.Client, addr string) float64 {
	var count atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range benchClients {
		wg.Go(func() {
			for time.Since(start) < 500*time.Millisecond {
				resp, err := client.Get("http://" + addr)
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
