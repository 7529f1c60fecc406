package ratelimitprom

import (
	"strings"
	"sync"
)

// A scope holds the labels whose values the application names.
type scope struct{ rule, tier string }

// These bound the series of an application that makes a rule, a tier or a threshold
// for each customer. Prometheus's client would keep them all for ever.
const (
	maxScopes = 1000
	maxShares = 32
)

// other stands for every value past a bound. No rule can have it as its name.
const other = "(other)"

// A boundedSet holds the label values that have series of their own.
type boundedSet[T comparable] struct {
	size     int
	overflow T

	mu    sync.RWMutex
	known map[T]bool
}

func newBoundedSet[T comparable](size int, overflow T) *boundedSet[T] {
	return &boundedSet[T]{size: size, overflow: overflow, known: map[T]bool{}}
}

// admit returns value if it has series or there is room for them, and otherwise the overflow.
func (s *boundedSet[T]) admit(value T) T {
	s.mu.RLock()
	known := s.known[value]
	s.mu.RUnlock()
	if known {
		return value
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.known) < s.size {
		s.known[value] = true
	}
	if !s.known[value] { // Another request may have just added it as the last.
		return s.overflow
	}
	return value
}

// labelValue mends text that is not UTF-8, on which Prometheus's client panics.
func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
