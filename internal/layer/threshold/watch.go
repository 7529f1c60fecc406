package threshold

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxWatches = 100_000
	maxBids    = 64 // of one key

	// A key that is undecided is checked less and less often, and after a day only when it is next used.
	firstRetry, lastRetry = time.Second, time.Minute
	maxRetries            = 24 * 60
)

// watches is the keys whose usage has been seen at a threshold, or has been counted without the store.
type watches struct {
	mu    sync.Mutex
	bySum bounded.Map[keyhash.Sum, *watch]
}

// A watch is what this instance knows of one key's thresholds. The table's lock guards all but the key.
type watch struct {
	key    protocol.Key
	policy *call.Policy
	outage *call.OutageMode

	bids []bid

	// A check covers the news that had come when it began. The key is undecided until one has covered all.
	news, covered int

	timer   *time.Timer // nil unless a check is due
	retries int
}

// A bid is this instance's attempt to be the one that raises a threshold.
type bid struct {
	level
	signature int64
	crossed   bool // usage has been under the level, so an event for another size of the quota does not stand for this one

	reached  *call.Member // the key's state, once settled usage is known to be at the level
	position int          // of the limit

	decided bool
	outcome outcome
}

func (c *bid) isOpen() bool { return !c.decided || c.outcome == raisedBefore && c.crossed }

func (w *watch) undecided() bool {
	return w.news > w.covered || slices.ContainsFunc(w.bids, func(c bid) bool { return c.reached != nil && c.isOpen() })
}

func (w *watch) find(lv level) *bid {
	if i := slices.IndexFunc(w.bids, func(c bid) bool { return c.level == lv }); i >= 0 {
		return &w.bids[i]
	}
	return nil
}

// bidFor returns the bid for a level, and makes it if it is new.
func (w *watch) bidFor(lv level) (_ *bid, isNew bool) {
	if c := w.find(lv); c != nil {
		return c, false
	}
	w.bids = slices.DeleteFunc(w.bids, func(c bid) bool { return c.window == lv.window && c.end < lv.end && (c.reached == nil || c.decided) })
	w.bids = append(w.bids[max(len(w.bids)-maxBids+1, 0):], bid{level: lv, signature: newSignature()})
	return &w.bids[len(w.bids)-1], true
}

// watch takes in a member's result. It returns the key's watch if that is undecided, and whether the result is the first to reach a level.
func (l *Layer) watch(m *call.Member) (_ *watch, isNew bool) {
	reached := false
	if m.Answered() {
		eachLevel(m, func(i int, lv level) { reached = reached || m.Usage[i].Used >= lv.units() })
	}
	// Nobody knows what usage from an outage adds up to, until the store has it all.
	unknown := m.Failure != nil && (m.Units() > 0 || m.Replaces != nil)
	if !reached && !unknown && m.Replaces == nil {
		return nil, false
	}

	l.watches.mu.Lock()
	defer l.watches.mu.Unlock()
	w := l.watches.bySum.Get(keyhash.Of(&m.Key))
	if w == nil && !reached && !unknown {
		return nil, false
	} else if w == nil {
		w = l.watches.add(m.Key)
	}
	w.policy, w.outage = m.Policy, m.Outage
	if unknown {
		w.news++
	} else if reached {
		isNew = w.note(m)
	}
	if !w.undecided() {
		return nil, false
	}
	if w.retries > 1 && w.timer != nil && w.timer.Stop() { // New usage is worth an early look.
		w.timer = nil
	}
	w.retries = 0
	l.checkLater(w)
	if unknown {
		return nil, false
	}
	return w, isNew
}

// note takes in a result that has reached a level, and reports whether it is the first to.
func (w *watch) note(m *call.Member) (first bool) {
	eachLevel(m, func(i int, lv level) {
		used := m.Usage[i].Used
		if used < lv.units() {
			return
		}
		c, isNew := w.bidFor(lv)
		crosses := used-m.Receipt.Cost < lv.units()
		if crosses && c.decided { // What was seen before the usage fell says nothing of it now.
			c.reached = nil
		}
		c.crossed = c.crossed || crosses
		if c.isOpen() {
			w.news, first = w.news+1, first || isNew || crosses
		}
	})
	return first
}

// checkLater sets the watch's timer, unless it has one. It needs the lock.
func (l *Layer) checkLater(w *watch) {
	if w.timer != nil || w.retries >= maxRetries {
		return
	}
	w.timer = time.AfterFunc(min(firstRetry<<min(w.retries, 10), lastRetry), func() {
		if l.watches.isUndecided(w) {
			l.check(context.Background(), nil, w)
		}
		l.watches.mu.Lock()
		defer l.watches.mu.Unlock()
		w.timer, w.retries = nil, w.retries+1
		if w.undecided() {
			l.checkLater(w)
		}
	})
}

// add needs the lock.
func (t *watches) add(key protocol.Key) *watch {
	w := &watch{key: key.Clone()}
	if forgotten := t.bySum.Put(keyhash.Of(&key), w, maxWatches); forgotten != nil {
		forgotten.retries = maxRetries
	}
	return w
}

// Worth has a full table forget the keys that are decided.
func (w *watch) Worth() float64 {
	if w.undecided() {
		return 1
	}
	return 0
}

func (t *watches) isUndecided(w *watch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return w.undecided()
}

// question returns the member for a look at the key, and the news that this will cover.
func (t *watches) question(w *watch) (_ *call.Member, news int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &call.Member{Key: w.key, Policy: w.policy, Outage: w.outage, Cost: 1, Fresh: true}, w.news
}

// answer takes in that look, and returns the bids that are due.
func (t *watches) answer(w *watch, m *call.Member, estimated int64, news int) (due []bid) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.Answered() {
		awaitsSettlement := false
		eachLevel(m, func(i int, lv level) {
			used := m.Usage[i].Used
			if used < lv.units() {
				return
			}
			switch c, _ := w.bidFor(lv); {
			case c.reached != nil || !c.isOpen():
			case used-estimated >= lv.units():
				c.reached, c.position = m, i
			default:
				awaitsSettlement = true
			}
		})
		if awaitsSettlement {
			w.news++
		} else {
			w.covered = max(w.covered, news)
		}
	}
	for _, c := range w.bids {
		if c.reached != nil && c.isOpen() {
			due = append(due, c)
		}
	}
	return due
}

// insist has a bid go to its marker from now on.
func (t *watches) insist(w *watch, lv level) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := w.find(lv); c != nil {
		c.crossed = true
	}
}

// decide records the outcome of a bid, and reports whether the caller is to
// raise the event. Several goroutines may have made the same bid, and all have won.
func (t *watches) decide(w *watch, made bid, result outcome) (raise bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := w.find(made.level)
	if c == nil || !c.isOpen() {
		return false
	}
	c.decided, c.outcome = true, result
	return result == won
}
