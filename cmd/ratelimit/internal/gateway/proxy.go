package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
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

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/proxyheaders"
)

const bufferSize = 32 << 10

const timedOut, unreachable = "upstream_timeout", "upstream_failed"

// FailureReasons are those of a 504 and a 502.
var FailureReasons = []string{timedOut, unreachable}

type proxy struct {
	upstream   *url.URL
	trusted    config.Networks
	headers    config.UpstreamHeaders
	transport  transport
	onFailure  func(reason string)
	lastLogged atomic.Int64 // in Unix seconds
}

// NewProxy returns the reverse proxy to the upstream of s, which has been checked.
// It calls onFailure with one of [FailureReasons] for each request that gets no response from there.
func NewProxy(s *config.Server, onFailure func(reason string)) http.Handler {
	p := &proxy{trusted: s.Trusted(), headers: s.UpstreamHeaders, onFailure: onFailure}
	p.upstream, _ = url.Parse(s.Upstream)
	p.transport = newTransport(p.upstream, s.UpstreamTimeout)
	forward := proxyheaders.Merge(&httputil.ReverseProxy{
		Rewrite:        p.rewrite,
		Transport:      p,
		ModifyResponse: p.answered,
		BufferPool:     new(buffers),
		ErrorHandler:   p.failed,
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodTrace && len(p.headers) > 0 { // Its response would show them.
			answer.Fail(w, r, http.StatusMethodNotAllowed, "bad_method", "TRACE is not forwarded.")
			return
		}
		answer.LeaveOriginToApplication(w.Header())
		forward.ServeHTTP(w, r)
	})
}

func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	return rules.Metered(r.Context(), p.transport).RoundTrip(r)
}

// rewrite leaves the host, the path and the query as they came.
func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = p.upstream.Scheme, p.upstream.Host, in.URL.RawQuery
	if raw := in.URL.RawPath; raw != "" && !strings.HasPrefix(raw, "//") { // Go would escape some characters that the client has not.
		out.URL.Opaque = raw
	}

	trusted := p.trusted.Contain(peerOf(in))
	limitUpgrade(out.Header)
	removeForged(out.Header, trusted)
	removeForged(out.Trailer, false)
	if caller := rules.Caller(in.Context()); caller.Account != "" {
		out.Header.Set(accountHeader, caller.Account)
		if caller.Tier != "" {
			out.Header.Set(tierHeader, caller.Tier)
		}
	}

	// The reverse proxy has removed these headers, whoever sent them.
	keepIfTrusted := func(names ...string) {
		for _, name := range names {
			if values := in.Header[name]; trusted && values != nil {
				out.Header[name] = values
			}
		}
	}
	keepIfTrusted("X-Forwarded-For")
	r.SetXForwarded()
	keepIfTrusted("X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded")
	p.addHeaders(out)
}

// vendorAccountHeaders choose or name the account that a vendor's key is for, which is the operator's business alone.
var vendorAccountHeaders = []string{"Openai-Organization", "Openai-Project", "Anthropic-Organization-Id", "Anthropic-Workspace-Id"}

// addHeaders applies upstream_headers. With a credential among them, the request becomes the command's own call to a vendor.
func (p *proxy) addHeaders(out *http.Request) {
	if len(p.headers) == 0 {
		return
	}
	var private []string
	if p.headers.HasCredential() {
		out.Host, private = p.upstream.Host, slices.Concat(rules.CredentialHeaders(out.Context()), config.VendorCredentials, vendorAccountHeaders)
	}
	for name := range out.Header {
		if read := asRead(name); p.headers[read] != "" || slices.Contains(private, read) {
			delete(out.Header, name)
		}
	}
	for name, value := range p.headers {
		if !slices.Contains(private, name) || !rules.IsPreflight(out.Context()) { // Anybody may send a preflight.
			out.Header.Set(name, value)
		}
	}
	out.Host = cmp.Or(p.headers["Host"], out.Host)
}

// peerOf returns the zero Addr for a request that has none.
func peerOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	return peer.Addr().Unmap().WithZone("")
}

// maxPreflightAnswer has room for a word such as "OK".
const maxPreflightAnswer = 16

// answered settles the request by the application's response.
func (p *proxy) answered(resp *http.Response) error {
	if p.headers.HasCredential() {
		for _, name := range vendorAccountHeaders {
			delete(resp.Header, name)
		}
	}
	ctx := resp.Request.Context()
	switch {
	case !rules.IsPreflight(ctx):
		rules.Settle(ctx, resp)
	case resp.Header[answer.AllowOriginHeader] != nil && resp.ContentLength >= 0 && resp.ContentLength <= maxPreflightAnswer:
		rules.Refund(ctx) // The application has only answered the browser's question.
	default:
		// Some applications serve their page for any method. A browser ignores it, and nobody else should get it at this price.
		_ = resp.Body.Close()
		resp.Body, resp.ContentLength = http.NoBody, 0
		resp.Header.Del("Content-Length")
	}
	return nil
}

// failed logs at most once a second, since a dead upstream fails every request.
func (p *proxy) failed(w http.ResponseWriter, r *http.Request, err error) {
	if now := time.Now().Unix(); r.Context().Err() == nil && p.lastLogged.Swap(now) != now {
		slog.Error("the upstream failed", "error", err)
	}
	_, neverSent := errors.AsType[connectError](err)
	if neverSent {
		rules.Refund(r.Context())
	}
	switch {
	case r.Context().Err() != nil:
		// A client that hangs up must not get its charge back as if the application had answered.
		panic(http.ErrAbortHandler)
	case (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)) && !neverSent:
		p.onFailure(timedOut)
		answer.Fail(w, r, http.StatusGatewayTimeout, timedOut, "The application did not answer in time.")
	default:
		p.onFailure(unreachable)
		answer.Fail(w, r, http.StatusBadGateway, unreachable, "The application cannot be reached.")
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
