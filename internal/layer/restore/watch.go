package restore

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	lookEvery = 4 * time.Second

	// The watch ends after so many looks with no call to the limiter between them.
	maxIdleLooks = 3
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

// CheckSoon follows an outage.
func (l *Layer) CheckSoon() {
	if !l.memory.isEmpty() {
		l.checkSoon(nil)
		l.resumeSweep()
	}
}

// look makes one call in turn: to the witnesses, to the list of changes, and to a record that the store may have evicted.
func (l *Layer) look() {
	w := &l.watch
	if w.idleLooks.Add(1) > maxIdleLooks || w.failedLooks > maxFailedLooks || l.memory.isEmpty() {
		w.failedLooks = 0
		w.running.Store(false)
		return
	}
	l.resumeSweep()
	var failed bool
	switch (w.turn.Add(1) - 1) % 3 {
	case 0:
		c := l.checkSoon(nil)
		<-c.done
		failed = len(c.failed) > 0
	case 1:
		failed = l.readChanges() != nil
	case 2:
		failed = l.refresh(context.Background(), l.memory.sample()) != nil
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
