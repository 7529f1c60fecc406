package lookup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/keyhash"
)

func TestSizeIsBounded(t *testing.T) {
	c := New[keyhash.Sum, int](100, time.Hour, time.Now)
	for i := range 200 {
		_, _ = c.Get(t.Context(), keyhash.Sum{uint64(i)}, func() (int, error) { return i, nil })
	}
	assert.Equal(t, 100, c.entries.Len())
}

func TestAPanicLeavesNobodyWaiting(t *testing.T) {
	c := New[keyhash.Sum, int](100, time.Hour, time.Now)
	assert.Panics(t, func() { _, _ = c.Get(t.Context(), keyhash.Sum{}, func() (int, error) { panic("look-up") }) })
	value, err := c.Get(t.Context(), keyhash.Sum{}, func() (int, error) { return 7, nil })
	assert.True(t, value == 7 && err == nil)
}
