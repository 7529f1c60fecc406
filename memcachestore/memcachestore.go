// Package memcachestore keeps usage in Memcached, on one server or several.
//
// It is exact, by add and compare-and-swap, to within the skew between the
// clocks of the application's instances: Memcached has no clock to offer.
// Memcached may evict a record early. The limiter then puts back what lasts, and short windows start again.
package memcachestore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A Store is a [store.Store] on Memcached.
type Store struct {
	prefix string
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	now    func() time.Time
	nodes  []*casstore.Store
}

// An Option configures a [Store].
type Option func(*Store)

var legalPrefix = regexp.MustCompile(`^[!-~]{0,128}$`)

// Prefix sets the start of every key, "rl:" by default. It panics unless p is
// at most 128 printable ASCII characters without spaces.
func Prefix(p string) Option {
	if !legalPrefix.MatchString(p) {
		panic(fmt.Sprintf("memcachestore: prefix %q is not at most 128 printable ASCII characters without spaces", p))
	}
	return func(s *Store) { s.prefix = p }
}

// Dialer sets how connections are opened, for example the DialContext of a tls.Dialer.
func Dialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(s *Store) { s.dial = dial }
}

// New returns a store on the given servers, each a host:port or the path of a
// Unix socket. It does no I/O, and panics if there is no server or one is malformed.
//
// Every instance must spell the servers the same way, in any order. Adding or
// removing a server moves only that server's share of the keys.
func New(servers []string, options ...Option) *Store {
	if len(servers) == 0 {
		panic("memcachestore: no servers")
	}
	s := &Store{prefix: "rl:", dial: new(net.Dialer).DialContext, now: time.Now}
	for _, option := range options {
		option(s)
	}
	for _, addr := range servers {
		if _, port, err := net.SplitHostPort(addr); (err != nil || port == "") && !strings.HasPrefix(addr, "/") {
			panic(fmt.Sprintf("memcachestore: server %q is neither host:port nor the path of a Unix socket", addr))
		}
		s.nodes = append(s.nodes, newNode(s, address(addr)))
	}
	return s
}

// Do implements [store.Store].
func (s *Store) Do(ctx context.Context, req store.Request) (store.Result, error) {
	res, err := s.pick(req.Key).Do(ctx, req)
	if err != nil {
		return res, fmt.Errorf("memcachestore: %w", err)
	}
	if req.Op == protocol.Describe {
		res.Description.Nodes = func() []store.Key { return protocol.KeysOnNodes(len(s.nodes), s.Node) }
	}
	return res, nil
}

// Node implements [store.Store].
func (s *Store) Node(key store.Key) string {
	return s.pick(key).Node(key)
}

// pick chooses a server by rendezvous hashing. This is part of the stored
// format: another choice would lose sight of existing records.
func (s *Store) pick(key store.Key) (chosen *casstore.Store) {
	if len(s.nodes) == 1 {
		return s.nodes[0]
	}
	name := s.prefix + key.String()
	var best uint64
	for _, node := range s.nodes {
		sum := sha256.Sum256([]byte(node.Node(key) + " " + name))
		if score := binary.BigEndian.Uint64(sum[:]); score >= best {
			chosen, best = node, score
		}
	}
	return chosen
}
