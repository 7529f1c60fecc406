package accounts

import (
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
)

const (
	maxCached  = 100_000
	tierMemory = 24 * time.Hour
)

// A cache has a bounded number of values, each for a time. The zero value is empty.
type cache[K comparable, V any] struct {
	mu      sync.RWMutex
	entries bounded.Map[K, cached[V]]
}

type cached[V any] struct {
	value   V
	expires time.Time
}

func (c cached[V]) Worth() float64 { return float64(c.expires.UnixMilli()) }

func (c *cache[K, V]) get(key K) (value V, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries.Get(key); time.Now().Before(e.expires) {
		return e.value, true
	}
	return value, false
}

func (c *cache[K, V]) put(key K, value V, life time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Put(key, cached[V]{value, time.Now().Add(life)}, maxCached)
}

func (c *cache[K, V]) remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Delete(key)
}
