package batch

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	timeout = 100 * time.Millisecond
	maxWait = 10 * time.Second
	tick    = timeout / ticksPerTimeout
)

// do sends a request, which tests know by its cost.
func do(ctx context.Context, q *Queue, partition string, cost int64) (protocol.Result, error) {
	return q.Do(ctx, partition, partition, &protocol.Request{Op: protocol.Take, Timeout: timeout, Cost: cost})
}

// answer plays a node that needs setup to connect and roundTrip to reply.
func answer(ctx context.Context, b *Batch, setup, roundTrip time.Duration) {
	b.Asking()
	time.Sleep(setup)
	for _, c := range b.Calls {
		if c.Commit() {
			c.Result.Receipt.Cost = c.Request.Cost
		}
	}
	b.Written()
	select {
	case <-time.After(roundTrip):
		b.Answered()
	case <-ctx.Done():
		b.Fail(ctx.Err())
	}
}

const never = time.Hour

// bubble lets the batches that b leaves behind end.
func bubble(t *testing.T, b func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		b(t)
		time.Sleep(2 * maxWait)
	})
}

// chatter keeps the node answering other calls until the test ends.
func chatter(t *testing.T, q *Queue, partition string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil {
			go func() { _, _ = do(ctx, q, partition, 0) }()
			time.Sleep(3 * time.Millisecond)
		}
	}()
	return cancel
}

func TestRequestsShareBoundedBatches(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var sizes []int
		q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) {
			answer(ctx, b, 0, time.Millisecond)
			sizes = append(sizes, len(b.Calls))
		}}
		start := time.Now()
		var wg sync.WaitGroup
		for cost := range int64(26) {
			wg.Go(func() {
				res, err := do(t.Context(), q, "a", cost)
				assert.NoError(t, err)
				assert.Equal(t, cost, res.Receipt.Cost)
			})
		}
		wg.Wait()
		synctest.Wait()
		assert.Equal(t, []int{1, 10, 10, 5}, sizes)
		assert.Equal(t, 4*time.Millisecond, time.Since(start), "nothing waits for company")
		assert.Empty(t, q.partitions)
	})
}

func TestSilenceFailsEveryCallAfterOneTimeout(t *testing.T) {
	bubble(t, func(t *testing.T) {
		roundTrip := 60 * time.Millisecond // however far away the node was
		q := &Queue{Size: 2, Width: 1, MaxWidth: 2, Send: func(ctx context.Context, b *Batch) { answer(ctx, b, 0, roundTrip) }}
		for range 10 {
			_, err := do(t.Context(), q, "a", 1)
			require.NoError(t, err)
		}
		roundTrip = never
		var wg sync.WaitGroup
		var inDoubt atomic.Int64
		for range 30 {
			wg.Go(func() {
				start := time.Now()
				_, err := do(t.Context(), q, "a", 1)
				assert.EqualError(t, err, "no answer within 100ms: context deadline exceeded")
				assert.InDelta(t, timeout+tick, time.Since(start), float64(2*tick))
				if fault.InDoubt(err) {
					inDoubt.Add(1)
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		wg.Wait()
		assert.Less(t, inDoubt.Load(), int64(30), "those that never left are known not to be charged")
	})
}

func TestALateStartEarnsNoSecondTimeout(t *testing.T) {
	bubble(t, func(t *testing.T) {
		q := &Queue{Size: 10, Width: 2, MaxWidth: 2, Send: func(ctx context.Context, b *Batch) {
			if b.Calls[0].Request.Cost == 0 { // as when the client's own timeout ends a batch
				b.Asking()
				time.Sleep(timeout - tick)
				b.Fail(os.ErrDeadlineExceeded)
				return
			}
			answer(ctx, b, 0, never)
		}}
		var wg sync.WaitGroup
		for cost := range int64(10) {
			wg.Go(func() {
				start := time.Now()
				_, err := do(t.Context(), q, "a", cost)
				assert.Error(t, err)
				assert.LessOrEqual(t, time.Since(start), timeout+3*tick)
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestACallWaitsWhileTheNodeAnswersThoseAhead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		q := &Queue{Size: 1, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) { answer(ctx, b, 0, 90*time.Millisecond) }}
		var answered, busy atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for range 200 {
			wg.Go(func() {
				if _, err := do(t.Context(), q, "a", 1); err == nil {
					answered.Add(1)
				} else if assert.ErrorIs(t, err, fault.ErrBusy) {
					busy.Add(1)
				}
			})
		}
		wg.Wait()
		assert.Equal(t, [2]int64{111, 89}, [2]int64{answered.Load(), busy.Load()})
		assert.Equal(t, maxWait, time.Since(start))
	})
}

func TestAnOvertakenCallIsLostAndGivesUpItsPlace(t *testing.T) {
	bubble(t, func(t *testing.T) {
		q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) {
			if b.Calls[0].Request.Cost == 1 {
				answer(ctx, b, 0, never)
			} else {
				answer(ctx, b, 0, time.Millisecond)
			}
		}}
		defer chatter(t, q, "other")()
		start := time.Now()
		_, err := do(t.Context(), q, "a", 1)
		require.ErrorIs(t, err, fault.ErrLost)
		assert.True(t, fault.InDoubt(err))
		assert.InDelta(t, timeout+2*tick, time.Since(start), float64(2*tick))

		ctx, cancel := context.WithTimeout(t.Context(), tick)
		defer cancel()
		_, err = do(ctx, q, "a", 1)
		require.ErrorIs(t, err, context.DeadlineExceeded, "a caller's deadline ends its own wait")
		_, err = do(t.Context(), q, "a", 2)
		assert.NoError(t, err, "though nobody waits for the batch in its way")
	})
}

func TestACallThatNeverLeftIsRepeated(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var stuck atomic.Bool
		var charged atomic.Int64
		q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) {
			setup := time.Duration(0)
			if b.Calls[0].Request.Cost == 1 && !stuck.Swap(true) {
				setup = time.Second
			}
			answer(ctx, b, setup, time.Millisecond)
			charged.Add(b.Calls[0].Result.Receipt.Cost)
		}}
		defer chatter(t, q, "other")()
		_, err := do(t.Context(), q, "a", 1)
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 1, charged.Load())
	})
}

func TestADistantNodeGetsTimeToConnect(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const roundTrip = 90 * time.Millisecond
		setup := time.Duration(0)
		q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) { answer(ctx, b, setup, roundTrip) }}
		for i := range 10 {
			if i == 5 {
				setup = 5 * roundTrip
			}
			_, err := do(t.Context(), q, "a", 1)
			require.NoError(t, err)
		}
	})
}

func TestCallsGoInlineOnlyWhileAllIsCalm(t *testing.T) {
	bubble(t, func(t *testing.T) {
		type key struct{}
		var inline bool
		roundTrip := time.Millisecond
		q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Inline: true, Send: func(ctx context.Context, b *Batch) {
			deadline, _ := ctx.Deadline()
			if inline = time.Until(deadline) <= timeout; inline {
				assert.GreaterOrEqual(t, time.Until(deadline), timeout-timeout/16)
			}
			assert.Equal(t, 7, ctx.Value(key{}), "either way, it is in its request's trace")
			answer(ctx, b, 0, roundTrip)
		}}
		ctx := context.WithValue(t.Context(), key{}, 7)
		inlineOf := func(ctx context.Context, n int) (count int) {
			for range n {
				_, err := do(ctx, q, "a", 1)
				require.NoError(t, err)
				if inline {
					count++
				}
			}
			return count
		}
		assert.Equal(t, 300-calmCalls, inlineOf(ctx, 300))
		hurried, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		assert.Zero(t, inlineOf(hurried, 5))

		roundTrip = 70 * time.Millisecond
		assert.Equal(t, 1, inlineOf(ctx, 1))
		roundTrip = time.Millisecond
		assert.Equal(t, 300-calmCalls, inlineOf(ctx, 300), "a slow node is no stall")

		q.calm.begin()
		q.calm.end(true, 70*time.Millisecond, 5*time.Millisecond, timeout) // as after a pause of the process
		assert.Zero(t, inlineOf(ctx, 300))
		time.Sleep(stallPause)
		assert.Equal(t, 300, inlineOf(ctx, 300))
	})
}

func TestFewCallsGoInlineSideBySideAndMoreShareBatches(t *testing.T) {
	for callers, wantInline := range map[int]bool{2: true, maxInline: true, 3 * maxInline: false} {
		bubble(t, func(t *testing.T) {
			var inline atomic.Int32
			q := &Queue{Size: 64, Width: 1, MaxWidth: 1, Inline: true, Send: func(ctx context.Context, b *Batch) {
				if b.Inline {
					inline.Add(1)
				}
				answer(ctx, b, 0, time.Millisecond)
			}}
			eachCalls := func(n int) time.Duration {
				start := time.Now()
				var wg sync.WaitGroup
				for range callers {
					wg.Go(func() {
						for range n {
							_, err := do(t.Context(), q, "a", 1)
							assert.NoError(t, err)
						}
					})
				}
				wg.Wait()
				return time.Since(start)
			}
			eachCalls(calmCalls)
			inline.Store(0)
			if took := eachCalls(100); wantInline {
				assert.EqualValues(t, 100*callers, inline.Load())
				assert.Equal(t, 100*time.Millisecond, took, "no call waits for another")
			} else {
				assert.Less(t, inline.Load(), int32(100))
			}
		})
	}
}

// saturate keeps every CPU busy, on the real clock, until stop.
func saturate() (stop func()) {
	var done atomic.Bool
	var wg sync.WaitGroup
	for range 4 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for !done.Load() {
				for start := time.Now(); time.Since(start) < time.Millisecond; { //nolint:revive // the spinning is the point
				}
				runtime.Gosched()
			}
		})
	}
	return func() {
		done.Store(true)
		wg.Wait()
	}
}

func TestTimeTooBusyToListenIsNotSilence(t *testing.T) {
	defer saturate()()
	var outcome error
	q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, b *Batch) {
		if answer(ctx, b, 0, 2*timeout); outcome != nil {
			b.Fail(outcome)
		}
	}}
	_, err := do(t.Context(), q, "a", 1)
	require.NoError(t, err)

	outcome = os.ErrDeadlineExceeded
	_, err = do(t.Context(), q, "a", 1)
	assert.ErrorIs(t, err, fault.ErrBusy, "nor is the client's own timeout")
}

func TestBusyTicksAddUpToATimeout(t *testing.T) {
	for took, ticks := range map[time.Duration]time.Duration{6 * time.Millisecond: 100, 40 * time.Millisecond: 50, time.Minute: 16} {
		assert.Equal(t, timeout, ticks*busyCredit(took, timeout), took)
	}
}

func TestADeadNodeIsFoundOutUnderLoad(t *testing.T) {
	defer saturate()()
	q := &Queue{Size: 10, Width: 1, MaxWidth: 1, Send: func(_ context.Context, b *Batch) { answer(t.Context(), b, 0, never) }}
	_, err := q.Do(t.Context(), "a", "a", &protocol.Request{Op: protocol.Take, Timeout: timeout})
	assert.True(t, errors.Is(err, context.DeadlineExceeded), err)
}

func TestAnInlineCallerWhoHasLeftIsRefunded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		refunds := make(chan protocol.Request, 1)
		q := &Queue{Size: 1, Width: 1, MaxWidth: 1, Inline: true, Refund: func(req protocol.Request) { refunds <- req }}
		q.Send = func(ctx context.Context, b *Batch) {
			answer(ctx, b, 0, 2*time.Millisecond)
			b.Calls[0].Result.Receipt.Cost = 1
		}
		for range calmCalls {
			_, err := do(t.Context(), q, "a", 1)
			require.NoError(t, err)
		}
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, leave)
		_, err := do(ctx, q, "a", 1)
		require.ErrorIs(t, err, context.Canceled)
		assert.EqualValues(t, 1, (<-refunds).Refund)
	})
}
