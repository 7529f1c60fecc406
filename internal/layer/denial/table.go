package denial

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/keyhash"
)

// A table has a fixed size, and is read without a lock. A key belongs to one
// set, and a full set drops the entry that ends first. A set is made when it is
// first written, so that the garbage collector does not scan thousands of empty ones.
type table [4096]atomic.Pointer[set]

type set struct {
	mu      sync.Mutex    // for writers
	cleared atomic.Uint64 // counts the calls to forget
	slots   [8]atomic.Pointer[entry]
}

// A version is what was known of a key when a call left for the store. Answers
// come back in any order, and the version keeps an old one from undoing a new one.
type version struct {
	sum     keyhash.Sum
	cleared uint64
	entry   *entry // may be nil
}

// set returns the key's set, or nil.
func (t *table) set(sum keyhash.Sum) *set { return t[sum[0]%uint64(len(t))].Load() }

// lock returns the key's set, for writing.
func (t *table) lock(sum keyhash.Sum) *set {
	if t.set(sum) == nil {
		t[sum[0]%uint64(len(t))].CompareAndSwap(nil, new(set))
	}
	s := t.set(sum)
	s.mu.Lock()
	return s
}

func (s *set) find(sum keyhash.Sum) (*atomic.Pointer[entry], *entry) {
	for i := 0; s != nil && i < len(s.slots); i++ {
		if e := s.slots[i].Load(); e != nil && e.sum == sum {
			return &s.slots[i], e
		}
	}
	return nil, nil
}

func (t *table) find(sum keyhash.Sum) *entry {
	_, e := t.set(sum).find(sum)
	return e
}

func (t *table) version(sum keyhash.Sum) version {
	s := t.set(sum)
	if s == nil {
		return version{sum: sum}
	}
	cleared := s.cleared.Load()
	_, e := s.find(sum)
	return version{sum: sum, cleared: cleared, entry: e}
}

// forget drops the key's entry, and invalidates the answers that are on their way.
func (t *table) forget(sum keyhash.Sum) version {
	s := t.lock(sum)
	defer s.mu.Unlock()
	if slot, _ := s.find(sum); slot != nil {
		slot.Store(nil)
	}
	return version{sum: sum, cleared: s.cleared.Add(1)}
}

// update records an answer, which is nil unless its call was denied.
func (t *table) update(before version, answer *entry) {
	if answer == nil && before.entry == nil {
		return
	}
	s := t.lock(before.sum)
	defer s.mu.Unlock()
	slot, current := s.find(before.sum)
	switch {
	case s.cleared.Load() != before.cleared:
	case current == nil:
		s.insert(answer)
	case current == before.entry, answer != nil && !answer.end.Before(current.end):
		slot.Store(answer)
	}
}

func (s *set) insert(e *entry) {
	if e == nil {
		return
	}
	victim := &s.slots[0]
	for i := range s.slots {
		slot := &s.slots[i]
		if slot.Load() == nil {
			slot.Store(e)
			return
		}
		if slot.Load().end.Before(victim.Load().end) {
			victim = slot
		}
	}
	victim.Store(e)
}
