package board

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// ChangeLife is for how long a board remembers a change.
const ChangeLife = 24 * time.Hour

// Progress is how far the earlier tries at a change have come.
type Progress uint8

// The stages of a change, in order.
const (
	Untried Progress = iota // or every try has been withdrawn
	Begun                   // by a try that may or may not have made it
	Made
)

// madeLease is the lease that says that a change has been made. Any other is that of the try which began it.
const madeLease = 1

// A Try is one attempt at a change that is to be made only once, whichever instances are asked to make it.
type Try struct {
	board *Board
	name  string
	lease uint64
}

// Try returns a new attempt at the change with that name. It does no I/O.
func (b *Board) Try(name string) Try {
	return Try{b, name, madeLease + 1 + rand.Uint64N(protocol.MaxLease-madeLease)}
}

// Begin returns the progress of earlier tries. Of any that run at once, at most one
// gets [Untried]. It fails only if no node has answered.
func (t Try) Begin(ctx context.Context) (Progress, error) {
	// It reads first, so that a store which hangs is left no write to carry out later.
	if progress, err := t.furthest(ctx, t.read); err != nil || progress != Untried {
		return progress, err
	}
	return t.furthest(ctx, t.begin)
}

// Finish records that the change has been made. If that fails, it stays [Begun].
func (t Try) Finish(ctx context.Context) { t.tell(ctx, t.request(protocol.Renew, madeLease, 2)) }

// Withdraw records that this try has certainly not made the change. If that fails, it stays [Begun].
func (t Try) Withdraw(ctx context.Context) { t.tell(ctx, t.request(protocol.Release, t.lease, 1)) }

func (t Try) read(ctx context.Context, key protocol.Key) (Progress, error) {
	res, err := t.board.ask(ctx, protocol.Request{Op: protocol.Peek, Key: key, Cost: 1, Detail: protocol.WithPermits})
	switch {
	case slices.ContainsFunc(res.Permits, func(p protocol.Permit) bool { return p.Lease == madeLease }):
		return Made, err
	case len(res.Permits) > 0:
		return Begun, err
	}
	return Untried, err
}

func (t Try) begin(ctx context.Context, key protocol.Key) (Progress, error) {
	req := t.request(protocol.Renew, t.lease, 1)
	req.Key = key
	res, err := t.board.ask(ctx, req)
	if len(res.Lost) > 0 {
		return Begun, err
	}
	return Untried, err
}

// furthest takes a step on each node, and returns the most progress that any knows of.
func (t Try) furthest(ctx context.Context, step func(context.Context, protocol.Key) (Progress, error)) (Progress, error) {
	var found [copies]Progress
	err := t.board.onEachNode(ctx, func(i int, node string) (err error) {
		found[i], err = step(ctx, t.keyOn(node))
		return err
	})
	return slices.Max(found[:]), err
}

func (t Try) tell(ctx context.Context, req protocol.Request) {
	_ = t.board.onEachNode(ctx, func(_ int, node string) error {
		req := req
		req.Key = t.keyOn(node)
		_, err := t.board.ask(ctx, req)
		return err
	})
}

// request is about one lease, on a record that has room for so many.
func (t Try) request(op protocol.Op, lease uint64, room int64) protocol.Request {
	return protocol.Request{Op: op, Leases: []uint64{lease}, Limits: []protocol.Limit{{Algorithm: protocol.InFlight, Count: room, Window: ChangeLife}}}
}

func (t Try) keyOn(node string) protocol.Key { return t.board.keyOf("change", t.name, node) }
