package accounts

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Table is the keys of one version of a file. It has sorted arrays without pointers in
// place of maps, so that a million keys take about 60 MB, and no time from the garbage collector.
type Table struct {
	Tiers []Tier

	entries   []entry  // by hash
	byAccount []uint32 // positions in entries
	names     []byte
}

// A Tier is a name that the file uses, and the first line that does.
type Tier struct {
	Name string
	Line int
}

type entry struct {
	hash               Hash
	nameStart, nameEnd uint32
	tier, line         uint32
}

func (t *Table) account(e *entry) []byte { return t.names[e.nameStart:e.nameEnd] }

// position returns where in entries the key is.
func (t *Table) position(hash Hash) (int, bool) {
	return slices.BinarySearchFunc(t.entries, hash, func(e entry, hash Hash) int { return bytes.Compare(e.hash[:], hash[:]) })
}

// Find returns the zero Caller for a key that is not in the table.
func (t *Table) Find(hash Hash) Caller {
	i, found := t.position(hash)
	if !found {
		return Caller{}
	}
	e := &t.entries[i]
	return Caller{string(t.account(e)), t.Tiers[e.tier].Name}
}

// TierOf reports false for an account that has no key.
func (t *Table) TierOf(account string) (tier string, found bool) {
	i, found := slices.BinarySearchFunc(t.byAccount, []byte(account), func(i uint32, account []byte) int {
		return bytes.Compare(t.account(&t.entries[i]), account)
	})
	if !found {
		return "", false
	}
	return t.Tiers[t.entries[t.byAccount[i]].tier].Name, true
}

// Len returns the number of keys.
func (t *Table) Len() int { return len(t.entries) }

// Only returns a table of those of t's keys that list passes to its argument.
func (t *Table) Only(list func(keep func(Hash)) error) (*Table, error) {
	listed := make([]bool, len(t.entries))
	err := list(func(hash Hash) {
		if i, found := t.position(hash); found {
			listed[i] = true
		}
	})
	if err != nil || !slices.Contains(listed, false) {
		return t, err
	}
	only := &Table{Tiers: t.Tiers, names: t.names, entries: make([]entry, 0, len(t.entries))}
	for i, e := range t.entries {
		if listed[i] {
			only.entries = append(only.entries, e)
		}
	}
	only.indexAccounts()
	return only, nil
}

func (t *Table) indexAccounts() {
	t.byAccount = make([]uint32, len(t.entries))
	for i := range t.byAccount {
		t.byAccount[i] = uint32(i)
	}
	slices.SortFunc(t.byAccount, func(i, j uint32) int {
		a, b := &t.entries[i], &t.entries[j]
		return cmp.Or(bytes.Compare(t.account(a), t.account(b)), cmp.Compare(a.line, b.line))
	})
}

// A TableBuilder collects the keys of a file.
type TableBuilder struct {
	table Table
	tiers map[string]uint32 // positions in Tiers
}

// NewTableBuilder returns a builder that has room for so many keys, and grows for more.
func NewTableBuilder(keys int) *TableBuilder {
	return &TableBuilder{table: Table{entries: make([]entry, 0, keys)}, tiers: map[string]uint32{}}
}

// Add adds the key on a line.
func (b *TableBuilder) Add(hash Hash, c Caller, line int) {
	t := &b.table
	tier, known := b.tiers[c.Tier]
	if !known {
		tier, b.tiers[c.Tier] = uint32(len(t.Tiers)), uint32(len(t.Tiers))
		t.Tiers = append(t.Tiers, Tier{c.Tier, line})
	}
	start := len(t.names)
	t.names = append(t.names, c.Account...)
	t.entries = append(t.entries, entry{hash, uint32(start), uint32(len(t.names)), tier, uint32(line)})
}

// Table returns the keys, or an error that starts with the line of one which contradicts another.
func (b *TableBuilder) Table() (*Table, error) {
	t := &b.table
	slices.SortFunc(t.entries, func(a, b entry) int { return cmp.Or(bytes.Compare(a.hash[:], b.hash[:]), cmp.Compare(a.line, b.line)) })
	t.indexAccounts()
	for i := 1; i < len(t.entries); i++ {
		if first, e := &t.entries[i-1], &t.entries[i]; first.hash == e.hash {
			return nil, fmt.Errorf("line %d: this key is also on line %d; keep one", e.line, first.line)
		}
		first, e := &t.entries[t.byAccount[i-1]], &t.entries[t.byAccount[i]]
		if !strings.EqualFold(t.Tiers[first.tier].Name, t.Tiers[e.tier].Name) && bytes.Equal(t.account(first), t.account(e)) {
			return nil, fmt.Errorf("line %d: the account %.64q has another tier on line %d; its keys share a quota, so give them the same", e.line, t.account(e), first.line)
		}
	}
	return t, nil
}
