package main

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/contrib/ratelimitprom"
	"github.com/ratelimit/ratelimit/limitsfile"
	"github.com/ratelimit/ratelimit/store"
)

// mountLimited is all of the application's rate limiting. The figures here apply where the file has none.
func (a *app) mountLimited(ctx context.Context, usage store.Store, bans store.Index, file string) error {
	limiter := ratelimit.New(ratelimit.Config{Store: usage})
	account := ratelimit.ByBearer(a.db.accountForToken) // callers without a token are limited by address
	byOrg := ratelimit.ByFunc("org", func(r *http.Request) string { return orgOf(ratelimit.AccountFrom(r.Context())) })
	user := limiter.Rule("user", account, ratelimit.Tiers{
		Of:     func(ctx context.Context, key ratelimit.Key) (string, error) { return a.db.plan(ctx, key.Account()) },
		Anchor: func(ctx context.Context, key ratelimit.Key) (time.Time, error) { return a.db.since(ctx, key.Account()) },
		Override: func(ctx context.Context, key ratelimit.Key) (ratelimit.Policy, error) {
			return a.db.contract(ctx, key.Account())
		},
		CacheFor: time.Minute,
		Default:  "anonymous",
		Policies: map[string]ratelimit.Policy{"anonymous": ratelimit.Allow(ratelimit.PerMinute(5))},
	}).SkipIPs(monitoringNetwork)
	org := limiter.Rule("org", byOrg, ratelimit.Allow(ratelimit.PerMinute(150))).SkipAnonymous()
	tokens := limiter.Rule("tokens", account, ratelimit.Allow(ratelimit.PerMinute(10_000))).Cost(1000).HeaderSuffix("Tokens")
	streams := limiter.Rule("streams", account, ratelimit.Allow(ratelimit.InFlight(2)))
	login := limiter.Rule("login", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(5))).
		CountIf(func(status int) bool { return status == http.StatusUnauthorized })
	signedIn := limiter.RequireAccount(account, http.HandlerFunc(unauthorized))

	a.mux.Handle("POST /login", login.Handler(http.HandlerFunc(logIn)))
	a.mux.Handle("GET /search", ratelimit.All(user, org).Handler(http.HandlerFunc(search)))
	a.mux.Handle("GET /events", signedIn(ratelimit.All(user, org, streams).Handler(http.HandlerFunc(events))))
	a.mux.Handle("GET /quota", signedIn(ratelimit.All(user, org, tokens, streams).QuotaHandler()))
	a.mux.Handle("POST /complete", signedIn(ratelimit.All(user, org, tokens).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = tokens.Decision(r.Context()).Settle(r.Context(), complete(w, r)) // after an error, the estimate stands
	}))))
	a.mux.Handle("/admin/", login.Handler(admin.New(limiter, isStaff, admin.Config{Index: bans}))) // limits wrong passwords
	a.metrics.MustRegister(ratelimitprom.NewCollector(limiter))
	return limitsfile.New(limiter).Follow(ctx, file, nil)
}
