// Package bounded has the one map that forgets entries to stay within a size.
package bounded

import (
	"iter"
	"maps"
	"sync/atomic"
)

// A Value says how much would be lost by forgetting it. The figure only has to compare with that of the other values.
type Value interface{ Worth() float64 }

// A Map needs its owner's lock for everything but [Map.Len]. The zero value is empty.
type Map[K comparable, V Value] struct {
	entries map[K]V
	size    atomic.Int64
}

// Len returns the number of entries. At zero, an owner can skip its lock.
func (m *Map[K, V]) Len() int { return int(m.size.Load()) }

// Get returns the key's value, or the zero value.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// All yields the entries, which may be deleted meanwhile.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.entries) }

// Put sets the key's value. If that makes more than most entries, it forgets another one, and returns its value.
func (m *Map[K, V]) Put(key K, value V, most int) (forgotten V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.size.Store(int64(len(m.entries)))
	if len(m.entries) > most {
		return m.Evict(key)
	}
	return forgotten
}

// Delete removes the key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	delete(m.entries, key)
	m.size.Store(int64(len(m.entries)))
	if len(m.entries) == 0 {
		m.entries = nil // A Go map never shrinks.
	}
}

// A sample is a run of neighbours in the map, and a long flood may wear a part of the map down to its most
// valuable entries. So a sample goes on, up to a bound, while all in it are worth more than the spared entry.
const minSample, maxSample = 8, 64

// Evict forgets and returns the value that is worth least among a few. There has to be one besides that of spared.
func (m *Map[K, V]) Evict(spared K) (forgotten V) {
	var victim K
	seen := 0
	kept, isKept := m.entries[spared]
	for key, value := range m.entries { // A map's order makes these a random few.
		if key == spared {
			continue
		}
		if seen == 0 || value.Worth() < forgotten.Worth() {
			victim, forgotten = key, value
		}
		seen++
		if seen == maxSample || seen >= minSample && (!isKept || forgotten.Worth() <= kept.Worth()) {
			break
		}
	}
	m.Delete(victim)
	return forgotten
}
