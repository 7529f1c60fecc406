package redisstore_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/store"
)

// The algorithm is written twice: in Lua, and in Go for all the other stores. Both have to agree with the model.
func TestTheScriptAgreesWithTheModel(t *testing.T) { checkProperties(t, redisstore.OnRedis(t)) }

func TestSlow_TheScriptAgreesWithTheModelOnLua54(t *testing.T) {
	checkProperties(t, redisstore.OnLua54(t))
}

func TestGoAgreesWithTheModel(t *testing.T) {
	checkProperties(t, func(_ *testing.T, now func() time.Time) store.Store { return memstore.New(memstore.Clock(now)) })
}

// An opener returns a store that takes the time from now.
type opener = func(t *testing.T, now func() time.Time) store.Store

func checkProperties(t *testing.T, open opener) {
	t.Parallel()
	t.Run("Model", func(t *testing.T) { againstModel(t, open) })
	t.Run("LargeLimits", func(t *testing.T) { largeLimits(t, open) })
	t.Run("Copies", func(t *testing.T) { copies(t, open) })
}

// A clock is moved by hand, in milliseconds from a time that is ahead of the real one, and round in no unit.
type clock struct{ atomic.Int64 }

func (c *clock) now() time.Time { return time.UnixMilli(1_994_452_823_456 + c.Load()) }

func start(t *testing.T, open opener) (store.Store, *clock) {
	c := new(clock)
	return open(t, c.now), c
}

func newKey() protocol.Key { return protocol.Key{Rule: "model", ID: fmt.Sprint(rand.Uint64())} }

func take(count int64, window time.Duration) protocol.Request {
	return protocol.Request{Op: protocol.Take, Key: newKey(), Timeout: time.Minute, Cost: 1, Limits: []protocol.Limit{{Count: count, Window: window}}}
}

func do(t *testing.T, s store.Store, req protocol.Request) protocol.Result {
	t.Helper()
	res, err := s.Do(t.Context(), req)
	require.NoError(t, err)
	return res
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// randomPolicy draws from few enough windows that policies often share one.
func randomPolicy(rng *rand.Rand, period time.Duration) protocol.Request {
	req := protocol.Request{Timeout: time.Minute, Period: period}
	for range 1 + rng.IntN(3) {
		l := protocol.Limit{
			Algorithm: pick(rng, protocol.Sliding, protocol.Sliding, protocol.Sliding, protocol.Fixed, protocol.Aligned, protocol.Bucket),
			Count:     pick[int64](rng, 3, 7, 12, 40, 256),
			Window:    pick(rng, 700*time.Millisecond, 5*time.Second, time.Minute),
		}
		if l.Algorithm == protocol.Bucket {
			l.Burst = pick[int64](rng, 2, 10, 50)
		}
		if !slices.ContainsFunc(req.Limits, func(o protocol.Limit) bool { return o.Algorithm == l.Algorithm && o.Window == l.Window }) {
			req.Limits = append(req.Limits, l)
		}
	}
	for strikes := range 4 {
		if rng.IntN(3) == 0 {
			req.Penalties = append(req.Penalties, protocol.Penalty{
				Strikes:  strikes + 1,
				Duration: pick(rng, 300*time.Millisecond, 2*time.Second, 9*time.Second),
				Share:    pick(rng, 0, 0, 0.25, 0.5),
			})
		}
	}
	return req
}

// withCalendar puts a calendar limit in place of the policy's last.
func withCalendar(rng *rand.Rand, req protocol.Request) protocol.Request {
	l := pick(rng,
		protocol.Limit{Window: protocol.Day}, protocol.Limit{Window: protocol.Day, Start: protocol.Start{Zone: "America/Los_Angeles"}},
		protocol.Limit{Window: protocol.Week, Start: protocol.Start{Zone: "Asia/Kathmandu"}},
		protocol.Limit{Window: protocol.Month, Start: protocol.Start{Zone: "Europe/Berlin", Day: 31, Time: 9 * time.Hour}})
	l.Algorithm, l.Count = protocol.Calendar, pick[int64](rng, 3, 12, 40)
	req.Limits[len(req.Limits)-1] = l
	return req
}

// againstModel sends random requests to the store and the model, which must agree on everything.
// Runs with calendar limits also have grants, and leaps of days.
func againstModel(t *testing.T, open opener) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			st, clock := start(t, open)
			modelRun(t, st, clock, rand.New(rand.NewPCG(seed, 1)), seed%3 == 1, seed%10 < 3)
		})
	}
}

func modelRun(t *testing.T, st store.Store, clock *clock, rng *rand.Rand, calendars, permits bool) {
	type unsettled struct {
		policy  protocol.Request
		receipt protocol.Receipt
		charge  modelCharge
	}
	var charges []unsettled
	m, key := model{windows: map[shape]*modelWindow{}, permits: modelPermits{}}, newKey()
	period := pick(rng, 400*time.Millisecond, 3*time.Second)
	pace := pick[int64](rng, 30, 200, 1000)
	var policy protocol.Request
	var promised time.Duration

	for i := range 200 {
		if rng.IntN(25) == 0 || i == 0 {
			policy = randomPolicy(rng, period)
			if calendars {
				policy = withCalendar(rng, policy)
			}
			if permits {
				policy = withInFlight(rng, policy)
			}
		}
		switch n := rng.IntN(20); {
		case n == 0 && (promised < time.Hour || calendars && promised <= protocol.Month): // to either side of the end of a wait
			clock.Add(max(promised.Milliseconds()-rng.Int64N(2), 0))
		case n > 4:
			clock.Add(rng.Int64N(pace))
		}
		req := policy
		req.Op, req.Key, req.Cost = protocol.Take, key, pick[int64](rng, 1, 1, 1, 1, 2, 5, 70)
		var refunded modelCharge
		switch n := rng.IntN(100); {
		case n < 20 && len(charges) > 0:
			j := len(charges) - 1 - rng.IntN(min(len(charges), 8))
			c := charges[j]
			charges = slices.Delete(charges, j, j+1)
			req.Limits = c.policy.Limits
			if n > 3 {
				req.Op, req.Cost = protocol.Charge, 0
			}
			req.Refund, req.Receipt, refunded = pick(rng, c.receipt.Cost, 1+rng.Int64N(c.receipt.Cost)), c.receipt, c.charge
		case n < 25:
			req.Op = protocol.Peek
		case n < 29:
			req.Op = protocol.Charge
		case n == 29:
			req.Op, req.Duration = protocol.Ban, pick(rng, time.Second, 4*time.Second, protocol.Forever)
		case n == 30:
			req.Op = protocol.Reset
		case n < 34 || promised == protocol.Forever && m.banEnd == never && n < 50:
			req.Op = protocol.Unban
		case n > 93 && calendars:
			req.Op = protocol.Grant
		}
		if permits && req.Refund == 0 {
			usePermits(rng, &req, m.permits)
		}

		got := do(t, st, req)
		want, charge := m.do(clock.now().UnixMilli(), &req, refunded)
		if charge != nil {
			require.Equal(t, req.Cost, got.Receipt.Cost, "request %d: the receipt's cost", i)
			charges = append(charges, unsettled{req, got.Receipt, charge})
		}
		require.True(t, want.Now.Equal(got.Now), "request %d: the time is %v, not %v", i, got.Now, want.Now)
		want.Now, want.Receipt, want.Forgotten = got.Now, got.Receipt, got.Forgotten
		require.Equal(t, want, got, "request %d at %d ms: %+v", i, clock.Load(), req)
		promised = got.Wait()
	}
}

// largeLimits checks counts above 256, where hits may merge: usage is never
// below the truth, and never above that of hits moved to the end of their cell.
func largeLimits(t *testing.T, open opener) {
	const window, cell = 25_600, 100
	st, clock := start(t, open)
	rng := rand.New(rand.NewPCG(7, 2))
	req := take(2000, window*time.Millisecond)
	var hits []hit
	var mustPass bool
	refusals := 0
	for i := range 1200 {
		if !mustPass {
			clock.Add(rng.Int64N(60))
			req.Cost = 1 + rng.Int64N(6)
		}
		now, res := clock.now().UnixMilli(), do(t, st, req)
		require.True(t, res.Allowed || !mustPass, "request %d was refused after its wait", i)
		if res.Allowed {
			hits = append(hits, hit{at: now, units: req.Cost})
		}
		var least, most int64
		for _, h := range hits {
			if h.at+window > now {
				least += h.units
			}
			if (h.at/cell+1)*cell+window > now {
				most += h.units
			}
		}
		require.LessOrEqual(t, least, req.Limits[0].Count, "request %d", i)
		require.GreaterOrEqual(t, res.Usage[0].Used, least, "request %d", i)
		require.LessOrEqual(t, res.Usage[0].Used, most, "request %d", i)
		mustPass = !res.Allowed
		if mustPass {
			refusals++
			clock.Add(res.Wait().Milliseconds())
		}
	}
	require.Positive(t, refusals, "the limit was never reached")
}

// copies checks that the copy in a result foretells the store's later answers, or if it is coarse, never frees quota sooner.
func copies(t *testing.T, open opener) {
	st, clock := start(t, open)
	rng := rand.New(rand.NewPCG(3, 5))
	for range 20 {
		req := withCalendar(rng, randomPolicy(rng, time.Second))
		if rng.IntN(2) == 0 {
			req = take(20, time.Second) // for the short cut
		}
		req.Key, req.Timeout = newKey(), time.Minute
		for range 20 {
			req.Op, req.Cost, req.Detail = protocol.Take, pick[int64](rng, 1, 1, 3), pick(rng, protocol.Summary, protocol.Exact)
			copied, age := do(t, st, req).Copy, rng.Int64N(300)
			require.False(t, copied.Coarse && req.Detail == protocol.Exact)
			clock.Add(age)

			var record algo.Record
			var foretold protocol.Result
			req.Op, req.Detail = protocol.Peek, protocol.NoCopy
			record.Recall(copied, age)
			record.Apply(&req, &foretold)
			if actual := do(t, st, req); copied.Coarse {
				require.GreaterOrEqual(t, foretold.Wait(), actual.Wait())
				require.GreaterOrEqual(t, foretold.Usage[0].Used, actual.Usage[0].Used)
			} else {
				require.Equal(t, actual, foretold)
			}
		}
	}
}

// withInFlight adds a limit in flight to the policy, and now and then leaves only that.
func withInFlight(rng *rand.Rand, req protocol.Request) protocol.Request {
	if rng.IntN(4) == 0 {
		req.Limits = nil
	}
	l := protocol.Limit{Algorithm: protocol.InFlight, Count: pick[int64](rng, 0, 1, 2, 2, 5, 5, 30), Window: pick(rng, 300*time.Millisecond, 4*time.Second, time.Minute)}
	req.Limits = slices.Insert(req.Limits, rng.IntN(len(req.Limits)+1), l)
	return req
}

// usePermits gives most takes and looks a lease, and turns some takes into renewals and releases.
func usePermits(rng *rand.Rand, req *protocol.Request, permits modelPermits) {
	newLease := func() uint64 { return 1 + rng.Uint64N(protocol.MaxLease) }
	switch n := rng.IntN(10); {
	case req.Op == protocol.Take && n < 4:
		i := slices.IndexFunc(req.Limits, isInFlight)
		*req = protocol.Request{Op: pick(rng, protocol.Renew, protocol.Release), Key: req.Key, Timeout: req.Timeout, Limits: req.Limits[i : i+1]}
		known := append(slices.Sorted(maps.Keys(permits)), newLease())
		req.Leases = slices.DeleteFunc(known, func(uint64) bool { return rng.IntN(2) == 0 })
	case (req.Op == protocol.Take || req.Op == protocol.Peek) && n < 9:
		req.Lease = newLease()
	}
}
