package simulation

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	bills "github.com/ratelimit/ratelimit/ledger"
)

// checkEvents sees that the events add up to what was admitted.
func (l *ledger) checkEvents(rec record) {
	b, admitted, reported := l.books[rec], 0, 0
	for _, c := range b.charges {
		if c.counted() {
			admitted += c.units - c.refund
		}
	}
	for _, e := range b.events {
		reported += e.Units - e.Lapsed
	}
	if reported < admitted-b.inDoubt || reported > admitted+b.stranded+b.inDoubt {
		l.failf(rec, l.idleFrom, "the events add up to %d units, and %d were admitted", reported, admitted)
	}
}

// A billingKind says where the limiters keep their own ledger.
type billingKind int

const (
	inTheStore billingKind = iota + 1
	besideIt
)

// checkBills sees that the limiters' ledger ends with the store's figure, and that its periods add up to what was admitted.
func (l *ledger) checkBills(rec record) {
	b := l.books[rec]
	stored, start, ok := l.lastPeriod(rec)
	if !ok || l.billed == nil {
		return
	}
	var last, total int
	for row, err := range bills.Of(context.Background(), l.billed, ratelimit.AccountKey(rec.caller).String(), l.start, l.idleFrom) {
		if err != nil {
			l.failf(rec, l.idleFrom, "reading the ledger: %v", err)
		}
		if row.Rule == rec.rule.name {
			total += int(row.Used)
			if row.Start.Equal(start) {
				last = int(row.Used)
			}
		}
	}
	// Nobody has seen what a reset without an answer has done.
	if slices.ContainsFunc(b.changes, func(c change) bool { return c.kind == reset && c.failed }) {
		return
	}
	if last < stored-b.inDoubt || last > stored+b.inDoubt {
		l.failf(rec, l.idleFrom, "the ledger has %d units, and the store %d", last, stored)
	}
	admitted := 0
	for _, c := range b.charges {
		if c.counted() {
			admitted += c.units - c.refund
		}
	}
	whole := len(l.losses) == 0 && !l.mayHaveChanged(rec, span{l.start, l.idleFrom}, reset)
	if whole && (total < admitted-b.inDoubt || total > admitted+b.inDoubt+b.stranded) {
		l.failf(rec, l.idleFrom, "the ledger's periods add up to %d units, and %d were admitted", total, admitted)
	}
}

// lastPeriod returns what the store held under the calendar limit at the last audit, and the start of that day.
// It reports false if the rule has no such limit.
func (l *ledger) lastPeriod(rec record) (used int, start time.Time, ok bool) {
	i, audits := slices.IndexFunc(rec.rule.limits, func(l limit) bool { return l.algorithm == calendar }), l.books[rec].audits
	if i < 0 {
		return 0, start, false
	}
	last := audits[len(audits)-1]
	return last.used[i], last.at.Truncate(24 * time.Hour), true
}

// checkPeriods sees that the units of the events of a period, since any reset, are what the store holds.
func (l *ledger) checkPeriods(rec record) {
	b := l.books[rec]
	used, start, ok := l.lastPeriod(rec)
	// An event can be overtaken by that of a reset, and usage from an outage can follow it to the store.
	racesReset := (l.latency > 0 || len(l.faults) > 0) && l.mayHaveChanged(rec, span{l.start, l.idleFrom}, reset)
	if !ok || racesReset {
		return
	}
	units := 0
	for _, e := range b.events {
		if e.Kind == ratelimit.EventReset {
			units = 0
		} else if e.Period.Start.Equal(start) {
			units += e.Units
		}
	}
	if units < used-b.inDoubt-b.stranded || units > used+b.inDoubt {
		l.failf(rec, l.idleFrom, "the last period's events add up to %d units, and the store holds %d", units, used)
	}
}

// checkThresholds sees that each is raised once in a period if usage ends up there, and never on estimates alone.
func (l *ledger) checkThresholds(rec record) {
	b := l.books[rec]
	lim, _ := rec.rule.find(calendar)
	used, lastStart, _ := l.lastPeriod(rec)
	whole := span{l.start, l.idleFrom}
	for _, share := range thresholds {
		raised := map[int64]int{}
		for _, e := range b.events {
			if e.Kind != ratelimit.EventThreshold || e.Threshold != share {
				continue
			}
			raised[e.Period.Start.Unix()]++
			if settled := l.mostSettled(rec, e.Period); float64(settled) < share*float64(e.Decision.Included) {
				l.failf(rec, l.idleFrom, "the threshold %v of %d was raised, and at most %d units were settled", share, e.Decision.Included, settled)
			}
		}
		// Each grant and each new plan may arm it again.
		most := len(l.policies[rec.rule])
		for _, c := range b.changes {
			if c.kind == grant || c.kind == revoke {
				most++
			}
		}
		for _, times := range raised {
			if times > most {
				l.failf(rec, l.idleFrom, "the threshold %v was raised %d times in a period", share, times)
			}
		}

		// Usage that was counted after a failed look-up, or that nobody knows of, is seen only at the next request.
		_, capacity := l.capacity(rec, lim, whole)
		unseen := b.inDoubt + b.stranded
		if lim.billed && raised[lastStart.Unix()] == 0 && float64(used-unseen) >= math.Ceil(share*float64(capacity+l.granted(rec))/2) && (!rec.rule.tiered || l.lookUps == span{}) {
			l.failf(rec, l.idleFrom, "the threshold %v was not raised, and the store holds %d under %v", share, used, lim.times(1))
		}
	}
}

func (l *ledger) granted(rec record) (units int) {
	for _, c := range l.books[rec].changes {
		if c.kind == grant {
			units += c.units
		}
	}
	return units
}

// mostSettled returns how much of a period's usage can have counted as settled.
func (l *ledger) mostSettled(rec record, period ratelimit.Period) int {
	b := l.books[rec]
	units := b.inDoubt + b.stranded
	for _, c := range b.charges {
		if !c.counted() || !c.at.overlaps(span{period.Start, period.End}) {
			continue
		}
		// Without HTTP, a cost of 1 is no estimate.
		if units += c.units; c.units > 1 {
			units -= c.refund
		}
	}
	for _, req := range l.requests {
		for _, p := range req.parts {
			if p.record == rec && p.cost == 1 && req.route <= acquire && mayGiveBack(req) {
				units++
			}
		}
	}
	return units
}
