// Package store has the type of a limiter's store, and the errors that a store reports.
//
// Applications pick one of memstore, redisstore, memcachestore and sqlstore. To keep
// usage anywhere else, implement casstore.Backend. To trace or measure a store, wrap it:
//
//	type traced struct{ store.Store }
//
//	func (t traced) Do(ctx context.Context, req store.Request) (store.Result, error) {
//		ctx, span := tracer.Start(ctx, req.Key.Rule+" "+req.Op.String())
//		defer span.End()
//		return t.Store.Do(ctx, req)
//	}
package store

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Store keeps one record for each [Key]. It is safe for concurrent use. Only this
// module implements one. A wrapper passes each request on, and returns the result as it is.
type Store interface {
	// Do carries out req in one atomic step. A refusal is a result, and never an error.
	Do(ctx context.Context, req Request) (Result, error)

	// Node names the server that key lives on, without I/O. The limiter keeps
	// one circuit breaker per name, and logs it.
	Node(key Key) string
}

type (
	// A Request is one operation on a record. A wrapper may read its Key, and its Op, whose
	// String method gives a name such as "take". Everything else in it may change in any release.
	Request = protocol.Request

	// A Result is the answer to a [Request]. What is in it may change in any release.
	Result = protocol.Result

	// A Key names a record by four strings: the Rule, any Route, and the caller's Kind and ID, such as
	// "account" and "alice". Its String method gives the hashed name under which a shared store keeps it.
	Key = protocol.Key
)

// A Ledger keeps each caller's usage for every calendar period, to bill from. Take one from the Ledger method of a
// Redis or SQL store, or from memstore.NewLedger, and read it with package ledger. Its methods may change in any release.
type Ledger = protocol.Ledger

// Forever is the life of a record that never expires.
const Forever = protocol.Forever

// An AllTaker is a [Store] that may be able to decide several keys in one atomic
// step. With any other store, the limiter looks at the keys and then takes from each.
type AllTaker interface {
	// TakesAll reports, without I/O, whether it can now.
	TakesAll() bool
}

// An InProcess is a [Store] that may keep its records in this process. Such a store
// never fails and is quick to ask, so the limiter puts no cache of refusals, outage
// mode or circuit breaker in front of it. Any other store gives the same answers, a little more slowly.
type InProcess interface {
	// InProcess reports whether s, the store that the limiter was given, is such a store.
	// That is the receiver, or a wrapper that embeds it and may add failures of its
	// own. A wrapper that adds none, as for tracing, can say so with a method of its own.
	InProcess(s Store) bool
}

// Every error from a store counts as an outage of the key's node, except
// these two and the caller's own cancellation.
var (
	// ErrContention means that the store answers, but other writers kept the
	// record busy until the deadline. The request was not applied.
	ErrContention = errors.New("record is contended")

	// ErrNewerFormat means that a later release wrote the record.
	ErrNewerFormat = errors.New("record has a newer format")
)

// ErrNotApplied may be wrapped into any other error, to say that the request
// certainly changed nothing, as when the server refused it. Usage that the limiter
// then counts itself is written back later. Without it, that could count twice, and is not.
var ErrNotApplied = errors.New("not applied")
