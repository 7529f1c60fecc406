package gateway

import (
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// CheckPath is where a proxy sends its checks.
const CheckPath = "/check"

type forwardAuth struct {
	limited http.Handler
	trusted config.Networks

	logged sync.Map // has each message that has been logged
}

// ForwardAuth returns the handler for a proxy's checks. It gives limited the request that a check is about.
func ForwardAuth(s *config.Server, limited http.Handler) http.Handler {
	return &forwardAuth{limited: limited, trusted: s.Trusted()}
}

func (f *forwardAuth) ServeHTTP(w http.ResponseWriter, check *http.Request) {
	h := check.Header
	if check.URL.Path != CheckPath {
		answer.Fail(w, check, http.StatusNotFound, "not_found", "Checks go to "+CheckPath+".")
		return
	}
	if !f.mayCheck(check) {
		f.logOnce(`a check came from a public address, and was refused; if that is your proxy, add it to "trusted_proxies"`, peerOf(check).String())
		answer.Fail(w, check, http.StatusForbidden, "untrusted_proxy", "Checks from this address are not accepted.")
		return
	}
	if h.Get("X-Forwarded-Method") == "" || h.Get("X-Forwarded-Uri") == "" || h.Get("X-Forwarded-For") == "" {
		f.logOnce("a check lacks X-Forwarded-Method, X-Forwarded-Uri or X-Forwarded-For; compare the proxy's configuration with the one in the manual", peerOf(check).String())
		answer.Fail(w, check, http.StatusInternalServerError, "bad_check", "The proxy did not say which request to check.")
		return
	}
	for name := range h {
		// The proxy replaces only the header itself, and would pass this on to the application.
		if read := asRead(name); read != name && namesCaller(read) {
			answer.Fail(w, check, http.StatusForbidden, "forged_header", "A header imitates one that only the server may set.")
			return
		}
	}
	r := original(check)
	if peer, _ := netip.ParseAddr(r.RemoteAddr); f.trusted.Contain(peer) && r.Header["X-Forwarded-For"] == nil {
		f.logOnce("a request came from a trusted proxy, and named no client; if it was no health check, your proxy drops the balancer's X-Forwarded-For, so all clients share one quota", r.RemoteAddr)
	}
	f.limited.ServeHTTP(w, r)
}

// carrierNAT is where Tailscale and some clouds put their own machines.
var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// mayCheck keeps the internet out, since a check can name any client, and use up its quota.
func (f *forwardAuth) mayCheck(check *http.Request) bool {
	peer := peerOf(check)
	local, _ := check.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return !peer.IsGlobalUnicast() || peer.IsPrivate() || carrierNAT.Contains(peer) || f.trusted.Contain(peer) || peer == local.AddrPort().Addr().Unmap()
}

func (f *forwardAuth) logOnce(message, address string) {
	if _, logged := f.logged.LoadOrStore(message, true); !logged {
		slog.Warn(message, "address", address)
	}
}

// original returns the request that the proxy is asking about. It takes nothing from the check's own query, which the client can choose.
func original(check *http.Request) *http.Request {
	r := check.Clone(check.Context())
	r.Method, r.Host, r.RequestURI = r.Header.Get("X-Forwarded-Method"), r.Header.Get("X-Forwarded-Host"), r.Header.Get("X-Forwarded-Uri")
	r.URL, r.Body = routes.ParseTarget(r.RequestURI), nil

	// The last address is the proxy's own peer. The limiter reads those before it only if that is trusted.
	chain := strings.Join(r.Header["X-Forwarded-For"], ",")
	comma := strings.LastIndexByte(chain, ',')
	r.RemoteAddr = strings.TrimSpace(chain[comma+1:])
	r.Header.Del("X-Forwarded-For")
	if comma > 0 {
		r.Header.Set("X-Forwarded-For", chain[:comma])
	}
	r.Header.Del("X-Real-Ip") // Traefik adds it, which would look like a proxy that is not trusted.
	return r
}

// Admit answers a check whose request may go on. It always sends both headers, since some proxies copy the name of one that is missing.
func Admit(w http.ResponseWriter, r *http.Request) {
	caller := rules.Caller(r.Context())
	answer.LeaveOriginToApplication(w.Header())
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
