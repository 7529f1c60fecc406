// Package protocol is what the limiter asks of a store, and what a store answers. It is internal so
// that it can grow: every store in this module implements all of it, and so does any that is built on casstore.
package protocol

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
)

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
