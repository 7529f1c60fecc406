package batch

import "time"

const (
	// setupTrips is how many round trips a new connection may need: TCP, TLS and a
	// protocol's own greeting.
	setupTrips = 8

	overloadLead = time.Second
)

// A failureDetector is what has been heard from the node. Its times are on the listening clock.
type failureDetector struct {
	lastAnswer  time.Duration
	latestAsked time.Duration // when the newest exchange that has been answered began
	roundTrip   time.Duration
	silent      bool // a call has timed out, and nothing has been heard since

	unanswered bool          // something has been asked since the last answer
	firstAsked time.Duration // when that first was
}

func (d *failureDetector) asked(now time.Duration) {
	if !d.unanswered {
		d.unanswered, d.firstAsked = true, now
	}
}

func (d *failureDetector) answered(askedAt, now, took time.Duration) {
	d.lastAnswer, d.latestAsked, d.silent, d.unanswered = now, max(d.latestAsked, askedAt), false, false
	// The estimate falls at once and rises slowly, so that one slow answer does not move it far.
	d.roundTrip = min(took, d.roundTrip+(took-d.roundTrip)/4)
}

// allowance returns how long an exchange may take. The batch is nil for a call that has none yet.
func (d *failureDetector) allowance(b *Batch, timeout time.Duration) time.Duration {
	if d.silent || b != nil && b.stage == written {
		return timeout
	}
	return timeout + setupTrips*min(d.roundTrip, timeout)
}

// untilSilent returns how much longer the node may say nothing before c fails.
// It is negative once that time is over.
func (d *failureDetector) untilSilent(c *Call, now time.Duration, overloaded bool) time.Duration {
	since := max(c.start, d.lastAnswer)
	if b := c.batch; b != nil && b.stage != notAsking && !d.silent {
		since = max(since, b.askedAt) // the node cannot answer before it is asked
	}
	if overloaded && d.unanswered { // The clock may crawl so slowly that no one call lasts long enough to tell.
		since = min(since, d.firstAsked)
	}
	return since + d.allowance(c.batch, c.Request.Timeout) - now
}

// untilAnyIsSilent returns how long it is until the oldest question could fail
// another call, which would cut short the wait of all.
func (d *failureDetector) untilAnyIsSilent(timeout, now time.Duration) time.Duration {
	if !d.unanswered {
		return timeout
	}
	return min(d.firstAsked+timeout-now, timeout)
}

// untilOvertaken returns how much further later exchanges may get ahead of b's
// before that counts as lost. It is negative once they have.
func (d *failureDetector) untilOvertaken(b *Batch, timeout time.Duration, overloaded bool) time.Duration {
	if b == nil || b.stage == notAsking {
		return timeout
	}
	lead := d.allowance(b, timeout)
	if overloaded { // which can hold back one thread, or drop one packet, while others get through
		lead += overloadLead
	}
	return b.askedAt + lead - d.latestAsked
}

// hopeless reports whether b is no longer worth queuing behind.
func (d *failureDetector) hopeless(b *Batch, timeout, now time.Duration) bool {
	return d.untilOvertaken(b, timeout, false) < 0 || d.silent && b.stage != notAsking && now-b.askedAt > timeout
}
