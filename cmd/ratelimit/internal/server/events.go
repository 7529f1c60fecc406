package server

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

// An eventLog logs the events that have no other way out of the process.
type eventLog struct {
	watching    bool
	lastFailure atomic.Int64 // in Unix seconds
}

// watch starts once a configuration can have such events, since an observer costs each request some time.
func (l *eventLog) watch(limiter *ratelimit.Limiter, c *config.Config) {
	if !l.watching && (c.Accounts != nil || c.Notifies()) {
		l.watching = true
		limiter.Observe(l.observe)
	}
}

func (l *eventLog) observe(ctx context.Context, e ratelimit.Event) {
	const pause = 10 // seconds
	switch d := e.Decision; e.Kind {
	case ratelimit.EventThreshold:
		slog.InfoContext(ctx, "threshold reached", "rule", d.Rule, "key", d.Key.String(), "threshold", e.Threshold, "period_end", e.Period.End)
	case ratelimit.EventLookupError: // The errors of package accounts quote no credential.
		if now, last := time.Now().Unix(), l.lastFailure.Load(); now >= last+pause && l.lastFailure.CompareAndSwap(last, now) {
			slog.WarnContext(ctx, "a caller's account or tier could not be looked up", "error", e.Err)
		}
	}
}
