package gateway

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

func check(h http.Handler, peer string, headers map[string]string) int {
	r := httptest.NewRequest(http.MethodGet, CheckPath+"?a=b", nil)
	r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("203.0.113.1")}))
	r.RemoteAddr = net.JoinHostPort(peer, "1")
	r.Header = http.Header{"X-Forwarded-Method": {"POST"}, "X-Forwarded-Uri": {"/login?c=d"}, "X-Forwarded-Host": {"shop.example"}, "X-Forwarded-For": {"192.0.2.1, 10.0.0.1"}}
	for name, value := range headers {
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Code
}

func TestChecksFromTheInternetAreRefused(t *testing.T) {
	h := ForwardAuth(&config.Server{TrustedProxies: []string{"198.51.100.7"}}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for peer, want := range map[string]int{
		"127.0.0.1": 200, "::1": 200, "172.17.0.2": 200, "100.64.0.1": 200, "fd00::1": 200, "198.51.100.7": 200, "203.0.113.1": 200, "198.51.100.8": 403, "2001:db8::1": 403,
	} {
		assert.Equal(t, want, check(h, peer, nil), peer)
	}
}

func TestACheckDescribesTheOriginalRequest(t *testing.T) {
	var seen *http.Request
	h := ForwardAuth(new(config.Server), Guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen = r })))
	require.Equal(t, 200, check(h, "127.0.0.1", nil))
	assert.Equal(t, []string{"POST", "shop.example", "/login?c=d", "10.0.0.1", "192.0.2.1"}, []string{seen.Method, seen.Host, seen.URL.String(), seen.RemoteAddr, seen.Header.Get("X-Forwarded-For")})

	assert.Equal(t, 400, check(h, "127.0.0.1", map[string]string{"X-Forwarded-Uri": "/login#x"}))
	assert.Equal(t, 403, check(h, "127.0.0.1", map[string]string{"X_Ratelimit_Tier": "vip"}))
	assert.Equal(t, 500, check(h, "127.0.0.1", map[string]string{"X-Forwarded-For": ""}))
}
