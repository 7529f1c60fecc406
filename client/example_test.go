package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

func ExampleTransport() {
	api := httptest.NewServer(ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerSecond(2))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer api.Close()

	c := &http.Client{Transport: &client.Transport{MaxWait: 10 * time.Second}}
	for range 3 {
		resp, err := c.Get(api.URL)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(resp.StatusCode, resp.Body.Close())
	}
	// Output:
	// 200 <nil>
	// 200 <nil>
	// 200 <nil>
}

// A server that is briefly overloaded answers 503, and says when to come back.
func ExampleTransport_retryStatuses() {
	var recovered atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !recovered.Swap(true) {
			w.Header().Set("Retry-After", "0.01")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer api.Close()

	c := &http.Client{Transport: &client.Transport{RetryStatuses: []int{http.StatusServiceUnavailable}}}
	resp, err := c.Get(api.URL)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(resp.StatusCode, resp.Body.Close())
	// Output: 200 <nil>
}

// Instances that share the limiter's store share the quota, and all pause when one of them is told to.
func ExamplePaced() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "30")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer api.Close()

	limiter := ratelimit.New(ratelimit.Config{})
	vendor := limiter.Rule("vendor", ratelimit.ExplicitKeys(), ratelimit.Allow(ratelimit.PerSecond(10).Burst(1))).
		OnOutage(ratelimit.OutageLocal(3)). // Each of three instances gets a third while the store is down.
		Delay(5 * time.Second)              // A request that would wait longer fails.
	c := &http.Client{Transport: &client.Paced{Rule: vendor}}
	for range 2 {
		resp, err := c.Get(api.URL)
		if err != nil {
			fmt.Println("not sent:", errors.Is(err, ratelimit.ErrRefused))
			return
		}
		fmt.Println(resp.StatusCode, resp.Body.Close())
	}
	// Output:
	// 429 <nil>
	// not sent: true
}

// Paced pauses after a 403, 429 or 503. For a server that refuses with another status, pause the key by hand.
func ExampleRetryAfter() {
	ctx, key := context.Background(), ratelimit.CustomKey("host", "api.example.com")
	vendor := ratelimit.New(ratelimit.Config{}).Rule("vendor", ratelimit.ExplicitKeys(), ratelimit.Allow(ratelimit.PerSecond(10)))

	const overloaded = 529
	resp := &http.Response{StatusCode: overloaded, Header: http.Header{"Retry-After": {"90"}}}
	if wait, ok := client.RetryAfter(resp); ok && resp.StatusCode == overloaded {
		fmt.Println(wait, vendor.Pause(ctx, key, min(wait, time.Hour)))
	}
	d, err := vendor.Peek(ctx, key)
	fmt.Println(d.Reason, err)
	// Output:
	// 1m30s <nil>
	// paused <nil>
}

// Each route has its own quota, so a search that is used up does not hold back the rest.
func ExampleTransport_scope() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/search" {
			w.Header().Set("RateLimit", `"search";r=0;t=50`)
		}
	}))
	defer api.Close()

	byRoute := func(r *http.Request) string { return r.URL.Path }
	c := &http.Client{Transport: &client.Transport{Scope: byRoute}, Timeout: 10 * time.Second}
	for _, path := range []string{"/search", "/users"} {
		resp, err := c.Get(api.URL + path)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(path, resp.StatusCode, resp.Body.Close())
	}
	// Output:
	// /search 200 <nil>
	// /users 200 <nil>
}
