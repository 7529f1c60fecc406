package storetest

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// as returns req as another operation, which lasts for the given time.
func as(op protocol.Op, req protocol.Request, lasts time.Duration) protocol.Request {
	req.Op, req.Duration = op, lasts
	return req
}

// passes returns how many of n Takes are allowed.
func passes(t *testing.T, st store.Store, req protocol.Request, n int) (allowed int) {
	for range n {
		if do(t, st, req).Allowed {
			allowed++
		}
	}
	return allowed
}

func monthly(count int64, zone string) protocol.Limit {
	return protocol.Limit{Algorithm: protocol.Calendar, Count: count, Window: protocol.Month, Start: protocol.Start{Zone: zone}}
}

func regrant(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(0, 0)
	req.Limits = []protocol.Limit{{Algorithm: protocol.Calendar, Count: 5, Window: protocol.Day}, monthly(20, "")}
	change := func(from, to int64) [3]any {
		req := as(protocol.Regrant, req, 0)
		req.Granted, req.Cost = from, to
		res := do(t, st, req)
		return [3]any{res.Allowed, int(res.Usage[0].Granted), int(res.Usage[1].Granted)}
	}
	assert.Equal(t, [3]any{true, 50, 50}, change(0, 50))
	assert.Equal(t, [3]any{false, 50, 50}, change(0, 50), "a repeat changes nothing")
	clock.Add(protocol.Day.Milliseconds())
	assert.Equal(t, [3]any{true, 10, 60}, change(50, 60), "the day's grant changes by as much as the month's")
	assert.Equal(t, [3]any{true, 0, 1}, change(60, 1))
	assert.Equal(t, [3]any{true, 0, 0}, change(1, 0))
}

func boost(t *testing.T, s Subject) {
	for _, limit := range []protocol.Limit{
		{Count: 3, Window: time.Hour}, {Algorithm: protocol.Fixed, Count: 3, Window: time.Hour}, monthly(3, ""),
		{Algorithm: protocol.Bucket, Count: 1, Window: time.Hour, Burst: 3},
	} {
		st, clock := openAt(t, s)
		req := take(0, 0)
		req.Limits, req.Factor = []protocol.Limit{limit}, 2.5
		assert.Equal(t, protocol.Standing{Boost: time.Minute, Factor: 2.5}, do(t, st, as(protocol.Boost, req, time.Minute)).Standing)
		do(t, st, as(protocol.Reset, req, 0))
		assert.Equal(t, 8, passes(t, st, req, 10), "%+v", limit)

		// The boost ends before any quota returns, so the wait is for room under the plain limit.
		wait := new(do(t, st, req)).Wait()
		clock.Add(time.Minute.Milliseconds())
		assert.Equal(t, wait-time.Minute, new(do(t, st, req)).Wait(), "a refusal after the boost does not put it off: %+v", limit)
		clock.Add((wait - time.Minute).Milliseconds() - 1)
		res := do(t, st, as(protocol.Peek, req, 0))
		assert.False(t, res.Allowed)
		assert.EqualValues(t, 3, res.Usage[0].Capacity)
		clock.Add(1)
		assert.True(t, do(t, st, req).Allowed, "%+v", limit)

		do(t, st, as(protocol.Boost, req, time.Minute))
		assert.Zero(t, do(t, st, as(protocol.Boost, req, 0)).Standing)
	}
}

func pause(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(0, 0)
	req.Limits = []protocol.Limit{{Algorithm: protocol.Bucket, Count: 10, Window: time.Second, Burst: 5}}
	req.Period, req.Penalties = time.Second, []protocol.Penalty{{Strikes: 5, Duration: time.Hour}}
	do(t, st, as(protocol.Pause, req, 4*time.Second))
	do(t, st, as(protocol.Pause, req, time.Second))
	res := do(t, st, req)
	assert.False(t, res.Allowed)
	assert.Equal(t, protocol.Standing{Pause: 4 * time.Second}, res.Standing, "it is not shortened, and earns no strike")
	assert.Equal(t, 4*time.Second, res.Wait())
	clock.Add(4000)
	assert.Equal(t, 1, passes(t, st, req, 5), "the bucket has not filled")

	clock.Add(10_000)
	do(t, st, as(protocol.Pause, req, time.Hour))
	assert.Zero(t, do(t, st, as(protocol.Pause, req, 0)).Standing.Pause)
	assert.Equal(t, 1, passes(t, st, req, 5))
}

func claim(t *testing.T, s Subject) {
	st, clock := openAt(t, s)
	req := take(100, time.Hour)
	do(t, st, req)
	after := func(op protocol.Op, ticket int64) int64 {
		do(t, st, protocol.Request{Op: op, Key: req.Key, Timeout: req.Timeout, Cost: ticket})
		res := do(t, st, req)
		assert.True(t, res.Allowed)
		return res.Standing.Ticket
	}
	assert.Equal(t, []int64{50, 50, 40, 40, 0, protocol.MaxCount},
		[]int64{after(protocol.Claim, 50), after(protocol.Claim, 60), after(protocol.Claim, 40), after(protocol.Unclaim, 50), after(protocol.Unclaim, 40), after(protocol.Claim, protocol.MaxCount)})
	clock.Add(protocol.ClaimLife.Milliseconds() - 1)
	assert.NotZero(t, do(t, st, req).Standing.Ticket)
	clock.Add(1)
	assert.Zero(t, do(t, st, req).Standing.Ticket)
}

func forgotten(t *testing.T, s Subject) {
	st, _ := openAt(t, s)
	req := take(10, time.Hour)
	req.Cost = 4
	refund := as(protocol.Charge, req, 0)
	refund.Cost, refund.Refund, refund.Receipt = 0, 1, do(t, st, req).Receipt
	assert.False(t, do(t, st, refund).Forgotten)
	do(t, st, as(protocol.Reset, req, 0))
	assert.True(t, do(t, st, refund).Forgotten)
}

func zoneNames(t *testing.T, s Subject) {
	st, _ := openAt(t, s)
	for _, c := range []struct {
		first, second string
		more          int
	}{{"", "Etc/UTC", 1}, {"Asia/Kolkata", "Asia/Calcutta", 1}, {"Asia/Kolkata", "Asia/Tokyo", 4}} {
		req := take(0, 0)
		req.Limits = []protocol.Limit{monthly(4, c.first)}
		first := req
		assert.Equal(t, 3, passes(t, st, first, 3))
		req.Limits = []protocol.Limit{monthly(4, c.second)}
		assert.Equal(t, c.more, passes(t, st, req, 5), c)
		assert.Equal(t, min(c.more-1, 1), passes(t, st, first, 5), c)
	}
}

// restore merges copies of one record into another, as if that were what a loss had left of it.
func restore(t *testing.T, s Subject) {
	st := s.Open(t)
	req := protocol.Request{
		Op: protocol.Take, Key: newKey(), Timeout: time.Minute, Cost: 7, Detail: protocol.Exact, History: true,
		Limits: []protocol.Limit{{Algorithm: protocol.Calendar, Window: protocol.Month, Count: 100}},
	}
	send := func(op protocol.Op, known []byte) protocol.Result {
		req.Op, req.Known = op, known
		return do(t, st, req)
	}
	send(protocol.Take, nil)
	before := send(protocol.Grant, nil).Copy.Data
	send(protocol.Reset, nil)
	after := send(protocol.Take, nil).Copy.Data

	req.Key = newKey()
	for range 2 {
		u := send(protocol.Restore, before).Usage[0]
		assert.Equal(t, [2]int64{7, 107}, [2]int64{u.Used, u.Capacity})
	}
	for _, known := range [][]byte{after, before} {
		u := send(protocol.Restore, known).Usage[0]
		assert.Equal(t, [2]int64{7, 100}, [2]int64{u.Used, u.Capacity}, "the reset has ended the grant")
	}
}

func post(t *testing.T, s Subject) {
	st, key := s.Open(t), newKey()
	for _, note := range [][]byte{bytes.Repeat([]byte{0xff, 0}, protocol.MaxNote/2), {1}} {
		do(t, st, protocol.Request{Op: protocol.Post, Key: key, Timeout: time.Minute, Known: note, Duration: time.Minute})
		res := do(t, st, protocol.Request{Op: protocol.Peek, Key: key, Timeout: time.Minute, Cost: 1, Detail: protocol.Exact})
		assert.Equal(t, note, algo.NoteIn(res.Copy))
	}
}
