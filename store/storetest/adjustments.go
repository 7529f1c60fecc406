package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

// as returns req as another operation, which lasts for the given time.
func as(op store.Op, req store.Request, lasts time.Duration) store.Request {
	req.Op, req.Duration = op, lasts
	return req
}

// passes returns how many of n Takes are allowed.
func passes(t *testing.T, st store.Store, req store.Request, n int) (allowed int) {
	for range n {
		if do(t, st, req).Allowed {
			allowed++
		}
	}
	return allowed
}

func monthly(count int64, zone string) store.Limit {
	return store.Limit{Algorithm: store.Calendar, Count: count, Window: store.Month, Start: store.Start{Zone: zone}}
}

func regrant(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(0, 0)
	req.Limits = []store.Limit{{Algorithm: store.Calendar, Count: 5, Window: store.Day}, monthly(20, "")}
	change := func(from, to int64) [3]any {
		req := as(store.Regrant, req, 0)
		req.Granted, req.Cost = from, to
		res := do(t, st, req)
		return [3]any{res.Allowed, int(res.Usage[0].Granted), int(res.Usage[1].Granted)}
	}
	assert.Equal(t, [3]any{true, 50, 50}, change(0, 50))
	assert.Equal(t, [3]any{false, 50, 50}, change(0, 50), "a repeat changes nothing")
	clock.Add(store.Day.Milliseconds())
	assert.Equal(t, [3]any{true, 10, 60}, change(50, 60), "the day's grant changes by as much as the month's")
	assert.Equal(t, [3]any{true, 0, 1}, change(60, 1))
	assert.Equal(t, [3]any{true, 0, 0}, change(1, 0))
}

func boost(t *testing.T, s Subject) {
	for _, limit := range []store.Limit{
		{Count: 3, Window: time.Hour}, {Algorithm: store.Fixed, Count: 3, Window: time.Hour}, monthly(3, ""),
		{Algorithm: store.Bucket, Count: 1, Window: time.Hour, Burst: 3},
	} {
		st, clock := openAt(t, s)
		req := take(0, 0)
		req.Limits, req.Factor = []store.Limit{limit}, 2.5
		assert.Equal(t, store.Standing{Boost: time.Minute, Factor: 2.5}, do(t, st, as(store.Boost, req, time.Minute)).Standing)
		do(t, st, as(store.Reset, req, 0))
		assert.Equal(t, 8, passes(t, st, req, 10), "%+v", limit)

		// The boost ends before any quota returns, so the wait is for room under the plain limit.
		wait := new(do(t, st, req)).Wait()
		clock.Add(time.Minute.Milliseconds())
		assert.Equal(t, wait-time.Minute, new(do(t, st, req)).Wait(), "a refusal after the boost does not put it off: %+v", limit)
		clock.Add((wait - time.Minute).Milliseconds() - 1)
		res := do(t, st, as(store.Peek, req, 0))
		assert.False(t, res.Allowed)
		assert.EqualValues(t, 3, res.Usage[0].Capacity)
		clock.Add(1)
		assert.True(t, do(t, st, req).Allowed, "%+v", limit)

		do(t, st, as(store.Boost, req, time.Minute))
		assert.Zero(t, do(t, st, as(store.Boost, req, 0)).Standing)
	}
}

func pause(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(0, 0)
	req.Limits = []store.Limit{{Algorithm: store.Bucket, Count: 10, Window: time.Second, Burst: 5}}
	req.Period, req.Penalties = time.Second, []store.Penalty{{Strikes: 5, Duration: time.Hour}}
	do(t, st, as(store.Pause, req, 4*time.Second))
	do(t, st, as(store.Pause, req, time.Second))
	res := do(t, st, req)
	assert.False(t, res.Allowed)
	assert.Equal(t, store.Standing{Pause: 4 * time.Second}, res.Standing, "it is not shortened, and earns no strike")
	assert.Equal(t, 4*time.Second, res.Wait())
	clock.Add(4000)
	assert.Equal(t, 1, passes(t, st, req, 5), "the bucket has not filled")

	clock.Add(10_000)
	do(t, st, as(store.Pause, req, time.Hour))
	assert.Zero(t, do(t, st, as(store.Pause, req, 0)).Standing.Pause)
	assert.Equal(t, 1, passes(t, st, req, 5))
}

func claim(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(100, time.Hour)
	do(t, st, req)
	after := func(op store.Op, ticket int64) int64 {
		do(t, st, store.Request{Op: op, Key: req.Key, Timeout: req.Timeout, Cost: ticket})
		res := do(t, st, req)
		assert.True(t, res.Allowed)
		return res.Standing.Ticket
	}
	assert.Equal(t, []int64{50, 50, 40, 40, 0, store.MaxCount},
		[]int64{after(store.Claim, 50), after(store.Claim, 60), after(store.Claim, 40), after(store.Unclaim, 50), after(store.Unclaim, 40), after(store.Claim, store.MaxCount)})
	clock.Add(store.ClaimLife.Milliseconds() - 1)
	assert.NotZero(t, do(t, st, req).Standing.Ticket)
	clock.Add(1)
	assert.Zero(t, do(t, st, req).Standing.Ticket)
}

func forgotten(t *testing.T, s Subject) {
	st, _ := openAt(t, s)
	req := take(10, time.Hour)
	req.Cost = 4
	refund := as(store.Charge, req, 0)
	refund.Cost, refund.Refund, refund.Receipt = 0, 1, do(t, st, req).Receipt
	assert.False(t, do(t, st, refund).Forgotten)
	do(t, st, as(store.Reset, req, 0))
	assert.True(t, do(t, st, refund).Forgotten)
}

func zoneNames(t *testing.T, s Subject) {
	st, _ := openAt(t, s)
	for _, c := range []struct {
		first, second string
		more          int
	}{{"", "Etc/UTC", 1}, {"Asia/Kolkata", "Asia/Calcutta", 1}, {"Asia/Kolkata", "Asia/Tokyo", 4}} {
		req := take(0, 0)
		req.Limits = []store.Limit{monthly(4, c.first)}
		first := req
		assert.Equal(t, 3, passes(t, st, first, 3))
		req.Limits = []store.Limit{monthly(4, c.second)}
		assert.Equal(t, c.more, passes(t, st, req, 5), c)
		assert.Equal(t, min(c.more-1, 1), passes(t, st, first, 5), c)
	}
}
