// Saas is a paid API with all of its rate limiting in limits.go and limits.yaml.
//
//	go -C _examples/saas run .
//	curl -i -H 'Authorization: Bearer demo-solo' http://127.0.0.1:8080/search
//
// The admin page is /admin/, for admin with the password demo.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/store"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	redisAddr := flag.String("redis", "", "the `address` of Redis (default: keep usage in memory)")
	file := flag.String("limits", "limits.yaml", "the limits `file`")
	flag.Parse()

	usage, bans := openStore(*redisAddr)
	a := newApp()
	if err := a.mountLimited(context.Background(), usage, bans, *file); err != nil {
		log.Fatal(err)
	}
	log.Print("listening on http://", *addr)
	log.Fatal((&http.Server{Addr: *addr, Handler: a.mux, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}

func openStore(redisAddr string) (store.Store, store.Index) {
	if redisAddr == "" {
		return memstore.New(), memstore.NewIndex()
	}
	s := redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr}))
	return s, s.Index()
}
