package bounded

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

type worth float64

func (w worth) Worth() float64 { return float64(w) }

func TestAFullMapForgetsWhatIsWorthLeastButNotTheNewEntry(t *testing.T) {
	var m Map[string, worth]
	assert.Zero(t, m.Put("dear", 9, 2))
	assert.Zero(t, m.Put("cheap", 2, 2))
	assert.Zero(t, m.Put("cheap", 3, 2), "a new value takes no more room")
	assert.EqualValues(t, 3, m.Put("new", 1, 2))
	assert.Equal(t, []worth{9, 0, 1}, []worth{m.Get("dear"), m.Get("cheap"), m.Get("new")})
	assert.Equal(t, 2, m.Len())
}

func TestAFloodSparesWhatIsWorthMore(t *testing.T) {
	var m Map[int, worth]
	for i := range 500_000 {
		value := worth(1)
		if i < 20 {
			value = 2
		}
		m.Put(i, value, 1000)
	}
	assert.Equal(t, 1000, m.Len())
	for i := range 20 {
		assert.EqualValues(t, 2, m.Get(i))
	}
	for key := range m.All() {
		m.Delete(key)
	}
	assert.Zero(t, m.Len())
}
