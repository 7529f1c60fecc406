package storetest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

func isInFlight(l protocol.Limit) bool { return l.Algorithm == protocol.InFlight }

// modelPermits has the end of each lease that has not been released, even if that is past.
type modelPermits map[uint64]int64

func (m *model) permitUsage(now int64, l protocol.Limit, req *protocol.Request) protocol.Usage {
	u := protocol.Usage{InFlight: true, Capacity: m.scaled(now, l.Count)}
	for _, end := range m.permits {
		if end > now {
			u.Used++
		}
	}
	switch {
	case req.Lease == 0 || u.Used < u.Capacity:
	case l.Count == 0:
		u.Wait = protocol.Forever
	default:
		u.Wait = time.Second
	}
	return u
}

func (m *model) renew(now int64, l protocol.Limit, leases []uint64) (lost []uint64) {
	for _, id := range leases {
		if u := m.permitUsage(now, l, new(protocol.Request)); m.permits[id] > now || u.Used < u.Capacity {
			m.permits[id] = max(m.permits[id], end(now, l.Window))
		} else {
			lost = append(lost, id)
		}
	}
	return lost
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

func takePermit(count int64) protocol.Request {
	req := take(count, time.Hour)
	req.Limits[0].Algorithm = protocol.InFlight
	return req
}

// permitRace has two thirds of the winners release their permits while others still ask.
func permitRace(t *testing.T, s Subject) {
	req := takePermit(5)
	var held atomic.Int64
	inParallel(t, s, 150, func(i int, s store.Store) {
		req := req
		req.Lease = uint64(i + 1)
		res, err := s.Do(t.Context(), req)
		if !assert.NoError(t, err) || !res.Allowed {
			return
		}
		assert.LessOrEqual(t, held.Add(1), int64(5))
		if i%3 > 0 {
			held.Add(-1)
			req.Op, req.Cost, req.Lease, req.Leases = protocol.Release, 0, 0, []uint64{req.Lease}
			_, err = s.Do(t.Context(), req)
			assert.NoError(t, err)
		}
	})
	req.Op = protocol.Peek
	assert.Equal(t, held.Load(), do(t, s.Open(t), req).Usage[0].Used)
}

// manyPermits holds many permits, with ids whose bytes also occur across the fields of others.
func manyPermits(t *testing.T, s Subject) {
	st, req := s.Open(t), takePermit(protocol.MaxPermits)
	req.Op, req.Cost = protocol.Renew, 0
	for i := range uint64(300) {
		req.Leases = append(req.Leases, (i+1)<<(8*(i%4)))
	}
	req.Leases = slices.Compact(slices.Sorted(slices.Values(req.Leases)))
	all := int64(len(req.Leases))
	res := do(t, st, req)
	require.Empty(t, res.Lost)
	require.Equal(t, all, res.Usage[0].Used)

	req.Op, req.Leases = protocol.Release, req.Leases[:100]
	do(t, st, req)
	req.Op, req.Cost, req.Leases = protocol.Peek, 1, nil
	assert.Equal(t, all-100, do(t, st, req).Usage[0].Used)
}
