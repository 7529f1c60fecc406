package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// httpClients is enough addresses that none reaches its limit in a run.
const httpClients = 10_000

var httpJob = job{count: 100, window: time.Minute}

// A site is an HTTP server behind a limiter, whose Redis is some way off.
type site struct {
	contestant
	distance time.Duration
}

// A visit is one run of the load generator on a site.
type visit struct {
	wrkReport
	delay time.Duration // that the proxy really added
}

// overHTTP prints what the clients of a real server see.
func overHTTP(out io.Writer, s *server, runs int) {
	if _, err := exec.LookPath("wrk"); err != nil {
		row(out, "skipped http: wrk is not installed")
		return
	}
	sites := []site{{noLimiter, 0}}
	for _, distance := range []time.Duration{0, time.Millisecond} {
		for _, c := range onRedis {
			sites = append(sites, site{c, distance})
		}
	}
	visits := make([][]visit, len(sites))
	for range runs {
		for i, site := range sites {
			visits[i] = append(visits[i], site.run(s))
		}
	}

	rates, bestPeer := make([]float64, len(sites)), map[time.Duration]float64{}
	for i, site := range sites {
		rates[i] = median(visits[i], func(v visit) float64 { return v.perSecond })
		if site.isPeer() {
			bestPeer[site.distance] = max(bestPeer[site.distance], rates[i])
		}
	}

	row(out, "over HTTP", "limiter", "requests/s", "p50 ms", "p99 ms", "real delay ms", "")
	for i, site := range sites {
		milliseconds := func(f func(visit) time.Duration) string {
			return fmt.Sprintf("%.2f", median(visits[i], func(v visit) float64 { return 1e3 * f(v).Seconds() }))
		}
		var delay, note string
		if site.distance > 0 {
			delay = milliseconds(func(v visit) time.Duration { return v.delay })
		}
		if site.name == ours.name {
			note = fmt.Sprintf("%.2f times the fastest peer", rates[i]/bestPeer[site.distance])
		} else if site.isPeer() && rates[i] == bestPeer[site.distance] {
			note = "the fastest peer"
		}
		row(out, site.where(), site.name, fmt.Sprintf("%.0f", rates[i]),
			milliseconds(func(v visit) time.Duration { return v.p50 }),
			milliseconds(func(v visit) time.Duration { return v.p99 }), delay, note)
	}
}

func (t site) where() string {
	switch {
	case t.name == noLimiter.name:
		return "no Redis"
	case t.distance == 0:
		return "Redis on loopback"
	}
	return fmt.Sprintf("Redis %v away", t.distance)
}

// run measures the site once, from an empty store.
func (t site) run(s *server) visit {
	s.flush()
	// The default pool has fewer connections than there are callers. That would hold
	// back the peers, which need one for each request that is waiting for Redis.
	options := redis.Options{Addr: s.addr, ContextTimeoutEnabled: true, PoolSize: manyCallers}
	p := startProxy(s.addr, t.distance)
	defer func() { check(p.Close()) }()
	if t.distance > 0 {
		options.Addr = p.Addr().String()
	}
	rdb := redis.NewClient(&options)
	defer func() { check(rdb.Close()) }()
	h, stop := t.build(rdb, "api", httpJob)
	defer stop()

	addrs := remoteAddrs(httpClients + warmUps)
	new(sample).load(h, addrs[httpClients:], manyCallers, warmUps, time.Minute)
	report := serveWrk(from(addrs[:httpClients], h))

	check(noComplaints())
	if t.name == ours.name {
		// Redis may have counted more: wrk does not wait for its last requests.
		if used := counted(s, "api", httpJob, httpClients); used < report.requests {
			check(fmt.Errorf("%d requests were admitted over HTTP, but Redis counted %d", report.requests, used))
		}
	}
	return visit{report, p.meanDelay()}
}

func serveWrk(h http.Handler) wrkReport {
	// ulule/limiter panics for each request that wrk abandons at the end. wrk itself reports any earlier panic.
	web, l := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}, listen()
	go func() { _ = web.Serve(l) }()
	report := wrk(l.Addr().String())
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	check(web.Shutdown(ctx))
	return report
}

// from makes requests, which all come from loopback, seem to come from each of addrs in turn.
func from(addrs []string, h http.Handler) http.Handler {
	var requests atomic.Uint64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = addrs[requests.Add(1)%uint64(len(addrs))]
		h.ServeHTTP(w, r)
	})
}
