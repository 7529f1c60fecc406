package admin

import (
	"context"
	"encoding/csv"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

const csvHeader = "rule,key,tier,period_start,period_end,used,included,granted,overage\n"

// A faultyLedger can be slow, fail its writes, or fail from a given read on.
type faultyLedger struct {
	store.Ledger
	delay      time.Duration
	readsLeft  atomic.Int32 // zero is no limit, and below that is none
	unwritable atomic.Bool
}

func (l *faultyLedger) List(ctx context.Context, list, from string, limit int) ([]protocol.Row, error) {
	select {
	case <-time.After(l.delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if left := l.readsLeft.Load(); left < 0 {
		return nil, errDown
	} else if left > 0 && l.readsLeft.Add(-1) == 0 {
		l.readsLeft.Store(-1)
	}
	return l.Ledger.List(ctx, list, from, limit)
}

func (l *faultyLedger) Put(ctx context.Context, rows []protocol.Row) error {
	if l.unwritable.Load() {
		return errDown
	}
	return l.Ledger.Put(ctx, rows)
}

func newLedger() *faultyLedger { return &faultyLedger{Ledger: memstore.NewLedger()} }

func newBilled(t *testing.T, s store.Store, l store.Ledger) *instance {
	in := &instance{t: t, limiter: ratelimit.New(ratelimit.Config{Store: s, Ledger: l, Logger: quiet})}
	in.api = in.limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMonth(5).Soft(ratelimit.NoCap)))
	in.handler = New(in.limiter, func(_ http.ResponseWriter, r *http.Request) (string, bool) { return "sam", r.Method == http.MethodGet }, Config{Logger: quiet})
	return in
}

// bill has so many accounts use a unit each, and waits for the ledger.
func (in *instance) bill(accounts int) {
	for i := range accounts {
		in.take(in.api, numbered(i), 1)
	}
	require.NoError(in.t, in.limiter.Flush(in.t.Context()))
}

func TestUsageOfAMonthAndOfACaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newBilled(t, nil, newLedger())
		for _, used := range []int{7, 2} {
			in.take(in.api, alice, used)
			time.Sleep(31 * 24 * time.Hour)
		}
		in.take(in.api, alice, 1)
		in.bill(0)

		w := send(in.handler, "GET /usage?format=csv&month=2000-01", "")
		assert.Equal(t, csvHeader+"api,account:alice,,2000-01-01T00:00:00Z,2000-02-01T00:00:00Z,7,5,0,2\n", w.Body.String())
		assert.Equal(t, "text/csv; charset=utf-8", w.Header().Get("Content-Type"))
		assert.Equal(t, `attachment; filename="usage-2000-01.csv"`, w.Header().Get("Content-Disposition"))
		assert.Equal(t, csvHeader+"api,account:alice,,2000-03-01T00:00:00Z,2000-04-01T00:00:00Z,1,5,0,0\n", send(in.handler, "GET /usage?format=csv", "").Body.String())
		assert.Equal(t, csvHeader, send(in.handler, "GET /usage?format=csv&month=1999-12", "").Body.String())

		periods := decode[periodList](t, send(in.handler, "GET /periods?key=alice", "")).Periods
		require.Len(t, periods, 2)
		assert.Equal(t, []int64{2, 7, 2}, []int64{periods[0].Used, periods[1].Used, periods[1].Overage})
	})
}

func TestOnlyTheLatestPeriodsAreListed(t *testing.T) {
	var list periodList
	for i := range maxPeriods + 1 {
		list.add(period{End: time.Unix(int64(i), 0), Used: int64(i)})
	}
	assert.True(t, list.More)
	assert.Equal(t, []int64{maxPeriods, 1}, []int64{list.Periods[0].Used, list.Periods[len(list.Periods)-1].Used})
}

func TestUsageErrors(t *testing.T) {
	l := newLedger()
	in := newBilled(t, nil, l)
	for query, want := range map[string]string{"": "format", "format=json": "format", "format=csv&month=2027-13": "2027-01", "format=csv&month=": "2027-01"} {
		w := send(in.handler, "GET /usage?"+query, "")
		assert.Equal(t, 400, w.Code, query)
		assert.Contains(t, w.Body.String(), want)
	}
	l.readsLeft.Store(-1)
	for _, request := range []string{"GET /usage?format=csv", "GET /periods?key=alice"} {
		w := send(in.handler, request, "")
		assert.Equal(t, 503, w.Code)
		assert.Empty(t, w.Header().Get("Content-Disposition"))
		assert.Equal(t, 501, send(newInstance(t, nil, Config{}).handler, request, "").Code)
	}
	assert.NotEmpty(t, in.overview().Ledger.Error)
}

func TestASlowExportGoesOnAndOneThatHangsDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger()
		in := newBilled(t, nil, l)
		in.bill(2000)
		l.delay = callTimeout - time.Second
		assert.Equal(t, 2001, strings.Count(send(in.handler, "GET /usage?format=csv", "").Body.String(), "\n"))
		l.delay = time.Hour
		assert.Equal(t, 503, send(in.handler, "GET /usage?format=csv", "").Code)
	})
}

func TestAnExportThatFailsMidwayCannotPassForComplete(t *testing.T) {
	l := newLedger()
	in := newBilled(t, nil, l)
	in.bill(2000)
	recovers := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { _ = recover() }()
		in.handler.ServeHTTP(w, r)
	})
	for _, h := range []http.Handler{in.handler, recovers} {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		l.readsLeft.Store(2)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/usage?format=csv&month="+time.Now().UTC().Format(monthLayout), nil)
		require.NoError(t, err)
		resp, err := server.Client().Do(req)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		_, err = csv.NewReader(strings.NewReader(string(body))).ReadAll()
		assert.ErrorAs(t, err, new(*csv.ParseError))
		assert.True(t, strings.HasSuffix(string(body), brokenEnd))
	}
}

func TestAnotherInstancesBacklogIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l := newSharedStore(), newLedger()
		a, b := newBilled(t, s, l), newBilled(t, s, l)
		l.unwritable.Store(true)
		b.take(b.api, alice, 1)
		assert.Zero(t, b.overview().Ledger.Late, "a write that is only due is not late")
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, 1, a.overview().Ledger.Late)
		l.unwritable.Store(false)
		time.Sleep(time.Minute)
		assert.Equal(t, &ledgerHealth{}, a.overview().Ledger)
	})
}
