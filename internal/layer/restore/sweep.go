package restore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/parallel"
)

const (
	sweepWorkers = 64
	// maxFailures ends a sweep of a store that has stopped answering. The rest is left for the next.
	maxFailures = 4 * sweepWorkers

	// A store that is too small evicts all the time. That is one loss for as long as it
	// goes on without this pause, and sweeps take no more than a thirtieth of the time.
	evictionPause = 10 * time.Minute
	restPerSweep  = 30
)

// A sweeper restores all that is known, one sweep at a time.
type sweeper struct {
	mu         sync.Mutex
	running    bool
	due        bool  // something may be lost, and has not been put back
	isUrgent   bool  // the next sweep does not wait for a rest to end
	unreported error // the latest loss, until its sweep starts

	lastEviction, restsUntil time.Time
}

// sweepSoon follows a loss, or with nil a doubt.
func (l *Layer) sweepSoon(loss error) {
	s := &l.sweeper
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = true
	isEviction := errors.Is(loss, errEvicted)
	goesOn := isEviction && time.Since(s.lastEviction) < evictionPause
	if isEviction {
		s.lastEviction = time.Now()
	}
	if !goesOn {
		s.isUrgent, s.unreported = true, cmp.Or(loss, s.unreported)
	}
	l.startSweep()
}

// sweepAfterRest follows evictions, which may all have been of another application's keys.
func (l *Layer) sweepAfterRest() {
	l.sweeper.mu.Lock()
	defer l.sweeper.mu.Unlock()
	l.sweeper.due = true
	l.startSweep()
}

// resumeSweep starts any sweep that has had to wait.
func (l *Layer) resumeSweep() {
	l.sweeper.mu.Lock()
	defer l.sweeper.mu.Unlock()
	l.startSweep()
}

// startSweep needs the sweeper's lock.
func (l *Layer) startSweep() {
	s := &l.sweeper
	if s.running || !s.due || !s.isUrgent && time.Now().Before(s.restsUntil) {
		return
	}
	loss := s.unreported
	s.running, s.due, s.isUrgent, s.unreported = true, false, false, nil
	go func() {
		began := time.Now()
		isDone := l.sweep(loss)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running, s.due = false, s.due || !isDone
		if s.isUrgent {
			l.startSweep()
		} else if isDone {
			s.restsUntil = time.Now().Add(restPerSweep * time.Since(began))
		}
	}()
}

// sweep reports the loss, which may be nil, and restores each record that has not been seen since. It reports whether the store took them all.
func (l *Layer) sweep(loss error) (isDone bool) {
	if loss != nil {
		l.OnLoss(loss)
	}
	var failures atomic.Int64
	var skipped atomic.Bool
	lostAt, evictedAt, restartedAt := l.evidence.times()
	inDoubt := func(e *entry) bool {
		return !e.seen.After(lostAt) || !e.seen.After(evictedAt) || !e.seen.After(restartedAt)
	}
	parallel.Each(l.memory.matching(inDoubt), sweepWorkers, func(e *entry) {
		restore := l.putBack
		if e.seen.After(lostAt) { // An eviction or a restart takes few records, or none, so this looks first.
			restore = l.refresh
		}
		if failures.Load() >= maxFailures || l.Health(&e.key).Down {
			skipped.Store(true)
		} else if err := restore(context.Background(), e); err != nil && !fault.Permanent(err) {
			failures.Add(1)
		}
	})
	return failures.Load() == 0 && !skipped.Load()
}
