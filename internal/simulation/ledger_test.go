package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

const (
	banLength, pauseLength, boostLength = 4 * time.Second, 3 * time.Second, 10 * time.Second
	boostFactor                         = 2
)

// A record is one caller under one rule.
type record struct {
	rule   *rule
	caller string
}

func (r record) String() string {
	if r.rule == nil {
		return "the fleet"
	}
	return r.rule.name + "/" + r.caller
}

// A ledger is the simulation's own account of a run. It only takes notes, which are checked afterwards.
type ledger struct {
	*plan
	idleFrom time.Time // when all work has long ended

	mu       sync.Mutex
	requests []*request
	books    map[record]*book
	policies map[*rule][]policyChange
	removals map[*rule][]span
	logins   []*login
	shares   []share
	billed   store.Ledger // the limiter's own ledger, or nil
	staff    []staffWork
	lastPlan planState
	reported int                 // losses
	failures map[int][]time.Time // of each instance's calls
	lastCall time.Time
	trace    []note
	problems []note
}

// A book is what the ledger has on one record.
type book struct {
	charges []*charge // in the order in which they were admitted
	changes []change
	audits  []audit
	lost    []audit // what the store held just before each loss

	events    []ratelimit.Event // with units or a threshold
	penalized bool

	// inDoubt is how many units the store may or may not have, as no answer came.
	inDoubt int
	// stranded is how many units were charged to requests that should not pay
	// them, if an outage kept them from being given back. Under OutageLocal, none does.
	stranded int
}

// A charge is units that a caller was told they have used.
type charge struct {
	record
	part     *part // nil for units that cannot be refused: from Charge, or from Settle at a higher cost
	instance int
	units    int
	at       span
	degraded bool

	refund     int
	refundedAt span

	permit bool
	ended  time.Time // its work
	lost   bool
}

type changeKind int

const (
	reset changeKind = iota
	unban
	ban
	grant
	revoke
	boost
	pause
)

var changeNames = [...]string{"reset", "unban", "ban", "grant", "revoke", "boost", "pause"}

// A change is something that an operator did.
type change struct {
	kind     changeKind
	instance int
	units    int
	at       span
	failed   bool
}

type policyChange struct {
	at     time.Time
	factor int
}

// An audit is what the store held under each limit.
type audit struct {
	at   time.Time
	used []int
}

type note struct {
	record record
	at     time.Time
	text   string
}

func newLedger(p *plan) *ledger {
	l := &ledger{plan: p, books: map[record]*book{}, policies: map[*rule][]policyChange{}, removals: map[*rule][]span{}, failures: map[int][]time.Time{}}
	for _, r := range p.rules {
		l.policies[r] = []policyChange{{factor: 1}}
		for _, caller := range callers {
			l.books[record{r, caller}] = new(book)
		}
	}
	return l
}

// bookOf returns nil for the records of a trial or a threshold.
func (l *ledger) bookOf(ruleName, caller string) *book {
	return l.books[record{l.ruleNamed(ruleName), caller}]
}

func (l *ledger) ruleNamed(name string) *rule {
	if i := slices.IndexFunc(l.rules, func(r *rule) bool { return r.name == name }); i >= 0 {
		return l.rules[i]
	}
	return nil
}

func (l *ledger) tracef(rec record, format string, args ...any) {
	l.trace = append(l.trace, note{rec, time.Now(), fmt.Sprintf(format, args...)})
}

func (l *ledger) failf(rec record, at time.Time, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.problems = append(l.problems, note{rec, at, fmt.Sprintf(format, args...)})
}

// noteRequest follows a decision, and returns a charge for each record if it admitted the request.
func (l *ledger) noteRequest(req *request) (charges []*charge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	req.span.to = time.Now()
	l.requests = append(l.requests, req)
	for _, p := range req.parts {
		l.tracef(p.record, "%v", req)
		if mayGiveBack(req) && p.rule.outage != local && l.disturbed(req.instance, req.span) {
			l.books[p.record].stranded += p.cost
		}
		if !req.admitted || isUnlimited(&p.decision) {
			continue
		}
		// A rule that is mounted twice charges the higher cost, once.
		if i := slices.IndexFunc(charges, func(c *charge) bool { return c.record == p.record }); i >= 0 {
			charges[i].units = max(charges[i].units, p.cost)
			continue
		}
		_, limited := p.rule.inFlight()
		c := &charge{
			record: p.record, part: p, instance: req.instance, units: p.cost, at: l.decidedIn(req),
			degraded: p.decision.Degraded, permit: limited && req.route != take,
		}
		charges, l.books[p.record].charges = append(charges, c), append(l.books[p.record].charges, c)
	}
	return charges
}

// decidedIn returns when an admitted request was counted. One that waited was counted at the end of its wait.
func (l *ledger) decidedIn(req *request) span {
	if last := moment(req.span.to).since(l.callTime(req)); req.route != nested && last.from.After(req.span.from) && req.mayWait() {
		return last
	}
	return req.span
}

// callTime returns the most that the store's calls can add to a request.
func (l *ledger) callTime(req *request) time.Duration {
	if l.disturbed(req.instance, req.span) {
		return time.Second
	}
	return time.Millisecond + 40*l.latency
}

func (l *ledger) noteForced(instance int, rec record, units int, began time.Time, degraded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracef(rec, "instance %d: charge %d, degraded %t", instance, units, degraded)
	b := l.books[rec]
	b.charges = append(b.charges, &charge{record: rec, instance: instance, units: units, at: span{began, time.Now()}, degraded: degraded})
}

func (l *ledger) noteSettlement(c *charge, began time.Time, err error) {
	at, cost := span{began, time.Now()}, c.part.settle
	disturbed := l.disturbed(c.instance, at)
	if mayFail := disturbed && (c.rule.outage != local || !errors.Is(err, store.ErrNotApplied)); err != nil && !mayFail {
		l.failf(c.record, at.to, "settling %d at %d failed: %v", c.units, cost, err)
	}
	if err == nil && c.counted() && cost > c.units {
		// Only OutageLocal settles without the store, and Settle does not say whether it had to.
		l.noteForced(c.instance, c.record, cost-c.units, began, disturbed && c.rule.outage == local)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracef(c.record, "instance %d: settle %d at %d: %v", c.instance, c.units, cost, err)
	if err == nil && cost < c.units {
		c.refund, c.refundedAt = c.units-cost, at
	}
}

// noteResponse follows the status, at which CountIf gives back the charges that it waives. Nobody is told if that fails.
func (l *ledger) noteResponse(charges []*charge, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range charges {
		if !c.part.waived {
			continue
		}
		l.tracef(c.record, "instance %d: waive %d", c.instance, c.units)
		c.refund, c.refundedAt = c.units, span{began, time.Now()}
		if c.rule.outage != local && l.disturbed(c.instance, c.refundedAt) {
			l.books[c.record].stranded += c.units
		}
	}
}

// counted reports whether the units belong in the store, now or after an outage.
func (c *charge) counted() bool { return !c.degraded || c.rule.outage == local }

func (l *ledger) noteEnd(charges []*charge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range charges {
		select {
		case <-c.part.decision.Lost():
			c.lost = true
		default:
		}
		if c.ended = time.Now(); c.permit {
			l.tracef(c.record, "instance %d: release, lost %t", c.instance, c.lost)
		}
	}
}

func (l *ledger) noteChange(instance int, rec record, kind changeKind, units int, apply func() error) {
	began := time.Now()
	if l.mayBeRemoved(rec.rule, moment(began)) { // Most changes need the rule's limits.
		return
	}
	err := apply()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tracef(rec, "instance %d: %s %d: %v", instance, changeNames[kind], units, err)
	b := l.books[rec]
	b.changes = append(b.changes, change{kind, instance, units, span{began, time.Now()}, err != nil})
}

func (l *ledger) notePolicy(r *rule, factor int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, caller := range callers {
		l.tracef(record{r, caller}, "the counts are multiplied by %d", factor)
	}
	l.policies[r] = append(l.policies[r], policyChange{time.Now(), factor})
}

func (l *ledger) noteEvent(_ context.Context, e ratelimit.Event) {
	if e.Kind == ratelimit.EventDataLost {
		l.noteLoss(e.Err)
	}
	if e.Decision.Shadow || l.ruleNamed(e.Decision.Rule) == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.bookOf(e.Decision.Rule, e.Decision.Key.Account())
	if e.Units != 0 || e.Lapsed != 0 || e.Kind == ratelimit.EventThreshold || e.Kind == ratelimit.EventReset {
		b.events = append(b.events, e)
	}
	if e.Kind == ratelimit.EventThreshold {
		l.tracef(record{l.ruleNamed(e.Decision.Rule), e.Decision.Key.Account()}, "threshold %v of %d", e.Threshold, e.Decision.Included)
	}
	b.penalized = b.penalized || e.Kind == ratelimit.EventPenalty
}

func (l *ledger) noteAudit(rec record, limits []ratelimit.Usage) {
	a := audit{at: time.Now()}
	for _, u := range limits {
		a.used = append(a.used, u.Used)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.books[rec].audits = append(l.books[rec].audits, a)
}

// noteCall follows a call that has reached the store, or failed to.
func (l *ledger) noteCall(instance int, req *protocol.Request, sent time.Time, err error, callerLeft bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastCall = time.Now()
	if err != nil && !callerLeft && !isUpkeep(req) {
		l.failures[instance] = append(l.failures[instance], l.lastCall)
	}
	// Usage that is written back in the last moment of a period may land in the next.
	crossed := req.Op == protocol.Charge && !sent.Truncate(alignment).Equal(l.lastCall.Truncate(alignment))
	if !errors.Is(err, errNoAnswer) && !crossed {
		return
	}
	for _, m := range append(slices.Clip(req.Members), *req) {
		if b := l.bookOf(m.Key.Rule, m.Key.ID); b != nil && (m.Op == protocol.Take || m.Op == protocol.Charge) {
			b.inDoubt += int(m.Cost + m.Refund)
		}
	}
}
