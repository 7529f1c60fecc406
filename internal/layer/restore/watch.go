package restore

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	lookEvery = 5 * time.Second

	// The watch ends after so many looks with no call to the limiter between them.
	maxIdleLooks = 2
	// A look that fails does not count, since a store may come back from an outage without its data. But it ends after an hour of those.
	maxFailedLooks = int64(time.Hour / lookEvery)
)

// A watch looks at the store every few seconds, while the limiter is in use and remembers something.
type watch struct {
	running   atomic.Bool
	idleLooks atomic.Int64
	turn      atomic.Int64

	// These belong to the look that is running.
	failedLooks int64
	changes     map[uint64]int64 // when each lease in the list of changes ended, as last read
}

func (l *Layer) keepWatch() {
	w := &l.watch
	if w.idleLooks.Load() != 0 { // Requests share this memory, so they write to it only when that changes it.
		w.idleLooks.Store(0)
	}
	if !w.running.Load() && w.running.CompareAndSwap(false, true) {
		l.checkSoon(nil)
		w.turn.Store(1)
		time.AfterFunc(lookEvery, l.look)
	}
}

// CheckSoon follows an outage, or another sign that the store may have lost data.
func (l *Layer) CheckSoon() {
	if !l.memory.isEmpty() {
		l.checkSoon(nil)
		l.resumeSweep()
		go func() { _ = l.refresh(context.Background(), l.memory.latest()) }()
	}
}

// look is in turn at the witnesses and at the list of changes.
func (l *Layer) look() {
	w := &l.watch
	if w.idleLooks.Add(1) > maxIdleLooks || w.failedLooks > maxFailedLooks || l.memory.isEmpty() {
		w.failedLooks = 0
		w.running.Store(false)
		return
	}
	l.resumeSweep()
	l.memory.prune()
	var failed bool
	if w.turn.Add(1)%2 == 1 || l.evidence.isEvicting() {
		c := l.checkSoon(func(c *check) { c.countsEvictions = true })
		<-c.done
		failed = len(c.failed) > 0
	}
	// A rollback may be shorter than the time between two looks. Requests would show it, so this is for when they have paused.
	if e := l.memory.latest(); e != nil && time.Since(e.seen) > lookEvery/5 && e.record.Written != e.record.Found {
		_ = l.refresh(context.Background(), e) // The witnesses say whether the store is failing.
	}
	if w.turn.Load()%2 == 0 {
		failed = l.readChanges() != nil
	}
	if failed {
		w.failedLooks++
		w.idleLooks.Store(0)
		w.turn.Store(0)
	} else {
		w.failedLooks = 0
	}
	time.AfterFunc(lookEvery, l.look)
}
