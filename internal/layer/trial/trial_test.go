package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func member(cost int64) *call.Member {
	m := calltest.Member("alice", cost, calltest.PerHour(10))
	m.Policy.Trial = &call.Policy{Limits: []protocol.Limit{calltest.PerHour(5)}}
	return m
}

func TestATrialCountsWhatIsAdmittedAndRefusesNothing(t *testing.T) {
	next := calltest.New()
	l := &Layer{next}
	assert.Equal(t, protocol.Trial, calltest.Do(l, protocol.Take, member(4)).Trial.Key.Role)

	m := calltest.Do(l, protocol.Take, member(4))
	assert.Equal(t, [2]bool{false, true}, [2]bool{m.Refused(), m.Trial.Refused()})
	assert.Nil(t, calltest.Do(l, protocol.Take, member(4)).Trial, "it was refused")
	assert.Nil(t, calltest.Do(l, protocol.Peek, member(1)).Trial)
	assert.Equal(t, []int64{4}, next.Used(m.Trial))
}

func TestATrialFollowsASettlement(t *testing.T) {
	next := calltest.New()
	l := &Layer{next}
	m := calltest.Do(l, protocol.Take, member(4))
	next.Fail(calltest.ErrDown)
	assert.Nil(t, calltest.Do(l, protocol.Charge, m.Settlement(1)).Trial, "unless that can be tried again")
	next.Fail(nil)
	calltest.Do(l, protocol.Charge, m.Settlement(1))
	assert.Equal(t, []int64{1}, next.Used(m.Trial))
}
