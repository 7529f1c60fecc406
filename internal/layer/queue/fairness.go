package queue

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/keyhash"
)

// Queues for several keys can share one, as an organisation's users do. Without
// an order among them, cheap requests in one queue would starve a dear one in
// another. So a waiter yields to an earlier one that only their shared keys hold up.
// It also yields to a later one with a smaller reserve, and never to one with a larger.

// maxRivals is how many of a key's queues a waiter looks at. Of more, it sees a random choice.
const maxRivals = 256

// mustYield reports whether w, which has not asked yet, would go ahead of such a waiter.
func (l *Layer) mustYield(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ahead(w) != nil || l.isOutranked(w)
}

// The functions below need the layer's lock.

// ahead returns a queue whose first waiter w has to yield to, or nil.
func (l *Layer) ahead(w *waiter) *queue {
	for _, key := range w.queue.keys {
		seen := 0
		for q := range l.waitingOn[key] {
			seen++
			if seen > maxRivals {
				break
			}
			if q != w.queue && q.goesBefore(w) {
				return q
			}
		}
	}
	return nil
}

func (q *queue) goesBefore(w *waiter) bool {
	first := q.waiters.Front().Value.(*waiter)
	if !first.outranks(w) || !first.waiting || q.last.final {
		return false
	}
	heldUp := false
	for i, d := range first.demands {
		room, noPermit := q.last.roomAt(i, 0, d.cost), d.needsPermit && q.last.isFull(i)
		switch j := slices.Index(w.queue.keys, d.key); {
		case j < 0 && (noPermit || room.After(time.Now())):
			return false // Its own key holds it up, and must not hold up others.
		case j >= 0 && noPermit && !w.demands[j].needsPermit:
			return false // w may be the holder of the permit.
		case j >= 0 && w.demands[j].patient():
			heldUp = heldUp || noPermit || room.After(q.last.at)
		}
	}
	return heldUp
}

func (w *waiter) outranks(other *waiter) bool {
	if ours, theirs := w.reserve(), other.reserve(); ours != theirs {
		return ours < theirs
	}
	return w.number < other.number
}

// reserve returns the largest of the waiter's reserves.
func (w *waiter) reserve() (largest uint16) {
	for _, d := range w.demands {
		largest = max(largest, d.reserve)
	}
	return largest
}

// wakeYielding has those that yield to the queue look again.
func (q *queue) wakeYielding() {
	for w := range q.yielding {
		w.wake()
	}
	q.yielding = nil
}

// yieldTo has w woken when q changes, and by no other queue. With nil, none does.
func (w *waiter) yieldTo(q *queue) {
	if w.yieldsTo != nil {
		delete(w.yieldsTo.yielding, w)
	}
	w.yieldsTo = q
	if q != nil {
		if q.yielding == nil {
			q.yielding = map[*waiter]bool{}
		}
		q.yielding[w] = true
	}
}

// An index finds queues by each of their keys.
type index map[keyhash.Sum]map[*queue]bool

func (x *index) add(q *queue) {
	if *x == nil {
		*x = index{}
	}
	for _, key := range q.keys {
		if (*x)[key] == nil {
			(*x)[key] = map[*queue]bool{}
		}
		(*x)[key][q] = true
	}
}

func (x *index) remove(q *queue) {
	for _, key := range q.keys {
		delete((*x)[key], q)
		if len((*x)[key]) == 0 {
			delete(*x, key)
		}
	}
	if len(*x) == 0 {
		*x = nil // A map never shrinks.
	}
}
