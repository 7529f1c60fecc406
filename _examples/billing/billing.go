// Package billing sells a monthly plan with overage. It mails a customer at 80% of
// their quota, and keeps each month's usage in PostgreSQL for the invoice.
package billing

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Schema is the application's own table.
const Schema = `CREATE TABLE usage (tenant text, month date, units bigint NOT NULL, included bigint NOT NULL, PRIMARY KEY (tenant, month))`

const (
	addUsage = `INSERT INTO usage VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, month) DO UPDATE
		SET units = usage.units + excluded.units, included = coalesce(nullif(excluded.included, 0), usage.included)`
	readUsage = `SELECT coalesce(sum(units), 0), coalesce(sum(greatest(units - included, 0)), 0) FROM usage WHERE tenant = $1 AND month = $2`
)

// Plan returns the rule to mount. It includes 100,000 units a month, and refuses at 150,000.
// Callers who are no tenant pass uncounted, for the application to turn away.
func Plan(limiter *ratelimit.Limiter, tenant func(*http.Request) string, db *sql.DB, mail func(tenant string)) *ratelimit.Rule {
	limiter.Observe(func(ctx context.Context, e ratelimit.Event) {
		switch d := e.Decision; {
		case d.Rule != "plan" || d.Shadow: // A trial policy reports the same requests again.
		case e.Kind == ratelimit.EventThreshold:
			mail(d.Key.Account())
		case !e.Period.Start.IsZero():
			if _, err := db.ExecContext(context.WithoutCancel(ctx), addUsage, d.Key.Account(), e.Period.Start, e.Units-e.Lapsed, d.Included); err != nil {
				slog.Error("usage was not recorded", "tenant", d.Key.Account(), "units", e.Units, "error", err)
			}
		}
	})
	return limiter.Rule("plan", ratelimit.ByAccount(tenant), ratelimit.Allow(ratelimit.PerMonth(100_000).Soft(150_000).Notify(0.8))).SkipAnonymous()
}

// LastMonth returns what a tenant used in the month before now, and how much of that was overage.
func LastMonth(ctx context.Context, db *sql.DB, tenant string, now time.Time) (units, overage int, err error) {
	month := time.Date(now.UTC().Year(), now.UTC().Month()-1, 1, 0, 0, 0, 0, time.UTC)
	err = db.QueryRowContext(ctx, readUsage, tenant, month).Scan(&units, &overage)
	return units, overage, err
}
