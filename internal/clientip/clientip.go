// Package clientip finds the address that a request is from, behind the proxies
// that are trusted to say, and warns of set-ups that put many clients under one.
package clientip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const (
	forwardedFor = "X-Forwarded-For"

	// CloudFront always ends this with a port, and gives IPv6 no brackets.
	viewerAddress = "Cloudfront-Viewer-Address"
)

// Config has the meaning of the limiter's fields of the same names.
type Config struct {
	TrustedProxies []string
	ClientIPHeader string
	ClientIP       func(context.Context) netip.Addr
	IPv6Prefix     int // Zero is 64.
	Logger         func() *slog.Logger
}

// A Finder finds clients' addresses.
type Finder struct {
	supplied func(context.Context) netip.Addr
	trusted  Networks
	unix     bool // any peer on a Unix socket is trusted
	header   string
	watcher  watcher
}

// New returns a finder, or the mistake in c.
func New(c Config) (*Finder, error) {
	isUnix := func(s string) bool { return s == "unix" }
	trusted, err := ParseNetworks(slices.DeleteFunc(slices.Clone(c.TrustedProxies), isUnix))
	if err != nil {
		return nil, fmt.Errorf("TrustedProxies: %w", err)
	}
	header := forwardedFor
	if c.ClientIPHeader != "" {
		header = http.CanonicalHeaderKey(c.ClientIPHeader)
	}
	everyone := slices.IndexFunc(trusted, func(p netip.Prefix) bool { return p.Bits() == 0 })
	switch {
	case c.ClientIPHeader != "" && len(c.TrustedProxies) == 0:
		return nil, errors.New("ClientIPHeader is set without TrustedProxies, so it would never be read")
	case header == "Forwarded":
		return nil, errors.New("ClientIPHeader: Forwarded is not supported; have the proxy set X-Forwarded-For or a header with one address")
	case header == forwardedFor && everyone >= 0:
		return nil, fmt.Errorf("TrustedProxies: %v would let every client choose its address; "+
			"name the proxies, or set ClientIPHeader to a header that the proxy overwrites", trusted[everyone])
	}
	return &Finder{
		supplied: c.ClientIP, trusted: trusted, unix: slices.ContainsFunc(c.TrustedProxies, isUnix), header: header,
		watcher: watcher{logger: c.Logger, ipv6Bits: cmp.Or(c.IPv6Prefix, 64)},
	}, nil
}

// Find returns the address of r's client.
func (f *Finder) Find(r *http.Request) Address {
	if f.supplied != nil {
		if addr := f.supplied(r.Context()); addr.IsValid() {
			return Of(addr)
		}
	}
	peer := parse(r.RemoteAddr)
	if !f.trusted.Contain(peer) && (!f.unix || !onUnixSocket(r)) {
		f.watcher.untrusted(r, peer)
		return peer
	}
	client := f.forwarded(peer, r.Header[f.header])
	f.watcher.trusted(r, f.header, client)
	return client
}

func onUnixSocket(r *http.Request) bool {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix
}

// forwarded returns the client behind a trusted peer. It reads from the right,
// because a client can write anything on the left.
func (f *Finder) forwarded(peer Address, lines []string) Address {
	client := peer
	for entry := range hops(lines) {
		if f.header == viewerAddress {
			entry = withoutPort(entry)
		}
		hop := parse(entry)
		if !hop.IsValid() {
			client.StandIn = true
			return client
		}
		client = hop
		if f.header != forwardedFor || !f.trusted.Contain(hop) {
			return client
		}
	}
	return client
}

// Claimed returns the client that r's address, which [Finder.Find] has found, says it forwards for. It is the zero
// Address if there is none. Nothing vouches for it, since that address is no trusted proxy.
func Claimed(r *http.Request, found Address) (client Address) {
	lines := r.Header[forwardedFor]
	if lines == nil {
		lines = r.Header["X-Real-Ip"]
	}
	if lines == nil {
		return Address{}
	}
	// If trusted proxies have named the address, it is among the hops, and what it claims comes before it.
	behind := parse(r.RemoteAddr).Addr == found.Addr
	for entry := range hops(lines) {
		hop := parse(entry)
		switch {
		case !behind:
			behind = hop.Addr == found.Addr
		case !hop.IsValid():
			return client
		case !hop.IsInternal():
			return hop
		default:
			client = hop
		}
	}
	return client
}

// hops yields the entries of a header, from the right.
func hops(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range slices.Backward(lines) {
			for line != "" {
				comma := strings.LastIndexByte(line, ',')
				entry := strings.TrimSpace(line[comma+1:])
				if entry != "" && !yield(entry) {
					return
				}
				line = line[:max(comma, 0)]
			}
		}
	}
}
