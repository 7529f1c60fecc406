package admin

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestADearRequestIsCheckedAtItsCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.reports, alice, 2)
		_, err := in.reports.Take(t.Context(), alice, 5)
		require.NoError(t, err)
		in.take(in.reports, alice, 4) // The last is refused too, and must not hide the dear one.
		require.NoError(t, in.reports.Grant(t.Context(), alice, 2))

		view := in.caller("alice")
		assert.Empty(t, view.Quotas[1].Reason)
		require.Len(t, view.Refusals, 1)
		assert.Equal(t, 5, view.Refusals[0].Cost)
		assert.Equal(t, ratelimit.ReasonLimit, view.Refusals[0].Reason)

		in.post("reset", `{"key":"account:alice"}`)
		assert.Empty(t, in.caller("alice").Refusals[0].Reason)
		time.Sleep(refusalsKept)
		assert.Empty(t, in.caller("alice").Refusals)
	})
}

func TestLiftingWarnsWhenOnlyACheaperRequestWouldFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.api, alice, 1)
		in.ban(alice, time.Hour)
		assert.False(t, in.bans("").Bans[0].UsedUp, "a ban alone uses nothing up")
		in.post("unban", `{"key":"account:alice"}`)

		_, err := in.api.Take(t.Context(), alice, 2)
		require.NoError(t, err)
		assert.True(t, in.bans("").Bans[0].UsedUp)
		assert.True(t, in.post("unban", `{"key":"account:alice","rule":"api"}`).Results[0].UsedUp)
	})
}

func TestTheRefusalLogIsBounded(t *testing.T) {
	var log refusalLog
	for i := range 50_000 {
		log.add(numbered(i), &ratelimit.Decision{Key: numbered(i), Rule: "api"})
	}
	for i := range log {
		assert.Len(t, log[i].entries, refusalsPerSet)
	}
	assert.Len(t, log.of(numbered(49_999)), 1)
	assert.Empty(t, log.of(numbered(0)))
}
