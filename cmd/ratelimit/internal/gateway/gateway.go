// Package gateway is the way of a request before and after the rules: it is checked, and if the
// rules admit it, it is forwarded to the application, or the proxy that asked about it is told to do so.
package gateway

import (
	"encoding/json"
	"net/http"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// Guard returns the handler that gives limited the requests whose targets are in order.
func Guard(limited http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := routes.CheckTarget(r); err != nil {
			fail(w, r, http.StatusBadRequest, "bad_target", "The request's target "+err.Error()+".")
			return
		}
		allowOrigin(w.Header(), r) // for a refusal
		limited.ServeHTTP(w, r)
	})
}

const (
	allowOriginHeader      = "Access-Control-Allow-Origin"
	allowCredentialsHeader = "Access-Control-Allow-Credentials"
)

// allowOrigin lets a script on any origin read an answer of the command's own, which has nothing of the application's in it.
func allowOrigin(h http.Header, r *http.Request) {
	if origin := r.Header.Get("Origin"); origin != "" {
		h.Set(allowOriginHeader, origin)
		h.Set(allowCredentialsHeader, "true")
	}
}

// leaveOriginToApplication undoes allowOrigin, for a request that has been admitted.
func leaveOriginToApplication(h http.Header) {
	delete(h, allowOriginHeader)
	delete(h, allowCredentialsHeader)
}

// fail answers in the form of the limiter's refusals.
func fail(w http.ResponseWriter, r *http.Request, status int, reason, sentence string) {
	allowOrigin(w.Header(), r)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": sentence, "reason": reason})
}
