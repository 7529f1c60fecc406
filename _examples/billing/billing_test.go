package billing

import (
	"database/sql"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/sqlstore"
)

func TestLastMonthsInvoice(t *testing.T) {
	db, err := sql.Open("pgx", "postgres://test@"+testserver.PostgreSQL(t).Addr+"/postgres?sslmode=disable")
	require.NoError(t, err)
	defer func() { assert.NoError(t, db.Close()) }()
	kept := sqlstore.New(db, sqlstore.PostgreSQL).Ledger()
	require.NoError(t, kept.CreateTable(t.Context()))

	var now atomic.Pointer[time.Time]
	now.Store(new(time.Date(2027, time.January, 31, 23, 0, 0, 0, time.UTC)))
	limiter := ratelimit.New(ratelimit.Config{Ledger: kept, Clock: func() time.Time { return *now.Load() }})
	var mails []string
	rule := Plan(limiter, func(r *http.Request) string { return r.Header.Get("Tenant") }, func(tenant string) { mails = append(mails, tenant) })

	// A trial reports units of its own under the same rule, and they must not reach the invoice.
	plan := ratelimit.Allow(ratelimit.PerMonth(100_000).Soft(150_000).Notify(0.8))
	require.NoError(t, rule.SetPolicy(plan.Shadow(ratelimit.Allow(ratelimit.PerMonth(120_000)))))

	// Each request reserves 30,000 units, and then settles at what it has used.
	api := rule.Cost(30_000).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		units, _ := strconv.Atoi(r.FormValue("units"))
		assert.NoError(t, rule.Decision(r.Context()).Settle(r.Context(), units))
	}))
	use := func(tenant string, units int) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/?units="+strconv.Itoa(units), nil)
		r.Header.Set("Tenant", tenant)
		api.ServeHTTP(w, r)
		return w.Code
	}
	const acme = "acme'); --"
	use(acme, 70_000)
	use(acme, 10)
	use("small", 500)
	assert.Empty(t, mails, "an estimate sends no mail")
	use(acme, 55_000)
	assert.Equal(t, []string{acme}, mails)
	assert.Equal(t, http.StatusTooManyRequests, use(acme, 1))
	require.NoError(t, rule.Grant(t.Context(), ratelimit.AccountKey(acme), 5000))

	now.Store(new(time.Date(2027, time.February, 1, 1, 0, 0, 0, time.UTC)))
	assert.Equal(t, http.StatusOK, use(acme, 777))
	require.NoError(t, limiter.Flush(t.Context()))
	billed := map[string][2]int64{}
	require.NoError(t, Invoice(t.Context(), limiter, *now.Load(), func(tenant string, units, overage int64) { billed[tenant] = [2]int64{units, overage} }))
	assert.Equal(t, map[string][2]int64{acme: {125_010, 20_010}, "small": {500, 0}}, billed)
}
