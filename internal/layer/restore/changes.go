package restore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// An operator may change a record from an instance that is then idle, or gone. Another that remembers
// the record from before would undo that after a loss. So the store has a list of the keys that
// were changed lately, as leases on one record. An instance that finds one of its own there reads it again.

var (
	changeList   = protocol.Key{Rule: "changes", Role: protocol.Witness}
	changeLeases = []protocol.Limit{{Algorithm: protocol.InFlight, Count: 2000, Window: time.Hour}}
)

// digestOf returns the id of a key's lease. It is part of the stored format.
func digestOf(key *protocol.Key) uint64 {
	sum := sha256.Sum256([]byte(key.String()))
	return binary.LittleEndian.Uint64(sum[:])&protocol.MaxLease | 1
}

// announce follows an operator's change, which stands even if this fails.
func (l *Layer) announce(ctx context.Context, m *call.Member) {
	if m.Copy.Lasted { // or else nobody remembers the record
		_, _ = l.Ask(ctx, protocol.Request{Op: protocol.Renew, Key: changeList, Limits: changeLeases, Leases: []uint64{digestOf(&m.Key)}})
	}
	if m.Copy.Lasts {
		// Once the witnesses are newer than the change, no failover can lose it unseen. The next look is at them too.
		l.checkSoon(nil)
		l.watch.turn.Store(0)
	}
}

func (l *Layer) readChanges() error {
	res, err := l.Ask(context.Background(), protocol.Request{Op: protocol.Peek, Key: changeList, Cost: 1, Detail: protocol.WithPermits})
	if err != nil {
		return err
	}
	all, news := map[uint64]int64{}, map[uint64]bool{}
	for _, p := range res.Permits {
		all[p.Lease] = p.Ends
		if l.watch.changes[p.Lease] != p.Ends {
			news[p.Lease] = true
		}
	}
	if len(news) == 0 {
		return nil
	}
	var failed atomic.Bool
	parallel.Each(l.memory.matching(func(e *entry) bool { return news[e.digest] }), sweepWorkers, func(e *entry) {
		if failed.Load() || l.refresh(context.Background(), e) != nil {
			failed.Store(true)
		}
	})
	if !failed.Load() {
		l.watch.changes = all
	}
	return nil
}
