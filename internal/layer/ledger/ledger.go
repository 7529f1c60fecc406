// Package ledger copies the store's latest figures for each calendar period into a ledger, in the background.
//
// A request only leaves the store's answer in a table (pending.go), which is written out in rounds (writer.go).
// If the ledger is kept apart from the store, it also gets what lasts of each record, and restores that (archive.go).
package ledger

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Config is what a [Layer] needs. All of it has to be set.
type Config struct {
	Next   call.Layer
	Ask    call.AskFunc
	Nodes  func() []protocol.Key // as in [protocol.Description]
	NodeOf func(protocol.Key) string

	Ledger  protocol.Ledger
	Months  int // for which a row is kept
	KeyText func(*protocol.Key) string
	Now     func() time.Time
	Logger  func() *slog.Logger
}

// A Layer keeps a ledger up to date.
type Layer struct {
	Config

	instance    string
	pending     pending
	corrections corrections
	writer      writer
	restorer    restorer

	// archive is nil unless the ledger is apart from the store.
	archive func() protocol.Archive
}

// New returns a layer that has nothing to write. It does no I/O.
func New(c Config) *Layer {
	l := &Layer{Config: c, instance: rand.Text()[:12]}
	l.writer.turn, l.restorer.turn = make(chan struct{}, 1), make(chan struct{}, 1)
	l.archive = sync.OnceValue(func() protocol.Archive {
		if a, ok := c.Ledger.(protocol.Archive); ok && a.Outlasts(c.NodeOf(protocol.Key{})) {
			return a
		}
		return nil
	})
	return l
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	l.restoreOnce()
	if err := l.Next.Do(ctx, c); err != nil {
		return err
	}
	for _, m := range c.Members {
		_, refund := m.Amounts(c.Op)
		if refund > 0 {
			l.correctLateRefund(m, refund)
		}
		if m.Charged() || m.Penalized || refund > 0 || c.IsOperators() {
			l.note(&m.Key, plan{m.Policy.Plan(), !c.IsOperators() && !m.LookupFailed}, m.Copy)
		}
	}
	return nil
}

// Note takes in a record that has been restored. The policy may be nil, or out of date.
func (l *Layer) Note(key *protocol.Key, policy *call.Policy, record *protocol.Copy) {
	l.note(key, plan{policy: policy.Plan()}, record)
}

func (l *Layer) note(key *protocol.Key, p plan, record *protocol.Copy) {
	if record.Lasts && key.Role == protocol.Enforced {
		l.pending.add(key, p, record)
		l.writeSoon()
	}
}

// correctLateRefund follows a refund. The store cannot make that under a limit whose period has ended since the charge.
func (l *Layer) correctLateRefund(m *call.Member, units int64) {
	charged := m.Replaces.Receipt.At
	for i := range m.Policy.Limits {
		if limit := &m.Policy.Limits[i]; limit.Algorithm == protocol.Calendar {
			if _, end := calendar.Period(limit, charged); end <= m.Copy.Wall {
				l.Correct(&m.Key, m.Policy, limit, charged, -units)
			}
		}
	}
}
