// Package control is the second listener: the admin page, /metrics, /healthz, /readyz and /v1/take.
package control

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/contrib/ratelimitprom"
	"github.com/ratelimit/ratelimit/store"
)

// Config is what the handler needs. Only the index and the metrics may be nil.
type Config struct {
	config.Admin
	TrustedProxies []string

	Limiter  *ratelimit.Limiter
	Index    store.Index
	Rules    func() *rules.Set      // those in force
	Metrics  []prometheus.Collector // beside the limiter's
	Draining func() bool
	Started  func() bool // the store has accepted a write
}

// New returns the listener's handler.
func New(c Config) http.Handler {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(ratelimitprom.NewCollector(c.Limiter), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics.MustRegister(c.Metrics...)

	// Guesses are counted apart from the application's requests, so that staff cannot ban themselves.
	guard := ratelimit.New(ratelimit.Config{TrustedProxies: c.TrustedProxies})
	staff := ratelimit.ByBasicAuth(func(_ context.Context, user, password string) (string, bool, error) {
		return user, matches(password, c.Password) && matches(user, c.User), nil
	})
	jobs := ratelimit.ByBearer(func(_ context.Context, token string) (string, bool, error) {
		return "token", matches(token, c.Token), nil
	})
	page := admin.New(c.Limiter, func(http.ResponseWriter, *http.Request) (string, bool) { return c.User, true }, admin.Config{Index: c.Index})

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", c.health)
	mux.HandleFunc("GET /readyz", c.ready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.Handle("GET /{$}", http.RedirectHandler("admin/", http.StatusFound))
	mux.Handle("/admin/", guard.RequireAccount(staff, unauthorized(c.Password != "", "admin.password"))(page))
	mux.Handle("POST /v1/take", http.NewCrossOriginProtection().Handler(
		guard.RequireAccount(ratelimit.FirstOf(staff, jobs), unauthorized(c.Password+c.Token != "", "admin.token"))(http.HandlerFunc(c.take))))
	return mux
}

// matches takes the same time whatever was given. Nothing matches a secret that is not set.
func matches(given, secret string) bool {
	a, b := accounts.HashOf(given), accounts.HashOf(secret)
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && secret != ""
}

func unauthorized(isConfigured bool, field string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !isConfigured {
			answer(w, http.StatusForbidden, problem{"This is off until the configuration has " + field + "."})
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="ratelimit", charset="UTF-8"`)
		answer(w, http.StatusUnauthorized, problem{"The credentials are missing or wrong."})
	})
}

// health is 200 while the store is down, since requests are still served, and a restart would lose their counts.
func (c Config) health(w http.ResponseWriter, r *http.Request) {
	status, body := http.StatusOK, map[string]string{"status": "ok", "store": "up"}
	if slices.ContainsFunc(c.Limiter.ProbeNodes(r.Context()), func(n ratelimit.Node) bool { return n.Err != nil }) {
		body["store"] = "down"
	}
	if c.Draining() {
		status, body["status"] = http.StatusServiceUnavailable, "draining"
	}
	answer(w, status, body)
}

// ready stays 200 through a later outage, which would otherwise take every instance out of service at once.
func (c Config) ready(w http.ResponseWriter, _ *http.Request) {
	switch {
	case c.Draining():
		answer(w, http.StatusServiceUnavailable, map[string]string{"status": "draining"})
	case !c.Started():
		answer(w, http.StatusServiceUnavailable, map[string]string{"status": "waiting for the store"})
	default:
		answer(w, http.StatusOK, map[string]string{"status": "ready"})
	}
}

type problem struct {
	Error string `json:"error"`
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
