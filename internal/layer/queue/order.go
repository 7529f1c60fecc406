package queue

import (
	"container/list"
	"time"

	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// Nothing tells an instance that another has released a permit, so it asks, less and less often.
	firstPoll, lastPoll = 50 * time.Millisecond, time.Second

	// Nor does anything tell it of a reset or a grant elsewhere, or of a new tier.
	maxSleep = time.Minute

	maxAtOnce = 64 // waiters of one queue that ask the store together
)

// costs has a number of units for each key of a queue.
type costs [protocol.MaxMembers]int64

// A queue is requests in the order of their arrival. Until one has to wait, each asks the store at once.
type queue struct {
	id      keyhash.Sum
	keys    []keyhash.Sum
	waiters list.List

	waiting int   // how many of them have had to wait
	units   costs // what those cost

	last *answer // nil while nobody has to wait

	// The version rises with anything on this instance that may have made room,
	// such as a refund or a new policy. An answer to an older version proves nothing.
	version, answeredVersion int

	poll      time.Duration
	roundTrip time.Duration // a moving average

	yielding map[*waiter]bool // in other queues (fairness.go)
}

// An action is what a waiter does next.
type action int

const (
	sleep  action = iota
	take          // ask the store for admission
	look          // find out whether a member whose time is up stands in the way, or a claim still does
	giveUp        // leave with the refusal that its members have been given
)

// join puts w at the end of its queue. If w cannot wait there, it refuses w's members and reports false.
func (l *Layer) join(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.queue = l.queues[w.queueID()]
	if w.queue == nil {
		w.queue = l.open(w)
	}
	l.arrivals++
	w.number = l.arrivals
	q := w.queue
	if q.last != nil && q.isCurrent() && !q.last.hasLimitsOf(w) {
		q.invalidate()
	}
	if q.last != nil && !l.admit(w) {
		q.last.refuse(w, &q.units)
		return false
	}
	w.element = q.waiters.PushBack(w)
	return true
}

// turn says what w does next, and if that is to sleep, until when.
func (l *Layer) turn(w *waiter) (_ action, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q, now := w.queue, time.Now()
	w.askedVersion = q.version
	if q.last == nil || !w.waiting {
		return take, now
	}

	until, end := w.deadlines()
	var ask bool
	if q.waiters.Front() != w.element {
		ask = q.asksEarly(w)
	} else if ready, tooLate := q.readyAt(w); !ready.After(now) {
		ask = true
	} else if tooLate {
		end = now
	} else if ready.Before(until) {
		until = ready
	}
	if ask {
		// At the last moment, it yields to nobody and gets what is there.
		w.yieldTo(l.ahead(w))
		if !end.After(now) || w.yieldsTo == nil && !l.isOutranked(w) {
			w.heldBackSince = time.Time{}
			return take, now
		}
		if w.yieldsTo == nil && w.nextLook().Before(until) {
			until = w.nextLook()
		}
	}
	switch {
	case !end.After(now):
		q.last.refuse(w, new(costs))
		return giveUp, now
	case !until.After(now):
		return look, now
	}
	return sleep, until
}

// stay takes in a refusal that time can cure, and reports whether w can wait for that.
func (l *Layer) stay(w *waiter, a *answer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := w.queue
	q.record(w, a)
	q.poll = min(max(2*q.poll, firstPoll), lastPoll)
	if w.waiting || l.admit(w) {
		return !w.outOfPatience()
	}
	if q.waiting > 0 { // The store's answer knows nothing of those who are ahead.
		a.refuse(w, &q.units)
	}
	return false
}

// leave takes w out of its queue, with the store's answer to it if there is one. A second call does nothing.
func (l *Layer) leave(w *waiter, a *answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := w.queue
	if w.element == nil {
		return
	}
	q.waiters.Remove(w.element)
	w.yieldTo(nil)
	q.wakeYielding()
	w.element = nil
	if w.waiting {
		l.count(w, -1)
		if a != nil {
			q.record(w, a)
			q.poll = firstPoll
		}
	}
	if q.waiting == 0 {
		q.last = nil
	}
	if q.waiters.Len() == 0 {
		l.close(q)
	}
	q.wakeFirst(maxAtOnce)
}

// The methods below need the layer's lock.

// admit counts w as waiting, unless there are too many or it cannot be served in time.
func (l *Layer) admit(w *waiter) bool {
	q := w.queue
	// A reserve keeps room among the waiters too, or low priority could take all their places.
	reserved := int(float64(l.MaxWaiters) * float64(percent(w.reserve())) / 100)
	if l.waiting >= l.MaxWaiters-reserved || q.waiting >= l.MaxWaitersPerKey {
		return false
	}
	for i, d := range w.demands {
		if d.patient() && q.isCurrent() && q.last.lacksRoomUntil(i, q.units[i], d.cost, d.until) {
			return false
		}
	}
	w.waiting = true
	if !q.last.lacksPermit() {
		w.lateness = lateness
	}
	l.count(w, +1)
	return true
}

func (l *Layer) count(w *waiter, sign int) {
	q := w.queue
	l.waiting += sign
	q.waiting += sign
	switch {
	case q.waiting == 0:
		l.waitingOn.remove(q)
	case q.waiting == 1 && sign > 0:
		l.waitingOn.add(q)
	}
	for i, d := range w.demands {
		q.units[i] += int64(sign) * d.cost
	}
}

func (l *Layer) open(w *waiter) *queue {
	if l.queues == nil {
		l.queues = map[keyhash.Sum]*queue{}
	}
	q := &queue{id: w.queueID()}
	for _, d := range w.demands {
		q.keys = append(q.keys, d.key)
	}
	l.queues[q.id] = q
	l.byKey.add(q)
	l.size.Add(1)
	return q
}

func (l *Layer) close(q *queue) {
	delete(l.queues, q.id)
	l.byKey.remove(q)
	if l.size.Add(-1) == 0 {
		l.queues = nil // A map never shrinks.
	}
}

func (q *queue) isCurrent() bool { return q.version == q.answeredVersion }

// invalidate makes the last answer out of date, so that the first waiter asks again.
func (q *queue) invalidate() {
	q.version++
	q.wakeFirst(1)
}

// record takes in the answer that w has had.
func (q *queue) record(w *waiter, a *answer) {
	q.last, q.answeredVersion = a, w.askedVersion
	q.wakeYielding()
	if q.roundTrip == 0 {
		q.roundTrip = min(a.took, time.Millisecond)
	}
	q.roundTrip += (min(a.took, 3*q.roundTrip) - q.roundTrip) / 4 // so that one pause does not cost the queue its order
}

// readyAt returns when the first waiter has reason to ask, and whether there can be no room before it gives up.
func (q *queue) readyAt(w *waiter) (ready time.Time, tooLate bool) {
	if !q.isCurrent() || q.last.final {
		return ready, false
	}
	for i, d := range w.demands {
		if !d.patient() {
			continue
		}
		tooLate = tooLate || q.last.lacksRoomUntil(i, 0, d.cost, d.until.Add(lateness))
		if at := q.last.roomAt(i, 0, d.cost); at.After(ready) {
			ready = at
		}
	}
	if q.last.needsPolling {
		ready = later(ready, q.last.at.Add(q.poll))
	} else if q.last.lacksPermit() { // All of them are held here, and a release wakes the queue.
		ready = q.last.at.Add(maxSleep)
	}
	latest := q.last.at.Add(maxSleep)
	if q.last.isPaused() { // Another instance may end the pause, and newcomers are refused by this answer.
		latest = q.last.at.Add(lastPoll)
	}
	if due, ok := w.claimsDue(q.last.lacksPermit()); ok {
		latest = due
	}
	if ready.After(latest) {
		ready = latest
	}
	return ready, tooLate
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// asksEarly reports whether w, which is not the first, may ask along with those ahead
// of it. That gives up their order, so it is only for a queue that could not keep up otherwise.
func (q *queue) asksEarly(w *waiter) bool {
	var ahead costs
	e := q.waiters.Front()
	for n := 1; n < maxAtOnce && e != w.element; n, e = n+1, e.Next() {
		for i, d := range e.Value.(*waiter).demands {
			ahead[i] += d.cost
		}
		if e.Next() == w.element {
			return q.last.outruns(q.roundTrip, q.waiting) && q.last.hasRoom(w, &ahead, n)
		}
	}
	return false
}

// wakeFirst wakes the first waiter, and up to n in all if they may ask together.
func (q *queue) wakeFirst(n int) {
	if q.last != nil && !q.last.outruns(q.roundTrip, q.waiting) || q.waiting == 0 {
		n = 1
	}
	for e := q.waiters.Front(); e != nil && n > 0; e, n = e.Next(), n-1 {
		e.Value.(*waiter).wake()
	}
}
