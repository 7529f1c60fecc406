// Package fault lets this module's stores tell the limiter more about an error
// than the store contract asks for. An error without these marks is the worst
// case: an outage, in which the request may have been applied.
package fault

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/ratelimit/ratelimit/store"
)

var (
	// ErrBusy means that a request ran out of time with nothing to hold against
	// the node: the node was answering, or this process was too busy to listen.
	ErrBusy error = busy{}

	// ErrLost means that one call got no reply, from a node that answers others.
	ErrLost = errors.New("the reply was lost")

	// ErrEvicted is reported beside an answer, and fails no call.
	ErrEvicted = errors.New("the memory store is full, and has forgotten a key's usage to make room for another")

	// ErrPartly means that one of a ledger's two copies has taken a write, and the other has not.
	ErrPartly = errors.New("only one of two nodes has it")

	// ErrMisconfigured means that the set-up has a mistake, which the error names.
	// It may fail only some calls, so it is logged whether or not it amounts to an outage.
	ErrMisconfigured = errors.New("bad set-up")
)

type busy struct{}

func (busy) Error() string { return "too busy to get an answer in time" }
func (busy) Unwrap() error { return store.ErrContention }

// Lost marks err, which ended one call, as [ErrLost].
func Lost(err error) error { return fmt.Errorf("%w: %w", ErrLost, err) }

// Misconfigured marks err as [ErrMisconfigured].
func Misconfigured(err error) error { return fmt.Errorf("%w: %w", ErrMisconfigured, err) }

type notApplied struct{ error }

func (e notApplied) Unwrap() []error { return []error{e.error, store.ErrNotApplied} }

// NotApplied marks err as [store.ErrNotApplied], and keeps its text.
func NotApplied(err error) error { return notApplied{err} }

// InDoubt reports whether the store may have applied the request that failed with err.
func InDoubt(err error) bool {
	if errors.Is(err, store.ErrNotApplied) {
		return false
	}
	if errors.Is(err, ErrBusy) {
		return true
	}
	return !errors.Is(err, store.ErrContention)
}

// Closed reports whether err says that the other end closed the connection, as
// a server does with one that has been idle.
func Closed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// MayHaveApplied reports whether the store may have carried out a request that ended with err, which may be nil.
func MayHaveApplied(err error) bool { return err == nil || InDoubt(err) && !Permanent(err) }

// Outage reports whether err is about the node, and not about one record or one call.
func Outage(err error) bool {
	return err != nil && !errors.Is(err, store.ErrContention) && !errors.Is(err, ErrLost) && !Permanent(err)
}

// Permanent reports whether the same request would fail in the same way at any time.
func Permanent(err error) bool {
	return errors.Is(err, store.ErrNewerFormat) || errors.Is(err, errors.ErrUnsupported)
}
