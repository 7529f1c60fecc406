package rules

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// A Logged is a [Set] for the requests of an access log. It is for one goroutine.
//
// It matches and groups rules as the handler does, but verifies no credential and holds no
// request back. A request's account is the one that [accounts.As] has put in its context.
type Logged struct {
	*Set
	known   map[selection]*admission
	headers http.Header // of a response that nobody reads
}

// ForLog puts c's rules on a new limiter.
func ForLog(limiter *ratelimit.Limiter, c *config.Config, directory *accounts.Directory) (*Logged, error) {
	byName := ratelimit.ByFunc(HostKind, func(r *http.Request) string {
		name, _ := r.Context().Value(hostNameKey{}).(string)
		return name
	})
	byAccount := ratelimit.ByAccount(func(r *http.Request) string { return accounts.From(r.Context()).Account })
	s := &Set{
		limiter: limiter, accounts: directory, config: c, tiers: c.Tiers(),
		byIP: ratelimit.FirstOf(byName, ratelimit.ByIP()), byAccount: ratelimit.FirstOf(byAccount, byName),
		ignoresDelays: true, // A wait would be on the real clock.
	}
	return &Logged{Set: s, known: map[selection]*admission{}, headers: http.Header{}}, s.addRules(c.Rules)
}

// HostKind is the kind of key for a client that a log gives by its host name.
const HostKind = "host"

type hostNameKey struct{}

// FromHostName returns the context for a request whose client has a name in place of an address.
func FromHostName(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, hostNameKey{}, name)
}

// Rules returns the rules in the order of the file.
func (l *Logged) Rules() []*Rule { return l.rules }

// ByRoute reports whether a request needs its URL.
func (l *Logged) ByRoute() bool { return l.byRoute }

// Decide decides a request, and answers it at once with the given status if it is admitted.
// It calls each for every rule that applies, with that rule's index and its own decision.
// A request that the command would answer with 400 reaches no rule, so it is neither counted nor refused.
func (l *Logged) Decide(r *http.Request, status int, each func(rule int, d *ratelimit.Decision)) (admitted bool) {
	if routes.CheckTarget(r) != nil {
		return true
	}
	selected := l.matching(r)
	a, ok := l.known[selected]
	if !ok {
		a = l.admission(selected)
		if len(l.known) < maxChains {
			l.known[selected] = a
		}
	}
	return l.check(a, a.groups, r, status, func(ctx context.Context) {
		for i, rule := range l.rules {
			if !selected.has(i) {
				continue
			}
			if d := rule.forRequests.Decision(ctx); d.Key != (ratelimit.Key{}) { // A rule that skips the address has none.
				each(i, &d)
			}
		}
	})
}

// check takes a request through nested groups. It calls decided once, with the context that has the decisions.
func (l *Logged) check(a *admission, groups []*ratelimit.Group, r *http.Request, status int, decided func(context.Context)) (admitted bool) {
	if len(groups) == 0 {
		decided(r.Context())
		return true
	}
	v := groups[0].Check(l.headers, r)
	defer v.Done()
	if _, refused := v.Refusal(); refused {
		decided(v.Request().Context())
		return false
	}
	admitted = l.check(a, groups[1:], v.Request(), status, decided)
	if admitted {
		v.Status(status)
	} else {
		a.refund(v.Request().Context())
	}
	return admitted
}
