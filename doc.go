// Package ratelimit is net/http middleware that holds callers to exact limits,
// on one instance or many.
//
// # One limit
//
// This gives each client's address 50 requests a minute. The next gets 429, with
// Retry-After and X-RateLimit-* headers.
//
//	limit := ratelimit.Throttle(ratelimit.ByIP(), ratelimit.PerMinute(50))
//	http.ListenAndServe(addr, limit(mux))
//
// With a sliding limit of N per W and a working store, no span of length W holds
// more than N admitted units, however busy the instances are. A rule that refuses
// charges nothing, and a client that waits for Retry-After passes the rate limits that
// it reached, unless other requests use the quota first. Under a concurrency limit,
// Retry-After is only a hint, since a permit is freed when another request ends.
//
// # Several instances
//
// A [Limiter] holds what rules share, such as the store. Instances on the same store
// share their counts. If it goes down, each counts on its own and writes that back
// afterwards; [Rule.OnOutage] chooses another way.
//
//	limiter := ratelimit.New(ratelimit.Config{Store: redisstore.New(rdb)})
//	api := limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(50)))
//	mux.Handle("/api/", api.Handler(h))
//
// Behind a load balancer, set [Config.TrustedProxies], or all its clients share one quota.
//
// # Who, and how much
//
// A [Rule] is a name, a [KeySource] and a [Policy]. The key source says who is calling:
// [ByIP], [ByAPIKey], [ByBasicAuth], [ByBearer], or [ByAccount] for an account that
// your own middleware has found. The policy has one or more limits:
//
//	ratelimit.PerMinute(100)           // a sliding window
//	ratelimit.PerSecond(10).Burst(50)  // a token bucket
//	ratelimit.PerMonth(100_000)        // a quota that follows the calendar
//	ratelimit.InFlight(5)              // a concurrency limit
//
// [Tiers] gives each caller the policy of their plan, and [PerKey] one of their own.
// [Limit.Soft] admits overage, and [Limit.Notify] raises an event at a share of a quota.
//
// # Options for a route
//
// Routes that mount the same rule share its quota. An option returns a variant, and leaves the rule as it was.
//
//	mux.Handle("GET /export", api.Cost(10).Handler(export))
//
// [Rule.CountIf] counts only some responses, such as failed logins. [Rule.Delay] has a
// request wait for room. [Rule.Reserve] sheds load of low priority first. [All] makes
// one decision of several rules, such as a user's and their organisation's.
//
// # Without HTTP
//
// [Rule.Take] decides at once, [Rule.Wait] waits for room, and [Rule.Acquire] also holds
// a permit. Package client paces calls to a third party, and backs off when it answers 429.
//
// # Watching it
//
// [Config.Observer] gets an [Event] for each decision and error. Package admin is a page
// on which staff see why a caller is refused.
//
// A mistake in wiring panics at start-up, with a message that names it. While serving,
// the package itself never panics; a callback's panic passes through. Nothing needs closing.
package ratelimit
