package admin

import (
	"context"
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	refusalSets    = 256
	refusalsPerSet = 16
	refusalsKept   = 24 * time.Hour
)

// A refusalLog remembers which rule and key refused each caller's requests, and what those cost.
// A look at the caller's own records shows neither a dear request nor their team's quota.
//
// It has a fixed size. A caller hashes to one set, in which the oldest entry makes way for a new one.
type refusalLog [refusalSets]refusalSet

type refusalSet struct {
	mu      sync.Mutex
	entries []loggedRefusal
}

// A loggedRefusal stands for a caller's requests that one record has refused, and whose costs
// are within a factor of two. Cheap requests then do not hide that dear ones are refused.
type loggedRefusal struct {
	hash   uint64 // of the caller, the record and the cost's order of magnitude
	caller uint64 // the hash of the caller's key
	name   string // of the record, as in the index

	// These are of the last such request.
	at     time.Time
	cost   int
	reason ratelimit.Reason
}

func (l *refusalLog) observe(_ context.Context, e ratelimit.Event) {
	d := &e.Decision
	if d.Allowed || e.Kind != ratelimit.EventDecision {
		return
	}
	l.add(d.Key, d)
	for _, key := range e.Related() {
		l.add(key, d)
	}
}

func (l *refusalLog) add(key ratelimit.Key, d *ratelimit.Decision) {
	type identity struct {
		caller    uint64
		record    record
		magnitude int
	}
	entry := loggedRefusal{caller: maphash.Comparable(hashSeed, key), at: time.Now(), cost: max(d.Cost, 1), reason: d.Reason}
	entry.hash = maphash.Comparable(hashSeed, identity{entry.caller, recordOf(d), bits.Len(uint(entry.cost))})

	set := &l[entry.caller%refusalSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	if i := slices.IndexFunc(set.entries, func(old loggedRefusal) bool { return old.hash == entry.hash }); i >= 0 {
		entry.name = set.entries[i].name
		set.entries = slices.Delete(set.entries, i, i+1)
	} else if name, fits := recordOf(d).name(); fits {
		entry.name = name
	} else {
		return
	}
	if len(set.entries) == refusalsPerSet {
		set.entries = slices.Delete(set.entries, 0, 1)
	}
	set.entries = append(set.entries, entry)
}

// of returns the refusals of key's requests, the latest first.
func (l *refusalLog) of(key ratelimit.Key) (found []loggedRefusal) {
	caller := maphash.Comparable(hashSeed, key)
	set := &l[caller%refusalSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, entry := range slices.Backward(set.entries) {
		if entry.caller == caller && time.Since(entry.at) < refusalsKept {
			found = append(found, entry)
		}
	}
	return found
}

// lastCost returns the cost of the last request that r has refused, or else 1.
func (l *refusalLog) lastCost(r record) int {
	name, _ := r.name()
	for _, entry := range l.of(r.key) {
		if entry.name == name {
			return entry.cost
		}
	}
	return 1
}

// A refusal is a request that was refused. Its quota, whose key may not be the caller's, says what the same request would be told now.
type refusal struct {
	quota
	Cost       int              `json:"cost"`
	LastAt     int64            `json:"last_at"`
	LastReason ratelimit.Reason `json:"last_reason"`
}

// recheck tries key's refused requests again, without using quota. For each record,
// it returns the latest that would still be refused, or else the latest of all.
func (h *handler) recheck(ctx context.Context, rules ruleSet, key ratelimit.Key) []refusal {
	var logged []loggedRefusal
	var records []record
	for _, entry := range h.refusals.of(key) {
		if r, ok := rules.parse(entry.name); ok {
			logged, records = append(logged, entry), append(records, r)
		}
	}
	refusals := []refusal{}
	for i, q := range rules.peekAtCost(ctx, records, func(i int) int { return logged[i].cost }) {
		found := refusal{q, logged[i].cost, logged[i].at.Unix(), logged[i].reason}
		if j := slices.IndexFunc(refusals, func(r refusal) bool { return r.record == q.record }); j < 0 {
			refusals = append(refusals, found)
		} else if refusals[j].Reason == "" && q.Reason != "" {
			refusals[j] = found
		}
	}
	return refusals
}
