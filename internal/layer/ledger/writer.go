package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// writeDelay leaves the write a quarter of the second that a killed instance may lose.
	writeDelay    = 750 * time.Millisecond
	maxRetryDelay = 5 * time.Second
	// After an hour of failures with no request, the next request starts the writer again.
	maxIdleRetries = int64(time.Hour / maxRetryDelay)

	batchSize    = 10_000 // entries, about
	batchTimeout = 30 * time.Second
	trimEvery    = 10 * time.Minute
)

// A writer has a timer only while something is pending.
type writer struct {
	scheduled   atomic.Bool
	idleRetries atomic.Int64
	inRound     atomic.Int64  // entries that have been taken from the table
	turn        chan struct{} // holds a value during a round

	// These belong to the round that is running.
	failing bool
	dropped int64
	trimmed time.Time
}

// Backlog returns how many records the ledger is behind on, and how many have been dropped for want of room.
func (l *Layer) Backlog() (waiting, dropped int64) {
	return l.pending.size.Load() + l.writer.inRound.Load() + int64(l.corrections.len()), l.pending.dropped.Load()
}

func (l *Layer) writeSoon() {
	w := &l.writer
	if w.idleRetries.Load() != 0 { // Requests share this memory, so they write to it only when that changes it.
		w.idleRetries.Store(0)
	}
	if !w.scheduled.Load() && w.scheduled.CompareAndSwap(false, true) {
		time.AfterFunc(writeDelay, func() { l.writeInBackground(writeDelay) })
	}
}

func (l *Layer) writeInBackground(lastDelay time.Duration) {
	w, began := &l.writer, time.Now()
	delay := writeDelay
	if l.Flush(context.Background()) != nil {
		delay = min(2*lastDelay, maxRetryDelay)
		w.idleRetries.Add(1)
	}
	w.scheduled.Store(false)
	if waiting, _ := l.Backlog(); waiting > 0 && w.idleRetries.Load() < maxIdleRetries && w.scheduled.CompareAndSwap(false, true) {
		time.AfterFunc(max(delay-time.Since(began), delay/4), func() { l.writeInBackground(delay) })
	}
}

// Flush is one round, in which all that is pending is written.
func (l *Layer) Flush(ctx context.Context) error {
	w := &l.writer
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var err error
	// A ledger that has a mirror takes rows while one of the two is down.
	for next := 0; next < shards && (err == nil || errors.Is(err, fault.ErrPartly)); {
		var entries []*entry
		entries, next = l.pending.take(next, batchSize)
		w.inRound.Store(int64(len(entries)))
		if failure := l.write(ctx, entries); failure != nil {
			err = failure
			for _, e := range entries {
				l.pending.put(e)
			}
		}
		w.inRound.Store(0)
	}
	l.log(err)
	return err
}

func (l *Layer) log(err error) {
	w := &l.writer
	if err != nil && !w.failing {
		l.Logger().Warn("ratelimit: the ledger cannot be written; requests go on, and it will catch up", "error", err)
	} else if err == nil && w.failing {
		l.Logger().Info("ratelimit: the ledger has caught up")
	}
	w.failing = err != nil
	if dropped := l.pending.dropped.Load(); dropped > w.dropped && err == nil {
		l.Logger().Error("ratelimit: the ledger was too far behind, and gets some keys only at their next request", "keys", dropped-w.dropped)
		w.dropped = dropped
	}
}

func (l *Layer) write(ctx context.Context, entries []*entry) error {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	// The usage is written even if the records cannot be, since a lower figure never replaces a higher.
	rows, archiveErr := l.recordRows(ctx, entries)
	rows = append(rows, l.correctionRows()...)
	for _, e := range entries {
		rows = l.appendPeriods(rows, e)
	}
	if len(rows) == 0 {
		return archiveErr
	}
	if err := l.Ledger.Put(ctx, greatest(rows)); err != nil {
		return err
	}
	l.corrections.clear()
	if now := l.Now(); now.Sub(l.writer.trimmed) >= trimEvery && archiveErr == nil {
		l.writer.trimmed = now
		if err := l.Ledger.Trim(ctx, now); err != nil {
			l.Logger().Warn("ratelimit: the ledger's expired rows cannot be removed", "error", err)
		}
	}
	return archiveErr
}

// greatest sorts rows, so that two instances lock them in the same order, and keeps the greatest value for each name.
func greatest(rows []protocol.Row) []protocol.Row {
	slices.SortFunc(rows, func(a, b protocol.Row) int {
		if order := cmp.Or(cmp.Compare(a.List, b.List), cmp.Compare(a.Name, b.Name)); order != 0 {
			return order
		}
		return cmp.Compare(b.Value, a.Value)
	})
	return slices.CompactFunc(rows, func(a, b protocol.Row) bool { return a.List == b.List && a.Name == b.Name })
}

func (l *Layer) appendPeriods(rows []protocol.Row, e *entry) []protocol.Row {
	if e.policy == nil {
		return rows
	}
	for i := range e.policy.Limits {
		limit := &e.policy.Limits[i]
		if limit.Algorithm != protocol.Calendar {
			continue
		}
		if f, ok := algo.FiguresOf(e.record, limit); ok {
			p := l.periodOf(&e.key, e.policy, limit, e.record.Wall)
			p.Used, p.Granted, p.Order = f.Used, f.Granted, f.Order
			if !e.ofRequest {
				p.Amender = ledgerrow.Unplanned
			}
			rows = append(rows, p.Row(l.Months))
		}
	}
	return rows
}

// periodOf returns a row without usage, for the period of one of a policy's limits that holds the given Unix millisecond.
func (l *Layer) periodOf(key *protocol.Key, policy *call.Policy, limit *protocol.Limit, at int64) ledgerrow.Period {
	zone, _ := calendar.Zone(limit.Start.Zone) // The limit has been checked.
	start, end := calendar.Period(limit, at)
	p := ledgerrow.Period{Key: l.KeyText(key), Rule: key.Rule, Tier: policy.Tier, Start: time.UnixMilli(start).In(zone), End: time.UnixMilli(end).In(zone)}
	if key.Route != "" {
		p.Rule += " " + key.Route
	}
	for i := range policy.Limits {
		if spec := policy.Limit(i); algo.ShapeOf(&spec.Limit) == algo.ShapeOf(limit) {
			p.Included, p.Soft = spec.Included(), spec.Soft
		}
	}
	return p
}
