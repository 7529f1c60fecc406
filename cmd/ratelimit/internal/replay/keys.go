package replay

import (
	"fmt"
	"hash/maphash"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// An ID is the number that [Keys] has given a key. They count up from zero.
type ID uint32

// Keys numbers the keys of a log, so that what is known of each can be an element of a slice.
// A log may have millions, and this takes a third of the memory that a map would. The zero value is ready.
type Keys struct {
	texts []byte // of all keys, end to end
	ends  []int  // of each key's text
	slots []ID   // a hash table of each ID plus one, at most half full
}

// maxKeys bounds the callers and other keys of a log, since each takes some memory until the end.
var maxKeys = 10_000_000

// manyKeys is from when the heap is mostly tables without pointers. Those cost the collector
// little to look at, and it would otherwise let garbage grow as large as they are.
const manyKeys, gcPercentForMany = 200_000, 20

var keySeed = maphash.MakeSeed()

// Len returns how many keys have a number.
func (k *Keys) Len() int { return len(k.ends) }

// ID returns a key's number, which is the next one if the key is new.
func (k *Keys) ID(key ratelimit.Key) ID {
	if 2*k.Len() >= len(k.slots) {
		k.slots = make([]ID, max(2*len(k.slots), 64))
		for id := range ID(k.Len()) {
			*k.slotOf(k.text(id)) = id + 1
		}
	}
	from := len(k.texts)
	k.texts = append(k.texts, key.String()...)
	slot := k.slotOf(k.texts[from:])
	if *slot != 0 {
		k.texts = k.texts[:from]
		return *slot - 1
	}
	k.ends = append(k.ends, len(k.texts))
	*slot = ID(k.Len())
	if k.Len() == manyKeys {
		debug.SetGCPercent(gcPercentForMany)
	}
	return *slot - 1
}

// CheckSize returns an error once there are more keys than a run may have.
func (k *Keys) CheckSize() error {
	if k.Len() > maxKeys {
		return fmt.Errorf("the log has more than %d callers; take a shorter stretch of it", maxKeys)
	}
	return nil
}

// slotOf returns the slot that has a key, or else the empty one where it belongs.
func (k *Keys) slotOf(text []byte) *ID {
	for i := maphash.Bytes(keySeed, text); ; i++ {
		if slot := &k.slots[i&uint64(len(k.slots)-1)]; *slot == 0 || string(k.text(*slot-1)) == string(text) {
			return slot
		}
	}
}

func (k *Keys) text(id ID) []byte {
	if id == 0 {
		return k.texts[:k.ends[0]]
	}
	return k.texts[k.ends[id-1]:k.ends[id]]
}

func (k *Keys) key(id ID) ratelimit.Key {
	key, _ := ratelimit.ParseKey(string(k.text(id))) // A key wrote that text.
	return key
}

// Name returns a key as reports show it. An address or a host name stands alone, and any other key has its kind.
func (k *Keys) Name(id ID) string {
	text := string(k.text(id))
	for _, prefix := range []string{"ip:", "custom." + rules.HostKind + ":", "custom.all:"} {
		if name, ok := strings.CutPrefix(text, prefix); ok {
			return name
		}
	}
	return accesslog.WithoutSecrets(text) // A header may hold a secret, and so may a user name.
}

// A Column has a value for each key, which starts as zero. It grows by pages, so it is never copied.
type Column[T any] struct{ pages []*[pageSize]T }

const pageSize = 1024

// At returns where the value of a key is.
func (c *Column[T]) At(id ID) *T {
	page := int(id / pageSize)
	for page >= len(c.pages) {
		c.pages = append(c.pages, nil)
	}
	if c.pages[page] == nil {
		c.pages[page] = new([pageSize]T)
	}
	return &c.pages[page][id%pageSize]
}

// All yields the keys that may have a value other than zero, in their order.
func (c *Column[T]) All(yield func(ID, T) bool) {
	for n, page := range c.pages {
		for i := 0; page != nil && i < pageSize; i++ {
			if !yield(ID(n*pageSize+i), page[i]) {
				return
			}
		}
	}
}

// A podium keeps the few keys that have the highest scores, highest first. Of equals, it keeps those that came first.
type podium struct {
	size   int
	places []place
}

type place struct {
	id    ID
	score int
}

func (p *podium) offer(id ID, score int) {
	i := len(p.places)
	for i > 0 && p.places[i-1].score < score {
		i--
	}
	if i < p.size && score > 0 {
		p.places = slices.Insert(p.places[:min(len(p.places), p.size-1)], i, place{id, score})
	}
}
