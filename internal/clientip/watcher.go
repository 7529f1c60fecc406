package clientip

import (
	"fmt"
	"hash/maphash"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// crowd is how many public clients one key has to speak for before it looks like a proxy.
	crowd = 8

	// A client can forge the signs, so a warning that was given comes again after this long.
	warningEvery = 24 * time.Hour
)

// addressHeaders are those in which common proxies name the client.
var addressHeaders = [...]string{
	forwardedFor, "X-Real-Ip", "Forwarded", "Cf-Connecting-Ip", "True-Client-Ip", "Fly-Client-Ip", "X-Azure-Clientip", viewerAddress,
}

// carrierNAT is where Tailscale and some clouds put their own proxies.
var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// IsInternal reports whether a is not an address on the internet.
func (a Address) IsInternal() bool {
	addr := untranslated(a.Addr)
	return !addr.IsGlobalUnicast() || addr.IsPrivate() || carrierNAT.Contains(addr)
}

// A watcher looks for signs that many clients share a proxy's quota.
type watcher struct {
	logger   func() *slog.Logger
	ipv6Bits int

	noAddress, internalPeer, unreadable, otherHeader, crowded warning

	mu       sync.Mutex
	suspects [64]suspect // by a hash of the network; a newcomer replaces the last
}

// A suspect is a network that has claimed to speak for others. It and its clients are
// grouped as keys are, since a balancer may connect from any address of its IPv6 range.
type suspect struct {
	network netip.Prefix
	clients [crowd]netip.Prefix
	count   int
}

// A warning is the Unix time before which it is not logged again.
type warning struct{ atomic.Int64 }

func (w *warning) due() bool {
	next := w.Load()
	return next == 0 || time.Now().Unix() >= next
}

func (w *watcher) warn(kind *warning, message string, attrs ...slog.Attr) {
	if next := kind.Load(); kind.due() && kind.CompareAndSwap(next, time.Now().Add(warningEvery).Unix()) {
		slog.New(w.logger().Handler().WithAttrs(attrs)).Warn("ratelimit: " + message)
	}
}

// untrusted looks at a request whose peer is taken to be the client.
func (w *watcher) untrusted(r *http.Request, peer Address) {
	switch {
	case !peer.IsValid():
		w.warn(&w.noAddress, `a request has no address, and all such share one quota; for a proxy on a Unix socket, add "unix" to TrustedProxies`)
	case len(r.Header) == 0:
	case !peer.IsInternal():
		w.lookForCrowd(r, peer)
	case w.internalPeer.due():
		if header := addressHeaderOf(r); header != "" {
			w.warn(&w.internalPeer, "a private peer forwards addresses, but is not in TrustedProxies, so all its clients share one quota",
				slog.String("peer", peer.String()), slog.String("header", header))
		}
	}
}

// trusted looks at a request whose client was read from header.
func (w *watcher) trusted(r *http.Request, header string, client Address) {
	switch lines := r.Header[header]; {
	case client.StandIn:
		last := lines[len(lines)-1]
		w.warn(&w.unreadable, "a trusted proxy sent an unreadable address, and such clients share the proxy's quota",
			slog.String("header", header), slog.String("ends", last[max(len(last)-100, 0):]))
	case lines != nil:
		w.lookForCrowd(r, client)
	case w.otherHeader.due():
		if other := addressHeaderOf(r); other != "" {
			w.warn(&w.otherHeader, fmt.Sprintf("a trusted proxy sent %s but no %s, so its clients share one quota; check ClientIPHeader", other, header))
		}
	}
}

func addressHeaderOf(r *http.Request) string {
	for _, header := range addressHeaders {
		if r.Header[header] != nil {
			return header
		}
	}
	return ""
}

var suspectSeed = maphash.MakeSeed()

// lookForCrowd warns once the address that was taken for the client has spoken
// for a crowd. Private addresses do not count, as an office's own proxy sends those.
func (w *watcher) lookForCrowd(r *http.Request, taken Address) {
	lines := r.Header[forwardedFor]
	if lines == nil {
		lines = r.Header["X-Real-Ip"]
	}
	if len(lines) == 0 || lines[0] == taken.text || !w.crowded.due() {
		return
	}
	first, _, _ := strings.Cut(lines[0], ",")
	claimed := parse(first)
	proxy, client := taken.network(w.ipv6Bits), claimed.network(w.ipv6Bits)
	if client != proxy && !claimed.IsInternal() && w.joinsCrowd(proxy, client) {
		w.warn(&w.crowded, "one address forwards for many clients, so they share one quota; if it is your CDN or load balancer, add it to TrustedProxies",
			slog.String("address", taken.Key(w.ipv6Bits)))
	}
}

// joinsCrowd notes that proxy spoke for client, and reports whether that completes a crowd.
func (w *watcher) joinsCrowd(proxy, client netip.Prefix) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.suspects[maphash.Comparable(suspectSeed, proxy)%uint64(len(w.suspects))]
	if s.network != proxy || s.count == crowd {
		*s = suspect{network: proxy}
	}
	if !slices.Contains(s.clients[:s.count], client) {
		s.clients[s.count] = client
		s.count++
	}
	return s.count == crowd
}
