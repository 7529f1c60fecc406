// Package storetest checks that a [casstore.Backend] of your own, or a store on your server, gives the right answers.
package storetest

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/casstore"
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

	// Deprecated: Every store gets every check.
	Strict, Calendars, InFlight, TakesAll, Adjustments bool
}

// RunBackend runs every check on a backend, as a subtest of t. Backends from two calls of open have to
// share their records. The storage need not be empty, and what is written to it expires within a day.
func RunBackend(t *testing.T, open func(t *testing.T) casstore.Backend, c casstore.Config) {
	Run(t, Subject{
		Open: func(t *testing.T) store.Store { return casstore.New(open(t), c) },
		OpenAt: func(t *testing.T, now func() time.Time) store.Store {
			return casstore.New(movedBackend{open(t), now}, c)
		},
		InstanceClock: c.InstanceClock,
	})
}

// A movedBackend shows another time than its storage has. So its records must not expire by the storage's clock meanwhile.
type movedBackend struct {
	casstore.Backend
	now func() time.Time
}

func (b movedBackend) Read(ctx context.Context, name string) (casstore.Snapshot, error) {
	snapshot, err := b.Backend.Read(ctx, name)
	snapshot.Now = b.now()
	return snapshot, err
}

func (b movedBackend) Swap(ctx context.Context, name string, old casstore.Snapshot, data []byte, _ time.Duration) error {
	return b.Backend.Swap(ctx, name, old, data, time.Hour)
}

type check struct {
	name string
	run  func(*testing.T, Subject)
}

// Run runs every check on a store of this module, such as one on a hosted Redis, as a subtest of t.
func Run(t *testing.T, s Subject) {
	checks := []check{
		{"Race", race}, {"ParallelRefunds", parallelRefunds}, {"ParallelKeys", parallelKeys}, {"OddKeys", oddKeys}, {"RealClock", realClock},
		{"Cancelled", cancelled}, {"Describe", describe}, {"Probe", probe}, {"WindowCap", windowCap}, {"PermitRace", permitRace}, {"ManyPermits", manyPermits},
		{"Restore", restore}, {"Post", post},
	}
	if taker, ok := s.Open(t).(store.AllTaker); ok && taker.TakesAll() {
		checks = append(checks, check{"TakeAll", takeAll}, check{"TakeAllRace", takeAllRace})
	}
	if s.OpenAt != nil {
		checks = append(checks, []check{
			{"Timelines", timelines}, {"Regrant", regrant}, {"Boost", boost}, {"Pause", pause}, {"Claim", claim}, {"Forgotten", forgotten}, {"ZoneNames", zoneNames},
		}...)
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.run(t, s) })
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

func describe(t *testing.T, s Subject) {
	st := s.Open(t)
	do(t, st, take(1, time.Hour)) // A store may learn its nodes from its first call.
	description := do(t, st, protocol.Request{Op: protocol.Describe}).Description
	assert.Positive(t, description.Timeout)
	var nodes []string
	for _, key := range description.Nodes() {
		assert.NotContains(t, nodes, st.Node(key))
		nodes = append(nodes, st.Node(key))
	}
	for range 100 {
		assert.Contains(t, nodes, st.Node(newKey()))
	}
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
