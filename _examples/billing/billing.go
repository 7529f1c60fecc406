// Package billing sells a monthly plan with overage. It mails a customer at 80% of
// their quota, and reads each month's usage from the ledger for the invoice.
package billing

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/ledger"
)

// Plan returns the rule to mount. It includes 100,000 units a month, and refuses at 150,000.
// Callers who are no tenant pass uncounted, for the application to turn away.
// The limiter needs a Config.Ledger, such as sqlstore.New(db, sqlstore.PostgreSQL).Ledger().
func Plan(limiter *ratelimit.Limiter, tenant func(*http.Request) string, mail func(tenant string)) *ratelimit.Rule {
	limiter.Observe(func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventThreshold && e.Decision.Rule == "plan" && !e.Decision.Shadow {
			mail(e.Decision.Key.Account())
		}
	})
	return limiter.Rule("plan", ratelimit.ByAccount(tenant), ratelimit.Allow(ratelimit.PerMonth(100_000).Soft(150_000).Notify(0.8))).SkipAnonymous()
}

// Invoice calls bill with what each tenant used in the month before now, and how much of that was overage.
func Invoice(ctx context.Context, limiter *ratelimit.Limiter, now time.Time, bill func(tenant string, units, overage int64)) error {
	for row, err := range ledger.Month(ctx, limiter.Ledger(), now.UTC().Year(), now.UTC().Month()-1) {
		if err != nil {
			return err
		}
		if key, err := ratelimit.ParseKey(row.Key); err == nil && row.Rule == "plan" {
			bill(key.Account(), row.Used, row.Overage)
		}
	}
	return nil
}
