package admin

import (
	"context"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
)

// longestLedgerScan bounds the reading of a ledger's records, which may be millions.
const longestLedgerScan = 5 * time.Minute

// addFromLedger lists the penalties that the ledger restores, once after the start and after each loss.
// The index was lost with the store. A listing waits a moment for this, and checks each name against its record.
func (x *indexer) addFromLedger(ctx context.Context) {
	if x.limiter.Ledger() == nil || x.hasLedgers.Swap(true) {
		return
	}
	waiting, done := context.WithTimeout(ctx, longestCatchUp)
	go func() {
		defer done()
		ctx, cancel := context.WithTimeout(context.Background(), longestLedgerScan)
		defer cancel()
		for row, err := range ledgerrow.Scan(ctx, x.limiter.Ledger(), ledgerrow.Records, "") {
			if err != nil {
				x.hasLedgers.Store(false)
			} else if kept, err := ledgerrow.ParseRecord(row); err == nil {
				x.addIfPenalized(&kept)
			}
		}
	}()
	<-waiting.Done()
}

// escapeKind is as in [ratelimit.Key.String].
var escapeKind = strings.NewReplacer("%", "%25", ":", "%3A").Replace

func (x *indexer) addIfPenalized(kept *ledgerrow.Record) {
	left := algo.PenaltyLeft(kept.Data, time.Now().UnixMilli())
	if key, err := ratelimit.ParseKey(escapeKind(kept.Key.Kind) + ":" + kept.Key.ID); err == nil && left > 0 {
		x.add(record{key, kept.Key.Rule, kept.Key.Route}, time.Now().Add(left))
	}
}
