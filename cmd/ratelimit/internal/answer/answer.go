// Package answer writes the responses that are the command's own, and not the application's.
package answer

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/tokens"
)

// The headers that let a script on another origin read a response.
const (
	AllowOriginHeader      = "Access-Control-Allow-Origin"
	allowCredentialsHeader = "Access-Control-Allow-Credentials"
)

// AllowOrigin lets a script on any origin read an answer of the command's own, which has nothing of the application's in it.
func AllowOrigin(h http.Header, r *http.Request) {
	if origin := r.Header.Get("Origin"); origin != "" {
		h.Set(AllowOriginHeader, origin)
		h.Set(allowCredentialsHeader, "true")
	}
}

// AllowOriginWithoutCookies narrows [AllowOrigin] to scripts that send a credential of their own.
func AllowOriginWithoutCookies(h http.Header) { delete(h, allowCredentialsHeader) }

// LeaveOriginToApplication undoes [AllowOrigin], for a request that has been admitted.
func LeaveOriginToApplication(h http.Header) {
	delete(h, AllowOriginHeader)
	delete(h, allowCredentialsHeader)
}

// Fail answers in the form of the limiter's refusals.
func Fail(w http.ResponseWriter, r *http.Request, status int, reason, sentence string) {
	AllowOrigin(w.Header(), r)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	problem, _ := json.Marshal(sentence) // Text always can be.
	if tokens.WantsErrorObject(r) {
		problem, _ = json.Marshal(map[string]string{"message": sentence, "code": reason})
	}
	_, _ = fmt.Fprintf(w, `{"error":%s,"reason":%q}`+"\n", problem, reason)
}
