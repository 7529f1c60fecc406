package client

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Paced is a RoundTripper that waits on a rule before each request, so that the
// instances which share the rule's store share one quota at a third party.
// Make it the Base of a [Transport], and retries wait on the rule too.
//
// A request waits as [ratelimit.Rule.Acquire] does, and fails with that error.
// Under a limit in flight, it holds a permit until its response's body has been
// read to the end or closed. A request that fails on its way stays charged,
// since the server may have counted it.
type Paced struct {
	// Rule has the quota. Its key source and its options for requests, such as
	// Cost, CostFunc and Skip, are not used.
	Rule *ratelimit.Rule

	// Key says whose quota a request uses. Nil is a key of the kind "host", for the
	// URL's host in lower case, with its port unless that is the scheme's own.
	Key func(*http.Request) ratelimit.Key

	// Cost returns a request's units. Nil is 1.
	Cost func(*http.Request) int

	// Base sends the requests. Nil is http.DefaultTransport.
	Base http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (p *Paced) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	d, err := p.acquire(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	defer func() { // also if Base panics
		if err != nil || resp == nil || resp.Body == nil || resp.Body == http.NoBody {
			d.Release()
		} else {
			resp.Body = releasing(resp.Body, d.Release)
		}
	}()
	return orDefault(p.Base).RoundTrip(req)
}

func (p *Paced) acquire(req *http.Request) (ratelimit.Decision, error) {
	if p.Rule == nil {
		return ratelimit.Decision{}, errors.New("client: Paced has no Rule")
	}
	key, cost := ratelimit.CustomKey("host", hostOf(req.URL)), 1
	if p.Key != nil {
		key = p.Key(req)
	}
	if p.Cost != nil {
		cost = p.Cost(req)
	}
	return p.Rule.Acquire(req.Context(), key, cost)
}

func hostOf(u *url.URL) string {
	usualPort := ":80"
	if u.Scheme == "https" {
		usualPort = ":443"
	}
	return strings.ToLower(strings.TrimSuffix(u.Host, usualPort))
}

// CloseIdleConnections passes the call from http.Client on to Base.
func (p *Paced) CloseIdleConnections() {
	(&http.Client{Transport: p.Base}).CloseIdleConnections()
}

// releasing returns a body that calls release when it ends.
func releasing(body io.ReadCloser, release func()) io.ReadCloser {
	if conn, ok := body.(io.ReadWriteCloser); ok { // after 101 Switching Protocols
		return releasingConn{conn, release}
	}
	return releasingBody{body, release}
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// A releasingConn may still be written to after its last read.
type releasingConn struct {
	io.ReadWriteCloser
	release func()
}

func (c releasingConn) Close() error {
	defer c.release()
	return c.ReadWriteCloser.Close()
}

// CloseWrite is for proxies, which pass on the end of one direction.
func (c releasingConn) CloseWrite() error {
	if conn, ok := c.ReadWriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
