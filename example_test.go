package ratelimit_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "hello") })

// try sends a request with an API key, and prints the status and what is left.
func try(h http.Handler, target, apiKey string) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("X-API-Key", apiKey)
	h.ServeHTTP(w, r)
	fmt.Printf("%d, left: %q\n", w.Code, w.Header().Get("X-RateLimit-Remaining"))
}

var byAPIKey = ratelimit.ByAPIKey("X-API-Key", func(_ context.Context, apiKey string) (string, bool, error) {
	account, ok := map[string]string{"key-a": "alice", "key-b": "bob"}[apiKey]
	return account, ok, nil
})

func ExampleThrottle() {
	h := ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(2))(hello)
	for range 3 {
		try(h, "/", "")
	}
	// Output:
	// 200, left: "1"
	// 200, left: "0"
	// 429, left: "0"
}

func ExampleTiers() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Tiers{
		Of: func(_ context.Context, key ratelimit.Key) (string, error) {
			return map[string]string{"bob": "vip"}[key.Account()], nil
		},
		Default: "normal",
		Policies: map[string]ratelimit.Policy{
			"normal": ratelimit.Allow(ratelimit.PerMinute(10)),
			"vip":    ratelimit.Allow(ratelimit.PerMinute(100), ratelimit.PerDay(5000)),
		},
	})
	try(api.Handler(hello), "/", "key-a")
	try(api.Handler(hello), "/", "key-b")
	// Output:
	// 200, left: "9"
	// 200, left: "99"
}

func ExamplePerKey() {
	contracts := map[string]ratelimit.Policy{"bob": ratelimit.Allow(ratelimit.PerSecond(250))}
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.PerKey{
		Of: func(_ context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
			return contracts[key.Account()], nil
		},
		Default: ratelimit.Allow(ratelimit.PerSecond(5)),
	})
	try(api.Handler(hello), "/", "key-a")
	try(api.Handler(hello), "/", "key-b")
	// Output:
	// 200, left: "4"
	// 200, left: "249"
}

func ExampleRule_Cost() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(100)))
	mux := http.NewServeMux()
	mux.Handle("GET /hello", hello)
	mux.Handle("GET /export", api.Cost(10).Handler(hello))
	try(api.Handler(mux), "/hello", "key-a")
	try(api.Handler(mux), "/export", "key-a")
	// Output:
	// 200, left: "99"
	// 200, left: "89"
}

func ExampleRule_PerRoute() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(5)))
	mux := http.NewServeMux()
	mux.Handle("GET /items/{id}", hello)
	mux.Handle("GET /orders/{id}", hello)
	for _, target := range []string{"/items/1", "/items/2", "/orders/1"} {
		try(api.PerRoute().Handler(mux), target, "key-a")
	}
	// Output:
	// 200, left: "4"
	// 200, left: "3"
	// 200, left: "4"
}

func ExampleRule_CountIf() {
	login := ratelimit.New(ratelimit.Config{}).Rule("login", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(2))).
		CountIf(func(status int) bool { return status == http.StatusUnauthorized })
	h := login.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-API-Key") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	for _, password := range []string{"right", "right", "wrong", "wrong", "right"} {
		try(h, "/login", password)
	}
	// Output:
	// 200, left: "1"
	// 200, left: "1"
	// 401, left: "1"
	// 401, left: "0"
	// 429, left: "0"
}

func ExampleLimiter_RequireAccount() {
	limiter := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1)})
	api := limiter.Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(10)))
	signedIn := limiter.RequireAccount(byAPIKey, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	}))
	for _, apiKey := range []string{"key-a", "guess", "key-a"} {
		try(signedIn(api.Handler(hello)), "/", apiKey)
	}
	// Output:
	// 200, left: "9"
	// 401, left: ""
	// 429, left: "0"
}

func ExampleDecision_Settle() {
	tokens := ratelimit.New(ratelimit.Config{}).Rule("tokens", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(10_000)))
	h := tokens.Cost(2000).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := tokens.Decision(r.Context()).Settle(r.Context(), 350); err != nil {
			log.Print(err)
		}
	}))
	try(h, "/", "key-a")
	try(h, "/", "key-a")
	// Output:
	// 200, left: "8000"
	// 200, left: "7650"
}

func ExamplePolicy_Penalize() {
	policy := ratelimit.Allow(ratelimit.PerMinute(1)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: 5 * time.Minute})
	rule := ratelimit.New(ratelimit.Config{Logger: slog.New(slog.DiscardHandler)}).Rule("mail", byAPIKey, policy)
	for range 2 {
		d, err := rule.Take(context.Background(), ratelimit.AccountKey("alice"), 1)
		fmt.Printf("%v %q %v %v\n", d.Allowed, d.Reason, d.RetryAfter, err)
	}
	// Output:
	// true "" 0s <nil>
	// false "blocked" 5m0s <nil>
}

func ExampleRule_Ban() {
	ctx, alice := context.Background(), ratelimit.AccountKey("alice")
	api := ratelimit.New(ratelimit.Config{Logger: slog.New(slog.DiscardHandler)}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(10)))
	if err := api.Ban(ctx, alice, ratelimit.Forever); err != nil {
		log.Fatal(err)
	}
	try(api.Handler(hello), "/", "key-a")
	if err := api.Unban(ctx, alice); err != nil {
		log.Fatal(err)
	}
	try(api.Handler(hello), "/", "key-a")
	// Output:
	// 429, left: "0"
	// 200, left: "9"
}

func ExampleRule_Shadow() {
	limiter := ratelimit.New(ratelimit.Config{Observer: func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventDecision && e.Decision.Reason != "" {
			fmt.Println("would refuse", e.Decision.Key)
		}
	}})
	h := limiter.Rule("trial", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(1))).Shadow().Handler(hello)
	try(h, "/", "key-a")
	try(h, "/", "key-a")
	// Output:
	// 200, left: ""
	// would refuse account:alice
	// 200, left: ""
}

func ExampleRule_SetPolicy() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(10)))
	try(api.Handler(hello), "/", "key-a")

	limit, err := ratelimit.ParseLimit("100 per minute")
	if err == nil {
		err = api.SetPolicy(ratelimit.Allow(limit))
	}
	fmt.Println(limit, err)
	try(api.Handler(hello), "/", "key-a")
	// Output:
	// 200, left: "9"
	// 100/m <nil>
	// 200, left: "98"
}

func ExampleAll() {
	limiter := ratelimit.New(ratelimit.Config{})
	user := limiter.Rule("user", byAPIKey, ratelimit.Allow(ratelimit.PerDay(5)))
	team := limiter.Rule("team", ratelimit.ByFunc("team", func(*http.Request) string { return "acme" }), ratelimit.Allow(ratelimit.PerMinute(1)))
	h := ratelimit.All(user, team).Handler(hello)
	try(h, "/", "key-a")
	try(h, "/", "key-b")
	try(user.Handler(hello), "/", "key-b") // the refusal cost her nothing
	// Output:
	// 200, left: "0"
	// 429, left: "0"
	// 200, left: "4"
}

func ExamplePerMonth() {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	if err != nil {
		log.Fatal(err)
	}
	subscribed := time.Date(2027, time.January, 31, 0, 30, 0, 0, time.UTC)
	fmt.Println(ratelimit.PerMonth(10_000).In(tokyo).From(subscribed))
	// Output: 10000/month in Asia/Tokyo from day 31 at 09:30
}

func ExampleRule_Grant() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMonth(100)))
	if err := api.Grant(context.Background(), ratelimit.AccountKey("alice"), 50); err != nil {
		log.Fatal(err)
	}
	try(api.Handler(hello), "/", "key-a")
	// Output: 200, left: "149"
}

func ExampleRule_Charge() {
	tokens := ratelimit.New(ratelimit.Config{}).Rule("tokens", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(1000)))
	for chunk := 1; ; chunk++ {
		d, err := tokens.Charge(context.Background(), ratelimit.AccountKey("alice"), 400)
		if err != nil || d.Remaining == 0 {
			fmt.Println("stopped after chunk", chunk)
			return
		}
	}
	// Output: stopped after chunk 3
}

func ExampleDetach() {
	api := ratelimit.New(ratelimit.Config{}).Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(3)))
	batch := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		for range 3 {
			w := httptest.NewRecorder()
			api.Handler(hello).ServeHTTP(w, r.Clone(ratelimit.Detach(r.Context())))
			fmt.Println("item:", w.Code)
		}
	})
	try(api.Handler(batch), "/batch", "key-a")
	// Output:
	// item: 200
	// item: 200
	// item: 429
	// 200, left: "2"
}

// A trial needs a name of its own: SetPolicy on api.Shadow() would change api too.
func ExampleRule_Shadow_stricterLimits() {
	limiter := ratelimit.New(ratelimit.Config{Observer: func(_ context.Context, e ratelimit.Event) {
		if e.Decision.Shadow && e.Decision.Reason != "" {
			fmt.Println(e.Decision.Rule, "would refuse")
		}
	}})
	api := limiter.Rule("api", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(10)))
	trial := limiter.Rule("api-trial", byAPIKey, ratelimit.Allow(ratelimit.PerMinute(1))).Shadow()
	h := ratelimit.All(api, trial).Handler(hello)
	try(h, "/", "key-a")
	try(h, "/", "key-a")
	// Output:
	// 200, left: "9"
	// api-trial would refuse
	// 200, left: "8"
}

func ExampleParsePolicy() {
	for _, text := range []string{"200 per day; 50 per hour", "0.5/s, 1000-H", "unlimited", "10r/s burst=20 nodelay"} {
		policy, err := ratelimit.ParsePolicy(text)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(policy)
	}
	// Output:
	// 200/d; 50/h
	// 1/2s; 1000/h
	// unlimited
	// ratelimit: policy "10r/s burst=20 nodelay": nginx with burst=20 admits 21; write "10/s burst 21"
}

// The policies of [ratelimit.Tiers] can come from JSON.
func ExamplePolicy_UnmarshalText_json() {
	tiers := ratelimit.Tiers{Default: "free"}
	if err := json.Unmarshal([]byte(`{"free": "5/s; 1000/day", "staff": "unlimited"}`), &tiers.Policies); err != nil {
		log.Fatal(err)
	}
	fmt.Println(tiers.Policies["free"])
	fmt.Println(tiers.Policies["staff"])
	// Output:
	// 5/s; 1000/d
	// unlimited
}

// A flag replaces the limits of its default, and keeps the penalties.
func ExamplePolicy_UnmarshalText_flag() {
	standard := ratelimit.Allow(ratelimit.PerMinute(5)).
		Penalize(time.Minute, ratelimit.Penalty{Strikes: 3, Duration: time.Hour})

	var policy ratelimit.Policy
	flags := flag.NewFlagSet("server", flag.ContinueOnError)
	flags.TextVar(&policy, "login", standard, "limits on logging in")
	if err := flags.Parse([]string{"-login", "10/m; 100/d"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(policy)
	// Output:
	// 10/m; 100/d (penalties, in periods of 1m: strike 3 bans for 1h)
}
