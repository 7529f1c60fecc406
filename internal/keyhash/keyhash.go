// Package keyhash reduces keys to a fixed size for tables in this process.
package keyhash

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The seeds are secret and per process, so a caller cannot aim at a collision.
var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// A Sum is a 128-bit hash of a key.
type Sum [2]uint64

// Of hashes k.
func Of(k *protocol.Key) Sum {
	b := append(make([]byte, 0, 160), byte(k.Role))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(k.Rule)))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(k.Route)))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(k.Kind)))
	b = append(append(append(append(b, k.Rule...), k.Route...), k.Kind...), k.ID...)
	return Sum{maphash.Bytes(seeds[0], b), maphash.Bytes(seeds[1], b)}
}
