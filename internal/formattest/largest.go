package formattest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// Largest checks that st keeps a record with as many permits as a limit can have.
func Largest(t *testing.T, st store.Store) {
	req := protocol.Request{
		Op: protocol.Renew, Key: protocol.Key{Rule: "largest"}, Timeout: time.Minute,
		Limits: []protocol.Limit{{Algorithm: protocol.InFlight, Count: protocol.MaxPermits, Window: time.Hour}},
	}
	for lease := range uint64(protocol.MaxPermits) {
		req.Leases = append(req.Leases, lease+1)
	}
	res, err := st.Do(t.Context(), req)
	require.NoError(t, err)
	require.Empty(t, res.Lost)

	req.Op, req.Cost, req.Leases, req.Lease = protocol.Take, 1, nil, protocol.MaxLease
	res, err = st.Do(t.Context(), req)
	require.NoError(t, err)
	require.False(t, res.Allowed)
	require.EqualValues(t, protocol.MaxPermits, res.Usage[0].Used)
}
