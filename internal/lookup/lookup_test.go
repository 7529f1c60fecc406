package lookup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/keyhash"
)

func TestSizeIsBounded(t *testing.T) {
	c := New[int](time.Hour, time.Now)
	for i := range 2 * maxEntries {
		_, _ = c.Get(t.Context(), keyhash.Sum{uint64(i)}, func() (int, error) { return i, nil })
	}
	assert.Len(t, c.entries, maxEntries)
}

func TestAPanicLeavesNobodyWaiting(t *testing.T) {
	c := New[int](time.Hour, time.Now)
	assert.Panics(t, func() { _, _ = c.Get(t.Context(), keyhash.Sum{}, func() (int, error) { panic("look-up") }) })
	value, err := c.Get(t.Context(), keyhash.Sum{}, func() (int, error) { return 7, nil })
	assert.True(t, value == 7 && err == nil)
}
