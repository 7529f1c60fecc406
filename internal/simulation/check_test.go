package simulation

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// check holds the ledger against the promises of the docs.
func (l *ledger) check() {
	if len(l.losses) == 0 {
		l.checkLimits()
	}
	for rec := range l.books {
		l.checkEvents(rec)
		l.checkRestored(rec)
		l.checkBills(rec)
	}
	for _, req := range l.requests {
		l.checkWait(req)
		for _, p := range req.parts {
			l.checkRemoval(req, p)
		}
	}
	l.checkShares()
	l.checkStaffWork()
	l.checkReports()
	if l.lastCall.After(l.idleFrom) {
		l.failf(record{}, l.lastCall, "the store was called long after all work had ended")
	}
}

// checkLimits has the promises that need the store to keep its short windows.
func (l *ledger) checkLimits() {
	for rec, b := range l.books {
		for i, c := range b.charges {
			if c.part != nil {
				l.checkAdmission(c, b.charges[:i])
				l.checkShare(c, b.charges[:i])
				l.checkBan(c)
				l.checkPause(c)
				l.checkPace(c)
				l.checkReserve(c)
			}
		}
		for _, a := range b.audits {
			l.checkAudit(rec, a)
		}
		l.checkPeriods(rec)
		l.checkThresholds(rec)
	}
	for _, req := range l.requests {
		for _, p := range req.parts {
			l.checkRefusal(req, p)
		}
	}
	for _, login := range l.logins {
		l.checkLogin(login)
	}
}

// checkAdmission sees that a request was not admitted over a limit. The store
// decides on all that it has been told, and an instance in an outage on what it has admitted itself.
func (l *ledger) checkAdmission(c *charge, earlier []*charge) {
	if c.lost && l.undisturbed(c) {
		l.failf(c.record, c.ended, "a permit was lost with a healthy store")
	}
	if !c.counted() {
		return
	}
	known := func(other *charge) bool {
		ownInstance := other.instance == c.instance && other.at.to.Before(c.at.from)
		if c.degraded || other.degraded || other.part == nil {
			return ownInstance || !c.degraded && l.storedBy(other).Before(c.at.from)
		}
		return slices.Contains(earlier, other)
	}
	for _, lim := range c.rule.limits {
		_, most := l.capacity(c.record, lim, c.at.since(time.Second))
		if lim.algorithm == inFlight {
			held := l.leastHeld(c.record, c.at, func(other *charge) bool { return other != c && known(other) && (c.degraded || l.undisturbed(other)) })
			if c.permit && held >= most {
				l.failf(c.record, c.at.to, "admitted with %d of %v held", held, lim.times(1))
			}
			continue
		}
		if c.degraded && c.rule.shares != 1 { // A share is rounded up to fit one request, and is worked out once.
			_, most = l.capacity(c.record, lim, span{l.start, c.at.to})
			most += maxCost
		}
		used := l.leastUsed(c.record, lim, c.at, func(other *charge) bool { return other == c || known(other) })
		if used-l.books[c.record].inDoubt > most {
			l.failf(c.record, c.at.to, "admitted up to %d under %v, which allows %d", used, lim.times(1), most)
		}
	}
}

// checkReserve sees that a request of low priority has left its reserve free.
func (l *ledger) checkReserve(c *charge) {
	// A reserve is a share of the plain count.
	if c.part.reserve == 0 || c.degraded || l.mayHaveChanged(c.record, span{l.start, c.at.to}, grant, boost) {
		return
	}
	before := func(other *charge) bool { return l.storedBy(other).Before(c.at.from) }
	for _, lim := range c.rule.limits {
		_, most := l.capacity(c.record, lim, c.at.since(time.Second))
		used := l.leastUsed(c.record, lim, c.at, func(other *charge) bool { return other == c || before(other) }) - l.books[c.record].inDoubt
		if lim.algorithm == inFlight {
			used = 1 + l.leastHeld(c.record, c.at, func(other *charge) bool { return before(other) && l.undisturbed(other) })
		}
		if (lim.algorithm != inFlight || c.permit) && used > most-c.part.reserved(most) {
			l.failf(c.record, c.at.to, "admitted up to %d under %v, with a reserve of %v", used, lim.times(1), c.part.reserve)
		}
	}
}

// checkShare sees that an instance which has met an outage keeps to its share of
// the limits until the other instances have had time to write their usage back.
func (l *ledger) checkShare(c *charge, earlier []*charge) {
	outage, met := l.outageMet(c.instance, c.at)
	if !met || c.rule.outage != local || c.rule.shares <= 1 {
		return
	}
	own := func(other *charge) bool { return other.instance == c.instance && slices.Contains(earlier, other) }
	for _, lim := range c.rule.limits {
		_, most := l.capacity(c.record, lim, span{l.start, c.at.to})
		share := (most + c.rule.shares - 1) / c.rule.shares
		if lim.algorithm == inFlight {
			if held := l.leastHeld(c.record, c.at, own); c.permit && held >= share {
				l.failf(c.record, c.at.to, "admitted with %d held on its instance, whose share is %d", held, share)
			}
			continue
		}
		used := l.leastUsed(c.record, lim, c.at, func(other *charge) bool {
			return other == c || own(other) && other.part != nil && other.at.from.After(outage.from)
		})
		if used > max(share, maxCost) {
			l.failf(c.record, c.at.to, "its instance admitted %d under %v, and its share is %d", used, lim.times(1), share)
		}
	}
}

// outageMet returns the time from the instance's first failed call until a second after the fault, if that holds s.
func (l *ledger) outageMet(instance int, s span) (span, bool) {
	for _, f := range l.faults {
		i := slices.IndexFunc(l.failures[instance], func(t time.Time) bool { return f.span.overlaps(moment(t)) })
		if !f.affects(instance) || i < 0 {
			continue
		}
		if outage := (span{l.failures[instance][i].Add(staleness), f.span.to.Add(time.Second)}); s.from.After(outage.from) && s.to.Before(outage.to) {
			return outage, true
		}
	}
	return span{}, false
}

func (l *ledger) checkBan(c *charge) {
	for _, b := range l.books[c.record].changes {
		if b.kind == ban && !b.failed && b.lastsThrough(c.at, banLength) && !c.degraded && !l.mayHaveChanged(c.record, span{b.at.from, c.at.to}, reset, unban) {
			l.failf(c.record, c.at.to, "a banned caller was admitted")
		}
	}
}

// checkPause sees that a pause holds on the instance that made it whatever the store does, and on any that the store answers.
func (l *ledger) checkPause(c *charge) {
	for _, p := range l.books[c.record].changes {
		if p.kind == pause && p.lastsThrough(c.at, pauseLength) && (p.instance == c.instance || !p.failed && !c.degraded) {
			l.failf(c.record, c.at.to, "a paused caller was admitted")
		}
	}
}

// checkPace sees that a bucket has not filled during a pause, so that requests resume at its rate.
func (l *ledger) checkPace(c *charge) {
	lim, hasBucket := c.rule.find(bucket)
	for _, p := range l.books[c.record].changes {
		since := span{p.at.from, c.at.to}
		if !hasBucket || p.kind != pause || !p.at.to.Before(c.at.from) || l.anyDisturbed(since) || c.rule.penalties != nil || l.mayHaveChanged(c.record, since, reset) {
			continue
		}
		// A charge from before the pause may be refunded during it. What raises the limit makes room too.
		refunded := l.mostRefunded(c.record, since)
		least, most := l.capacity(c.record, lim, since.since(time.Second))
		refilled := l.fastestRate(c.record, c.at) * c.at.to.Sub(p.at.from.Add(pauseLength-time.Millisecond)).Seconds() / lim.window.Seconds()
		if float64(c.units) > float64(1+most-least+refunded)+refilled {
			l.failf(c.record, c.at.to, "admitted %d after a pause, when %.2f had refilled", c.units, refilled)
		}
	}
}

// checkRefusal sees that a healthy store decides, and that it refuses nothing that fits.
func (l *ledger) checkRefusal(req *request, p *part) {
	d, b := p.decision, l.books[p.record]
	if l.disturbed(req.instance, req.span) {
		return
	}
	// A pause that is on its way to the store is decided here.
	if d.Degraded && d.Reason != ratelimit.ReasonPaused || d.Reason == ratelimit.ReasonUnavailable || d.Reason == ratelimit.ReasonCanceled && req.timeout == 0 {
		l.failf(p.record, req.span.to, "a healthy store did not decide: %v", req)
	}
	// A waiter is also refused for those ahead of it, and a penalty lowers the limits.
	byLimit := slices.Contains([]ratelimit.Reason{ratelimit.ReasonLimit, ratelimit.ReasonInFlight, ratelimit.ReasonReserved, ratelimit.ReasonLookupFailed}, d.Reason)
	if !byLimit || req.mayWait() || b.penalized || b.inDoubt > 0 && p.rule.penalties != nil {
		return
	}
	p = req.asked(p)
	s := req.span.since(staleness)
	units, permits := l.passing(p.record, s, req)
	for _, lim := range p.rule.limits {
		least, _ := l.capacity(p.record, lim, s)
		if p.reserve > 0 {
			least -= p.reserved(least) + boostFactor - 1 // A boost multiplies what the rounding has left.
		}
		if lim.algorithm == inFlight {
			if l.mostHeld(p.record, s)+permits >= least || l.anyDisturbed(s) {
				return
			}
		} else if l.mostUsed(p.record, lim, s)+units+b.inDoubt+b.stranded+p.cost+l.rounding(lim) > least {
			return
		}
	}
	l.failf(p.record, req.span.to, "a request that fits was refused: %v", req)
}

func (l *ledger) anyDisturbed(s span) bool {
	return slices.ContainsFunc(l.faults, func(f fault) bool { return f.span.overlaps(s.since(recovery)) })
}

// rounding returns the units that a bucket may lose, which is one to each outage on each instance.
func (l *ledger) rounding(lim limit) int {
	if lim.algorithm == bucket {
		return len(l.faults) * l.instances
	}
	return 0
}

// checkAudit sees that each window and period of the store holds what was
// admitted in it, and that no permit outlasts its work.
func (l *ledger) checkAudit(rec record, a audit) {
	b, now := l.books[rec], moment(a.at)
	if l.anyDisturbed(now) {
		return
	}
	units, permits := l.passing(rec, now, nil)
	for i, lim := range rec.rule.limits {
		var least, most int
		switch {
		case lim.algorithm == inFlight:
			before := func(c *charge) bool { return c.at.to.Before(a.at) && l.undisturbed(c) }
			least, most = l.leastHeld(rec, now, before), l.mostHeld(rec, now)+permits
		case lim.algorithm == bucket && rec.rule.penalties != nil: // A demotion slows the refill.
			continue
		default:
			least = l.leastUsed(rec, lim, now, func(c *charge) bool { return l.storedBy(c).Before(a.at) }) - b.inDoubt
			most = l.mostUsed(rec, lim, now) + units + b.inDoubt + b.stranded + l.rounding(lim)
		}
		if a.used[i] < least || a.used[i] > most {
			l.failf(rec, a.at, "the store holds %d under %v, and should hold %d to %d", a.used[i], lim.times(1), least, most)
		}
	}
}

// checkWait sees that a request waits no longer than the rule that holds it up allows, and that an outage does not cut a wait short.
func (l *ledger) checkWait(req *request) {
	const lateness = 20 * time.Millisecond
	waited, slack := req.span.to.Sub(req.span.from), lateness+l.callTime(req)
	if !l.atomic { // A group that might earn a strike takes a second look.
		slack += time.Second
	}
	var longest, total time.Duration
	for _, p := range req.parts {
		longest, total = max(longest, p.delay), total+p.delay+slack
	}
	if req.route == nested && waited > total || req.route != nested && waited > longest+slack {
		l.failf(req.parts[0].record, req.span.to, "a request waited too long: %v", req)
	}
	if req.route == nested {
		return
	}
	for _, p := range req.parts {
		s := span{req.span.from, req.span.from.Add(p.delay + slack)}
		if lim, limited := p.rule.inFlight(); limited && req.route != take && p.delay > 0 && req.span.to.After(s.to) && !l.disturbed(req.instance, req.span) {
			if _, most := l.capacity(p.record, lim, s); l.leastHeld(p.record, s, l.undisturbed) >= most {
				l.failf(p.record, req.span.to, "a request waited for a permit beyond that rule's delay: %v", req)
			}
		}
		if len(req.parts) == 1 && p.decision.Reason == ratelimit.ReasonUnavailable && waited < p.delay {
			l.failf(p.record, req.span.to, "a waiter gave up on the store before its time: %v", req)
		}
	}
}
