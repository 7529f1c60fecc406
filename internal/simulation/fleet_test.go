package simulation

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/faulttest/volatile"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

var byAccount = ratelimit.ByAccount(func(r *http.Request) string { return r.Header.Get("Account") })

// A fleet is the instances of one run, on one store.
type fleet struct {
	*ledger
	instances []instance
	auditor   instance       // reads the store directly, with no fault in the way
	volatile  volatile.Store // is the store, in a run with losses
	running   sync.WaitGroup
}

type instance struct {
	limiter *ratelimit.Limiter
	rules   map[*rule]*ratelimit.Rule
	logins  http.Handler
	steady  *ratelimit.Rule // see scaling_test.go
	plan    *ratelimit.Rule // see losses_test.go
}

func newInstance(p *plan, c ratelimit.Config) instance {
	c.Logger = slog.New(slog.DiscardHandler)
	limiter := ratelimit.New(c)
	in := instance{limiter: limiter, rules: map[*rule]*ratelimit.Rule{}, logins: loginHandler(limiter)}
	in.steady = limiter.Rule("steady", byAccount, ratelimit.Allow(ratelimit.PerMinute(steadyLimit)))
	in.plan = limiter.Rule(planRule, byAccount, ratelimit.Allow(ratelimit.PerMonth(planLimit)))
	for _, r := range p.rules {
		in.rules[r] = in.limiter.Rule(r.name, byAccount, r.policies(1, p.lookUps)).OnOutage(r.outageMode())
	}
	return in
}

func newFleet(p *plan) *fleet {
	f := &fleet{ledger: newLedger(p)}
	var shared store.Store = memstore.New()
	if len(p.losses) > 0 {
		shared = &f.volatile
	}
	f.auditor = newInstance(p, ratelimit.Config{Store: direct{shared}})
	f.billed = [...]store.Ledger{inTheStore: memstore.NewLedger(), besideIt: faulttest.NewArchive()}[p.billing]
	for i := range p.instances {
		f.instances = append(f.instances, newInstance(p, ratelimit.Config{Store: link{shared, i, f.ledger}, Ledger: f.billed, Observer: f.noteEvent}))
	}
	return f
}

// run sends the traffic, reads the store every second and at the end, and then leaves the fleet idle for two hours.
func (f *fleet) run(d dice) {
	for range d.between(40, 250) {
		at := f.start.Add(d.upTo(runLength))
		f.at(at, f.drawAction(d, at))
	}
	for i := range f.instances {
		f.running.Go(func() { f.serveSteadily(i) })
	}
	for _, l := range f.losses {
		f.at(l.saved, func() { f.lose(l) })
	}
	for time.Since(f.start) < runLength*3/2 {
		time.Sleep(time.Second)
		f.audit()
	}
	f.running.Wait()
	if len(f.losses) > 0 {
		f.wakeAll()
	}
	f.idleFrom = time.Now().Add(time.Minute)
	if slices.ContainsFunc(f.rules, func(r *rule) bool { lim, _ := r.find(calendar); return lim.billed }) {
		f.idleFrom = f.idleFrom.Add(6 * time.Minute) // An estimate that nobody settles is looked at until it stands.
	}
	time.Sleep(time.Until(f.idleFrom))
	f.audit()
	f.lastPlan = f.auditPlan()
	time.Sleep(2 * time.Hour)
}

func (f *fleet) at(t time.Time, act func()) {
	f.running.Go(func() {
		time.Sleep(time.Until(t))
		act()
	})
}

// direct is a store that a limiter takes for its own memory, so it remembers nothing and restores nothing.
type direct struct{ store.Store }

func (direct) InProcess(store.Store) bool { return true }

func (f *fleet) audit() {
	for _, r := range f.rules {
		for _, caller := range callers {
			d, _ := f.auditor.rules[r].Peek(context.Background(), ratelimit.AccountKey(caller))
			f.noteAudit(record{r, caller}, d.Limits)
		}
	}
}
