package admin

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func withID(id, body string) string { return fmt.Sprintf(`{"id":%q,%s`, id, body[1:]) }

const aliceReports = `{"key":"account:alice","rule":"reports"}`

func TestOfTwoStaffWhoGrantTheSameUnitsTheSecondIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := newPair(t)
		a.post("grant", withID("sam", grantBody(5, 0)))
		for range 2 {
			assert.Contains(t, b.postFailing(409, "grant", withID("kim", grantBody(5, 0))).Message, "has changed since you looked")
		}
		b.post("grant", withID("kim", grantBody(5, 5)))
		assert.Equal(t, []result{{Rule: "reports", Outcome: done, Repeat: true, NewTotal: new(10)}}, b.post("grant", withID("sam", grantBody(5, 0))).Results)

		a.post("revoke", withID("sam", grantBody(5, 10)))
		b.postFailing(409, "revoke", withID("kim", grantBody(5, 10)))
		assert.Equal(t, 5, a.granted())

		var made atomic.Int32
		var wg sync.WaitGroup
		for i, in := range []*instance{a, b, a, b} {
			wg.Go(func() {
				if send(in.handler, "POST /grant", withID(fmt.Sprint(i), grantBody(5, 5))).Code == 200 {
					made.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, made.Load())
		a.postFailing(400, "grant", withID(strings.Repeat("x", maxID+1), grantBody(5, 10)))
	})
}

func TestAGrantWithAnIDIsMadeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, link := newPair(t)
		s, plain := link.Store.(*sharedStore), `{"key":"account:alice","rule":"reports","units":5}`
		s.losing.Store(true)
		a.postFailing(503, "grant", withID("1", grantBody(5, 0)))
		b.post("grant", withID("1", grantBody(5, 0)))
		assert.Equal(t, 5, a.granted())

		a.post("grant", withID("2", plain))
		b.post("grant", withID("2", plain))
		assert.Equal(t, 10, a.granted())

		s.losing.Store(true)
		a.postFailing(503, "grant", withID("3", plain))
		assert.True(t, b.postFailing(503, "grant", withID("3", plain)).Results[0].Final)
		assert.Equal(t, 15, a.granted())
	})
}

func TestARetriedResetClearsNoLaterUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, link := newPair(t)
		s := link.Store.(*sharedStore)
		used := func() int { return a.caller("alice").Quotas[1].Limits[0].Used }
		a.take(a.reports, alice, 4)

		s.down.Store(true)
		assert.Equal(t, notDone, a.postFailing(503, "reset", withID("1", aliceReports)).Outcome)
		s.down.Store(false)
		a.post("reset", withID("1", aliceReports))
		a.take(a.reports, alice, 2)
		assert.True(t, b.post("reset", withID("1", aliceReports)).Results[0].Repeat)
		assert.Equal(t, 2, used())
		assert.NotContains(t, b.log.String(), "change made")

		s.losing.Store(true)
		assert.Equal(t, notConfirmed, a.postFailing(503, "reset", withID("2", aliceReports)).Outcome)
		b.post("reset", withID("2", aliceReports)) // There is nothing left to clear.

		s.losing.Store(true)
		a.postFailing(503, "reset", withID("3", aliceReports))
		a.take(a.reports, alice, 3)
		assert.Contains(t, b.postFailing(503, "reset", withID("3", aliceReports)).Message, "is not made again")
		assert.Equal(t, 3, used())
	})
}

func TestARetryDoesNotUndoWhatOthersHaveDoneSince(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := newPair(t)
		boost := withID("1", `{"key":"account:alice","rule":"api","factor":3,"duration":"1h"}`)
		a.post("boost", boost)
		b.post("unboost", `{"key":"account:alice"}`)
		b.post("boost", boost)
		assert.Zero(t, a.caller("alice").Quotas[0].Boost)

		unban := withID("2", `{"key":"account:alice","quotas":[{"rule":"api"}]}`)
		a.post("unban", unban)
		b.post("ban", `{"key":"account:alice","duration":"1h"}`)
		b.post("unban", unban)
		assert.True(t, a.isBanned(a.api, alice))
	})
}
