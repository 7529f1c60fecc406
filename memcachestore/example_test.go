package memcachestore_test

import (
	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memcachestore"
)

func ExampleNew() {
	limiter := ratelimit.New(ratelimit.Config{
		Store: memcachestore.New([]string{"127.0.0.1:11211", "127.0.0.1:11212"}),
	})
	limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(100)))
}
