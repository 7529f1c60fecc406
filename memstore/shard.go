package memstore

import (
	"sync"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/keyhash"
)

// An entry fills 64 bytes, as does the record of a key with one hit.
type entry struct {
	sum     keyhash.Sum
	data    []byte
	next    *entry
	expires int64

	// These are for eviction.
	held    uint32 // the Unix second until which the key is out of quota, or has a penalty, a pause, a boost or a grant; or zero
	group   uint16
	weight  uint8 // the number of binary digits of its usage
	paidFor bool  // it is not an address's, and has something that lasts, such as a month's usage
}

func (e *entry) write(r *algo.Record) {
	switch size := r.Size(); {
	case e.data == nil:
	case size+size/4 > cap(e.data) || size < cap(e.data)/4:
		e.data = make([]byte, 0, 2*size) // with room for the short cut to work in
	}
	e.data = r.Append(e.data[:0])
}

// A shard is a chained hash table. A Go map would take twice the memory, never
// shrink, and offer no cursor to sweep with.
type shard struct {
	mu      sync.Mutex
	buckets []*entry // a power of two of them
	size    int

	calls, turn int
	lastTurn    int64

	wallChecked, wallAhead int64

	cursor  int   // the next bucket to sweep
	soonest int64 // the earliest expiry seen in this pass

	scratch algo.Record
	_       [64]byte // keeps the next shard's lock off this one's cache lines
}

func (sh *shard) bucket(sum keyhash.Sum) **entry {
	return &sh.buckets[sum[1]&uint64(len(sh.buckets)-1)]
}

func (sh *shard) find(sum keyhash.Sum) *entry {
	if sh.size == 0 {
		return nil
	}
	e := *sh.bucket(sum)
	for e != nil && e.sum != sum {
		e = e.next
	}
	return e
}

func (sh *shard) insert(sum keyhash.Sum) *entry {
	if sh.size >= len(sh.buckets) {
		sh.resize(max(2*len(sh.buckets), 4))
	}
	e := &entry{sum: sum}
	sh.link(e)
	sh.size++
	return e
}

func (sh *shard) link(e *entry) {
	head := sh.bucket(e.sum)
	e.next, *head = *head, e
}

func (sh *shard) remove(e *entry) {
	link := sh.bucket(e.sum)
	for *link != e {
		link = &(*link).next
	}
	*link = e.next
	sh.size--
}

func (sh *shard) resize(n int) {
	old := sh.buckets
	sh.buckets = make([]*entry, n)
	for _, e := range old {
		for e != nil {
			next := e.next
			sh.link(e)
			e = next
		}
	}
}

// shrink gives back the buckets of a table that is mostly empty.
func (sh *shard) shrink() {
	n := len(sh.buckets)
	for n > 4 && sh.size < n/4 {
		n /= 2
	}
	if n < len(sh.buckets) {
		sh.resize(n)
	}
}
