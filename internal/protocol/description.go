package protocol

import (
	"strconv"
	"time"
)

// A Description is what a store says of itself.
type Description struct {
	// Timeout suits the store's speed.
	Timeout time.Duration

	// Nodes lists the store's servers, without I/O, by a key that lives on each.
	Nodes func() []Key
}

// QuickTimeout suits a store that decides in one round trip, from memory.
const QuickTimeout = 100 * time.Millisecond

// OneNode describes a store that has one server.
func OneNode(timeout time.Duration) *Description {
	return &Description{timeout, func() []Key { return []Key{{Rule: "nodes", ID: "0"}} }}
}

// KeyOnNode returns a key that lives on the named node. It is like the given one, with a number after the id.
func KeyOnNode(like Key, node string, nodeOf func(Key) string) (_ Key, found bool) {
	for i := range maxKeysTried {
		key := like
		key.ID += strconv.Itoa(i)
		if nodeOf(key) == node {
			return key, true
		}
	}
	return like, false
}

// maxKeysTried is enough to meet every one of some hundred nodes.
const maxKeysTried = 2048

// KeysOnNodes returns a key for each of so many nodes, which is what it takes to probe one.
func KeysOnNodes(nodes int, nodeOf func(Key) string) (keys []Key) {
	seen := map[string]bool{}
	for i := 0; len(keys) < nodes && i < maxKeysTried; i++ {
		key := Key{Rule: "nodes", ID: strconv.Itoa(i)}
		if node := nodeOf(key); !seen[node] {
			seen[node], keys = true, append(keys, key)
		}
	}
	return keys
}
