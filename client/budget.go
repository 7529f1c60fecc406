package client

import (
	"sync/atomic"
	"time"
)

// A waitBudget is what one request has left of Transport.MaxWait. It reaches Paced as a
// value in the request's context, because a deadline there would cut off the response too.
type waitBudget struct {
	maxWait time.Duration
	spent   atomic.Int64 // A RoundTripper between the two may call Paced from several goroutines.
}

// budgetKey is the context key of a *waitBudget.
type budgetKey struct{}

func (b *waitBudget) left() time.Duration { return b.maxWait - time.Duration(b.spent.Load()) }

// spendSince counts the time since start as waiting.
func (b *waitBudget) spendSince(start time.Time) { b.spent.Add(int64(time.Since(start))) }
