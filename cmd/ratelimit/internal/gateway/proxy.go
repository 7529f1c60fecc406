package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/proxyheaders"
)

const (
	dialTimeout     = 5 * time.Second
	idleConnections = 1024
	bufferSize      = 32 << 10
)

// forwardingHeaders say who the client is, so only a trusted proxy may send them.
var forwardingHeaders = []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded", "X-Real-Ip"}

var guardedHeaders = append([]string{accountHeader, tierHeader}, forwardingHeaders...)

type proxy struct {
	upstream   *url.URL
	trusted    []netip.Prefix
	lastLogged atomic.Int64 // in Unix seconds
}

// NewProxy returns the reverse proxy to the upstream of s, which has been checked.
func NewProxy(s *config.Server) http.Handler {
	p := new(proxy)
	p.upstream, _ = url.Parse(s.Upstream)
	for _, text := range s.TrustedProxies {
		network, _ := config.ParseNetwork(text)
		p.trusted = append(p.trusted, network)
	}
	return proxyheaders.Merge(&httputil.ReverseProxy{
		Rewrite: p.rewrite,
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: s.UpstreamTimeout,
			MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 1 << 20,
			ExpectContinueTimeout: time.Second,
			DisableCompression:    true, // It would ask for gzip on the client's behalf.
		},
		ModifyResponse: func(resp *http.Response) error {
			rules.Settle(resp.Request.Context(), resp.Header)
			return nil
		},
		BufferPool:   new(buffers),
		ErrorHandler: p.failed,
		ErrorLog:     slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	})
}

// rewrite leaves the host, the path and the query as they came.
func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = p.upstream.Scheme, p.upstream.Host, in.URL.RawQuery
	if raw := in.URL.RawPath; raw != "" && !strings.HasPrefix(raw, "//") { // Go would escape some characters that the client has not.
		out.URL.Opaque = raw
	}

	for name := range out.Header {
		if slices.Contains(guardedHeaders, name) || isRespelling(name, guardedHeaders...) {
			delete(out.Header, name)
		}
	}
	if caller := accounts.From(in.Context()); caller.Account != "" {
		if out.Header.Set(accountHeader, caller.Account); caller.Tier != "" {
			out.Header.Set(tierHeader, caller.Tier)
		}
	}

	if !p.trusts(in.RemoteAddr) {
		r.SetXForwarded()
		return
	}
	out.Header["X-Forwarded-For"] = in.Header["X-Forwarded-For"]
	if out.Header["X-Forwarded-For"] == nil {
		delete(out.Header, "X-Forwarded-For")
	}
	r.SetXForwarded()
	for _, name := range forwardingHeaders[1:] {
		if values := in.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
}

func (p *proxy) trusts(remoteAddr string) bool {
	if p.trusted == nil {
		return false
	}
	peer, _ := netip.ParseAddrPort(remoteAddr)
	return slices.ContainsFunc(p.trusted, func(network netip.Prefix) bool { return network.Contains(peer.Addr().Unmap().WithZone("")) })
}

// failed logs at most once a second, since a dead upstream fails every request.
func (p *proxy) failed(w http.ResponseWriter, r *http.Request, err error) {
	if now := time.Now().Unix(); r.Context().Err() == nil && p.lastLogged.Swap(now) != now {
		slog.Error("the upstream failed", "error", err)
	}
	failure, isNetwork := errors.AsType[*net.OpError](err)
	neverSent := isNetwork && failure.Op == "dial"
	if neverSent {
		rules.RefundEstimates(r.Context())
	}
	switch {
	case r.Context().Err() != nil:
		// A client that hangs up must not get its charge back as if the application had answered.
		panic(http.ErrAbortHandler)
	case (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)) && !neverSent:
		fail(w, http.StatusGatewayTimeout, "upstream_timeout", "The application did not answer in time.")
	default:
		fail(w, http.StatusBadGateway, "upstream_failed", "The application cannot be reached.")
	}
}

// buffers saves each response an allocation of the size that is copied at once.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
