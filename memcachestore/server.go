package memcachestore

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/fault"
)

const (
	maxConns = 32 // per server

	// The client takes no context, so this is what frees a connection to a
	// server that hangs. Requests stop waiting long before.
	socketTimeout = 10 * time.Second

	// Memcached reads a longer expiry as a Unix time.
	maxRelative = 30 * 24 * 60 * 60
)

var errNoCAS = errors.New("the server has compare-and-swap turned off (memcached -C)")

// An address is a server that is resolved at each dial, unlike the client's
// own list, which resolves names once and hides the error.
type address string

func (a address) String() string { return string(a) }

func (a address) Network() string {
	if strings.HasPrefix(string(a), "/") {
		return "unix"
	}
	return "tcp"
}

func (a address) PickServer(string) (net.Addr, error) { return a, nil }
func (a address) Each(f func(net.Addr) error) error   { return f(a) }

// A server is a [casstore.Backend].
type server struct {
	store  *Store
	addr   address
	client *memcache.Client
}

// newNode returns the store for one server.
func newNode(s *Store, addr address) *casstore.Store {
	client := memcache.NewFromSelector(addr)
	client.DialContext, client.Timeout, client.MaxIdleConns = s.dial, socketTimeout, maxConns
	return casstore.New(server{s, addr, client}, casstore.Config{Node: addr.String(), MaxCalls: maxConns, InstanceClock: true})
}

func (s server) Read(_ context.Context, name string) (casstore.Snapshot, error) {
	item, err := s.client.Get(s.store.prefix + name)
	switch {
	case errors.Is(err, memcache.ErrCacheMiss):
		return casstore.Snapshot{Now: s.store.now()}, nil
	case err != nil:
		return casstore.Snapshot{}, err
	case item.CasID == 0:
		return casstore.Snapshot{}, errNoCAS
	}
	return casstore.Snapshot{Data: item.Value, Exists: true, Revision: item.CasID, Now: s.store.now()}, nil
}

func (s server) Swap(_ context.Context, name string, old casstore.Snapshot, data []byte, ttl time.Duration) error {
	write := s.client.Add
	if old.Exists {
		write = s.client.CompareAndSwap
	}
	err := write(&memcache.Item{
		Key: s.store.prefix + name, Value: data, CasID: old.Revision, Expiration: expiration(old.Now.UnixMilli(), algo.Millis(ttl)),
	})
	if errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrCacheMiss) {
		return casstore.ErrConflict
	}
	if err != nil && strings.Contains(err.Error(), "SERVER_ERROR") { // as when it is out of memory
		return fault.NotApplied(err)
	}
	return err
}

// Evictions implements [casstore.Evicter]. The client has no call for statistics, so this opens a connection of its own.
func (s server) Evictions(ctx context.Context) (int64, error) {
	conn, err := s.store.dial(ctx, s.addr.Network(), s.addr.String())
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "stats\r\n"); err != nil {
		return 0, err
	}
	lines := bufio.NewScanner(conn)
	for lines.Scan() && strings.HasPrefix(lines.Text(), "STAT ") {
		if count, found := strings.CutPrefix(lines.Text(), "STAT evictions "); found {
			return strconv.ParseInt(count, 10, 64)
		}
	}
	return 0, lines.Err() // A proxy may have no such figure.
}

// expiration converts a lifetime in milliseconds. Memcached's expiry is good
// to about a second either way, so it adds two.
func expiration(now, ttl int64) int32 {
	seconds := (ttl+999)/1000 + 2
	switch end := now/1000 + seconds; {
	case seconds <= maxRelative:
		return int32(seconds)
	case end <= math.MaxInt32:
		return int32(end)
	default: // past 2038, which the protocol cannot say; the record knows its own end
		return 0
	}
}
