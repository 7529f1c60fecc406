package main

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// turns is how many parts a run is cut into.
const turns = 10

// warmUps is how many requests, from addresses of their own, open connections and load scripts.
const warmUps = 256

// A runner is an entry during one run.
type runner struct {
	entry
	sample
	rule    string
	handler http.Handler
	addrs   []string
}

// run measures each entry once, from an empty store.
func (c contest) run(s *server) (samples []*sample) {
	s.flush()
	var runners []*runner
	for i, e := range c.entries {
		var rdb *redis.Client
		if !e.memory {
			addr := s.addr
			if e.distance > 0 {
				p := startProxy(s.addr, e.distance)
				defer func() { check(p.Close()) }()
				addr = p.Addr().String()
			}
			rdb = redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: !e.noTimeouts})
			defer func() { check(rdb.Close()) }()
		}
		firstWarmUp := max(e.keys, usersPerBlock) // so that the warm-ups have organisations of their own too
		addrs := remoteAddrs(firstWarmUp + warmUps)
		r := &runner{entry: e, rule: "api" + strconv.Itoa(i), addrs: addrs[:e.keys]}
		var stop func()
		r.handler, stop = e.build(rdb, r.rule, e.job)
		defer stop()
		new(sample).load(r.handler, addrs[firstWarmUp:], e.callers, warmUps, time.Minute)
		new(sample).load(r.handler, r.addrs, manyCallers, e.prefill*e.keys, time.Minute)
		runners, samples = append(runners, r), append(samples, &r.sample)
	}

	for turn := range turns {
		for i := range runners {
			runners[(turn+i)%len(runners)].turn(s)
		}
	}
	for _, r := range runners {
		if err := r.verify(s); err != nil {
			check(fmt.Errorf("%s, %s: %w", c.name, r.name+r.variant, err))
		}
	}
	return samples
}

func (r *runner) turn(s *server) {
	n, limit := r.hits*r.keys/turns, time.Minute
	if r.lasts > 0 {
		n, limit = math.MaxInt32, r.lasts/turns
	}
	before := s.cpu()
	r.load(r.handler, r.addrs, r.callers, n, limit)
	if !r.memory {
		r.redisCPU += s.cpu() - before
	}
}

// verify checks that the run did the work it is named for.
func (r *runner) verify(s *server) error {
	if err := noComplaints(); err != nil {
		return err
	}
	switch {
	case r.flood && r.admitted > 10: // a token bucket refills during the run
		return fmt.Errorf("%d requests of a flood were admitted", r.admitted)
	case !r.flood && r.admitted < max(r.requests, r.hits*r.keys):
		return fmt.Errorf("only %d of %d requests were admitted", r.admitted, r.requests)
	case r.memory || r.name != ours.name || r.window < time.Minute:
		return nil // the peers have no fallback: an error of theirs is a 500 or a panic
	}
	// A second limiter must find every admitted request in Redis.
	if used, want := counted(s, r.rule, r.job, r.keys), r.admitted+r.prefill*r.keys; used != want {
		return fmt.Errorf("%d requests were admitted, but Redis counted %d", want, used)
	}
	return nil
}
