// Package protocol is what the limiter asks of a store, and what a store answers. It is internal so
// that it can grow: every store in this module implements all of it, and so does any that is built on casstore.
package protocol

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// A Key names a record. Keys that differ in any field are different records.
type Key struct {
	Rule  string // at most 64 bytes of printable ASCII, without spaces or braces
	Route string // the route pattern, when the rule has a quota per route
	Kind  string // what ID is: "ip", "account" and so on
	ID    string // any bytes, of any length
	Role  Role
}

// A Role says what a rule keeps a record for.
type Role uint8

// The roles.
const (
	Enforced Role = iota // a caller's usage
	Shadow               // their usage under a shadow variant of the rule
	Trial                // their usage under the shadow policy beside the rule's own
	Marker               // whether a threshold has been raised
	Fleet                // which instances serve the rule
	Witness              // what shows whether the store has lost data
	Board                // what an instance tells the others of itself
)

// roleSuffixes follow the rule in a record's name. No rule's own name has a tilde.
var roleSuffixes = [...]string{Shadow: "~shadow", Trial: "~trial", Marker: "~notify", Fleet: "~fleet", Witness: "~witness", Board: "~board"}

// String returns the name under which a shared store keeps the record: the
// rule and any role, a colon, and 22 URL-safe base64 characters that hash the other fields.
func (k Key) String() string {
	b := make([]byte, 0, 128)
	for _, field := range [...]string{k.Route, k.Kind, k.ID} {
		b = append(binary.AppendUvarint(b, uint64(len(field))), field...)
	}
	sum := sha256.Sum256(b)
	b = append(append(append(b[:0], k.Rule...), roleSuffixes[k.Role]...), ':')
	return string(base64.RawURLEncoding.AppendEncode(b, sum[:16]))
}

// Clone is for a key that is to be kept, as its strings may be small parts of a large request.
func (k Key) Clone() Key {
	k.ID, k.Route = strings.Clone(k.ID), strings.Clone(k.Route)
	return k
}
