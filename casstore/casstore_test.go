package casstore_test

import (
	"context"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/casstore"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func TestTheExampleConforms(t *testing.T) {
	shared := newShelf(time.Now)
	storetest.RunBackend(t, func(*testing.T) casstore.Backend { return shared }, casstore.Config{})
}

// hooked is a shelf whose calls a test can delay or fail.
type hooked struct {
	*shelf
	beforeRead, beforeSwap, afterSwap func() error
}

func run(hook func() error) error {
	if hook == nil {
		return nil
	}
	return hook()
}

func (h hooked) Read(ctx context.Context, name string) (casstore.Snapshot, error) {
	if err := run(h.beforeRead); err != nil {
		return casstore.Snapshot{}, err
	}
	return h.shelf.Read(ctx, name)
}

func (h hooked) Swap(ctx context.Context, name string, old casstore.Snapshot, data []byte, ttl time.Duration) error {
	if err := run(h.beforeSwap); err != nil {
		return err
	}
	if err := h.shelf.Swap(ctx, name, old, data, ttl); err != nil {
		return err
	}
	return run(h.afterSwap)
}

// failing returns a hook that fails the first n times.
func failing(n int, err error) func() error {
	return func() error {
		if n--; n < 0 {
			return nil
		}
		return err
	}
}

const timeout = 100 * time.Millisecond

func take(id string) store.Request {
	return store.Request{
		Op: protocol.Take, Key: store.Key{Rule: "api", ID: id}, Timeout: timeout,
		Cost: 1, Limits: []protocol.Limit{{Count: 10, Window: time.Hour}},
	}
}

func used(t *testing.T, s *shelf) int64 {
	req := take("a")
	req.Op = protocol.Peek
	res, err := casstore.New(s, casstore.Config{}).Do(t.Context(), req)
	require.NoError(t, err)
	return res.Usage[0].Used
}

func TestClosedConnections(t *testing.T) {
	for name, c := range map[string]struct {
		hooks   hooked
		err     error
		inDoubt bool
		used    int64
	}{
		"a whole pool before the read": {hooks: hooked{beforeRead: failing(8, io.EOF)}, used: 1},
		"before the write":             {hooks: hooked{beforeSwap: failing(3, io.EOF)}, used: 1},
		"after the write":              {hooked{afterSwap: failing(1, io.EOF)}, fault.ErrLost, true, 1},
		"no write is let in":           {hooked{beforeSwap: failing(1, store.ErrNotApplied)}, store.ErrNotApplied, false, 0},
		"every one":                    {hooked{beforeRead: failing(100, io.EOF)}, io.EOF, false, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.hooks.shelf = newShelf(time.Now)
			_, err := casstore.New(c.hooks, casstore.Config{}).Do(t.Context(), take("a"))
			require.ErrorIs(t, err, c.err, name)
			assert.Equal(t, c.inDoubt, err != nil && fault.InDoubt(err), name)
			assert.Equal(t, c.used, used(t, c.hooks.shelf), name)
		})
	}
}

func TestALockedRecordIsAskedForRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swaps := 0
		s := casstore.New(hooked{shelf: newShelf(time.Now), beforeSwap: func() error { swaps++; return casstore.ErrConflict }}, casstore.Config{})
		start := time.Now()
		_, err := s.Do(t.Context(), take("a"))
		require.ErrorIs(t, err, store.ErrContention)
		assert.False(t, fault.InDoubt(err))
		assert.Less(t, swaps, 15)
		assert.Less(t, time.Since(start), 2*timeout)
	})
}

func TestALongLineIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int64
		slow := func() error {
			assert.LessOrEqual(t, running.Add(1), int64(4))
			defer running.Add(-1)
			time.Sleep(10 * time.Millisecond)
			return nil
		}
		s := casstore.New(hooked{shelf: newShelf(time.Now), beforeRead: slow, beforeSwap: slow}, casstore.Config{MaxCalls: 4})
		start := time.Now()
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() {
				_, err := s.Do(t.Context(), take(strconv.Itoa(i)))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestACallerWhoGaveUpIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := hooked{shelf: newShelf(time.Now), beforeRead: func() error { time.Sleep(time.Second); return nil }}
		_, err := casstore.New(backend, casstore.Config{}).Do(t.Context(), take("a"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, fault.InDoubt(err))
		time.Sleep(time.Minute)
		assert.Zero(t, used(t, backend.shelf))
	})
}

func TestBadWiring(t *testing.T) {
	assert.PanicsWithValue(t, "casstore: the backend is nil", func() { casstore.New(nil, casstore.Config{}) })
	assert.Panics(t, func() { casstore.New(newShelf(time.Now), casstore.Config{MaxCalls: -1}) })
	_, err := casstore.New(newShelf(func() time.Time { return time.Time{} }), casstore.Config{}).Do(t.Context(), take("a"))
	assert.ErrorContains(t, err, "Snapshot.Now")
}

func TestACallerWhoLeftMidWriteIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := hooked{shelf: newShelf(time.Now), afterSwap: func() error { time.Sleep(20 * time.Millisecond); return nil }}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := casstore.New(backend, casstore.Config{}).Do(ctx, take("a"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualValues(t, 1, used(t, backend.shelf))
		time.Sleep(time.Second)
		assert.Zero(t, used(t, backend.shelf))
	})
}

func TestAPanicIsAnError(t *testing.T) {
	s := casstore.New(hooked{shelf: newShelf(time.Now), beforeRead: func() error { panic("in the backend") }}, casstore.Config{MaxCalls: 1})
	for range 2 {
		_, err := s.Do(t.Context(), take("a"))
		require.ErrorContains(t, err, "panicked: in the backend")
	}
}
