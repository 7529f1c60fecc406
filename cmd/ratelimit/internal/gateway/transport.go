package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	dialTimeout     = 5 * time.Second
	idleConnections = 1024

	// An application may close an idle connection just as a request is sent on it. That request cannot
	// be repeated unless it is safe, so the others use only connections that have been idle for less time
	// than an application waits. That is 2 s for gunicorn and 5 s for Node, and can be set much lower.
	// A new connection costs little, unless it needs a handshake.
	freshPlain, freshTLS = 50 * time.Millisecond, time.Second
)

// A transport keeps apart the connections for requests that can be sent again, and those for the rest.
type transport struct{ repeatable, once *http.Transport }

func newTransport(upstream *url.URL, timeout time.Duration) transport {
	dialer := &net.Dialer{Timeout: dialTimeout}
	repeatable := &http.Transport{
		DialContext: notingFailure(dialer.DialContext), DialTLSContext: notingFailure((&tls.Dialer{NetDialer: dialer}).DialContext),
		ResponseHeaderTimeout: timeout, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 1 << 20,
		MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: time.Minute,
		DisableCompression: true, // It would ask for gzip on the client's behalf.
	}
	once := repeatable.Clone()
	once.IdleConnTimeout = freshPlain
	if upstream.Scheme == "https" {
		once.IdleConnTimeout = freshTLS
	}
	return transport{repeatable, once}
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	isSafe := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
	if isSafe && r.Body == nil {
		return t.repeatable.RoundTrip(r)
	}
	return t.once.RoundTrip(r)
}

// A connectError says that there was no connection, so the application has not had the request.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func notingFailure(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, connectError{err}
		}
		return conn, nil
	}
}
