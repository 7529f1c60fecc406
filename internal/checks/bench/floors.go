package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// The contestants here limit nothing. Each does a part of what ratelimit has to
// do and the peers do not, to show what that alone costs.

// headersOnly sets the three headers, and passes a value to the handler.
var headersOnly = contestant{"(headers and context only)", func(_ *redis.Client, _ string, j job) (http.Handler, func()) {
	type key struct{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		values := []string{strconv.Itoa(j.count), strconv.Itoa(j.count / 2), strconv.FormatInt(time.Now().Unix(), 10)}
		setHeaders(w.Header(), values)
		nothing(w, r.WithContext(context.WithValue(r.Context(), key{}, &values[0])))
	}), func() {}
}}

func setHeaders(h http.Header, values []string) {
	h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[:1], values[1:2], values[2:]
}

// storeOnly allocates as much as ratelimit keeps for a handler, asks the memory store directly, and sets fixed headers.
var storeOnly = contestant{"(allocation and store only)", func(_ *redis.Client, rule string, j job) (http.Handler, func()) {
	type visit struct {
		context.Context
		request http.Request
		values  [3]string
		_       [46]*int // the decision
	}
	s, limits := memstore.New(), []protocol.Limit{{Count: int64(j.count), Window: j.window}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Context: r.Context(), values: [...]string{"1", "1", "1"}}
		v.request = *r.WithContext(v)
		must(s.Do(v, store.Request{Op: protocol.Take, Key: store.Key{Rule: rule, ID: r.RemoteAddr}, Limits: limits, Cost: 1}))
		setHeaders(w.Header(), v.values[:])
		nothing(w, &v.request)
	}), func() {}
}}

// commandsOnly runs the three commands that any sliding window on the server's clock needs, and decides nothing.
var commandsOnly = contestant{"(TIME, MGET and SET only)", func(rdb *redis.Client, rule string, _ job) (http.Handler, func()) {
	script := redis.NewScript(`
		local time = redis.call('TIME')
		local found = redis.call('MGET', KEYS[1])
		redis.call('SET', KEYS[1], time[2], 'PX', '60000')
		return found[1] or ''`)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		found := must(script.Run(r.Context(), rdb, []string{rule + r.RemoteAddr}).Text())
		setHeaders(w.Header(), []string{found, found, found})
	}), func() {}
}}
