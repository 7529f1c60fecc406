package pause

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func newLayer() (*Layer, *calltest.Fake) {
	next := calltest.New()
	return &Layer{Next: next, Now: time.Now, Failing: func(*protocol.Key) bool { return false }}, next
}

func member(caller string) *call.Member { return calltest.Member(caller, 1, calltest.PerHour(10)) }

func pauseFor(l *Layer, caller string, d time.Duration) error {
	return l.Do(context.Background(), &call.Call{Op: protocol.Pause, Members: []*call.Member{member(caller)}, Duration: d})
}

func TestAPauseHoldsWhileItIsOnItsWay(t *testing.T) {
	l, next := newLayer()
	next.Before(func(req *protocol.Request) error {
		if req.Op == protocol.Pause {
			assert.Equal(t, call.Paused, calltest.Do(l, protocol.Take, member("alice"), member("bob")).Reason)
		}
		return nil
	})
	require.NoError(t, pauseFor(l, "alice", time.Minute))
	assert.Equal(t, []int64{0}, next.Used(member("bob")))
	assert.Zero(t, l.pending.Len(), "from now on the store decides")
}

func TestAPauseThatCanNeverBeStoredIsSentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer()
		next.Fail(errors.ErrUnsupported)
		require.ErrorIs(t, pauseFor(l, "alice", time.Minute), errors.ErrUnsupported)
		next.Fail(nil)
		time.Sleep(59 * time.Second)
		assert.Equal(t, []protocol.Op{protocol.Pause}, next.Ops())
		assert.Equal(t, call.Paused, calltest.Do(l, protocol.Take, member("alice")).Reason)
		time.Sleep(2 * time.Second)
		synctest.Wait()
		assert.Zero(t, l.pending.Len())
	})
}

func TestAPendingPauseIsNeverShortened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer()
		next.Fail(calltest.ErrDown)
		require.Error(t, pauseFor(l, "alice", time.Minute))
		require.Error(t, pauseFor(l, "alice", time.Second))
		time.Sleep(10 * time.Second)
		assert.Equal(t, call.Paused, calltest.Do(l, protocol.Take, member("alice")).Reason)
		time.Sleep(time.Minute)
	})
}

func TestPendingPausesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, next := newLayer()
		next.Fail(calltest.ErrDown)
		for i := range maxPending + 10 {
			require.Error(t, pauseFor(l, strconv.Itoa(i), time.Millisecond))
		}
		assert.EqualValues(t, maxPending, l.pending.Len())
		time.Sleep(time.Second)
		assert.Zero(t, l.pending.Len())
	})
}
