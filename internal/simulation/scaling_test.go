package simulation

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file has instances join and leave the fleet. While one serves, it has a new caller
// every second under the default outage mode, whose limit in an outage shows its share.
const (
	steadyLimit = 60

	knownWithin     = 10 * time.Second // a new instance is counted by the others
	forgottenWithin = 30 * time.Second // and one that has left is not
)

// drawServing keeps the first instance for the whole run.
func drawServing(d dice, p *plan) (serving []span) {
	for i := range p.instances {
		s := span{p.start, p.start.Add(runLength)}
		if i > 0 && d.oneIn(4) {
			s.from = p.start.Add(d.upTo(runLength))
		} else if i > 0 && d.oneIn(3) {
			s.to = p.start.Add(d.upTo(runLength))
		}
		serving = append(serving, s)
	}
	return serving
}

// servingAt returns the instances that serve at some time in s.
func (p *plan) servingAt(s span) (instances []int) {
	for i, serving := range p.serving {
		if serving.overlaps(s) {
			instances = append(instances, i)
		}
	}
	return instances
}

// A share is the limit that an instance has given a new caller in an outage.
type share struct {
	instance, limit int
	at              time.Time
}

func (f *fleet) serveSteadily(instance int) {
	for time.Sleep(time.Until(f.serving[instance].from)); time.Now().Before(f.serving[instance].to); time.Sleep(time.Second) {
		d, _ := f.instances[instance].steady.Take(context.Background(), ratelimit.AccountKey(fmt.Sprint(instance, time.Now())), 1)
		if d.Degraded {
			f.mu.Lock()
			f.shares = append(f.shares, share{instance, d.Limit, time.Now()})
			f.mu.Unlock()
		}
	}
}

// checkShares sees that in the first outage, an instance has counted those that were serving beside it, and no others.
func (l *ledger) checkShares() {
	for _, s := range l.shares {
		if len(l.faults) == 0 {
			l.failf(record{}, s.at, "a healthy store did not decide")
			return
		}
		began := l.faults[0].span.from
		if !l.faults[0].affects(s.instance) || !l.faults[0].span.overlaps(moment(s.at)) || len(l.faults) > 1 && l.faults[1].span.from.Before(s.at) {
			continue
		}
		least, most := 0, len(l.servingAt(span{began.Add(-forgottenWithin), s.at}))
		for _, other := range l.servingAt(moment(began)) {
			if l.serving[other].from.Before(began.Add(-knownWithin)) && l.serving[s.instance].from.Before(began.Add(-knownWithin)) {
				least++
			}
		}
		if instances := steadyLimit / s.limit; instances > most || instances < least && len(l.losses) < 2 {
			l.failf(record{}, s.at, "instance %d has counted %d instances, and there are %d to %d", s.instance, instances, least, most)
		}
	}
}
