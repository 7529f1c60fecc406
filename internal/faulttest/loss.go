package faulttest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// Loss checks that what lasts is put back after lose has made the store forget it.
func Loss(t *testing.T, open func(*testing.T) store.Store, lose func()) {
	name := rand.Text()
	newRule := func(observer func(context.Context, ratelimit.Event)) *ratelimit.Rule {
		l := ratelimit.New(ratelimit.Config{Store: open(t), Timeout: Timeout, Observer: observer, Logger: slog.New(slog.DiscardHandler)})
		return l.Rule(name, ratelimit.ExplicitKeys(), ratelimit.Allow(ratelimit.PerMonth(1000)))
	}
	var losses atomic.Int64
	rule := newRule(func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventDataLost {
			losses.Add(1)
		}
	})
	spent, granted, banned, boosted, reset := ratelimit.AccountKey("spent"), ratelimit.AccountKey("granted"),
		ratelimit.AccountKey("banned"), ratelimit.AccountKey("boosted"), ratelimit.AccountKey("reset")
	ctx := t.Context()
	for _, key := range []ratelimit.Key{spent, reset} {
		d, err := rule.Take(ctx, key, 1000)
		require.NoError(t, err)
		require.True(t, d.Allowed && !d.Degraded)
	}
	require.NoError(t, rule.Grant(ctx, granted, 5000))
	require.NoError(t, rule.Ban(ctx, banned, ratelimit.Forever))
	require.NoError(t, rule.Boost(ctx, boosted, 3, time.Hour))
	require.NoError(t, rule.Reset(ctx, reset))
	time.Sleep(Timeout) // for the calls that follow those in the background

	lose()
	// An instance that knows nothing shows what the store has.
	auditor := newRule(nil)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		d, _ := rule.Take(ctx, spent, 1)
		assert.False(t, d.Allowed, "a spent caller is never admitted")
		for key, want := range map[ratelimit.Key][2]int{spent: {1000, 0}, granted: {6000, 6000}, banned: {1000, 0}, boosted: {3000, 3000}, reset: {1000, 1000}} {
			d, err := auditor.Peek(ctx, key)
			require.NoError(c, err)
			assert.Equal(c, want, [2]int{d.Limit, d.Remaining}, key)
		}
		assert.EqualValues(c, 1, losses.Load())
	}, time.Minute, 50*time.Millisecond)
}
