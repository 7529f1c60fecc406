package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	runLength = time.Minute
	maxCost   = 5

	// alignment is the shortest aligned window. Every period starts at a multiple of it.
	alignment = 10 * time.Second
)

// callers are few, so that requests meet on their records.
var callers = []string{"normal", "vip"}

// A plan is what a seed has drawn, apart from the traffic.
type plan struct {
	start     time.Time
	instances int
	atomic    bool // the store decides several keys in one step
	latency   time.Duration
	rules     []*rule
	faults    []fault
	losses    []loss
	billing   billingKind
	serving   []span // when each instance gets traffic
	lookUps   span   // in which every look-up of a tier fails
}

// A span is a stretch of time, or the bounds of a moment that is not known exactly.
type span struct{ from, to time.Time }

func moment(t time.Time) span { return span{t, t} }

func (s span) overlaps(other span) bool { return !s.from.After(other.to) && !other.from.After(s.to) }

// since returns s with its start moved back.
func (s span) since(d time.Duration) span { return span{s.from.Add(-d), s.to} }

type algorithm int

const (
	sliding algorithm = iota
	fixed
	aligned
	calendar
	bucket
	inFlight
)

type limit struct {
	algorithm algorithm
	count     int // for a bucket, its burst
	window    time.Duration

	billed bool // it is soft from half its count on, and has thresholds
}

// thresholds are shares of the half of a billed limit that is included.
var thresholds = []float64{0.25, 1}

// bucketRate is how many units a bucket regains in a window, whatever the tier.
const bucketRate = 4

func (l limit) times(factor int) ratelimit.Limit {
	count := l.count * factor
	switch l.algorithm {
	case fixed:
		return ratelimit.Per(count, l.window).Fixed()
	case aligned:
		return ratelimit.Per(count, l.window).Aligned()
	case calendar:
		if l.billed {
			return ratelimit.PerDay(count / 2).In(time.UTC).Soft(count).Notify(thresholds...)
		}
		return ratelimit.PerDay(count).In(time.UTC)
	case bucket:
		return ratelimit.Per(bucketRate, l.window).Burst(count)
	case inFlight:
		return ratelimit.InFlight(count).Lease(l.window)
	}
	return ratelimit.Per(count, l.window)
}

type outageKind int

const (
	local outageKind = iota
	perIP
	allow
	refuse
)

type rule struct {
	name      string
	limits    []limit
	outage    outageKind
	shares    int // into how many OutageLocal divides the limits; zero is the default mode
	tiered    bool
	cacheFor  time.Duration
	penalties []ratelimit.Penalty
	trial     bool
}

func (r *rule) String() string {
	return fmt.Sprintf("%s: %v, outage %s/%d, tiered %t, trial %t",
		r.name, r.policy(1), [...]string{"local", "per IP", "allow", "refuse"}[r.outage], r.shares, r.tiered, r.trial)
}

func (r *rule) policy(factor int) ratelimit.Policy {
	var limits []ratelimit.Limit
	for _, l := range r.limits {
		limits = append(limits, l.times(factor))
	}
	p := ratelimit.Allow(limits...)
	if r.penalties != nil {
		p = p.Penalize(2*time.Second, r.penalties...)
	}
	if r.trial {
		p = p.Shadow(ratelimit.Allow(ratelimit.PerMinute(20), ratelimit.InFlight(2)))
	}
	return p
}

// policies multiplies the rule's counts by factor, and by two more for the vip tier.
func (r *rule) policies(factor int, failing span) ratelimit.PolicySource {
	if !r.tiered {
		return r.policy(factor)
	}
	return ratelimit.Tiers{
		Of: func(_ context.Context, key ratelimit.Key) (string, error) {
			if failing.overlaps(moment(time.Now())) {
				return "", errors.New("the database is down")
			}
			return key.Account(), nil
		},
		CacheFor: r.cacheFor,
		Default:  "normal",
		Policies: map[string]ratelimit.Policy{"normal": r.policy(factor), "vip": r.policy(2 * factor)},
	}
}

func (r *rule) outageMode() ratelimit.OutageMode {
	switch r.outage {
	case perIP:
		return ratelimit.OutagePerIP(ratelimit.PerSecond(3))
	case allow:
		return ratelimit.OutageAllow()
	case refuse:
		return ratelimit.OutageRefuse()
	}
	if r.shares == 0 {
		return ratelimit.OutageMode{}
	}
	return ratelimit.OutageLocal(r.shares)
}

func (r *rule) inFlight() (limit, bool) { return r.find(inFlight) }

func (r *rule) find(a algorithm) (limit, bool) {
	i := slices.IndexFunc(r.limits, func(l limit) bool { return l.algorithm == a })
	return r.limits[max(i, 0)], i >= 0
}

// dice is a seeded source of choices.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 19))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most int) int { return least + d.IntN(most-least+1) }

// upTo returns a time in microseconds, so that few things happen at the same moment.
func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(1+d.Int64N(most.Microseconds())) * time.Microsecond
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// drawPlan starts half of all runs so that they cross midnight.
func drawPlan(d dice, now time.Time) *plan {
	midnight := now.Truncate(24 * time.Hour).Add(24 * time.Hour)
	p := &plan{
		start:     midnight.Add(-d.upTo(2 * runLength)),
		instances: d.between(1, 3),
		atomic:    !d.oneIn(3),
		latency:   pick(d, 0, 300*time.Microsecond, 2*time.Millisecond),
	}
	for i := range d.between(2, 4) {
		p.rules = append(p.rules, drawRule(d, string(rune('a'+i)), p.instances))
	}
	for range d.IntN(4) {
		p.faults = append(p.faults, drawFault(d, p))
	}
	slices.SortFunc(p.faults, func(a, b fault) int { return a.span.from.Compare(b.span.from) })
	if d.oneIn(3) {
		from := p.start.Add(d.upTo(runLength))
		p.lookUps = span{from, from.Add(d.upTo(10 * time.Second))}
	}
	p.serving, p.losses, p.billing = drawServing(d, p), drawLosses(d, p), billingKind(d.IntN(3))
	return p
}

func drawRule(d dice, name string, instances int) *rule {
	r := &rule{
		name: name, outage: pick(d, local, local, local, perIP, allow, refuse), shares: pick(d, 0, 0, 1, instances),
		tiered: d.oneIn(3), cacheFor: pick(d, 0, time.Second), trial: d.oneIn(6),
	}
	for _, i := range d.Perm(int(inFlight))[:d.between(1, 2)] {
		r.limits = append(r.limits, drawLimit(d, algorithm(i)))
	}
	if d.oneIn(3) {
		r.limits = append(r.limits[:d.IntN(2)], limit{inFlight, d.between(1, 4), pick(d, 3*time.Second, 30*time.Second), false})
	}
	if d.oneIn(2) { // This limit refuses nothing, and shows all that the store has counted.
		r.limits = append(r.limits, limit{sliding, 1_000_000, time.Hour, false})
	}
	if d.oneIn(5) {
		r.penalties = []ratelimit.Penalty{{Strikes: 2, Duration: 3 * time.Second, Share: 0.5}, {Strikes: 3, Duration: 2 * time.Second}}
	}
	return r
}

func drawLimit(d dice, a algorithm) limit {
	switch a {
	case calendar:
		return limit{a, d.between(20, 200), 24 * time.Hour, !d.oneIn(3)}
	case aligned:
		return limit{a, d.between(maxCost, 60), pick(d, alignment, time.Minute, 24*time.Hour), false}
	}
	return limit{a, d.between(maxCost, 30), time.Duration(d.between(1, 15)) * time.Second, false}
}

func drawFault(d dice, p *plan) fault {
	from := p.start.Add(d.upTo(runLength))
	f := fault{
		kind:     pick(d, down, down, silent, frozen, lostReply),
		span:     span{from, from.Add(d.upTo(pick(d, 300*time.Millisecond, 3*time.Second, 20*time.Second)))},
		instance: everyInstance,
	}
	if midnight := p.start.Truncate(24 * time.Hour).Add(24 * time.Hour); d.oneIn(3) && midnight.Sub(p.start) < runLength {
		f.span = span{midnight.Add(-d.upTo(10 * time.Second)), midnight.Add(d.upTo(10 * time.Second))}
	}
	if d.oneIn(3) {
		f.instance = d.IntN(p.instances)
	}
	return f
}
