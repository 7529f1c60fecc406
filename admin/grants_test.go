package admin

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func grantBody(units, oldTotal int) string {
	return fmt.Sprintf(`{"key":"account:alice","rule":"reports","units":%d,"old_total":%d}`, units, oldTotal)
}

func (in *instance) granted() int { return in.caller("alice").Quotas[1].Granted }

func TestAGrantCanBeTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		for i := 1; i <= 2; i++ { // Without an old total, each grant adds.
			assert.Equal(t, new(i*2500), in.post("grant", `{"key":"account:alice","rule":"reports","units":2500}`).Results[0].NewTotal)
		}
		in.take(in.reports, alice, 7)
		for range 2 {
			assert.Equal(t, new(500), in.post("revoke", grantBody(4500, 5000)).Results[0].NewTotal)
		}
		assert.Equal(t, notDone, in.postFailing(409, "revoke", grantBody(1, 5000)).Outcome)
		assert.Contains(t, in.post("revoke", grantBody(9999, 500)).Results[0].Warning, "now refused")
		assert.Zero(t, in.granted())
		assert.Equal(t, 7, in.caller("alice").Quotas[1].Limits[0].Used)
	})
}

func TestAGrantWhoseReplyWasLostIsNotMadeTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSharedStore()
		in := newInstance(t, s, Config{})

		s.losing.Store(true)
		assert.Equal(t, notConfirmed, in.postFailing(503, "grant", grantBody(500, 0)).Outcome)
		assert.Equal(t, new(500), in.post("grant", grantBody(500, 0)).Results[0].NewTotal)

		s.losing.Store(true)
		f := in.postFailing(503, "grant", `{"key":"account:alice","rule":"reports","units":20}`)
		assert.Contains(t, f.Message, `add "old_total": 500`)
		assert.NotContains(t, f.Message, errDown.Error())
		in.post("grant", grantBody(20, *f.Results[0].OldTotal))

		in.postFailing(409, "grant", grantBody(1, 0))
		assert.Equal(t, 520, in.granted())
	})
}
