package casstore_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

type oneRecord struct {
	sync.Mutex
	casstore.Snapshot
}

// A slowWriter is one instance's way to the record.
type slowWriter struct {
	*oneRecord
	delay time.Duration
}

func (w slowWriter) Read(context.Context, string) (casstore.Snapshot, error) {
	w.Lock()
	defer w.Unlock()
	w.Now = time.Now()
	return w.Snapshot, nil
}

func (w slowWriter) Swap(_ context.Context, _ string, old casstore.Snapshot, data []byte, _ time.Duration) error {
	time.Sleep(w.delay)
	w.Lock()
	defer w.Unlock()
	if old.Revision != w.Revision {
		return casstore.ErrConflict
	}
	w.Snapshot = casstore.Snapshot{Exists: true, Data: data, Revision: w.Revision + 1}
	return nil
}

func TestCallerWhoLeavesDuringALostRaceIsNotRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		record := new(oneRecord)
		slow, quick := casstore.New(slowWriter{record, 10 * time.Millisecond}, casstore.Config{}), casstore.New(slowWriter{record, 0}, casstore.Config{})
		req := store.Request{Op: protocol.Take, Key: store.Key{Rule: "r"}, Timeout: time.Second, Cost: 1, Limits: []protocol.Limit{{Count: 2, Window: time.Hour}}}
		passes := func() bool {
			res, err := quick.Do(t.Context(), req)
			require.NoError(t, err)
			return res.Allowed
		}
		require.True(t, passes())
		soon, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		go func() { _, _ = slow.Do(soon, req) }()
		synctest.Wait()
		require.True(t, passes())
		time.Sleep(time.Second)
		assert.False(t, passes())
	})
}
