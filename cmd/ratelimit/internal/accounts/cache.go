package accounts

import (
	"sync"
	"time"
)

const (
	maxCached      = 100_000
	evictionSample = 8

	tierMemory = 24 * time.Hour
)

// A cache has a bounded number of values, each for a time. The zero value is empty.
type cache[K comparable, V any] struct {
	mu      sync.RWMutex
	entries map[K]cached[V]
}

type cached[V any] struct {
	value   V
	expires time.Time
}

func (c *cache[K, V]) get(key K) (value V, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries[key]; time.Now().Before(e.expires) {
		return e.value, true
	}
	return value, false
}

// put makes room by dropping, of a few entries, the one that expires first. A map's order makes them a random few.
func (c *cache[K, V]) put(key K, value V, life time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[K]cached[V]{}
	}
	if _, replaces := c.entries[key]; !replaces && len(c.entries) >= maxCached {
		var victim K
		seen := 0
		for other, e := range c.entries {
			if seen++; seen == 1 || e.expires.Before(c.entries[victim].expires) {
				victim = other
			}
			if seen == evictionSample {
				break
			}
		}
		delete(c.entries, victim)
	}
	c.entries[key] = cached[V]{value, time.Now().Add(life)}
}

func (c *cache[K, V]) remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}
