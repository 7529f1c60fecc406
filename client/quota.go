package client

import (
	"context"
	"sync"
	"time"
)

// longestSilence is the longest that one request follows another, when only an
// answer that has not come yet could tell whether there is room for it. It is a
// little over a second, so that a limit per second has surely reset by then.
const longestSilence = 1050 * time.Millisecond

// A quota is what one scope knows of its limit. It decides when a request goes.
type quota struct {
	// Requests wait in order. The first holds front, and only it watches answered.
	front    chan struct{}
	answered chan struct{}

	mu       sync.Mutex
	sent     uint64
	inFlight int64
	paceAt   time.Time // By then, the requests so far would have gone if evenly spaced.

	count     *count // It is nil while no limit is known.
	countedAt time.Time
	countedBy uint64 // Requests up to this number went before the count came.
	retryAt   time.Time
	window    window
}

func newQuota() *quota {
	return &quota{front: make(chan struct{}, 1), answered: make(chan struct{}, 1)}
}

// A ticket stands for a request from when it goes until it is answered.
type ticket struct {
	number  uint64
	sentAt  time.Time
	trimmed bool // It went before the stated reset, on the word of window.untilReset.
}

// wait returns when a request may go, or as soon as it is clear that that will
// be after the deadline. The caller must pass the ticket to finish.
func (q *quota) wait(ctx context.Context, deadline time.Time) (ticket, error) {
	if err := ctx.Err(); err != nil {
		return ticket{}, err
	}
	if q.closedAt(deadline) {
		return q.start(), nil
	}
	select {
	case q.front <- struct{}{}:
		defer func() { <-q.front }()
	case <-time.After(time.Until(deadline)):
		return q.start(), nil
	case <-ctx.Done():
		return ticket{}, ctx.Err()
	}
	for {
		next := q.nextStart()
		if !next.After(time.Now()) || next.After(deadline) {
			return q.start(), nil
		}
		select {
		case <-q.answered:
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return ticket{}, ctx.Err()
		}
	}
}

// closedAt reports whether the server has said to stay away until after t.
func (q *quota) closedAt(t time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.opensAt().After(t)
}

// opensAt returns until when the server has said to stay away. The caller holds q.mu.
func (q *quota) opensAt() time.Time {
	if q.count == nil || q.count.remaining > 0 {
		return q.retryAt
	}
	return later(q.retryAt, q.countedAt.Add(q.window.untilReset(*q.count)))
}

// nextStart returns when the next request may go, unless an answer comes first.
func (q *quota) nextStart() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	// After a reset there is room for one, whose answer tells how much more there is.
	if q.count == nil || q.inFlight < max(q.count.remaining, 1) {
		return q.opensAt()
	}
	// The requests in flight may have used what was left. But quota returns while
	// a slow server works on them, so requests keep going at the limit's own pace.
	return later(q.opensAt(), q.paceAt)
}

func (q *quota) start() ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.sent++
	q.inFlight++
	t := ticket{number: q.sent, sentAt: now}
	if q.count != nil {
		ahead := max(q.paceAt.Sub(now), 0) + q.window.spacing()
		q.paceAt = now.Add(min(ahead, longestSilence))
		t.trimmed = q.count.remaining == 0 && now.Before(q.resetAt()) && !now.Before(q.opensAt())
	}
	return t
}

// resetAt returns the reset as the server stated it. The caller holds q.mu.
func (q *quota) resetAt() time.Time { return q.countedAt.Add(q.count.reset) }

// finish takes in the answer to a request.
func (q *quota) finish(t ticket, a answer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	select {
	case q.answered <- struct{}{}:
	default:
	}
	if a.refused && t.trimmed {
		q.window.fractional = true
	}

	// A request that went after the last count came is surely newer. Requests that
	// overlap are decided in any order, so their answers may only make things tighter.
	now, newer := time.Now(), t.number > q.countedBy
	switch {
	case a.retryAfter > 0:
		if retryAt := now.Add(a.retryAfter); newer || retryAt.After(q.retryAt) {
			q.retryAt = retryAt
		}
		q.setCount(count{}, now) // Retry-After takes precedence over a reset.
	case a.count != nil:
		c := *a.count
		q.window.observe(c)
		if q.window.outdated(c, now.Sub(t.sentAt)) {
			c.reset = min(c.reset, q.paceAt.Sub(now)) // The pace is the better guide.
		}
		if newer || q.tightenedBy(c, now) {
			q.setCount(c, now)
		}
	case a.unlimited && newer && !now.Before(q.opensAt()):
		q.count = nil
	}
}

func (q *quota) tightenedBy(c count, now time.Time) bool {
	if q.count == nil || c.remaining < q.count.remaining {
		return true
	}
	return c.remaining == 0 && now.Add(c.reset).After(q.resetAt())
}

func (q *quota) setCount(c count, now time.Time) {
	q.count, q.countedAt, q.countedBy = &c, now, q.sent
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
