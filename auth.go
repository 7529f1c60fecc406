package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/auth"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/scope"
	"github.com/ratelimit/ratelimit/memstore"
)

// FailedAuth returns the auth throttle of [Config.FailedAuth] as a rule, named "failed-auth".
// Verifiers run behind it without being mounted. Use it with [Limiter.IPKey] to inspect or reset an address.
//
// Its Handler puts the same throttle in front of the application's own
// authentication, and counts each 401 as a failure, or the statuses that
// CountIf chooses. A failure costs 1, or the variant's Cost. A request holds one
// of its address's MaxVerifications permits until its status is written, or a rule
// further in finds its account. Penalties and PerRoute do not apply, and are warned of.
//
// A failure is counted after the check, so that valid requests are never
// refused for being many. Parallel guesses can therefore overshoot, by at most
// MaxVerifications on each instance, and the overshoot lengthens the wait.
func (l *Limiter) FailedAuth() *Rule { return l.failedAuth() }

const (
	failedAuthName    = "failed-auth"
	maxLocalAuthCount = 65_536 // records that the throttle keeps in memory
)

// newFailedAuth runs when the throttle is first needed, so that a limiter without verifiers has no such rule.
func (l *Limiter) newFailedAuth() *Rule {
	policy := Allow(cmp.Or(l.config.FailedAuth, PerMinute(20)))
	if l.config.NoFailedAuth {
		policy = Unlimited()
	}
	// Whatever the limiter's outage mode, guessing stays limited.
	rule := l.newRule(failedAuthName).OnOutage(OutageLocal(1))
	memory := l.newStack(newMemoryStore(l.config.Clock, memstore.MaxKeys(maxLocalAuthCount)), nil)
	l.failures = failures{auth.New(l.stack, memory, l.config.MaxVerifications)}
	rule.counter = l.failures
	if err := rule.define(ByIP(), policy); err != nil {
		panic(err.Error())
	}
	l.rules.Store(failedAuthName, rule)
	if len(l.config.FailedAuthExempt) > 0 {
		return rule.Skip(l.isFrom(mustParseNetworks("FailedAuthExempt", l.config.FailedAuthExempt)))
	}
	return rule
}

// mustCountRequests is for what the rule of FailedAuth cannot do.
func (r *Rule) mustCountRequests(otherwise string) {
	must(r.name != failedAuthName, "the FailedAuth rule %s", otherwise)
}

// failures is the auth throttle, as the [counter] of its rule. Its methods take the variant of that rule which applies.
type failures struct{ *auth.Throttle }

var errNotARate = errors.New("FailedAuth has to be a rate; for checks at once, set MaxVerifications")

// accept refuses a limit in flight, which would limit nothing.
func (failures) accept(c chooser) (chooser, error) {
	inFlight := func(p *policy) bool { return p != nil && p.InFlight() != nil }
	if slices.ContainsFunc(c.named, inFlight) {
		return c, errNotARate
	}
	if lookUp := c.lookUp; lookUp != nil {
		c.lookUp = func(ctx context.Context, key Key) (*policy, error) {
			p, err := lookUp(ctx, key)
			if inFlight(p) {
				return nil, errNotARate
			}
			return p, err
		}
	}
	return c, nil
}

// enter returns a pass for the credential, or a refusal. It returns neither if the address may fail without limit.
func (f failures) enter(r *Rule, c caller, credential auth.Credential) (*auth.Pass, *call.Member) {
	address := r.limiter.addresses.Find(c.request)
	addressKey := r.limiter.keyOfAddress(address)
	key, policy := r.storeKey(addressKey, ""), r.choose(c.entry, addressKey).policy
	if policy.Limits == nil {
		return nil, nil
	}
	if len(policy.Penalties) > 0 {
		r.warn("the penalties of the FailedAuth rule have no effect, since a failed credential earns no strike", nil)
	}
	attempt := auth.Attempt{Credential: credential, Shadow: r.shadow, LastFailure: c.entry.LastFailure(), Held: c.entry.HeldPass(f.Throttle)}
	r.describe(&attempt.Failure, &key, choice{policy: policy}, r.costFor(c.request))
	attempt.Failure.Outage = r.outageFor(c)
	if client := clientip.Claimed(c.request, address); client.IsValid() {
		forwarded := JoinKeys(addressKey, CustomKey("for", r.limiter.keyOfAddress(client).id))
		attempt.Forwarded = &auth.Forwarded{Key: r.storeKey(forwarded, ""), Private: address.IsInternal()}
	}

	pass, barred := f.Enter(c.entry, attempt)
	r.report(c.entry, barred, nil, nil)
	return pass, barred
}

// count counts a wrong credential.
func (failures) count(ctx context.Context, r *Rule, pass *auth.Pass) {
	r.report(context.WithoutCancel(ctx), pass.Fail(ctx), nil, nil)
}

// check is for the throttle in front of the application's own authentication.
func (f failures) check(g *Group, v *Visit, _ ruleSet, h http.Header, _ *http.ServeMux) *refusal {
	r, c := g.rules[0], v.caller(g.rules[0])
	if c.entry.HeldPass(f.Throttle) != nil {
		return nil // it is mounted further out as well
	}
	if r.perRoute || r.route != "" {
		r.warn("PerRoute and Route have no effect on the FailedAuth rule, which counts by address alone", nil)
	}
	header := c.request.Header
	pass, barred := f.enter(r, c, auth.Credential{User: header.Get("Authorization"), Secret: header.Get("Cookie")})
	if barred != nil && !r.shadow {
		return refuse(c, h, barred)
	}
	c.entry.Hold(pass)
	return nil
}

// finish learns from the response's status how the application's own authentication went.
func (f failures) finish(r *Rule, e *scope.Entry, status int) {
	defer e.Pass().Release()
	failed := status == http.StatusUnauthorized
	if r.countIf != nil {
		failed = r.countIf(status)
	}
	if failed {
		f.count(e, r, e.Pass())
	} else if status < http.StatusBadRequest {
		e.Pass().Succeed()
	}
}

// A verifier is the application's check of a credential. One with no user has only a secret.
type verifier func(ctx context.Context, user, secret string) (account string, ok bool, err error)

var verifierIDs atomic.Uint64

// verifying returns the source that verifies the credential which read finds.
func verifying(read func(*http.Request) (user, secret string, present bool), verify verifier) KeySource {
	id := verifierIDs.Add(1)
	return KeySource{accounts: true, verifies: true, find: func(c caller) identity {
		user, secret, present := read(c.request)
		if !present {
			return identity{}
		}
		credential := auth.Credential{Verifier: id, User: user, Secret: secret}
		answer := c.entry.Verify(credential, func() scope.Verified { return verify.throttled(c, credential) })
		return identity{key: AccountKey(answer.Account), unsure: answer.Failed, barred: answer.Barred}
	}}
}

// prepareFor sets up the auth throttle if source needs it, so that its rule is among [Limiter.Rules] from the start.
func (l *Limiter) prepareFor(source KeySource) {
	if source.verifies {
		l.failedAuth()
	}
}

// An openCheck is the credential that a key source is verifying. Under [FirstOf], several
// verifiers may be given the same one, and it is a failure only if none of them accepts it.
type openCheck struct {
	user, secret string
	pass         *auth.Pass
	rejected     bool
}

// open takes the credential through the auth throttle, unless it is the one that is open already.
func (o *openCheck) open(c caller, credential auth.Credential) (barred *call.Member) {
	if o.pass != nil && o.user == credential.User && o.secret == credential.Secret {
		return nil
	}
	o.close(c)
	if throttle := c.rule.limiter.FailedAuth(); !throttle.skips(c.request) {
		o.user, o.secret = credential.User, credential.Secret
		o.pass, barred = c.rule.limiter.failures.enter(throttle, c, credential)
	}
	return barred
}

// close counts the credential as a failure if it was one, and gives up its pass.
func (o *openCheck) close(c caller) {
	closed := *o
	*o = openCheck{}
	defer closed.pass.Release()
	if closed.rejected {
		c.rule.limiter.failures.count(c.entry, c.rule.limiter.FailedAuth(), closed.pass)
	}
}

// throttled runs the verifier, unless the auth throttle refuses.
func (verify verifier) throttled(c caller, credential auth.Credential) scope.Verified {
	if barred := c.check.open(c, credential); barred != nil {
		return scope.Verified{Barred: barred}
	}
	account, ok, err := verify(c.entry, credential.User, credential.Secret)
	if err == nil && ok && account == "" {
		err = errors.New("it accepted a credential, but returned no account")
	}
	switch {
	case err != nil:
		// The error's text may quote the credential, so it stays out of the log.
		warning := fmt.Sprintf("a verifier failed with a %T; set Config.Observer to see its text", err)
		c.rule.lookupFailed(c.entry, c.ipKey(), fmt.Errorf("the verifier failed: %w", err), warning)
		return scope.Verified{Failed: true}
	case ok:
		c.check.rejected = false
		c.check.pass.Succeed()
		c.check.close(c)
		return scope.Verified{Account: account}
	}
	c.check.rejected = true
	return scope.Verified{}
}

// RequireAccount returns middleware that lets a request through only if source
// finds an account, which [AccountFrom] then returns. Other requests go to
// unauthorized, which should answer 401. If a verifier fails, the answer is 503.
//
// Verifiers run behind the auth throttle of [Config.FailedAuth], and rules further in
// that use the same source do not run them again.
func (l *Limiter) RequireAccount(source KeySource, unauthorized http.Handler) func(http.Handler) http.Handler {
	must(source.find != nil && unauthorized != nil, "RequireAccount needs a key source and a handler")
	must(source.accounts, "RequireAccount: the key source can never find an account")
	l.prepareFor(source)
	return func(next http.Handler) http.Handler {
		must(next != nil, "RequireAccount: the handler is nil")
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			v, account := l.CheckAccount(source, w.Header(), r)
			defer v.Done()
			if account == "" {
				v.serve(w, unauthorized)
			} else {
				v.serve(w, next)
			}
		})
	}
}

// CheckAccount is [Limiter.RequireAccount] without the wrapping, as [Rule.Check]
// is for a rule. The visit is refused if the auth throttle bars it or a verifier fails.
// Otherwise the account is the one that source found, or "" if it found none.
func (l *Limiter) CheckAccount(source KeySource, h http.Header, r *http.Request) (v *Visit, account string) {
	v = newVisit(newGroup(l), r).start(func(v *Visit) *refusal {
		c := v.caller(l.noRule)
		who := c.identify(source)
		account = who.key.Account()
		switch {
		case who.barred != nil:
			return refuse(c, h, who.barred)
		case account == "" && who.unsure:
			return refuse(c, h, c.rule.unavailable(who.key))
		}
		return nil
	})
	return v, account
}

// unavailable returns the refusal of a caller about whom the rule can say nothing.
func (r *Rule) unavailable(key Key) *call.Member {
	return &call.Member{Key: r.storeKey(key, r.route), Policy: new(call.Policy), Result: call.Result{Reason: call.Unavailable}}
}
