package simulation

import (
	"math"
	"slices"
	"time"
)

// This file works out what a limit allows, and how much of it is used, by going
// through every charge. Calls take time and some get no answer, so each figure
// is a pair of bounds.

const (
	// recovery is how long after a fault an instance may still be catching up.
	recovery = 3 * time.Second

	// staleness is how old a refusal may be: the 100 ms of the cache, and a call.
	staleness = 150 * time.Millisecond
)

// disturbed reports whether the instance had a fault, or was recovering from one, at any time in s.
func (p *plan) disturbed(instance int, s span) bool {
	return slices.ContainsFunc(p.faults, func(f fault) bool { return f.affects(instance) && f.span.overlaps(s.since(recovery)) })
}

// recoveredBy returns when the store has everything that the instance did at t.
func (p *plan) recoveredBy(instance int, t time.Time) time.Time {
	for _, f := range p.faults { // which are in the order of their starts
		if end := f.span.to.Add(recovery); f.affects(instance) && !t.Before(f.span.from) && t.Before(end) {
			t = end
		}
	}
	return t
}

// capacity returns the least and the most that a limit can have allowed during s.
func (l *ledger) capacity(rec record, lim limit, s span) (least, most int) {
	least = math.MaxInt
	changes := l.policies[rec.rule]
	for i, c := range changes {
		if !c.at.After(s.to) && (i+1 == len(changes) || !changes[i+1].at.Before(s.from)) {
			least, most = min(least, lim.count*c.factor), max(most, lim.count*c.factor)
		}
	}
	if rec.rule.tiered && rec.caller == "vip" {
		if most *= 2; !l.lookUps.overlaps(s.since(rec.rule.cacheFor)) {
			least *= 2
		}
	}
	if l.mayHaveChanged(rec, s.since(boostLength), boost) {
		most *= boostFactor
	}
	if slices.ContainsFunc(l.books[rec].changes, func(c change) bool { return c.kind == boost && !c.failed && c.lastsThrough(s, boostLength) }) {
		least *= boostFactor
	}
	for _, c := range l.books[rec].changes {
		if c.kind == grant && lim.algorithm == calendar && !c.at.from.After(s.to) {
			most += c.units
		}
	}
	return least, most
}

// lastsThrough reports whether a change that lasts for the given time was certainly in force all through s.
func (c change) lastsThrough(s span, length time.Duration) bool {
	return c.at.to.Before(s.from) && s.to.Before(c.at.from.Add(length-time.Millisecond))
}

// storedBy returns when the store has the charge at the latest.
func (l *ledger) storedBy(c *charge) time.Time {
	if c.degraded {
		return l.recoveredBy(c.instance, c.at.to)
	}
	return c.at.to
}

// A hit is units with the time from which a limit counts them.
type hit struct {
	at    time.Time
	units int
}

// leastUsed returns the units that a limit certainly counts all through s, of the charges that include accepts.
func (l *ledger) leastUsed(rec record, lim limit, s span, include func(*charge) bool) int {
	var hits []hit
	for _, c := range l.books[rec].charges {
		if !c.counted() || !include(c) || l.mayBeReset(c, s) {
			continue
		}
		// An instance's own bucket refills during an outage, unaware of what others take from the store's.
		if lim.algorithm == bucket && c.degraded && l.instances > 1 {
			continue
		}
		h := hit{c.at.from.Add(-time.Millisecond), c.units}
		if c.refund > 0 && !c.refundedAt.from.After(s.to) {
			h.units -= c.refund
		}
		hits = append(hits, h)
	}
	switch lim.algorithm {
	case fixed: // The window may have opened at any earlier charge.
		return 0
	case bucket:
		return int(bucketLevel(hits, lim, l.fastestRate(rec, s), s.to))
	}
	return sum(hits, func(h hit) bool { return lim.counts(h.at, s.to) })
}

// mostUsed returns the units that a limit may count at some time in s.
func (l *ledger) mostUsed(rec record, lim limit, s span) int {
	var hits []hit
	for _, c := range l.books[rec].charges {
		if !c.counted() || c.at.from.After(s.to) || l.isReset(c, s) {
			continue
		}
		h := hit{c.at.to, c.units}
		if lim.algorithm != aligned && lim.algorithm != calendar { // whose usage stays in the period that admitted it
			h.at = l.storedBy(c)
		}
		if c.refund > 0 && lim.algorithm != bucket && l.recoveredBy(c.instance, c.refundedAt.to).Before(s.from) {
			h.units -= c.refund
		}
		hits = append(hits, h)
	}
	if lim.algorithm == bucket {
		// A bucket gives back only what has not refilled, so a charge that was refunded can leave a trace.
		for _, req := range l.requests {
			for _, p := range req.parts {
				if p.record == rec && mayGiveBack(req) && !req.span.from.After(s.to) {
					hits = append(hits, hit{l.recoveredBy(req.instance, req.span.to), p.cost})
				}
			}
		}
		for _, c := range l.books[rec].changes {
			if c.kind == pause && !c.at.from.After(s.to) { // It empties the bucket, and adds what would refill meanwhile.
				_, most := l.capacity(rec, lim, span{l.start, s.to})
				debt := l.fastestRate(rec, s) * pauseLength.Seconds() / lim.window.Seconds()
				hits = append(hits, hit{l.recoveredBy(c.instance, c.at.to), most + int(math.Ceil(debt))})
			}
		}
		return int(math.Ceil(bucketLevel(hits, lim, bucketRate, s.from.Add(-time.Millisecond))))
	}
	if lim.algorithm == sliding { // It may count a unit for a 256th of the window too long.
		lim.window += lim.window / 256
	}
	return sum(hits, func(h hit) bool { return h.at.After(s.from) || lim.counts(h.at, s.from) })
}

// counts reports whether a unit from one time still counts at a later one.
func (l limit) counts(charged, now time.Time) bool {
	if l.algorithm == aligned || l.algorithm == calendar {
		return charged.Truncate(l.window).Equal(now.Truncate(l.window))
	}
	return now.Sub(charged) < l.window
}

func sum(hits []hit, include func(hit) bool) (units int) {
	for _, h := range hits {
		if include(h) {
			units += h.units
		}
	}
	return units
}

// fastestRate returns the most units that a bucket may have regained in a window, up to the end of s.
func (l *ledger) fastestRate(rec record, s span) float64 {
	if l.mayHaveChanged(rec, span{l.start, s.to}, boost) {
		return bucketRate * boostFactor
	}
	return bucketRate
}

// mostRefunded returns the units that may have been given back during s.
func (l *ledger) mostRefunded(rec record, s span) int {
	units, _ := l.passing(rec, s, nil)
	for _, c := range l.books[rec].charges {
		if c.refund > 0 && c.refundedAt.overlaps(s) {
			units += c.refund
		}
	}
	return units
}

// bucketLevel returns the units that have not refilled by now.
func bucketLevel(hits []hit, lim limit, rate float64, now time.Time) (level float64) {
	slices.SortFunc(hits, func(a, b hit) int { return b.at.Compare(a.at) })
	units := 0
	for _, h := range hits {
		units += h.units
		level = max(level, float64(units)-rate*max(now.Sub(h.at).Seconds(), 0)/lim.window.Seconds())
	}
	return level
}

// mayBeReset also counts a Reset that failed, as it may have been applied, even late.
func (l *ledger) mayBeReset(c *charge, s span) bool {
	return l.mayHaveChanged(c.record, span{c.at.from, s.to}, reset)
}

func (l *ledger) mayHaveChanged(rec record, s span, kinds ...changeKind) bool {
	return slices.ContainsFunc(l.books[rec].changes, func(c change) bool {
		if c.failed {
			c.at.to = c.at.to.Add(runLength)
		}
		return slices.Contains(kinds, c.kind) && c.at.overlaps(s)
	})
}

func (l *ledger) isReset(c *charge, s span) bool {
	return slices.ContainsFunc(l.books[c.record].changes, func(r change) bool {
		return r.kind == reset && !r.failed && l.storedBy(c).Before(r.at.from) && r.at.to.Before(s.from)
	})
}

// leastHeld returns how many permits are certainly held all through s, of those that include accepts.
func (l *ledger) leastHeld(rec record, s span, include func(*charge) bool) (permits int) {
	for _, c := range l.books[rec].charges {
		if c.permit && !c.at.to.After(s.from) && c.ended.After(s.to) && include(c) {
			permits++
		}
	}
	return permits
}

// undisturbed reports whether the store has counted a permit for all of its life.
func (l *ledger) undisturbed(c *charge) bool {
	return !l.disturbed(c.instance, span{c.at.from, c.ended})
}

// mostHeld returns how many permits the store may count at some time in s.
func (l *ledger) mostHeld(rec record, s span) (permits int) {
	for _, c := range l.books[rec].charges {
		if c.permit && s.overlaps(span{c.at.from, c.ended.Add(staleness)}) {
			if permits++; c.degraded { // If its Take reaches the store after a renewal has, it is counted twice.
				permits++
			}
		}
	}
	return permits
}

// passing returns what the requests of several rules, other than except, may
// have taken from a record during s and then given back.
func (l *ledger) passing(rec record, s span, except *request) (units, permits int) {
	for _, req := range l.requests {
		if req == except || !mayGiveBack(req) {
			continue
		}
		for _, p := range req.parts {
			if p.record == rec && s.since(staleness).overlaps(req.span) {
				units, permits = units+p.cost, permits+1
			}
		}
	}
	return units, permits
}

// mayGiveBack reports whether one of a request's rules may have been charged, and then refunded because of another.
func mayGiveBack(req *request) bool {
	return len(req.parts) > 1 && (!req.admitted || req.route == nested || req.mayWait())
}
