// Package casstore makes a [store.Store] of any storage that can read a value
// and replace it only if it is unchanged: compare-and-swap. It supplies the
// algorithm, the stored format, the deadlines and the retries, so a [Backend]
// is a few dozen lines, and keeps up with later releases unchanged.
//
// A process has one attempt in flight per key, which carries all the requests
// that wait for that key. So a hot key takes one connection, and only
// instances compete for it.
package casstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// ErrConflict is a [Backend]'s answer when another writer got there first, or
// holds the record, and nothing was written.
var ErrConflict = errors.New("record changed")

// A Backend is the storage, on one node. It is safe for concurrent use, and
// returns by its context's deadline, which is some seconds away. Names are up to
// 128 bytes of printable ASCII. Its methods run in the store's goroutines, where a panic becomes an error.
type Backend interface {
	// Read returns the record called name. A missing record is no error.
	Read(ctx context.Context, name string) (Snapshot, error)

	// Swap stores data under name if the record is still as in old, which may
	// mean that there is none. Otherwise it returns [ErrConflict]. Any other error
	// should wrap [store.ErrNotApplied] if the storage certainly wrote nothing.
	//
	// The record has to last for ttl, which is above zero and may be
	// [store.Forever]. It does no harm if it lasts longer.
	Swap(ctx context.Context, name string, old Snapshot, data []byte, ttl time.Duration) error
}

// An Evicter is a [Backend] that may drop records before their time, as a cache does. The limiter
// asks it only at start and when a record is missing, and puts the record back if the count has risen.
type Evicter interface {
	// Evictions returns how many items the storage has evicted so far, records or not.
	Evictions(ctx context.Context) (int64, error)
}

// A Snapshot is a record as it was read.
type Snapshot struct {
	Data   []byte
	Exists bool

	// Revision is for the backend's own use, to tell in Swap whether the record has changed.
	Revision uint64

	// Now is the time of the read, by the storage's clock if it has one.
	Now time.Time
}

// Config describes a backend.
type Config struct {
	// Node names the storage in logs and errors.
	Node string

	// MaxCalls caps the calls to the backend that run at once. Zero is 8.
	MaxCalls int

	// Timeout is the limiter's, unless its own Config sets one. Zero is 250 ms,
	// because a decision takes two round trips, and more if it loses a race.
	Timeout time.Duration

	// InstanceClock says that Snapshot.Now comes from this instance's clock. A
	// record from the future then means that clocks differ, not that one stepped back.
	InstanceClock bool
}

// A Store is a [store.Store] on a [Backend].
type Store struct {
	backend Backend
	config  Config
	slots   chan struct{}
	queue   batch.Queue
}

// New returns a store on backend. It does no I/O, and panics if an argument has a mistake.
func New(backend Backend, c Config) *Store {
	if backend == nil {
		panic("casstore: the backend is nil")
	}
	if c.MaxCalls < 0 {
		panic(fmt.Sprintf("casstore: MaxCalls is %d, and must not be negative", c.MaxCalls))
	}
	c.Node, c.MaxCalls = cmp.Or(c.Node, "store"), cmp.Or(c.MaxCalls, 8)
	s := &Store{backend: backend, config: c, slots: make(chan struct{}, c.MaxCalls)}
	s.queue = batch.Queue{Send: s.send, Refund: s.refund, Size: 1024, Width: 1, MaxWidth: 1}
	return s
}

// Do implements [store.Store].
func (s *Store) Do(ctx context.Context, req store.Request) (store.Result, error) {
	switch req.Op {
	case protocol.Describe:
		return store.Result{Description: protocol.OneNode(cmp.Or(s.config.Timeout, 250*time.Millisecond))}, nil
	case protocol.CountEvictions:
		count, err := s.evictions(ctx)
		return store.Result{Evictions: count}, err
	case protocol.TakeAll:
		return store.Result{}, fmt.Errorf("several records in one step: %w", errors.ErrUnsupported)
	}
	name := req.Key.String()
	return s.queue.Do(ctx, name, name, &req)
}

func (s *Store) evictions(ctx context.Context) (int64, error) {
	if evicter, ok := s.backend.(Evicter); ok {
		return evicter.Evictions(ctx)
	}
	return 0, nil
}

// Node implements [store.Store].
func (s *Store) Node(store.Key) string { return s.config.Node }

// refund has nobody to tell of an error, after which the charge stands.
func (s *Store) refund(req store.Request) { _, _ = s.Do(context.Background(), req) }
