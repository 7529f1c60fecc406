// Package lookup caches the answers of a slow look-up, such as a caller's tier or a verifier's answer.
package lookup

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
)

// errorPause spares a failing database a call for every request.
const errorPause = time.Second

// A Cache has at most one look-up in flight for each key, and keeps a key's last answer through errors.
type Cache[K, V comparable] struct {
	most int
	life time.Duration
	now  func() time.Time

	mu      sync.RWMutex
	entries bounded.Map[K, *entry[V]]
}

type entry[V comparable] struct {
	value     V
	known     bool      // there is a value, however old
	forgotten bool      // it is to be used only if a new look-up fails
	expires   time.Time // also of an error
	loading   chan struct{}
}

// Worth keeps the newest answers, and those that are on their way.
func (e *entry[V]) Worth() float64 {
	if e.loading != nil {
		return math.Inf(1)
	}
	return float64(e.expires.UnixMilli())
}

// New returns a cache for so many keys, whose answers last for life, on the given clock. With a life
// of zero, it is only for [Cache.Keep] and [Cache.Last].
func New[K, V comparable](most int, life time.Duration, now func() time.Time) *Cache[K, V] {
	return &Cache[K, V]{most: most, life: life, now: now}
}

// Get returns the key's answer, or the zero value if it has none. The error is that
// of load, if this call ran it. While one call refreshes an answer, others get the old one.
// Any value that load returns with an error is kept too, but is looked up again as soon as an error is.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func() (V, error)) (V, error) {
	for { // Each turn follows a look-up that ended with its own caller's context.
		e, usable := c.peek(key)
		if usable {
			return e.value, nil
		}
		if mine := c.startLoading(key); mine != nil {
			return c.load(ctx, mine, load)
		}
		if e.loading == nil {
			continue // another call got in between
		}
		select {
		case <-e.loading:
		case <-ctx.Done():
			return e.value, nil
		}
	}
}

// Keep makes value the key's last answer, for a look-up that has been made without Get. The zero value leaves it with none.
func (c *Cache[K, V]) Keep(key K, value V) {
	if c.Last(key) == value { // as for most requests, which then need no exclusive lock
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Delete(key)
	if value != *new(V) {
		c.entries.Put(key, &entry[V]{value: value, known: true, expires: c.now()}, c.most)
	}
}

// Last returns the key's last answer, however old, or the zero value.
func (c *Cache[K, V]) Last(key K) V {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries.Get(key); e != nil {
		return e.value
	}
	return *new(V)
}

// peek returns a copy of the key's entry, and whether that will do.
func (c *Cache[K, V]) peek(key K) (_ entry[V], usable bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	e := c.entries.Get(key)
	if e == nil {
		return entry[V]{}, false
	}
	return *e, c.now().Before(e.expires) || e.loading != nil && e.known && !e.forgotten
}

// startLoading returns the key's entry, if it needs a look-up and has none in flight.
func (c *Cache[K, V]) startLoading(key K) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries.Get(key)
	if e == nil {
		e = new(entry[V])
		c.entries.Put(key, e, c.most)
	}
	if e.loading != nil || c.now().Before(e.expires) {
		return nil
	}
	e.loading = make(chan struct{})
	return e
}

func (c *Cache[K, V]) load(ctx context.Context, e *entry[V], load func() (V, error)) (V, error) {
	defer func() { // also if load panics
		c.mu.Lock()
		defer c.mu.Unlock()
		close(e.loading)
		e.loading = nil
	}()
	value, err := load()

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil || value != *new(V) {
		e.value, e.known, e.forgotten = value, true, false
	}
	switch {
	case err == nil:
		e.expires = c.now().Add(c.life)
	case ctx.Err() == nil:
		e.expires = c.now().Add(min(c.life, errorPause))
	}
	return e.value, err
}

// Forget makes the key's next Get look it up. A look-up that is in flight may be
// out of date already, so its answer goes to an entry that is no longer in use.
func (c *Cache[K, V]) Forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries.Get(key); e != nil {
		c.entries.Put(key, &entry[V]{value: e.value, known: e.known, forgotten: true}, c.most)
	}
}
