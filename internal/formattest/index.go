package formattest

import (
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// An Entry is a penalty as an index stores it. End is in Unix milliseconds.
type Entry struct {
	Name string
	End  int64
}

// Entries are the content of an index, in the order of their names.
type Entries []Entry

// IndexedAt is when the penalties of [IndexEntries] were imposed, in Unix milliseconds.
// It is far ahead, so that they have not ended by the clock of a real server.
const IndexedAt = 4_000_000_000_000

// IndexEntries are what release 1d24e7e writes for each kind of key and penalty. They are only ever added to.
var IndexEntries = Entries{
	{"account:a\x00\xff\x00api\x00", 4000000060000},
	{"account:alice\x00reports\x00GET /reports/{id}", 4000086400000},
	{"account:bob\x00api\x00", 4000003600000},
	{"custom.a%3Ab%25:acme\x00api\x00", 4000000001500},
	{"ip:192.0.2.1\x00api\x00", 253402214400000},
	{"ip:2001:db8::/64\x00api\x00", 4000003600000},
	{"joined:ip=192.0.2.1&custom.user=a+b%26c\x00api\x00", 4000003600000},
}

// ToAdd returns the entries in the form that [store.Index.Add] takes.
func (entries Entries) ToAdd() (toAdd []store.IndexEntry) {
	for _, e := range entries {
		toAdd = append(toAdd, store.IndexEntry{Name: e.Name, End: time.UnixMilli(e.End)})
	}
	return toAdd
}

// AsStored converts what [store.Index.List] returns.
func AsStored(listed []store.IndexEntry) (entries Entries) {
	for _, e := range listed {
		entries = append(entries, Entry{e.Name, e.End.UnixMilli()})
	}
	return entries
}
