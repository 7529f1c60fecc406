// Package board lets instances tell each other about themselves, through any store.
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

	copies  = 2
	workers = 16
)

// ErrFull is the error of a Post to a board that has [MaxInstances] others.
var ErrFull = errors.New("too many instances share the store")

// A Board is one instance's view of all notes.
type Board struct {
	// Shared says that the store is not in this process, so that there may be other instances.
	Shared bool

	ask    call.AskFunc
	nodes  func() []protocol.Key
	nodeOf func(protocol.Key) string
	id     uint64
}

// New returns a board. It does no I/O.
func New(shared bool, ask call.AskFunc, nodes func() []protocol.Key, nodeOf func(protocol.Key) string) *Board {
	return &Board{shared, ask, nodes, nodeOf, 1 + rand.Uint64N(protocol.MaxLease)}
}

// places returns the nodes that have the board.
func (b *Board) places() (nodes []string) {
	keys := b.nodes()
	for _, key := range keys[:min(len(keys), copies)] {
		nodes = append(nodes, b.nodeOf(key))
	}
	return nodes
}

// keyOn returns the key of an instance's note on a node, or for the id zero that of the list.
func (b *Board) keyOn(node string, id uint64) protocol.Key {
	key, _ := protocol.KeyOnNode(protocol.Key{Rule: "admin", Role: protocol.Board, ID: strconv.FormatUint(id, 10) + "/"}, node, b.nodeOf)
	return key
}

// Post replaces this instance's note, of up to [MaxNote] bytes, for the given time. It fails only if no node has taken it.
func (b *Board) Post(ctx context.Context, note []byte, life time.Duration) error {
	nodes := b.places()
	errs := make([]error, len(nodes))
	parallel.Times(len(nodes), copies, func(i int) { errs[i] = b.post(ctx, nodes[i], note, life) })
	if slices.Contains(errs, nil) {
		return nil
	}
	return errors.Join(errs...)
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

// A Note is what another instance has posted.
type Note struct {
	Data []byte
	Age  time.Duration // by the store's clock
}

// Others returns the latest note of each other instance. It fails only if no node has given all that it has.
func (b *Board) Others(ctx context.Context) ([]Note, error) {
	nodes := b.places()
	found, errs := make([]map[uint64]Note, len(nodes)), make([]error, len(nodes))
	parallel.Times(len(nodes), copies, func(i int) { found[i], errs[i] = b.read(ctx, nodes[i]) })
	if !slices.Contains(errs, nil) {
		return nil, errors.Join(errs...)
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
