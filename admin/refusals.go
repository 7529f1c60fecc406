package admin

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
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
// It has a fixed size. A caller hashes to one set, in which an old entry makes way for a new one.
type refusalLog [refusalSets]refusalSet

type refusalSet struct {
	mu       sync.Mutex
	entries  []loggedRefusal
	forgotAt time.Time // when a telling entry last made way
}

// A loggedRefusal stands for a caller's requests that one record has refused, and whose costs
// are within a factor of two. Cheap requests then do not hide that dear ones are refused.
type loggedRefusal struct {
	hash   uint64 // of the caller, the record and the cost's order of magnitude
	caller uint64 // the hash of the caller's key
	digest string // of the caller's key, which other instances can work out too
	name   string // of the record, as in the index
	apart  bool   // the record is not the one that the caller has under the rule itself

	// These are of the last such request.
	at     time.Time
	cost   int
	reason ratelimit.Reason
}

// repeatableReasons are those that a look at the record finds, for as long as their cause lasts.
var repeatableReasons = []ratelimit.Reason{
	ratelimit.ReasonLimit, ratelimit.ReasonCost, ratelimit.ReasonBlocked, ratelimit.ReasonBanned,
	ratelimit.ReasonDemoted, ratelimit.ReasonPaused, ratelimit.ReasonFailedAuth, ratelimit.ReasonLookupFailed,
}

// isTelling reports whether the refusal is recent, and says something that the caller's own records do not.
func (r *loggedRefusal) isTelling(now time.Time) bool {
	return (r.apart || r.cost > 1 || !slices.Contains(repeatableReasons, r.reason)) && now.Sub(r.at) < recentWindow
}

func magnitude(cost int) int { return bits.Len(uint(cost)) }

func digestOf(key ratelimit.Key) string {
	sum := sha256.Sum256([]byte(key.String()))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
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
	type likeness struct {
		caller    uint64
		record    record
		magnitude int
	}
	entry := loggedRefusal{caller: maphash.Comparable(hashSeed, key), at: time.Now(), cost: max(d.Cost, 1), reason: d.Reason}
	entry.hash = maphash.Comparable(hashSeed, likeness{entry.caller, recordOf(d), magnitude(entry.cost)})
	entry.apart = key != d.Key || d.Route != ""

	set := &l[entry.caller%refusalSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	if i := slices.IndexFunc(set.entries, func(old loggedRefusal) bool { return old.hash == entry.hash }); i >= 0 {
		entry.name, entry.digest = set.entries[i].name, set.entries[i].digest
		set.entries = slices.Delete(set.entries, i, i+1)
	} else if name, fits := recordOf(d).name(); fits {
		entry.name, entry.digest = name, digestOf(key)
	} else {
		return
	}
	if len(set.entries) == refusalsPerSet {
		set.makeRoom(entry.at)
	}
	set.entries = append(set.entries, entry)
}

// makeRoom drops the oldest entry, but a telling one only if all are. The lock is held.
func (s *refusalSet) makeRoom(now time.Time) {
	i := slices.IndexFunc(s.entries, func(entry loggedRefusal) bool { return !entry.isTelling(now) })
	if i < 0 {
		i, s.forgotAt = 0, now
	}
	s.entries = slices.Delete(s.entries, i, i+1)
}

// hasForgotten reports whether the set may lack a telling refusal.
func (s *refusalSet) hasForgotten() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.forgotAt) < recentWindow
}

func (l *refusalLog) hasForgottenAny() bool {
	for i := range l {
		if l[i].hasForgotten() {
			return true
		}
	}
	return false
}

func (l *refusalLog) setOf(key ratelimit.Key) *refusalSet {
	return &l[maphash.Comparable(hashSeed, key)%refusalSets]
}

// shared returns the entries for a summary: the telling ones and then the rest, each with the latest first.
func (l *refusalLog) shared() (all []sharedRefusal, telling int) {
	var entries []loggedRefusal
	for i := range l {
		l[i].mu.Lock()
		entries = append(entries, l[i].entries...)
		l[i].mu.Unlock()
	}
	slices.SortFunc(entries, func(a, b loggedRefusal) int { return b.at.Compare(a.at) })
	var rest []sharedRefusal
	now := time.Now()
	for _, entry := range entries {
		r := sharedRefusal{shareRecord(entry.name), entry.digest, entry.at.Unix(), entry.cost, entry.reason}
		if entry.isTelling(now) {
			all = append(all, r)
		} else if now.Sub(entry.at) < refusalsKept {
			rest = append(rest, r)
		}
	}
	return append(all, rest...), len(all)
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
