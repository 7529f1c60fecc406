package threshold

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A threshold has two marker records in a period, which docs/format.md describes.
//
// The first is for one size of the quota, and whoever takes it raises the event. It is
// taken at a random cost of more than half its limit. So only one Take fits, and the
// record's usage says whose that was, even to an instance whose reply was lost.
//
// The second says that the event has been raised for some size. It keeps a grant or a new
// plan from raising it again while usage stays above the threshold. It is reset by a
// grant that brings usage under, and ignored by an instance that has seen usage cross.

func newSignature() int64 { return protocol.MaxCount - rand.Int64N(protocol.MaxCount/2) }

// mark applies op to the marker for one size of the quota, or with zero for any. It returns the marker's usage.
func (l *Layer) mark(ctx context.Context, last *call.LastFailure, op protocol.Op, key protocol.Key, lv level, size, cost int64) (int64, error) {
	key.Role = protocol.Marker
	key.ID = fmt.Sprintf("%d %d %d %d %s", lv.window, lv.end, lv.share, size, key.ID)
	outlastsPeriod := time.Duration(lv.window)*time.Millisecond + 2*protocol.Day
	m := &call.Member{Key: key, Cost: cost, Policy: &call.Policy{Limits: []protocol.Limit{{Algorithm: protocol.Fixed, Count: protocol.MaxCount, Window: outlastsPeriod}}}}
	if err := l.Markers.Do(ctx, &call.Call{Op: op, Members: []*call.Member{m}, LastFailure: last, Unreported: true}); err != nil || len(m.Usage) == 0 {
		return 0, err
	}
	return m.Usage[0].Used, nil
}

// An outcome is what became of a bid.
type outcome int

const (
	raisedBefore outcome = iota // for some size of the quota, and usage has not been seen to cross since
	lost
	won
)

// bid finds out whether this instance is the one to raise a threshold. After an error, it can be repeated.
func (l *Layer) bid(ctx context.Context, last *call.LastFailure, w *watch, c bid) (outcome, error) {
	if !c.crossed {
		if raised, err := l.mark(ctx, last, protocol.Peek, w.key, c.level, 0, 1); raised > 0 || err != nil {
			return raisedBefore, err
		}
		l.watches.insist(w, c.level) // If the next reply is lost, this look must not end the repeat.
	}
	if holder, err := l.mark(ctx, last, protocol.Take, w.key, c.level, c.included, c.signature); holder != c.signature {
		return lost, err
	}
	_, _ = l.mark(ctx, last, protocol.Take, w.key, c.level, 0, 1) // Without it, a later grant may raise the event once more.
	return won, nil
}

// armAgain follows a grant. If it fails, an instance that sees usage cross still raises the event.
func (l *Layer) armAgain(ctx context.Context, m *call.Member) {
	eachLevel(m, func(i int, lv level) {
		if m.Usage[i].Used < lv.units() {
			_, _ = l.mark(ctx, nil, protocol.Reset, m.Key, lv, 0, 1)
		}
	})
}
