package apitest

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/faulttest/volatile"
	"github.com/ratelimit/ratelimit/ledger"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// The fake clock starts on 1 January 2000.
var february = time.Date(2000, time.February, 1, 0, 0, 0, 0, time.UTC)

// billed returns the rows of a month of 2000, once the instances have had a second to write them.
func billed(t *testing.T, l store.Ledger, month time.Month) (rows []string) {
	time.Sleep(time.Second)
	for row, err := range ledger.Month(t.Context(), l, 2000, month) {
		require.NoError(t, err)
		rows = append(rows, fmt.Sprintf("%s %v: %d of %d+%d, %d over", row.Key, row.End.Sub(row.Start), row.Used, row.Included, row.Granted, row.Overage))
	}
	return rows
}

// eachLedger runs f with instances on a shared store, and with one on its own memory.
func eachLedger(t *testing.T, limits string, f func(t *testing.T, l store.Ledger, a, b *ratelimit.Rule)) {
	t.Run("shared", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			l := memstore.NewLedger()
			fleet := instances(2, ratelimit.Config{Ledger: l}, plan(t, limits))
			f(t, l, fleet[0].rule, fleet[1].rule)
		})
	})
	t.Run("in process", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			l := faulttest.NewArchive()
			rule := newRig(ratelimit.Config{Ledger: l}).Rule("streams", byAccount, plan(t, limits))
			f(t, l, rule, rule)
		})
	})
}

func TestOnlyARequestChangesARowsTier(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, shared := memstore.NewLedger(), new(volatile.Store)
		knowing := func(tier string, err error) *ratelimit.Rule {
			return newRig(ratelimit.Config{Store: shared, Ledger: l}).Rule("streams", byAccount, ratelimit.Tiers{
				Of: func(context.Context, ratelimit.Key) (string, error) { return tier, err }, Default: "free",
				Policies: map[string]ratelimit.Policy{"free": plan(t, "20/month soft"), "pro": plan(t, "100/month soft")},
			})
		}
		current, stale, failing := knowing("pro", nil), knowing("free", nil), knowing("", errDown)
		is := func(want string) {
			t.Helper()
			assert.Equal(t, []string{"account:alice 744h0m0s: " + want}, billed(t, l, time.January))
		}
		take(t, current, 80)
		is("80 of 100+0, 0 over")
		require.NoError(t, stale.Boost(t.Context(), alice, 2, time.Hour))
		require.NoError(t, stale.Grant(t.Context(), alice, 10))
		is("80 of 100+10, 0 over")
		take(t, failing, 1)
		is("81 of 100+10, 0 over")
		require.NoError(t, stale.Reset(t.Context(), alice))
		is("0 of 100+0, 0 over")
		take(t, stale, 30)
		is("30 of 20+0, 10 over")
	})
}

func TestARefusalThatFindsALossIsNotBilled(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, shared := memstore.NewLedger(), new(volatile.Store)
		rule := newRig(ratelimit.Config{Store: shared, Ledger: l}).Rule("streams", byAccount, plan(t, "100/month"))
		take(t, rule, 100)
		time.Sleep(time.Second)
		shared.Evict(alicesRecord)
		require.False(t, take(t, rule, 7).Allowed)
		assert.Equal(t, []string{"account:alice 744h0m0s: 100 of 100+0, 0 over"}, billed(t, l, time.January))
	})
}

func TestTheLedgerFollowsEveryChange(t *testing.T) {
	eachLedger(t, "100/month soft to 200 notify 50%; 1000/m", func(t *testing.T, l store.Ledger, a, b *ratelimit.Rule) {
		is := func(want string) {
			t.Helper()
			assert.Equal(t, []string{"account:alice 744h0m0s: " + want}, billed(t, l, time.January))
		}
		d := take(t, a, 90)
		take(t, b.Reserve(0.1), 40)
		is("130 of 100+0, 30 over")
		require.NoError(t, d.Settle(t.Context(), 70))
		is("110 of 100+0, 10 over")
		require.NoError(t, b.Grant(t.Context(), alice, 8))
		require.NoError(t, b.Ban(t.Context(), alice, time.Millisecond))
		is("110 of 100+8, 2 over")
		require.NoError(t, a.Revoke(t.Context(), alice, 3))
		is("110 of 100+5, 5 over")
		require.NoError(t, b.Reset(t.Context(), alice))
		is("0 of 100+0, 0 over")
		time.Sleep(2 * time.Hour)
		take(t, a.Shadow(), 50)
		take(t, a, 1)
		is("1 of 100+0, 0 over")
	})
}

func TestAResetOfNothingHoldsNoLaterUsageBack(t *testing.T) {
	eachLedger(t, "100/month", func(t *testing.T, l store.Ledger, a, b *ratelimit.Rule) {
		require.NoError(t, a.Reset(t.Context(), alice))
		take(t, a, 1)
		time.Sleep(2 * time.Hour)
		take(t, b, 2)
		assert.Equal(t, []string{"account:alice 744h0m0s: 3 of 100+0, 0 over"}, billed(t, l, time.January))
	})
}

func TestEachPeriodKeepsItsLastMoment(t *testing.T) {
	eachLedger(t, "100/month; 50/d in UTC", func(t *testing.T, l store.Ledger, a, b *ratelimit.Rule) {
		sleepUntil(february.Add(-time.Millisecond))
		cheaper, dearer := take(t, a, 10), take(t, b, 5)
		time.Sleep(time.Millisecond)
		take(t, a, 1)
		require.NoError(t, cheaper.Settle(t.Context(), 4))
		require.NoError(t, dearer.Settle(t.Context(), 7))
		time.Sleep(100 * 24 * time.Hour)
		assert.Equal(t, []string{"account:alice 744h0m0s: 9 of 100+0, 0 over", "account:alice 24h0m0s: 9 of 50+0, 0 over"}, billed(t, l, time.January))
		assert.Equal(t, []string{"account:alice 24h0m0s: 3 of 50+0, 0 over", "account:alice 696h0m0s: 3 of 100+0, 0 over"}, billed(t, l, time.February))
	})
}

func TestUsageFromAnOutageOverTheEndOfAMonthIsBilled(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := memstore.NewLedger()
		fleet := instances(2, ratelimit.Config{Ledger: l}, plan(t, "10/month soft to 200"))
		sleepUntil(february.Add(-time.Minute))
		stored := take(t, fleet[0].rule, 10)
		cutOff(fleet)
		local := take(t, fleet[0].rule, 20)
		take(t, fleet[1].rule, 5)
		require.NoError(t, stored.Settle(t.Context(), 9))
		time.Sleep(2 * time.Minute)
		require.NoError(t, local.Settle(t.Context(), 18))
		take(t, fleet[0].rule, 12)
		for _, in := range fleet {
			in.link.fail(nil)
		}
		time.Sleep(time.Second)
		assert.Equal(t, []string{"account:alice 744h0m0s: 32 of 10+0, 22 over"}, billed(t, l, time.January))
		assert.Equal(t, []string{"account:alice 696h0m0s: 12 of 10+0, 2 over"}, billed(t, l, time.February))
	})
}

func TestWhichPeriodsAreRunningAndWhoseTheyAre(t *testing.T) {
	eachLedger(t, "100/month in Pacific/Kiritimati; 50/d in UTC", func(t *testing.T, l store.Ledger, a, _ *ratelimit.Rule) {
		long := ratelimit.AccountKey("alice\t" + strings.Repeat("\x00é", 500))
		for _, day := range []int{-2, -1} {
			sleepUntil(february.AddDate(0, 0, day).Add(20 * time.Hour))
			for _, key := range []ratelimit.Key{alice, long} {
				_, err := a.Take(t.Context(), key, 1)
				require.NoError(t, err)
			}
		}
		time.Sleep(time.Second)
		starts := func(rows ledger.Rows) (found []string) {
			for row, err := range rows {
				require.NoError(t, err)
				found = append(found, row.Start.Format("01-02 -07"))
			}
			return found
		}
		assert.Equal(t, []string{"01-31 +00", "01-31 +00", "02-01 +14", "02-01 +14"}, starts(ledger.Running(t.Context(), l, time.Now())))
		for _, key := range []ratelimit.Key{alice, long} {
			assert.Equal(t, []string{"01-01 +14", "01-30 +00", "01-31 +00", "02-01 +14"}, starts(ledger.Of(t.Context(), l, key.String(), time.Now().AddDate(-1, 0, 0), time.Now())))
		}
	})
}

func TestALedgerThatIsDownHoldsUpNoRequestAndCatchesUp(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := faulttest.NewArchive()
		in := instances(1, ratelimit.Config{Ledger: l}, plan(t, "100/month"))[0]
		l.Before.Store(new(func() error { time.Sleep(20 * time.Second); return errDown }))
		for range 60 {
			began := time.Now()
			require.True(t, take(t, in.rule, 1).Allowed)
			require.Zero(t, time.Since(began))
			time.Sleep(3 * time.Second)
		}
		waiting, _ := in.LedgerBacklog()
		assert.Positive(t, waiting)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, in.Flush(ctx), "the ledger lacks")

		l.Before.Store(nil)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"account:alice 744h0m0s: 60 of 100+0, 0 over"}, billed(t, l, time.January))
		waiting, dropped := in.LedgerBacklog()
		assert.Zero(t, waiting+dropped)
		assert.Equal(t, [2]int{1, 1}, [2]int{in.logged("cannot be written"), in.logged("caught up")})
	})
}

func TestALedgersBacklogIsBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := faulttest.NewArchive()
		limiter := ratelimit.New(ratelimit.Config{Ledger: l, Logger: slog.New(slog.DiscardHandler)})
		rule := limiter.Rule("api", byAccount, plan(t, "100/month"))
		take(t, rule, 90)
		before, long := heap(), strings.Repeat("x", 4000)
		for i := range 40_000 {
			_, err := rule.Take(t.Context(), ratelimit.AccountKey(long+strconv.Itoa(i)), 1)
			require.NoError(t, err)
		}
		assert.Less(t, heap()-before, int64(80<<20), "of 160 MB in keys")
		waiting, dropped := limiter.LedgerBacklog()
		assert.EqualValues(t, 40_001, waiting+dropped)
		assert.Contains(t, billed(t, l, time.January), "account:alice 744h0m0s: 90 of 100+0, 0 over")
	})
}

func TestALedgerRestoresWhatNoInstanceRemembers(t *testing.T) {
	bob, carol := ratelimit.AccountKey("bob"), ratelimit.AccountKey("carol")
	for name, start := range map[string]func(*testing.T, instance){
		"before serving": func(t *testing.T, in instance) { require.NoError(t, in.Restore(t.Context())) },
		"at a first request": func(_ *testing.T, in instance) {
			send(in.rule.Handler(okHandler), as("dave"))
			time.Sleep(time.Millisecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				config := ratelimit.Config{Ledger: faulttest.NewArchive()}
				old := instances(2, config, plan(t, "100/month"))
				take(t, old[0].rule, 100)
				require.NoError(t, old[0].rule.Ban(t.Context(), bob, ratelimit.Forever))
				require.NoError(t, old[0].rule.Ban(t.Context(), carol, ratelimit.Forever))
				require.NoError(t, old[1].rule.Unban(t.Context(), carol))
				time.Sleep(time.Second)
				cutOff(old)

				fresh := instances(1, config, plan(t, "100/month"))[0] // on a store of its own
				start(t, fresh)
				h := fresh.rule.Handler(okHandler)
				assert.Equal(t, []int{429, 429, 200}, []int{send(h, as("alice")).Code, send(h, as("bob")).Code, send(h, as("carol")).Code})
			})
		})
	}
}

func TestALedgerRestoresARecordThatStartsAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, s := faulttest.NewArchive(), new(volatile.Store)
		for _, cost := range []int{60, 1} {
			take(t, newRig(ratelimit.Config{Store: s, Ledger: l}).Rule("streams", byAccount, plan(t, "100/month")), cost)
			time.Sleep(time.Minute)
			if cost == 60 {
				s.Evict(alicesRecord)
			}
		}
		assert.Equal(t, []string{"account:alice 744h0m0s: 61 of 100+0, 0 over"}, billed(t, l, time.January))
		assert.Equal(t, []int{61}, used(t, newRig(ratelimit.Config{Store: s}).Rule("streams", byAccount, plan(t, "100/month")), alice))
	})
}

// A ledger in the store is lost with it.
func TestRestoredRecordsGoBackIntoTheLedger(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l, s := faulttest.NewArchive(), new(volatile.Store)
		rule := newRig(ratelimit.Config{Store: s, Ledger: struct{ store.Ledger }{l}}).Rule("streams", byAccount, plan(t, "100/month"))
		take(t, rule, 60)
		time.Sleep(2 * time.Second)
		synctest.Wait() // The race detector sees from this that the ledger is not in use.
		l.Ledger = memstore.NewLedger()
		s.Restart(nil)
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"account:alice 744h0m0s: 60 of 100+0, 0 over"}, billed(t, l, time.January))
	})
}
