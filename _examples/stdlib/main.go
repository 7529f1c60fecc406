// Command stdlib limits an http.ServeMux, with a quota for each route, in
// memory or in Redis.
package main

import (
	"flag"
	"io"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	redisAddr := flag.String("redis", "", "host:port of a Redis to share the limits through")
	flag.Parse()

	var config ratelimit.Config
	if *redisAddr != "" {
		config.Store = redisstore.New(redis.NewClient(&redis.Options{Addr: *redisAddr}))
	}
	rule := ratelimit.New(config).Rule("site", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(5)))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", hello)
	mux.HandleFunc("GET /search", hello)
	log.Fatal(http.ListenAndServe(*addr, rule.PerRoute().Handler(mux)))
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") }
