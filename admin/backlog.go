package admin

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/ledger"
)

// A busy instance always has some keys that wait for the ledger's next write. It is
// behind if they are this many, or are still waiting this long after its last request.
const (
	longBacklog = 50_000
	longWait    = 5 * time.Second
)

// A backlog counts the keys whose latest usage an instance has not written to the ledger.
type backlog struct {
	Waiting int64 `json:"waiting,omitempty"`
	Late    int64 `json:"late,omitempty"` // those that are waiting, if the instance is behind
	Dropped int64 `json:"dropped,omitempty"`
}

func (h *handler) backlog() (b backlog) {
	b.Waiting, b.Dropped = h.limiter.LedgerBacklog()
	if b.Waiting >= longBacklog || time.Since(time.Unix(h.traffic.activeAt.Load(), 0)) > longWait {
		b.Late = b.Waiting
	}
	return b
}

func (b backlog) inRange() backlog {
	return backlog{inRange(b.Waiting), inRange(b.Late), inRange(b.Dropped)}
}

// ledgerHealth has the sum of all backlogs.
type ledgerHealth struct {
	backlog
	Error string `json:"error,omitempty"` // of a read, just now
}

func (f *fleet) backlog() (sum backlog) {
	for _, p := range f.instances {
		sum = backlog{sum.Waiting + p.ledger.Waiting, sum.Late + p.ledger.Late, sum.Dropped + p.ledger.Dropped}
	}
	return sum
}

// probeLedger returns nil without a ledger.
func (h *handler) probeLedger(ctx context.Context) *ledgerHealth {
	if h.limiter.Ledger() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestSurvey)
	defer cancel()
	health, now := new(ledgerHealth), time.Now()
	for _, err := range ledger.Month(ctx, h.limiter.Ledger(), now.Year(), now.Month()) {
		if err != nil {
			health.Error = err.Error()
		}
		break
	}
	return health
}
