// Package gateway is the way of a request before and after the rules: it is checked, and if the
// rules admit it, it is forwarded to the application, or the proxy that asked about it is told to do so.
package gateway

import (
	"net/http"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// Guard returns the handler that gives limited the requests whose targets are in order.
func Guard(limited http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := routes.CheckTarget(r); err != nil {
			answer.Fail(w, r, http.StatusBadRequest, "bad_target", "The request's target "+err.Error()+".")
			return
		}
		answer.AllowOrigin(w.Header(), r) // for a refusal
		limited.ServeHTTP(w, r)
	})
}
