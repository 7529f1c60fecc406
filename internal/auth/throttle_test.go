package auth

import (
	"context"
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

// plainStore is never quiet, and never fails.
type plainStore struct{ call.Layer }

func (plainStore) Quiet(*protocol.Key) bool   { return false }
func (plainStore) FailedSince(time.Time) bool { return false }

func inMemory() Store { return plainStore{calltest.New()} }

var threeAMinute = &call.Policy{Limits: []protocol.Limit{{Count: 3, Window: time.Minute}}}

func attempt(address string, verifier uint64, secret string) Attempt {
	return Attempt{
		Credential: Credential{Verifier: verifier, Secret: secret},
		Failure:    call.Member{Key: protocol.Key{Rule: "throttle", ID: address}, Policy: threeAMinute, Cost: 1},
	}
}

func enter(t *testing.T, g *Throttle, a Attempt) *Pass {
	t.Helper()
	p, refusal := g.Enter(t.Context(), a)
	require.Nil(t, refusal)
	return p
}

func TestOnlyAVerifiersProofNeedsNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(inMemory(), calltest.New(), 1)
		for _, verifier := range []uint64{0, 1} {
			p := enter(t, g, attempt("a", verifier, "right"))
			p.Succeed()
			p.Release()
		}
		holder := enter(t, g, attempt("a", 1, "unknown"))
		assert.False(t, enter(t, g, attempt("a", 1, "right")).HoldsPermitAt(g))
		enter(t, g, attempt("b", 1, "right")).Release()

		for _, a := range []Attempt{attempt("a", 0, "right"), attempt("a", 2, "right"), attempt("a", 1, "wrong")} {
			_, refusal := g.Enter(t.Context(), a)
			require.NotNil(t, refusal)
			assert.Equal(t, call.Contended, refusal.Reason)
		}
		holder.Release()
		holder.Release()
		assert.Empty(t, g.queues.byAddress)
		assert.Zero(t, g.queues.waiting)
	})
}

func TestALentPermitCountsOneFailure(t *testing.T) {
	g := New(inMemory(), calltest.New(), 1)
	outer, inner := enter(t, g, attempt("a", 0, "")), attempt("a", 1, "wrong")
	inner.Held = outer
	p := enter(t, g, inner)
	assert.EqualValues(t, 1, p.Fail(t.Context()).Usage[0].Used)
	assert.Nil(t, p.Fail(t.Context()))
	assert.Nil(t, outer.Fail(t.Context()))
	p.Release()
	assert.False(t, outer.HoldsPermitAt(g))
}

func TestARefusalHoldsNoPermit(t *testing.T) {
	g := New(inMemory(), calltest.New(), 1)
	for i := range 3 {
		p := enter(t, g, attempt("a", 1, strconv.Itoa(i)))
		p.Fail(t.Context())
		p.Release()
	}
	_, refusal := g.Enter(t.Context(), attempt("a", 1, "right"))
	require.NotNil(t, refusal)
	assert.Equal(t, call.OverLimit, refusal.Reason)
	assert.Empty(t, g.queues.byAddress)
}

func TestAllQueuesTogetherAreBounded(t *testing.T) {
	qs := queues{permits: 1}
	joined := 0
	for address := range 20 {
		for qs.join(strconv.Itoa(address)) != nil {
			joined++
		}
	}
	assert.Equal(t, 20+maxInAllQueues, joined, "an address can always have its own permits")
}

func TestAWaiterMayLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(inMemory(), calltest.New(), 1)
		holder := enter(t, g, attempt("a", 1, "first"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, refusal := g.Enter(ctx, attempt("a", 1, "second"))
		assert.Equal(t, call.Canceled, refusal.Reason)
		holder.Release()
		assert.Empty(t, g.queues.byAddress)
	})
}
