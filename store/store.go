// Package store is the contract between a rate limiter and the place where its
// usage is kept. Applications do not need it: they pick one of memstore,
// redisstore, memcachestore and sqlstore. It is for people who write or wrap a
// store. Package casstore does most of their work, and storetest checks it.
//
// # How the contract grows
//
// [Store] never gains a method. Later releases may add operations, algorithms
// and fields, so build structs with field names. A store that ignores a new
// field stays correct. It answers a new operation or algorithm with
// [errors.ErrUnsupported], and then only the feature that needs it fails.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
)

// A Store keeps one record per [Key]. It is safe for concurrent use.
type Store interface {
	// Do applies req to the record of req.Key in one atomic step.
	//
	//   - A refusal is a result, never an error.
	//   - The store's own clock decides, to the millisecond. A clock that steps
	//     back neither frees quota nor locks a key out for the length of the step.
	//   - Do returns within req.Timeout, or req.MaxWait if that is longer, and
	//     changes nothing if ctx is already done.
	//   - No change is applied twice: if the outcome is unknown, Do fails.
	//   - A record expires once nothing in it matters. An unreadable one is
	//     replaced, and one in a newer format is left alone ([ErrNewerFormat]).
	//   - An Op or an Algorithm that the store does not know changes nothing, and
	//     is an error that wraps [errors.ErrUnsupported].
	//
	// The caller keeps req within the limits stated in this package, and does
	// not modify its slices afterwards.
	Do(ctx context.Context, req Request) (Result, error)

	// Node names the server that key lives on, without I/O. The limiter keeps
	// one circuit breaker per name, and logs it.
	Node(key Key) string
}

// An AllTaker is a [Store] that may be able to decide several keys in one atomic
// step. With any other store, the limiter looks at the keys and then takes from each.
//
// A wrapper that embeds one and rewrites keys must also rewrite those of [Request.Members].
type AllTaker interface {
	// TakesAll reports, without I/O, whether a [TakeAll] is worth sending. Do may
	// still answer one with [errors.ErrUnsupported].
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
// these two, [errors.ErrUnsupported] and the caller's own cancellation.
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

// A Key names a record. Keys that differ in any field are different records.
type Key struct {
	Rule  string // at most 64 bytes of printable ASCII, without spaces or braces
	Route string // the route pattern, when the rule has a quota per route
	Kind  string // what ID is: "ip", "account" and so on
	ID    string // any bytes, of any length
}

// String returns the name under which a shared store keeps the record: the
// rule, a colon, and 22 URL-safe base64 characters that hash the other fields.
func (k Key) String() string {
	b := make([]byte, 0, 128)
	for _, field := range [...]string{k.Route, k.Kind, k.ID} {
		b = append(binary.AppendUvarint(b, uint64(len(field))), field...)
	}
	sum := sha256.Sum256(b)
	b = append(append(b[:0], k.Rule...), ':')
	return string(base64.RawURLEncoding.AppendEncode(b, sum[:16]))
}
