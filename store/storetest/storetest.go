// Package storetest checks that a [store.Store] keeps the contract.
package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A Subject is a kind of store under test. Every check uses keys of its own,
// so the storage need not be empty.
type Subject struct {
	// Open returns a store on the real clock. Stores from two calls share
	// their records, as two instances of an application would.
	Open func(t *testing.T) store.Store

	// OpenAt returns a store that takes the time from now, which the checks
	// move by hand and call on for one request at a time. If OpenAt is nil,
	// the checks that move the clock are left out.
	OpenAt func(t *testing.T, now func() time.Time) store.Store

	// InstanceClock says that the store has no clock of its own, and so need
	// not recover from one that steps back.
	InstanceClock bool

	// Strict adds checks that a store may fail and still serve a limiter: what
	// it does not know is [errors.ErrUnsupported] and changes nothing, and a
	// record keeps to [protocol.MaxWindows]. Set it for any new store.
	Strict bool

	// Calendars adds the checks of [protocol.Calendar] and [protocol.Grant]. They need OpenAt.
	Calendars bool

	// InFlight adds the checks of [protocol.InFlight], [protocol.Renew] and [protocol.Release].
	InFlight bool

	// TakesAll adds the checks of [protocol.TakeAll].
	TakesAll bool

	// Adjustments adds the checks of [protocol.Regrant], [protocol.Boost], [protocol.Pause] and [protocol.Claim], of
	// [protocol.Result.Forgotten], and that a zone's other names share its usage. They need OpenAt.
	Adjustments bool
}

// Run runs every check as a subtest of t.
func Run(t *testing.T, s Subject) {
	run := func(name string, check func(*testing.T, Subject)) {
		t.Run(name, func(t *testing.T) { check(t, s) })
	}
	run("Race", race)
	run("ParallelRefunds", parallelRefunds)
	run("ParallelKeys", parallelKeys)
	run("OddKeys", oddKeys)
	run("RealClock", realClock)
	run("Cancelled", cancelled)
	run("UnknownOp", unknownOp)
	run("Probe", probe)
	if s.Strict {
		run("Unsupported", unsupported)
		run("WindowCap", windowCap)
	}
	if s.InFlight {
		run("PlaceRace", permitRace)
		run("ManyPlaces", manyPermits)
	}
	if s.TakesAll {
		run("TakeAll", takeAll)
		run("TakeAllRace", takeAllRace)
	}
	if s.OpenAt == nil {
		t.Log("the subject has no OpenAt, so the checks that move the clock are left out")
		return
	}
	run("Timelines", timelines)
	run("Model", againstModel)
	run("LargeLimits", largeLimits)
	if s.Calendars {
		run("CalendarModel", calendarsAgainstModel)
	}
	if s.Adjustments {
		run("Regrant", regrant)
		run("Boost", boost)
		run("Pause", pause)
		run("Claim", claim)
		run("Forgotten", forgotten)
		run("ZoneNames", zoneNames)
	}
	if s.InFlight {
		run("PlaceModel", permitsAgainstModel)
	}
}

func newKey() protocol.Key { return protocol.Key{Rule: "storetest", Kind: "account", ID: rand.Text()} }

// take returns a request for one unit under a new key.
func take(count int64, window time.Duration) protocol.Request {
	return protocol.Request{
		Op: protocol.Take, Key: newKey(), Timeout: time.Minute, Cost: 1,
		Limits: []protocol.Limit{{Count: count, Window: window}},
	}
}

func do(t *testing.T, s store.Store, req protocol.Request) protocol.Result {
	t.Helper()
	res, err := s.Do(t.Context(), req)
	require.NoError(t, err)
	return res
}

// inParallel calls f n times at once, over two instances.
func inParallel(t *testing.T, s Subject, n int, f func(i int, s store.Store)) {
	instances := [2]store.Store{s.Open(t), s.Open(t)}
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			f(i, instances[i%2])
		})
	}
	close(start)
	wg.Wait()
}

func race(t *testing.T, s Subject) {
	for _, algorithm := range []protocol.Algorithm{protocol.Sliding, protocol.Fixed, protocol.Bucket} {
		req := take(25, time.Hour)
		req.Limits[0].Algorithm, req.Limits[0].Burst = algorithm, 25
		req.Period, req.Penalties = time.Hour, []protocol.Penalty{{Strikes: 1, Duration: time.Hour}}
		var allowed, penalized atomic.Int64
		inParallel(t, s, 200, func(_ int, s store.Store) {
			res, err := s.Do(t.Context(), req)
			assert.NoError(t, err)
			if res.Allowed {
				allowed.Add(1)
			}
			if res.Penalized {
				penalized.Add(1)
			}
		})
		assert.EqualValues(t, 25, allowed.Load(), "admitted under algorithm %d", algorithm)
		assert.EqualValues(t, 1, penalized.Load(), "penalties under algorithm %d", algorithm)
	}
}

func parallelRefunds(t *testing.T, s Subject) {
	req := take(100, time.Hour)
	inParallel(t, s, 100, func(i int, s store.Store) {
		res, err := s.Do(t.Context(), req)
		if assert.NoError(t, err) && assert.True(t, res.Allowed) && i >= 30 {
			refund := req
			refund.Op, refund.Cost, refund.Refund, refund.Receipt = protocol.Charge, 0, 1, res.Receipt
			_, err = s.Do(t.Context(), refund)
			assert.NoError(t, err)
		}
	})
	assert.EqualValues(t, 31, do(t, s.Open(t), req).Usage[0].Used)
}

// parallelKeys gives each request its own key and the largest policy, so that
// a store that batches cannot mix them up unnoticed.
func parallelKeys(t *testing.T, s Subject) {
	inParallel(t, s, 200, func(i int, s store.Store) {
		req := take(0, 0)
		req.Cost, req.Limits = int64(i+1), nil
		var want []protocol.Usage
		for j := range protocol.MaxLimits {
			l := protocol.Limit{Count: int64(1000 + i + j), Window: time.Duration(j+1) * time.Hour}
			req.Limits = append(req.Limits, l)
			want = append(want, protocol.Usage{Capacity: l.Count, Used: req.Cost, Reset: l.Window})
		}
		res, err := s.Do(t.Context(), req)
		assert.NoError(t, err)
		assert.Equal(t, want, res.Usage)
	})
}

func oddKeys(t *testing.T, s Subject) {
	st, req := s.Open(t), take(1, time.Hour)
	req.Key.Route = req.Key.ID
	long := strings.Repeat("x", 4095)
	var keys []protocol.Key
	for _, id := range []string{"", "a", "A", "a ", "a b", "a\n", "a\x00", "\xff", "\xfe", "é", "e", "}a{b", "{a}", "'; --", long + "1", long + "2"} {
		req.Key.ID = id
		keys = append(keys, req.Key)
	}
	keys = append(keys,
		protocol.Key{Rule: "other", Route: req.Key.Route, Kind: "account", ID: "a"},
		protocol.Key{Rule: "Other", Route: req.Key.Route, Kind: "account", ID: "a"},
		protocol.Key{Rule: "other", Route: req.Key.Route, Kind: "accoun", ID: "ta"},
		protocol.Key{Rule: "other", Route: req.Key.Route + "a", Kind: "ccount", ID: "a"},
	)
	for _, want := range []bool{true, false} {
		for i, key := range keys {
			req.Key = key
			assert.Equal(t, want, do(t, st, req).Allowed, "key %d", i)
		}
	}
}

func realClock(t *testing.T, s Subject) {
	st, req := s.Open(t), take(1, 250*time.Millisecond)
	first := do(t, st, req)
	require.True(t, first.Allowed)
	assert.WithinDuration(t, time.Now(), first.Now, time.Minute)
	if second := do(t, st, req); second.Allowed {
		assert.GreaterOrEqual(t, second.Now.Sub(first.Now), 250*time.Millisecond)
	} else {
		time.Sleep(second.Wait())
		assert.True(t, do(t, st, req).Allowed, "after the wait")
	}
}

func cancelled(t *testing.T, s Subject) {
	st, req := s.Open(t), take(1, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := st.Do(ctx, req)
	require.ErrorIs(t, err, context.Canceled)
	assert.True(t, do(t, st, req).Allowed, "the cancelled request was charged")
}

func unknownOp(t *testing.T, s Subject) {
	req := take(1, time.Hour)
	req.Op = 200
	_, err := s.Open(t).Do(t.Context(), req)
	assert.Error(t, err)
}

func unsupported(t *testing.T, s Subject) {
	st, req := s.Open(t), take(5, time.Hour)
	do(t, st, req)
	do(t, st, protocol.Request{Op: protocol.Ban, Key: req.Key, Timeout: req.Timeout, Duration: time.Hour})

	for _, op := range []protocol.Op{protocol.Take, protocol.Peek, protocol.Charge} {
		unknown := req
		unknown.Op, unknown.Limits = op, []protocol.Limit{req.Limits[0], {Algorithm: 200, Count: 5, Window: time.Minute}}
		_, err := st.Do(t.Context(), unknown)
		require.ErrorIs(t, err, errors.ErrUnsupported, "an unknown algorithm under operation %d", op)
	}
	for _, op := range []protocol.Op{0, 200} {
		unknown := req
		unknown.Op = op
		_, err := st.Do(t.Context(), unknown)
		require.ErrorIs(t, err, errors.ErrUnsupported, "operation %d", op)
	}

	res := do(t, st, req)
	assert.False(t, res.Repaired)
	assert.Positive(t, res.Standing.Ban)
	assert.EqualValues(t, 1, res.Usage[0].Used)
}

// windowCap names a new window in each request, beside one that stays.
func windowCap(t *testing.T, s Subject) {
	st, req := s.Open(t), take(1000, time.Hour)
	passing := func(i int) protocol.Limit {
		return protocol.Limit{Count: 5, Window: time.Hour + time.Duration(i)*time.Second}
	}
	const requests = 2 * protocol.MaxWindows
	for i := 1; i <= requests; i++ {
		req.Limits = []protocol.Limit{req.Limits[0], passing(i)}
		res := do(t, st, req)
		require.EqualValues(t, i, res.Usage[0].Used)
		require.Equal(t, i >= protocol.MaxWindows, res.Trimmed, "request %d", i)
	}
	oldestKept := requests - protocol.MaxWindows + 2
	req.Op, req.Limits = protocol.Peek, []protocol.Limit{passing(oldestKept - 1), passing(oldestKept)}
	res := do(t, st, req)
	assert.Equal(t, [2]int64{0, 1}, [2]int64{res.Usage[0].Used, res.Usage[1].Used})
}

func probe(t *testing.T, s Subject) {
	st, req := s.Open(t), take(1, time.Hour)
	probe := protocol.Request{Op: protocol.Probe, Key: req.Key, Timeout: req.Timeout}
	for _, want := range []bool{true, false} {
		do(t, st, probe)
		assert.Equal(t, want, do(t, st, req).Allowed)
	}
	other := s.Open(t)
	do(t, other, probe) // a store may learn its nodes from its first call
	assert.Equal(t, st.Node(req.Key), other.Node(req.Key))
}

// origin is when moved clocks start: ahead of the real one, and round in no unit.
var origin = time.Date(2033, time.March, 14, 22, 40, 23, 456e6, time.UTC)

// A clock is moved by hand, in milliseconds from origin.
type clock struct{ atomic.Int64 }

func (c *clock) now() time.Time { return origin.Add(time.Duration(c.Load()) * time.Millisecond) }

func openAt(t *testing.T, s Subject) (store.Store, *clock) {
	c := new(clock)
	return s.OpenAt(t, c.now), c
}
