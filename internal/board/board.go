// Package board lets instances tell each other about themselves and about the changes that they make, through any store.
//
// Each has a note in a record of its own, and a lease on a record that lists them all. A store of several
// nodes has both on two of them, so that the board can be read while one is down.
package board

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Bounds on a board.
const (
	MaxNote      = protocol.MaxNote
	MaxInstances = 500

	rule    = "admin"
	copies  = 2
	workers = 16
)

// ErrFull is the error of a Post to a board that has [MaxInstances] others.
var ErrFull = errors.New("too many instances share the store")

var errNoNodes = errors.New("the store has not said which nodes it has")

// A Board is one instance's view of all notes.
type Board struct {
	// Shared says that the store is not in this process, so that there may be other instances.
	Shared bool

	ask    call.AskFunc
	nodes  func() []protocol.Key
	nodeOf func(protocol.Key) string
	id     uint64

	connected atomic.Bool // the store has answered
}

// New returns a board. It does no I/O.
func New(shared bool, ask call.AskFunc, nodes func() []protocol.Key, nodeOf func(protocol.Key) string) *Board {
	return &Board{Shared: shared, ask: ask, nodes: nodes, nodeOf: nodeOf, id: 1 + rand.Uint64N(protocol.MaxLease)}
}

// onEachNode calls do for each node that has the board, all at once. It fails only if every call does.
func (b *Board) onEachNode(ctx context.Context, do func(i int, node string) error) error {
	if !b.connected.Load() { // A Redis Cluster's client learns of its nodes at its first call.
		_, _ = b.ask(ctx, protocol.Request{Op: protocol.Peek, Key: protocol.Key{Rule: rule, Role: protocol.Board}, Cost: 1})
	}
	keys := b.nodes()
	errs := make([]error, min(len(keys), copies))
	parallel.Times(len(errs), copies, func(i int) { errs[i] = do(i, b.nodeOf(keys[i])) })
	if len(errs) == 0 {
		return errNoNodes
	}
	if slices.Contains(errs, nil) {
		b.connected.Store(true)
		return nil
	}
	return errors.Join(errs...)
}

// keyOf returns the key that a record of the board has on a node.
func (b *Board) keyOf(kind, name, node string) protocol.Key {
	key, _ := protocol.KeyOnNode(protocol.Key{Rule: rule, Role: protocol.Board, Kind: kind, ID: name + "/"}, node, b.nodeOf)
	return key
}

// keyOn returns the key of an instance's note on a node, or for the id zero that of the list.
func (b *Board) keyOn(node string, id uint64) protocol.Key {
	return b.keyOf("", strconv.FormatUint(id, 10), node)
}

// Post replaces this instance's note, of up to [MaxNote] bytes, for the given time. It fails only if no node has taken it.
func (b *Board) Post(ctx context.Context, note []byte, life time.Duration) error {
	return b.onEachNode(ctx, func(_ int, node string) error { return b.post(ctx, node, note, life) })
}

func (b *Board) post(ctx context.Context, node string, note []byte, life time.Duration) error {
	if _, err := b.ask(ctx, protocol.Request{Op: protocol.Post, Key: b.keyOn(node, b.id), Known: note, Duration: life}); err != nil {
		return err
	}
	list := []protocol.Limit{{Algorithm: protocol.InFlight, Count: MaxInstances, Window: life}}
	res, err := b.ask(ctx, protocol.Request{Op: protocol.Renew, Key: b.keyOn(node, 0), Limits: list, Leases: []uint64{b.id}})
	if len(res.Lost) > 0 {
		return ErrFull
	}
	return err
}

// Probe writes to a node, even in an outage, and so returns what the node itself says is wrong.
func (b *Board) Probe(ctx context.Context, node string) error {
	_, err := b.ask(ctx, protocol.Request{Op: protocol.Probe, Key: b.keyOf("probe", "", node)})
	return err
}

// A Note is what another instance has posted.
type Note struct {
	Data []byte
	Age  time.Duration // by the store's clock
}

// Others returns the latest note of each other instance. It fails only if no node has given all that it has.
func (b *Board) Others(ctx context.Context) ([]Note, error) {
	var found [copies]map[uint64]Note
	err := b.onEachNode(ctx, func(i int, node string) (err error) {
		found[i], err = b.read(ctx, node)
		return err
	})
	if err != nil {
		return nil, err
	}
	latest := map[uint64]Note{}
	for _, notes := range found {
		for id, note := range notes {
			if other, has := latest[id]; !has || note.Age < other.Age {
				latest[id] = note
			}
		}
	}
	return slices.Collect(maps.Values(latest)), nil
}

func (b *Board) read(ctx context.Context, node string) (map[uint64]Note, error) {
	list, err := b.ask(ctx, protocol.Request{Op: protocol.Peek, Key: b.keyOn(node, 0), Cost: 1, Detail: protocol.WithPermits})
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	notes := map[uint64]Note{}
	parallel.Each(slices.DeleteFunc(list.Permits, func(p protocol.Permit) bool { return p.Lease == b.id }), workers, func(p protocol.Permit) {
		res, failure := b.ask(ctx, protocol.Request{Op: protocol.Peek, Key: b.keyOn(node, p.Lease), Cost: 1, Detail: protocol.Exact})
		mu.Lock()
		defer mu.Unlock()
		if failure != nil {
			err = failure
		} else if data := algo.NoteIn(res.Copy); len(data) > 0 {
			notes[p.Lease] = Note{data, algo.Duration(max(res.Copy.Now-res.Copy.Written, 0))}
		}
	})
	return notes, err
}
