package formattest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
)

// Largest checks that st keeps a record with as many permits as a limit can have.
func Largest(t *testing.T, st store.Store) {
	req := store.Request{
		Op: store.Renew, Key: store.Key{Rule: "largest"}, Timeout: time.Minute,
		Limits: []store.Limit{{Algorithm: store.InFlight, Count: store.MaxPlaces, Window: time.Hour}},
	}
	for lease := range uint64(store.MaxPlaces) {
		req.Leases = append(req.Leases, lease+1)
	}
	res, err := st.Do(t.Context(), req)
	require.NoError(t, err)
	require.Empty(t, res.Lost)

	req.Op, req.Cost, req.Leases, req.Lease = store.Take, 1, nil, store.MaxLease
	res, err = st.Do(t.Context(), req)
	require.NoError(t, err)
	require.False(t, res.Allowed)
	require.EqualValues(t, store.MaxPlaces, res.Usage[0].Used)
}
