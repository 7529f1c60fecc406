package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file has the store lose data. The bans and boosts of the other rules are too short to show
// what is restored. So one more rule has a single caller, to whom staff do things that last.
const (
	planRule  = "plan"
	planLimit = 1000
)

var customer = ratelimit.AccountKey("customer")

type lossKind int

const (
	everything lossKind = iota
	someKeys
	rollback
)

type loss struct {
	kind      lossKind
	saved, at time.Time
	keys      []protocol.Key // that are evicted
}

func (l loss) name() string { return [...]string{"a flush", "evictions", "a rollback"}[l.kind] }

// drawLosses gives a third of all runs one or two. Some are during an outage, as a restart is.
func drawLosses(d dice, p *plan) (losses []loss) {
	for range pick(d, 0, 0, 0, 0, 1, 2) {
		l := loss{kind: lossKind(d.IntN(3)), at: p.start.Add(d.upTo(runLength))}
		if len(p.faults) > 0 && d.oneIn(2) {
			f := pick(d, p.faults...).span
			l.at = f.from.Add(f.to.Sub(f.from) / 2)
		}
		l.saved = l.at.Add(-d.upTo(pick(d, time.Second, runLength)))
		l.keys = []protocol.Key{{Rule: planRule, Kind: "account", ID: customer.Account()}}
		for range d.between(1, 4) {
			l.keys = append(l.keys, protocol.Key{Rule: pick(d, p.rules...).name, Kind: "account", ID: pick(d, callers...)})
		}
		losses = append(losses, l)
	}
	return losses
}

func (f *fleet) lose(l loss) {
	backup := f.volatile.Save()
	time.Sleep(time.Until(l.at))
	f.audit()
	f.mu.Lock()
	for rec, b := range f.books {
		f.tracef(rec, "%s, of %v", l.name(), b.audits[len(b.audits)-1].used)
		b.lost = append(b.lost, b.audits[len(b.audits)-1])
	}
	f.tracef(record{}, "%s", l.name())
	f.mu.Unlock()

	switch l.kind {
	case everything:
		f.volatile.Restart(nil)
	case rollback:
		f.volatile.Restart(backup)
	case someKeys:
		for _, key := range l.keys {
			f.volatile.Evict(key)
		}
	}
}

// wakeAll gives each instance a call for each record, as an idle one puts back nothing.
func (f *fleet) wakeAll() {
	for _, in := range f.instances {
		_, _ = in.plan.Peek(context.Background(), customer)
		for rec := range f.books {
			_, _ = in.rules[rec.rule].Peek(context.Background(), ratelimit.AccountKey(rec.caller))
		}
	}
}

func (l *ledger) noteLoss(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracef(record{}, "reported: %v", err)
	l.reported++
}

func (l *ledger) checkReports() {
	if l.reported > len(l.losses)*l.instances {
		l.failf(record{}, l.idleFrom, "%d losses were reported", l.reported)
	}
}

// checkRestored sees that a period ends up with no less than the store has lost, and with no unit twice.
func (l *ledger) checkRestored(rec record) {
	b := l.books[rec]
	used, start, ok := l.lastPeriod(rec)
	if !ok || len(l.losses) == 0 {
		return
	}
	lim, _ := rec.rule.find(calendar)
	position := slices.Index(rec.rule.limits, lim)
	for _, lost := range b.lost {
		since := span{lost.at, l.idleFrom}
		passing, _ := l.passing(rec, since, nil)
		least := lost.used[position] - l.refundedSince(rec, lost.at) - passing - b.inDoubt - b.stranded
		if used < least && !lost.at.Before(start) && !l.mayHaveChanged(rec, since.since(runLength), reset) {
			l.failf(rec, l.idleFrom, "the store has lost %d units, and ends with %d", lost.used[position], used)
		}
	}

	// A refund lapses if its charge went to a record that has been replaced.
	most := l.mostUsed(rec, lim, moment(l.idleFrom)) + b.inDoubt + b.stranded
	for _, e := range b.events {
		most += e.Lapsed
	}
	if used > most {
		l.failf(rec, l.idleFrom, "the store ends with %d units, and at most %d were used", used, most)
	}
}

// refundedSince includes the refunds that may have been waiting for the store at that time.
func (l *ledger) refundedSince(rec record, t time.Time) (units int) {
	for _, c := range l.books[rec].charges {
		if c.refund > 0 && !l.recoveredBy(c.instance, c.refundedAt.to).Before(t) {
			units += c.refund
		}
	}
	return units
}

// A planState is what staff have made of the customer.
type planState struct {
	banned, boosted bool
	granted         int
}

type staffWork struct {
	kind   changeKind
	ends   bool // it ends a boost
	units  int
	at     span
	failed bool
}

func (f *fleet) drawStaffWork(d dice, instance int) func() {
	rule, ctx := f.instances[instance].plan, context.Background()
	work := staffWork{kind: pick(d, reset, unban, unban, ban, ban, grant, grant, grant, revoke, boost, boost), ends: d.oneIn(2), units: d.between(1, 20)}
	return func() {
		var err error
		work.at.from = time.Now()
		switch {
		case work.kind == reset:
			err = rule.Reset(ctx, customer)
		case work.kind == unban:
			err = rule.Unban(ctx, customer)
		case work.kind == ban:
			err = rule.Ban(ctx, customer, ratelimit.Forever)
		case work.kind == grant:
			err = rule.Grant(ctx, customer, work.units)
		case work.kind == revoke:
			err = rule.Revoke(ctx, customer, work.units)
		case work.ends:
			err = rule.EndBoost(ctx, customer)
		default:
			err = rule.Boost(ctx, customer, boostFactor, 24*time.Hour)
		}
		work.at.to, work.failed = time.Now(), err != nil
		f.mu.Lock()
		defer f.mu.Unlock()
		f.tracef(record{}, "instance %d: %s %d, ends %t: %v", instance, changeNames[work.kind], work.units, work.ends, err)
		f.staff = append(f.staff, work)
	}
}

func (f *fleet) auditPlan() planState {
	d, _ := f.auditor.plan.Peek(context.Background(), customer)
	return planState{d.Reason == ratelimit.ReasonBanned, d.Boost > 1, d.Limits[0].Granted}
}

// isRestoring reports whether some instances may have put back what they know, and others not yet. A change
// to a grant is then made to a total that another instance may still replace.
func (l *ledger) isRestoring(s span) bool {
	const noticedWithin = 13 * time.Second
	return l.instances > 1 && slices.ContainsFunc(l.losses, func(lost loss) bool {
		since := span{lost.at, s.to}
		return lost.at.Before(s.to) && (s.from.Sub(lost.at) < noticedWithin || l.anyDisturbed(since) && l.anyDisturbed(s.since(noticedWithin)))
	})
}

// checkStaffWork sees that the customer ends up as staff have left them.
func (l *ledger) checkStaffWork() {
	var want planState
	var sureOfBan, sureOfBoost, sureOfGrant = true, true, true
	for i, w := range l.staff {
		// A change that has failed may be made much later, and two at once in either order.
		sure := !slices.ContainsFunc(l.staff[:i+1], func(other staffWork) bool { return other.failed || other != w && other.at.overlaps(w.at) })
		switch w.kind {
		case reset:
			want.banned, want.granted, sureOfBan, sureOfGrant = false, 0, sure, sure
		case ban, unban:
			want.banned, sureOfBan = w.kind == ban, sure
		case boost:
			want.boosted, sureOfBoost = !w.ends, sure
		case grant:
			want.granted, sureOfGrant = want.granted+w.units, sureOfGrant && sure && !l.isRestoring(w.at)
		case revoke:
			want.granted, sureOfGrant = max(want.granted-w.units, 0), sureOfGrant && sure && !l.isRestoring(w.at)
		}
	}
	got := l.lastPlan
	if sureOfBan && got.banned != want.banned || sureOfBoost && got.boosted != want.boosted || sureOfGrant && got.granted != want.granted {
		l.failf(record{}, l.idleFrom, "staff have left the customer %+v, and the store has %+v", want, got)
	}
}
