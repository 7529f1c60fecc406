package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
)

const (
	tokenEstimate = 1000
	maxTokens     = 1_000_000_000
)

// plans returns the routes under /v1, which have the quotas of a paid plan.
func plans(limiter *ratelimit.Limiter, account ratelimit.KeySource) http.Handler {
	byTeam := ratelimit.ByFunc("team", func(r *http.Request) string { return accounts[ratelimit.AccountFrom(r.Context())].team })
	reports := limiter.Rule("reports", account, ratelimit.Allow(ratelimit.PerMonth(5)))
	team := limiter.Rule("team", byTeam, ratelimit.Allow(ratelimit.PerMinute(3)))
	requests := limiter.Rule("requests", account, ratelimit.Allow(ratelimit.PerMinute(60), ratelimit.PerMonth(10).Soft(ratelimit.NoCap))).HeaderSuffix("Requests")
	tokens := limiter.Rule("tokens", account, ratelimit.Allow(ratelimit.PerMinute(10_000))).HeaderSuffix("Tokens").Cost(tokenEstimate)
	streams := limiter.Rule("streams", account, ratelimit.Allow(ratelimit.InFlight(2).Lease(3*time.Second)))
	paced := limiter.Rule("paced", account, ratelimit.Allow(ratelimit.PerSecond(5))).Delay(2 * time.Second)

	r := chi.NewRouter()
	r.With(ratelimit.All(reports, team).Handler).Post("/reports", say("reported"))
	r.With(readNumber("tokens", tokenEstimate, maxTokens), ratelimit.All(requests, tokens).Handler).Post("/complete", func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if err := tokens.Decision(ctx).Settle(ctx, numberFrom(ctx)); err != nil {
			slog.Warn("the estimate stands", "error", err)
		}
		say("completed")(w, r)
	})
	r.Method(http.MethodGet, "/quota", ratelimit.All(reports, team, requests, tokens).QuotaHandler())
	r.With(readNumber("seconds", defaultSeconds, maxSeconds), streams.Handler).Get("/stream", func(w http.ResponseWriter, r *http.Request) {
		stream(w, r, streams.Decision(r.Context()).Lost())
	})
	r.With(paced.Handler).Get("/paced", say("paced"))
	return r
}

type numberKey struct{}

func numberFrom(ctx context.Context) int { return ctx.Value(numberKey{}).(int) }

// readNumber reads a parameter of the query. It comes before the limits, so that a bad request uses no quota.
func readNumber(name string, fallback, most int) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n := fallback
			if query := r.URL.Query(); query.Has(name) {
				var err error
				if n, err = strconv.Atoi(query.Get(name)); err != nil || n < 0 || n > most {
					w.Header().Set("Content-Type", "application/json")
					w.WriteHeader(http.StatusBadRequest)
					_, _ = fmt.Fprintf(w, `{"error":"%s must be a whole number from 0 to %d."}`+"\n", name, most)
					return
				}
			}
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), numberKey{}, n)))
		})
	}
}
