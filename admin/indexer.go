package admin

import (
	"cmp"
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

const (
	defaultMaxIndexed     = 200_000
	maxQueued             = 100_000 // names to add, and as many to remove
	maxRemindersPerSecond = 50
	maxRetries            = 10 // after which the queue waits for the next penalty or listing
	longestRetryWait      = 30 * time.Second
	longestCatchUp        = time.Second
)

// An indexer keeps the index in step with the limiter's events. A request only puts
// a name in a queue. One goroutine, which exists while there is work, writes it out.
type indexer struct {
	index   store.Index
	keep    int
	limiter *ratelimit.Limiter
	logger  func() *slog.Logger

	hasLedgers atomic.Bool // see addFromLedger

	reminded [4096]atomic.Uint64 // hashes of a record and the minute in which it was last queued by remind

	mu             sync.Mutex
	toAdd          map[string]time.Time // the end for each name
	toRemove       map[string]bool
	missed         int           // penalties that had too long a name, or found the queue full
	writing        chan struct{} // closed when the goroutine ends; nil without one
	retry          *time.Timer   // nil unless a retry is due
	failures       int           // in a row
	lastError      error         // nil after a success
	reminderSecond int64
	reminders      int // in that second

	// Only the goroutine uses these.
	trimmedAt      time.Time
	addedSinceTrim int
}

func newIndexer(c Config, limiter *ratelimit.Limiter) *indexer {
	return &indexer{index: c.Index, keep: cmp.Or(c.MaxIndexed, defaultMaxIndexed), limiter: limiter, logger: c.logger}
}

func (x *indexer) observe(_ context.Context, e ratelimit.Event) {
	d := &e.Decision
	end := d.BannedUntil
	if d.DemotedUntil.After(end) {
		end = d.DemotedUntil
	}
	switch {
	case d.Shadow:
	case e.Kind == ratelimit.EventDataLost:
		x.hasLedgers.Store(false)
	case e.Kind == ratelimit.EventPenalty:
		x.add(recordOf(d), end)
	case e.Kind == ratelimit.EventUnban || e.Kind == ratelimit.EventReset:
		x.remove(recordOf(d))
	case e.Kind == ratelimit.EventDecision && !end.IsZero() && !d.Degraded:
		x.remind(recordOf(d), end)
	}
}

func (x *indexer) add(r record, end time.Time) {
	name, fits := r.name()
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.toRemove, name)
	if !fits || !x.queue(name, end) {
		x.missed++
	}
}

// remind adds a penalty that a request has run into, at most once a minute. That lists
// one that is older than the index, or whose instance stopped before writing it.
func (x *indexer) remind(r record, end time.Time) {
	now := time.Now().Unix()
	hash := maphash.Comparable(hashSeed, r)
	last, mark := &x.reminded[hash%uint64(len(x.reminded))], hash^uint64(now/60)
	if last.Load() == mark {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reminderSecond != now {
		x.reminderSecond, x.reminders = now, 0
	}
	if x.reminders == maxRemindersPerSecond {
		return
	}
	x.reminders++
	last.Store(mark)
	if name, fits := r.name(); fits {
		x.queue(name, end)
	}
}

// queue reports whether there was room to add name. The lock is held.
func (x *indexer) queue(name string, end time.Time) bool {
	if x.toAdd == nil {
		x.toAdd = map[string]time.Time{}
	}
	queued, found := x.toAdd[name]
	room := found || len(x.toAdd) < maxQueued
	if room && end.After(queued) {
		x.toAdd[name] = end
	}
	if x.retry == nil {
		x.startWriting()
	}
	return room
}

// remove may fail or be dropped without harm: a listing checks each name against its record.
func (x *indexer) remove(r record) {
	name, fits := r.name()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.toRemove == nil {
		x.toRemove = map[string]bool{}
	}
	if fits && len(x.toRemove) < maxQueued {
		x.toRemove[name] = true
	}
	if x.retry == nil {
		x.startWriting()
	}
}

// catchUp gives the queue a moment to be written, so that a listing shows what this instance has just done.
func (x *indexer) catchUp(ctx context.Context) {
	x.mu.Lock()
	x.startWriting()
	writing := x.writing
	x.mu.Unlock()
	if writing == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, longestCatchUp)
	defer cancel()
	select {
	case <-writing:
	case <-ctx.Done():
	}
}

// indexHealth is about this instance's writes.
type indexHealth struct {
	Queued int    `json:"queued"`
	Missed int    `json:"missed"`
	Error  string `json:"error,omitempty"`
}

func (x *indexer) health() *indexHealth {
	x.mu.Lock()
	defer x.mu.Unlock()
	health := &indexHealth{Queued: len(x.toAdd), Missed: x.missed}
	if x.lastError != nil {
		health.Error = x.lastError.Error()
	}
	return health
}

// startWriting starts the goroutine, if it has work and is not running. The lock is held.
func (x *indexer) startWriting() {
	if x.writing != nil || len(x.toAdd)+len(x.toRemove) == 0 {
		return
	}
	if x.retry != nil {
		x.retry.Stop()
		x.retry = nil
	}
	x.writing = make(chan struct{})
	go func() {
		for more := true; more; {
			b := x.nextBatch()
			more = x.finish(b, recovering(func() error { return x.write(b) }))
		}
	}()
}

// A batch has entries to add or names to remove, and not both.
type batch struct {
	add    []store.IndexEntry
	remove []string
}

// nextBatch has additions go first, so that a ban that was lifted at once ends up removed.
func (x *indexer) nextBatch() (b batch) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for name, end := range x.toAdd {
		delete(x.toAdd, name)
		b.add = append(b.add, store.IndexEntry{Name: name, End: end})
		if len(b.add) == store.MaxIndexBatch {
			break
		}
	}
	if len(b.add) > 0 {
		return b
	}
	for name := range x.toRemove {
		delete(x.toRemove, name)
		b.remove = append(b.remove, name)
		if len(b.remove) == store.MaxIndexBatch {
			break
		}
	}
	return b
}

func (x *indexer) write(b batch) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if len(b.add) == 0 {
		return x.writeRemoval(ctx, b.remove)
	}
	if err := x.index.Add(ctx, b.add); err != nil {
		return err
	}
	x.addedSinceTrim += len(b.add)
	if x.addedSinceTrim <= x.keep/100 && time.Since(x.trimmedAt) < time.Minute {
		return nil
	}
	if _, err := x.index.Trim(ctx, x.keep); err != nil {
		return err
	}
	x.trimmedAt, x.addedSinceTrim = time.Now(), 0
	return nil
}

// writeRemoval looks at the records afterwards, since another instance may have imposed
// and indexed a new penalty meanwhile. One imposed after that look is also indexed after it.
func (x *indexer) writeRemoval(ctx context.Context, names []string) error {
	if removed, err := x.index.Remove(ctx, names); err != nil || removed == 0 {
		return err
	}
	rules := rulesOf(x.limiter)
	var records []record
	for _, name := range names {
		if r, ok := rules.parse(name); ok {
			records = append(records, r)
		}
	}
	for _, q := range rules.peek(ctx, records) {
		if end := q.penaltyEnd(); end != 0 {
			x.add(q.record, time.Unix(end, 0))
		}
	}
	return nil
}

// finish takes note of how a batch went, and reports whether the goroutine is to go on.
func (x *indexer) finish(b batch, err error) (more bool) {
	x.mu.Lock()
	changed := (err == nil) != (x.lastError == nil)
	x.lastError = err
	x.mu.Unlock()
	if changed && err != nil {
		x.logger().Warn("ratelimit: admin: cannot write to the index; penalties still apply, but may not be listed", "error", err)
	} else if changed {
		x.logger().Info("ratelimit: admin: the index works again")
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if err == nil {
		x.failures = 0
		if len(x.toAdd)+len(x.toRemove) > 0 {
			return true
		}
		x.toAdd, x.toRemove = nil, nil // A map never shrinks.
	} else {
		for _, e := range b.add {
			if !x.queue(e.Name, e.End) {
				x.missed++
			}
		}
		x.retryLater()
	}
	close(x.writing)
	x.writing = nil
	return false
}

// retryLater doubles the wait at each failure. The lock is held.
func (x *indexer) retryLater() {
	x.failures++
	if x.failures > maxRetries {
		x.failures = 0
		return
	}
	x.retry = time.AfterFunc(min(time.Second<<(x.failures-1), longestRetryWait), func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.retry = nil
		x.startWriting()
	})
}
