package fallback

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// A clock tells Unix milliseconds that do not step when the system's clock is set.
type clock struct {
	read  func() time.Time
	start time.Time
}

func newClock(read func() time.Time) clock {
	now := time.Now() // and not read(), which may be a replay's that has yet to be set
	return clock{read, now.Add(-time.Duration(now.Nanosecond()) % time.Millisecond)}
}

func (c clock) now() int64 { return c.forRecord().Now }

func (c clock) forRecord() algo.Clock {
	t := c.read()
	return algo.Clock{Now: max(c.start.UnixMilli()+t.Sub(c.start).Milliseconds(), 0), Wall: max(t.UnixMilli(), 0)}
}
