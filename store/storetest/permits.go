package storetest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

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
