package lease

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

type rig struct {
	*Layer
	next *calltest.Fake
	lost atomic.Int64
}

func newRig() *rig {
	r := &rig{next: calltest.New()}
	r.Layer = New(Config{
		Instances: func(_ *protocol.Key, mode *call.OutageMode) int64 { return max(mode.Instances, 1) },
		Next:      r.next, RecoveryTime: 2 * time.Second,
		OnLost: func(context.Context, *protocol.Key, *call.Policy) { r.lost.Add(1) }, OnReleased: func(*protocol.Key) {},
	})
	return r
}

func member(count int64) *call.Member { return calltest.Member("alice", 1, calltest.InFlight(count)) }

func (r *rig) stored() int64 { return r.next.Used(member(1))[0] }

// takeElsewhere gives a permit to another instance.
func (r *rig) takeElsewhere(count int64) {
	m := member(count)
	m.Permit = &call.Permit{Lease: protocol.MaxLease}
	r.next.Direct(protocol.Take, m)
}

// holdLocally adds a permit that the store knows nothing of, as the fallback does.
func (r *rig) holdLocally(m *call.Member) *call.Member {
	m.Permit = &call.Permit{Lease: 1, Lost: make(chan struct{})}
	r.Hold(context.Background(), m)
	return m
}

func TestAPermitIsRenewedUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		m := calltest.Do(r, protocol.Take, member(1))
		time.Sleep(10 * calltest.Lease)
		synctest.Wait()
		assert.Nil(t, calltest.Do(r, protocol.Take, member(1)).Permit)

		calltest.Do(r, protocol.Release, m.Release())
		calltest.Do(r, protocol.Release, m.Release())
		assert.Zero(t, r.stored())
		assert.Nil(t, r.sets)
		assert.Nil(t, r.timer)
	})
}

// refusing admits the first member of a call, and refuses the second, as a group does that loses a race.
type refusing struct{ call.Layer }

func (l refusing) Do(ctx context.Context, c *call.Call) error {
	if c.Op != protocol.Take {
		return l.Layer.Do(ctx, c)
	}
	c.Members[1].Reason = call.OverLimit
	return call.Do(ctx, l.Layer, c.Op, nil, c.Members[0])
}

func TestARefusedCallKeepsNoPermit(t *testing.T) {
	r := newRig()
	r.Next = refusing{r.next}
	assert.Nil(t, calltest.Do(r, protocol.Take, member(1), calltest.Member("team", 1)).Permit)
	assert.Zero(t, r.stored())
}

func TestAPermitInDoubtIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.next.After(func(*protocol.Request) error { return calltest.ErrInDoubt })
		calltest.Do(r, protocol.Take, member(1), calltest.Member("team", 1, calltest.PerHour(1)))
		r.next.After(nil)
		assert.EqualValues(t, 1, r.stored())
		time.Sleep(time.Second)
		assert.Zero(t, r.stored())
	})
}

func TestLocalPermitsReachTheStoreBeforeANewRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		held := r.holdLocally(member(1))
		assert.Equal(t, call.InFlight, calltest.Do(r, protocol.Take, member(1)).Reason)
		assert.Equal(t, []protocol.Op{protocol.Renew, protocol.Take}, r.next.Ops())
		calltest.Do(r, protocol.Release, held.Release())
	})
}

func TestAReleaseThatCrossesARenewalIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		m := calltest.Do(r, protocol.Take, member(1))
		r.next.Before(func(req *protocol.Request) error {
			if req.Op == protocol.Renew { // The release overtakes it, and the renewal then takes the permit again.
				calltest.Do(r, protocol.Release, m.Release())
			}
			return nil
		})
		time.Sleep(calltest.Lease/3 + time.Millisecond)
		assert.Equal(t, []protocol.Op{protocol.Take, protocol.Renew, protocol.Release, protocol.Release}, r.next.Ops())
		assert.Zero(t, r.stored())
	})
}

func TestAPermitThatFindsNoRoomIsLost(t *testing.T) {
	for instances, after := range map[int64]time.Duration{1: 500 * time.Millisecond, 3: 2500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			r, m, start := newRig(), member(1), time.Now()
			m.Outage.Instances = instances
			r.takeElsewhere(1)
			<-r.holdLocally(m).Permit.Lost
			assert.Equal(t, after, time.Since(start), "divided limits give the others time to recover")

			time.Sleep(2 * calltest.Lease)
			assert.Equal(t, [2]int64{1, 1}, [2]int64{r.lost.Load(), r.stored()}, "it counts again once there is room")
			calltest.Do(r, protocol.Release, m.Release())
		})
	}
}
