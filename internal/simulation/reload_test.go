package simulation

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file changes and removes rules while they serve.

func setPolicy(in instance, r *rule, policies ratelimit.PolicySource) error {
	return in.rules[r].SetPolicy(policies)
}

// replaceRule drops the rule that it gets back, since the one that is mounted has to follow.
func replaceRule(in instance, r *rule, policies ratelimit.PolicySource) error {
	_, err := in.limiter.ReplaceRule(r.name, byAccount, policies)
	return err
}

func (f *fleet) changePolicy(r *rule, factor int, change func(instance, *rule, ratelimit.PolicySource) error) {
	if !f.mayBeRemoved(r, moment(time.Now())) {
		f.define(r, factor, change)
	}
}

func (f *fleet) define(r *rule, factor int, change func(instance, *rule, ratelimit.PolicySource) error) {
	f.notePolicy(r, factor)
	for _, in := range f.instances {
		if err := change(in, r, r.policies(factor, f.lookUps)); err != nil {
			f.failf(record{rule: r}, time.Now(), "changing the policy: %v", err)
		}
	}
}

// removeFor takes a rule out of every instance, and later makes it again.
func (f *fleet) removeFor(r *rule, absence time.Duration, factor int) {
	if f.mayBeRemoved(r, moment(time.Now())) {
		return
	}
	f.noteRemoval(r, span{time.Now(), time.Now().Add(absence)})
	for _, in := range f.instances {
		if err := in.limiter.RemoveRule(r.name); err != nil {
			f.failf(record{rule: r}, time.Now(), "RemoveRule: %v", err)
		}
	}
	time.Sleep(absence)
	f.define(r, factor, replaceRule)
}

func (l *ledger) noteRemoval(r *rule, absent span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, caller := range callers {
		l.tracef(record{r, caller}, "removed until %s", clock(absent.to))
	}
	l.removals[r] = append(l.removals[r], absent)
}

func (l *ledger) mayBeRemoved(r *rule, s span) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.removals[r], s.overlaps)
}

// isUnlimited reports whether a rule has admitted a request without looking at any limit.
func isUnlimited(d *ratelimit.Decision) bool { return d.Allowed && !d.Degraded && len(d.Limits) == 0 }

// checkRemoval sees that a rule limits nothing while it is removed, and only then.
func (l *ledger) checkRemoval(req *request, p *part) {
	if req.admitted && isUnlimited(&p.decision) && !l.mayBeRemoved(p.rule, req.span) {
		l.failf(p.record, req.span.to, "a rule that is in force counted nothing: %v", req)
	}
	throughout := func(absent span) bool { return absent.from.Before(req.span.from) && absent.to.After(req.span.to) }
	if slices.ContainsFunc(l.removals[p.rule], throughout) && (len(p.decision.Limits) > 0 || p.decision.Reason == ratelimit.ReasonLimit) {
		l.failf(p.record, req.span.to, "a rule that was removed has limits: %v", req)
	}
}
