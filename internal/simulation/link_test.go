package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

type faultKind int

const (
	down      faultKind = iota // Calls are refused at once.
	silent                     // Calls time out, and never reach the store.
	frozen                     // Calls time out, and are applied when the fault ends.
	lostReply                  // Calls are applied, and then fail.
)

const everyInstance = -1

type fault struct {
	kind     faultKind
	span     span
	instance int
}

func (f fault) affects(instance int) bool {
	return f.instance == everyInstance || f.instance == instance
}

func (f fault) name() string { return [...]string{"down", "silent", "frozen", "lost reply"}[f.kind] }

var errNoAnswer = errors.New("no answer")

// A link is one instance's way to the store.
type link struct {
	store    store.Store
	instance int
	ledger   *ledger
}

func (l link) Node(protocol.Key) string { return "store" }

func (l link) TakesAll() bool { return l.ledger.atomic }

func (l link) Do(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	if err := ctx.Err(); err != nil {
		return protocol.Result{}, fmt.Errorf("%w: %w", store.ErrNotApplied, err)
	}
	sent := time.Now()
	time.Sleep(l.ledger.latency)
	res, err := l.deliver(context.WithoutCancel(ctx), req)
	l.ledger.noteCall(l.instance, &req, sent, err, ctx.Err() != nil)
	time.Sleep(l.ledger.latency)
	return res, err
}

func (l link) deliver(ctx context.Context, req protocol.Request) (protocol.Result, error) {
	i := slices.IndexFunc(l.ledger.faults, func(f fault) bool { return f.affects(l.instance) && f.span.overlaps(moment(time.Now())) })
	if i < 0 {
		return l.store.Do(ctx, req)
	}
	switch f := l.ledger.faults[i]; f.kind {
	case down:
		return protocol.Result{}, fmt.Errorf("connection refused: %w", store.ErrNotApplied)
	case lostReply:
		_, _ = l.store.Do(ctx, req)
		return protocol.Result{}, errNoAnswer
	case frozen:
		if req.Op != protocol.Probe {
			time.AfterFunc(time.Until(f.span.to), func() { _, _ = l.store.Do(ctx, req) })
		}
	}
	time.Sleep(req.Timeout)
	return protocol.Result{}, errNoAnswer
}

// isUpkeep reports whether the limiter has sent req by itself, so that no request or breaker has met its failure.
func isUpkeep(req *protocol.Request) bool {
	looksForLoss := req.Op == protocol.Restore || req.Op == protocol.Peek && req.Limits == nil
	return looksForLoss || req.Op == protocol.Probe || req.Key.Role == protocol.Fleet || req.Key.Role == protocol.Witness
}
