package main

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// newApp returns the routes, with their limiter and the rule for /api.
func newApp(config ratelimit.Config, index store.Index) (http.Handler, *ratelimit.Limiter, *ratelimit.Rule) {
	limiter := ratelimit.New(config)
	metrics := serveMetrics(limiter)

	account := ratelimit.FirstOf(ratelimit.ByAPIKey("X-API-Key", accountForKey), ratelimit.ByBasicAuth(accountForPassword))
	public := limiter.Rule("public", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(50)).
		Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: 5 * time.Minute}))
	ban := ratelimit.Penalty{Strikes: 5, Duration: 24 * time.Hour}
	api := limiter.Rule("api", account, ratelimit.Tiers{Of: tierOf, Default: "normal", Policies: map[string]ratelimit.Policy{
		"normal": ratelimit.Allow(ratelimit.PerMinute(10)).Penalize(time.Minute, ban),
		"vip":    ratelimit.Allow(ratelimit.PerMinute(100)).Penalize(time.Minute, ban),
	}})
	export := api.Cost(10)
	payments := limiter.Rule("payments", account, ratelimit.Allow(ratelimit.PerSecond(5), ratelimit.PerDay(1000)))
	signedIn := limiter.RequireAccount(account, http.HandlerFunc(unauthorized))

	r := chi.NewRouter()
	r.Get("/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(page)
	})
	r.Get("/healthz", say("ok"))
	r.Method(http.MethodGet, "/metrics", metrics)
	r.Handle("/admin", http.RedirectHandler("/admin/", http.StatusFound))
	r.Handle("/admin/*", serveAdmin(limiter, index, config.TrustedProxies))
	r.With(public.Handler).Get("/public", say("hello"))
	r.With(signedIn).Method(http.MethodGet, "/quota", api.QuotaHandler())
	r.With(signedIn).Method(http.MethodGet, "/quota/export", export.QuotaHandler()) // Its wait is for an export's cost.
	r.Route("/api", func(r chi.Router) {
		r.Use(signedIn)
		r.With(api.Handler).Get("/hello", say("hello"))
		r.With(ratelimit.All(api, payments).Handler).Post("/payments", say("paid"))
		r.With(export.Handler).Get("/export", say("exported"))
		r.NotFound(api.Handler(http.NotFoundHandler()).ServeHTTP)
	})
	r.With(signedIn).Mount("/v1", plans(limiter, account))
	return r, limiter, api
}

func say(message string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Message string `json:"message"`
			Account string `json:"account,omitempty"`
		}{message, ratelimit.AccountFrom(r.Context())})
	}
}

func unauthorized(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("WWW-Authenticate", `Basic realm="demo"`)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusUnauthorized)
	_, _ = w.Write([]byte(`{"error":"This route needs an account's password or API key."}` + "\n"))
}
