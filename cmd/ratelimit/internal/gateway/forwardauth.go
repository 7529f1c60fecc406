package gateway

import (
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
)

// CheckPath is where a proxy sends its checks.
const CheckPath = "/check"

// ForwardAuth returns the handler for a proxy's checks. It gives limited the request that a check is about.
func ForwardAuth(proxy string, limited http.Handler) http.Handler {
	warn := sync.OnceFunc(func() {
		slog.Error("a check lacks X-Forwarded-Method, X-Forwarded-Uri or X-Forwarded-For; compare the proxy's configuration with the one in the manual", "proxy", proxy)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, check *http.Request) {
		h := check.Header
		if check.URL.Path != CheckPath {
			fail(w, http.StatusNotFound, "not_found", "Checks go to "+CheckPath+".")
			return
		}
		if h.Get("X-Forwarded-Method") == "" || h.Get("X-Forwarded-Uri") == "" || h.Get("X-Forwarded-For") == "" {
			warn()
			fail(w, http.StatusInternalServerError, "bad_check", "The proxy did not say which request to check.")
			return
		}
		for name := range h {
			// The proxy replaces only the header itself, and would pass this on to the application.
			if isRespelling(name, accountHeader, tierHeader) {
				fail(w, http.StatusForbidden, "forged_header", "A header imitates one that only the server may set.")
				return
			}
		}
		limited.ServeHTTP(w, original(check))
	})
}

// original returns the request that the proxy is asking about. It takes nothing from the check's own query, which the client can choose.
func original(check *http.Request) *http.Request {
	r := check.Clone(check.Context())
	r.Method, r.Host, r.URL = r.Header.Get("X-Forwarded-Method"), r.Header.Get("X-Forwarded-Host"), parseTarget(r.Header.Get("X-Forwarded-Uri"))

	// The last address is the proxy's own peer. The limiter reads those before it only if that is trusted.
	chain := strings.Join(r.Header["X-Forwarded-For"], ",")
	comma := strings.LastIndexByte(chain, ',')
	r.RemoteAddr = strings.TrimSpace(chain[comma+1:])
	if r.Header.Del("X-Forwarded-For"); comma > 0 {
		r.Header.Set("X-Forwarded-For", chain[:comma])
	}
	r.Header.Del("X-Real-Ip") // Traefik adds it, which would look like a proxy that is not trusted.
	return r
}

// parseTarget reads the path of a request line. What is no escape stays text.
func parseTarget(target string) *url.URL {
	if end := strings.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	if u, err := url.ParseRequestURI(target); err == nil {
		return u
	}
	return &url.URL{Path: target}
}

// Admit answers a check whose request may go on. It always sends both headers, since some proxies copy the name of one that is missing.
func Admit(w http.ResponseWriter, r *http.Request) {
	caller := accounts.From(r.Context())
	w.Header().Set(accountHeader, caller.Account)
	w.Header().Set(tierHeader, caller.Tier)
}

// RefuseForNginx is the limiter's OnRefused behind nginx, which takes any status but 401 and 403
// for an error, and drops the body. Its configuration makes the real answer from these headers.
func RefuseForNginx(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
	w.Header().Set("X-Ratelimit-Status", strconv.Itoa(d.Status()))
	w.Header().Set("X-Ratelimit-Reason", string(d.Reason))
	w.WriteHeader(http.StatusForbidden)
}
