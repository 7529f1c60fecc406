package simulation

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var (
	firstSeed = flag.Uint64("first", 0, "the first seed to run")
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
)

// eachSeed runs f on a fake clock that shows the start of the seed's plan.
func eachSeed(t *testing.T, f func(t *testing.T, d dice, p *plan)) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
				d := newDice(seed)
				p := drawPlan(d, time.Now())
				time.Sleep(time.Until(p.start))
				f(t, d, p)
			})
		})
	}
}

func TestSimulation(t *testing.T) {
	eachSeed(t, func(t *testing.T, d dice, p *plan) {
		f := newFleet(p)
		f.run(d)
		if f.check(); len(f.problems) > 0 {
			t.Error(f.report())
		}
	})
}

// report describes the first problem, with the plan and what led up to it on its record.
func (l *ledger) report() string {
	const traceLength = 25
	first := slices.MinFunc(l.problems, func(a, b note) int { return a.at.Compare(b.at) })
	var b strings.Builder
	fmt.Fprintf(&b, "%s %v: %s\n%v", clock(first.at), first.record, first.text, l.plan)
	trace := slices.DeleteFunc(slices.Clone(l.trace), func(n note) bool { return n.record != first.record || n.at.After(first.at) })
	for _, n := range trace[max(len(trace)-traceLength, 0):] {
		fmt.Fprintf(&b, "%s %s\n", clock(n.at), n.text)
	}
	return b.String()
}

func (p *plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d instances, atomic groups %t, latency %v, billing %d\n", p.instances, p.atomic, p.latency, p.billing)
	for _, r := range p.rules {
		fmt.Fprintln(&b, r)
	}
	for _, f := range p.faults {
		fmt.Fprintf(&b, "%s from %s to %s, for instance %d (-1 is all)\n", f.name(), clock(f.span.from), clock(f.span.to), f.instance)
	}
	for _, l := range p.losses {
		fmt.Fprintf(&b, "%s at %s, with a backup from %s\n", l.name(), clock(l.at), clock(l.saved))
	}
	for i, s := range p.serving {
		fmt.Fprintf(&b, "instance %d serves from %s to %s\n", i, clock(s.from), clock(s.to))
	}
	return b.String()
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }
