package casstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

const (
	// clockSlack is how far the storage's clock may be behind a record that it
	// returns. MySQL, for one, fixes the time before it takes its snapshot.
	clockSlack = time.Second

	// An empty record is written in place of a deletion, and lasts this long.
	emptyLife = time.Second

	maxLockPause = 50 * time.Millisecond
)

// send decides the calls for one record, trying until no other writer is in the way.
func (s *Store) send(ctx context.Context, b *batch.Batch) {
	old, err := s.attempt(ctx, b)
	giveUp := b.Now() + b.Calls[0].Request.Timeout
	lockPause := time.Duration(0)
	for conflicts := 1; errors.Is(err, ErrConflict); conflicts++ {
		for _, c := range b.Calls {
			c.Result.Receipt = protocol.Receipt{} // or a caller who leaves now is refunded what was never written
			c.Uncommit()
		}
		if b.Now() > giveUp {
			err = store.ErrContention
			break
		}
		// The pause after a lost race is short: the longer a loser waits, the less it gets a turn.
		if conflicts > 2 {
			time.Sleep(lockPause + rand.N(time.Millisecond))
		}
		before := old
		old, err = s.attempt(ctx, b)

		// If nobody has written, somebody holds a lock, and asking often will not help.
		if old.Exists == before.Exists && old.Revision == before.Revision && slices.Equal(old.Data, before.Data) {
			lockPause = min(2*lockPause+time.Millisecond, maxLockPause)
		} else {
			lockPause = 0
		}
	}
	if err != nil {
		b.Fail(err)
	}
}

// attempt reads the record, applies the calls and writes it back. It returns what it read.
func (s *Store) attempt(ctx context.Context, b *batch.Batch) (Snapshot, error) {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-b.Deserted():
		return Snapshot{}, nil
	}

	old, err := s.read(ctx, b)
	if err != nil {
		return old, err
	}
	var record algo.Record
	if err := record.Load(old.Data, s.clock(old.Now), rand.Uint32()); err != nil {
		return old, err
	}
	for _, c := range b.Calls {
		if c.Commit() {
			record.Apply(&c.Request, &c.Result)
		}
	}
	ttl := algo.Duration(record.TTL())
	if !record.Changed() || ttl == 0 && !old.Exists {
		return old, nil
	}
	if ttl == 0 {
		ttl = emptyLife
	}
	return old, s.swap(ctx, b, old, record.Append(nil), ttl)
}

func (s *Store) clock(now time.Time) algo.Clock {
	clock := algo.Clock{Now: now.UnixMilli(), Wall: now.UnixMilli(), Slack: clockSlack.Milliseconds()}
	if s.config.InstanceClock {
		clock.Slack = algo.Never // or instances would move each other's stamps
	}
	return clock
}

func (s *Store) read(ctx context.Context, b *batch.Batch) (old Snapshot, err error) {
	_, err = s.exchange(b, func() error {
		old, err = s.backend.Read(ctx, b.Calls[0].Name)
		return err
	})
	if err == nil && old.Now.IsZero() {
		err = errors.New("casstore: the backend's Read did not set Snapshot.Now")
	}
	return old, err
}

// swap may repeat a write, since only one can find the record unchanged. But
// then a conflict may be with its own first try, and must not lead to another attempt.
func (s *Store) swap(ctx context.Context, b *batch.Batch, old Snapshot, data []byte, ttl time.Duration) error {
	closed, err := s.exchange(b, func() error { return s.backend.Swap(ctx, b.Calls[0].Name, old, data, ttl) })
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
	case closed != nil && errors.Is(err, ErrConflict):
		return fault.Lost(closed)
	case closed != nil:
		return closed // whatever became of the later tries, the first is in doubt
	case dial != nil && dial.Op == "dial":
		return fault.NotApplied(err)
	}
	return err
}

// exchange makes one call to the backend, and repeats it at once if the
// connection turns out to be closed, as all in an idle pool may be. It returns
// the error that caused a repeat, if any, and that of the last try.
func (s *Store) exchange(b *batch.Batch, call func() error) (closed, err error) {
	b.Asking()
	err = call()
	for try := 0; try < s.config.MaxCalls && fault.Closed(err); try++ {
		closed, err = err, call()
	}
	if err == nil || errors.Is(err, ErrConflict) {
		b.Answered()
	}
	return closed, err
}
