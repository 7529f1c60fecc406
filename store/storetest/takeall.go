package storetest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

func together(members ...protocol.Request) protocol.Request {
	return protocol.Request{Op: protocol.TakeAll, Key: members[0].Key, Timeout: time.Minute, Members: members}
}

func usedBy(t *testing.T, s store.Store, req protocol.Request) int64 {
	req.Op = protocol.Peek
	return do(t, s, req).Usage[0].Used
}

func takeAll(t *testing.T, s Subject) {
	st := s.Open(t)
	user, team := take(10, time.Hour), take(2, time.Hour)
	user.Period, user.Penalties = time.Hour, []protocol.Penalty{{Strikes: 1, Duration: time.Hour}}
	team.Period, team.Penalties, user.Cost = user.Period, user.Penalties, 3

	first := do(t, st, together(user, team))
	require.True(t, first.Allowed)
	assert.Equal(t, [2]int64{3, 1}, [2]int64{first.Members[0].Receipt.Cost, first.Members[1].Receipt.Cost})
	assert.True(t, do(t, st, together(team, user)).Allowed)

	refunding := user
	refunding.Refund, refunding.Receipt = 3, first.Members[0].Receipt
	res := do(t, st, together(refunding, team))
	require.False(t, res.Allowed)
	passed, refused := res.Members[0], res.Members[1]
	assert.True(t, passed.Allowed && !passed.Penalized && passed.Receipt.Cost == 0, "%+v", passed)
	assert.True(t, !refused.Allowed && refused.Penalized, "%+v", refused)
	assert.Equal(t, [2]int64{3, 2}, [2]int64{usedBy(t, st, user), usedBy(t, st, team)})

	var most []protocol.Request
	for range protocol.MaxMembers {
		most = append(most, take(1, time.Hour))
	}
	assert.True(t, do(t, st, together(most...)).Allowed)
	assert.False(t, do(t, st, together(most...)).Allowed)
}

// takeAllRace mixes groups, in both orders, with lone takes from one of their keys.
func takeAllRace(t *testing.T, s Subject) {
	user, team := take(60, time.Hour), take(25, time.Hour)
	var groups, alone atomic.Int64
	inParallel(t, s, 300, func(i int, s store.Store) {
		req, passes := []protocol.Request{together(user, team), together(team, user), user}[i%3], &groups
		if req.Op == protocol.Take {
			passes = &alone
		}
		if res, err := s.Do(t.Context(), req); assert.NoError(t, err) && res.Allowed {
			passes.Add(1)
		}
	})
	assert.LessOrEqual(t, groups.Load(), int64(25))
	assert.EqualValues(t, 60, groups.Load()+alone.Load())
	assert.Equal(t, [2]int64{60, groups.Load()}, [2]int64{usedBy(t, s.Open(t), user), usedBy(t, s.Open(t), team)})
}
