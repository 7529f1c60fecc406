package redisstore_test

import (
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	limiter := ratelimit.New(ratelimit.Config{Store: redisstore.New(rdb, redisstore.Prefix("shop:rl:"))})
	limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(100)))
}
