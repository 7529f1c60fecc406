// Package call is what the layers of the core have in common: the [Call] that
// passes through them, and the [Layer] interface that they all implement.
// Package stack puts them in order.
package call

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A Layer does one job for a call, and passes it to the next layer if that is needed.
type Layer interface {
	// Do sets the result of each member of c, and does not keep c. If it
	// returns an error, that is why a member was left undecided.
	Do(ctx context.Context, c *Call) error
}

// An AskFunc puts a layer's own request to the store, past the layers in between.
type AskFunc func(context.Context, protocol.Request) (protocol.Result, error)

// A Call is one operation on one to eight records. A Take charges all its members or none.
type Call struct {
	Op      protocol.Op // never TakeAll, which is only how a store is asked for several Takes
	Members []*Member

	// LastFailure belongs to the HTTP request that the call is for. It may be nil.
	LastFailure *LastFailure

	// Unreported keeps the observer from hearing of any trouble, which the maker of the call deals with.
	Unreported bool

	Duration time.Duration // of a Ban, a Boost or a Pause
	Factor   float64       // of a Boost
	Granted  int64         // what a Regrant expects
	Leases   []uint64      // to Renew or Release
	Lost     []uint64      // those for which a Renew found no room
}

// A pooledCall has room for its members, so that a call allocates nothing.
type pooledCall struct {
	Call
	members [protocol.MaxMembers]*Member
}

var calls = sync.Pool{New: func() any { return new(pooledCall) }}

// Do makes a call of the members, and passes it to layer.
func Do(ctx context.Context, layer Layer, op protocol.Op, last *LastFailure, members ...*Member) error {
	c := calls.Get().(*pooledCall)
	c.Op, c.LastFailure, c.Members = op, last, c.members[:len(members)]
	copy(c.Members, members)
	err := layer.Do(ctx, &c.Call)
	clear(c.Members) // The pool must not keep a request alive.
	c.LastFailure = nil
	calls.Put(c)
	return err
}

// Decides reports whether c asks for quota or uses it, as opposed to managing a record or its permits.
func (c *Call) Decides() bool {
	return c.Op == protocol.Take || c.Op == protocol.Peek || c.Op == protocol.Charge
}

// FreesQuota reports whether c is an operator's call that may let a refused caller in.
func (c *Call) FreesQuota() bool {
	return c.Op == protocol.Unban || c.Op == protocol.Reset || c.Op == protocol.Grant || c.Op == protocol.Regrant || c.Op == protocol.Boost ||
		c.Op == protocol.Pause && c.Duration == 0
}

// IsOperators reports whether c changes what a key is allowed, as opposed to using it.
func (c *Call) IsOperators() bool {
	return c.Op == protocol.Ban || c.Op == protocol.Pause || c.FreesQuota()
}

// Refused reports whether any member was refused.
func (c *Call) Refused() bool { return slices.ContainsFunc(c.Members, (*Member).Refused) }

// Fail leaves every member undecided, and returns err.
func (c *Call) Fail(ctx context.Context, err error) error {
	reason := Unavailable
	if Cancelled(ctx) != nil {
		reason = Canceled
	} else if errors.Is(err, store.ErrContention) {
		reason = Contended
	}
	for _, m := range c.Members {
		m.Fail(reason, err)
	}
	return err
}

// Cancelled is ctx.Err, except that it also sees a deadline that a socket
// noticed before the context's own timer fired.
func Cancelled(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// A LastFailure remembers when the store last failed one request. For a moment
// after that, the request does not wait for a node that has been failing, so it
// waits out one timeout and not one for each of its rules.
type LastFailure struct{ at atomic.Pointer[time.Time] }

const failureMemory = time.Second

// Note records a failure now. It does nothing to a nil LastFailure.
func (l *LastFailure) Note() {
	if l != nil {
		l.at.Store(new(time.Now()))
	}
}

func (l *LastFailure) recent() bool {
	if l == nil {
		return false
	}
	at := l.at.Load()
	return at != nil && time.Since(*at) < failureMemory
}

// Health is what this instance knows of one node of the store. The zero value is a healthy node.
type Health struct {
	Failing bool          // it has failed since its last successful write
	Down    bool          // its circuit breaker is open
	DownFor time.Duration // how long ago its outage began

	// Recovery is how much longer other instances may need, after an outage, to
	// notice that the node is back and to tell it what they have admitted.
	Recovery time.Duration
}

// Skips reports whether a request should do without the node.
func (h Health) Skips(last *LastFailure) bool { return h.Down || h.Failing && last.recent() }
