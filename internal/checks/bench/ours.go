package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

var ours = contestant{"ratelimit", func(rdb *redis.Client, name string, j job) (http.Handler, func()) {
	_, rules := ourRules(rdb, name, j)
	if len(rules) > 1 {
		return ratelimit.All(rules...).Handler(nothing), func() {}
	}
	return rules[0].Handler(nothing), func() {}
}}

// ourRules returns the rule by address, and then any by user and by organisation.
func ourRules(rdb *redis.Client, name string, j job) (*ratelimit.Limiter, []*ratelimit.Rule) {
	config := ratelimit.Config{Timeout: j.timeout}
	if rdb != nil {
		config.Store = redisstore.New(rdb)
	}
	l := ratelimit.New(config)
	rules := []*ratelimit.Rule{l.Rule(name, ratelimit.ByIP(), ourPolicy(j))}
	if j.shape == threeKeys {
		rules = append(rules,
			l.Rule(name+"-user", ratelimit.ByAccount(user), ourPolicy(j)),
			l.Rule(name+"-org", ratelimit.ByFunc("org", organisation), ratelimit.Allow(ratelimit.Per(usersPerOrganisation*j.count, j.window))))
	}
	return l, rules
}

func ourPolicy(j job) ratelimit.Policy {
	first := ratelimit.Per(j.count, j.window)
	switch j.shape {
	case bucket:
		return ratelimit.Allow(first.Burst(j.count))
	case fixed:
		return ratelimit.Allow(first.Fixed())
	case twoLimits:
		return ratelimit.Allow(first, ratelimit.PerDay(perDay)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 5, Duration: time.Hour})
	}
	return ratelimit.Allow(first)
}

// counted has a second limiter look up what the first addresses have used, and
// returns the sum, which every limit of the job has to agree on.
func counted(s *server, name string, j job, addresses int) int {
	l, rules := ourRules(s.admin, name, j)
	type total struct{ rule, limit int }
	totals, seen := map[total]int{}, map[ratelimit.Key]bool{}
	for i, addr := range remoteAddrs(addresses) {
		r := request(addr)
		keys := []ratelimit.Key{l.IPKey(address(i)), ratelimit.AccountKey(user(r)), ratelimit.CustomKey("org", organisation(r))}
		for rule, key := range keys[:len(rules)] {
			if seen[key] {
				continue
			}
			seen[key] = true
			for limit, usage := range must(rules[rule].Peek(context.Background(), key)).Limits {
				totals[total{rule, limit}] += usage.Used
			}
		}
	}
	for _, used := range totals {
		if used != totals[total{}] {
			check(fmt.Errorf("the limits of one job counted differently: %v", totals))
		}
	}
	return totals[total{}]
}
