package simulation

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
)

var byAccount = ratelimit.ByAccount(func(r *http.Request) string { return r.Header.Get("Account") })

// A fleet is the instances of one run, on one store.
type fleet struct {
	*ledger
	instances []instance
	auditor   instance // reads the store directly, with no fault in the way
	running   sync.WaitGroup
}

type instance struct {
	limiter *ratelimit.Limiter
	rules   map[*rule]*ratelimit.Rule
	logins  http.Handler
}

func newInstance(p *plan, c ratelimit.Config) instance {
	c.Logger = slog.New(slog.DiscardHandler)
	limiter := ratelimit.New(c)
	in := instance{limiter, map[*rule]*ratelimit.Rule{}, loginHandler(limiter)}
	for _, r := range p.rules {
		in.rules[r] = in.limiter.Rule(r.name, byAccount, r.policies(1, p.lookUps)).OnOutage(r.outageMode())
	}
	return in
}

func newFleet(p *plan) *fleet {
	shared := memstore.New()
	f := &fleet{ledger: newLedger(p), auditor: newInstance(p, ratelimit.Config{Store: shared})}
	for i := range p.instances {
		f.instances = append(f.instances, newInstance(p, ratelimit.Config{Store: link{shared, i, f.ledger}, Observer: f.noteEvent}))
	}
	return f
}

// run sends the traffic, reads the store every second and at the end, and then leaves the fleet idle for two hours.
func (f *fleet) run(d dice) {
	for range d.between(40, 250) {
		at, act := f.start.Add(d.upTo(runLength)), f.drawAction(d)
		f.running.Go(func() {
			time.Sleep(time.Until(at))
			act()
		})
	}
	for time.Since(f.start) < runLength*3/2 {
		time.Sleep(time.Second)
		f.audit()
	}
	f.running.Wait()
	f.idleFrom = time.Now().Add(time.Minute)
	if slices.ContainsFunc(f.rules, func(r *rule) bool { lim, _ := r.find(calendar); return lim.billed }) {
		f.idleFrom = f.idleFrom.Add(6 * time.Minute) // An estimate that nobody settles is looked at until it stands.
	}
	time.Sleep(time.Until(f.idleFrom))
	f.audit()
	time.Sleep(2 * time.Hour)
}

func (f *fleet) audit() {
	for _, r := range f.rules {
		for _, caller := range callers {
			d, _ := f.auditor.rules[r].Peek(context.Background(), ratelimit.AccountKey(caller))
			f.noteAudit(record{r, caller}, d.Limits)
		}
	}
}
