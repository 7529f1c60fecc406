package main

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/httprate"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// A contestant builds a limiter for a job, with its default settings, around
// a handler that does nothing. The client is nil for memory, where every job is one limit.
type contestant struct {
	name  string
	build func(rdb *redis.Client, rule string, j job) (h http.Handler, stop func())
}

// isPeer says whether c is somebody else's limiter. Those with a name in brackets limit nothing.
func (c contestant) isPeer() bool {
	return c.name != ours.name && !strings.HasPrefix(c.name, "(")
}

var (
	onRedis  = []contestant{ours, ulule, redisRate}
	inMemory = []contestant{ours, ulule, chiHTTPRate, sethvargo, headersOnly, storeOnly}

	nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
)

var noLimiter = contestant{"(none)", func(*redis.Client, string, job) (http.Handler, func()) {
	return nothing, func() {}
}}

var ulule = contestant{"ulule/limiter", func(rdb *redis.Client, _ string, j job) (http.Handler, func()) {
	var store limiter.Store
	if rdb != nil {
		store = must(ululeredis.NewStore(rdb))
	} else {
		store = ululememory.NewStore()
	}
	middleware := func(count int, window time.Duration, options ...stdlib.Option) *stdlib.Middleware {
		return stdlib.NewMiddleware(limiter.New(store, limiter.Rate{Period: window, Limit: int64(count)}), options...)
	}
	var h http.Handler = nothing
	for _, l := range j.moreLimits() {
		h = middleware(l.count, l.window, stdlib.WithKeyGetter(func(r *http.Request) string { return l.prefix + l.key(r) })).Handler(h)
	}
	return middleware(j.count, j.window).Handler(h), func() {}
}}

var chiHTTPRate = contestant{"httprate", func(_ *redis.Client, _ string, j job) (http.Handler, func()) {
	byPeer := func(r *http.Request) (string, error) { return httprate.CanonicalizeIP(host(r)), nil }
	return httprate.LimitBy(j.count, j.window, byPeer)(nothing), func() {}
}}

var sethvargo = contestant{"go-limiter", func(_ *redis.Client, _ string, j job) (http.Handler, func()) {
	store := must(memorystore.New(&memorystore.Config{Tokens: uint64(j.count), Interval: j.window}))
	return must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle(nothing), func() { check(store.Close(context.Background())) }
}}

// redis_rate has no middleware, so this is the least that sets the same headers.
var redisRate = contestant{"redis_rate", func(rdb *redis.Client, _ string, j job) (http.Handler, func()) {
	rate := redis_rate.NewLimiter(rdb)
	limits := append([]limit{{"", host, j.count, j.window}}, j.moreLimits()...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var res *redis_rate.Result
		for _, l := range limits {
			var err error
			res, err = rate.Allow(r.Context(), l.prefix+l.key(r), redis_rate.Limit{Rate: l.count, Burst: l.count, Period: l.window})
			if err != nil {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			if res.Allowed == 0 {
				break
			}
		}
		h := w.Header()
		h.Set("X-Ratelimit-Limit", strconv.Itoa(res.Limit.Rate))
		h.Set("X-Ratelimit-Remaining", strconv.Itoa(res.Remaining))
		h.Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(res.ResetAfter).Unix(), 10))
		if res.Allowed == 0 {
			h.Set("Retry-After", strconv.Itoa(int(res.RetryAfter/time.Second)+1))
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}), func() {}
}}
