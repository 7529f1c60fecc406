// Package gateway is what happens to a request that the rules admit: it is forwarded to
// the application, or the proxy that asked about it is told to do so.
package gateway

import (
	"encoding/json"
	"net/http"
	"strings"
)

// The headers in which the application gets the verified caller.
const (
	accountHeader = "X-Ratelimit-Account"
	tierHeader    = "X-Ratelimit-Tier"
)

var signsAsDashes = strings.NewReplacer("_", "-", ".", "-").Replace

// isRespelling reports whether an application may take name for one of the
// headers, though it is spelt otherwise. PHP reads "X_Real_IP" as "X-Real-IP".
func isRespelling(name string, headers ...string) bool {
	if !strings.ContainsAny(name, "_.") {
		return false
	}
	for _, header := range headers {
		if strings.EqualFold(signsAsDashes(name), header) {
			return true
		}
	}
	return false
}

// fail answers in the form of the limiter's refusals.
func fail(w http.ResponseWriter, status int, reason, sentence string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": sentence, "reason": reason})
}
