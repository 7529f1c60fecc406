package accounts

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
)

// A Gate bounds the look-ups that an address can cause with credentials that are no guesses, and so get no 429:
// sessions, and bearer tokens that may be the application's own. Past its limits, the request is anonymous.
// It counts in the memory of each instance.
type Gate struct {
	limiter *ratelimit.Limiter

	// All calls to verify count under asked, since a valid cookie can be varied too. Those
	// that do not find a session also count under missed, so they cannot use up the others.
	asked, missed *ratelimit.Rule
}

// The calls to verify that one address can cause with cookies.
var askedLimit, missedLimit = ratelimit.Allow(ratelimit.PerMinute(600)), ratelimit.Allow(ratelimit.PerMinute(30))

// NewGate returns a gate that needs a call to [Gate.SetPolicies].
func NewGate(trustedProxies []string) *Gate {
	l := ratelimit.New(ratelimit.Config{TrustedProxies: trustedProxies, Logger: slog.New(slog.DiscardHandler)})
	return &Gate{l, l.Rule("asked", ratelimit.ByIP(), askedLimit), l.Rule("missed", ratelimit.ByIP(), missedLimit)}
}

// SetPolicies sets the rate of unknown bearer tokens. It passes each limit through exempting, which may lift it for some addresses.
func (g *Gate) SetPolicies(tokens ratelimit.Policy, exempting func(ratelimit.Policy) ratelimit.PolicySource) error {
	return errors.Join(g.limiter.FailedAuth().SetPolicy(exempting(tokens)), g.asked.SetPolicy(exempting(askedLimit)), g.missed.SetPolicy(exempting(missedLimit)))
}

// findSession returns who is signed in, or the zero Caller.
func (e *Endpoint) findSession(r *http.Request, g *Gate) (Caller, error) {
	var cookies []string
	for name := range strings.FieldsSeq(e.Cookie) {
		if cookies = append(cookies, routes.Cookies(r, name)...); cookies == nil {
			return Caller{}, nil
		}
	}
	c := credential{header: "Cookie", value: strings.Join(slices.Compact(cookies), "; ")}
	if e.AtUpstream {
		c.host = r.Host
	}
	return e.findOrAsk(c, func(hash Hash, known bool) (Caller, error) {
		limits := ratelimit.All(g.asked, g.missed)
		if known {
			limits = ratelimit.All(g.asked)
		}
		v := limits.Check(http.Header{}, r.WithContext(context.WithoutCancel(r.Context()))) // Others may be waiting for the answer.
		defer v.Done()
		if d, refused := v.Refusal(); refused {
			if isDue("sessions") {
				slog.Warn("an address has sent too many different cookies, so its new sessions are anonymous for now", "address", d.Key.IP())
			}
			return Caller{}, nil
		}
		ctx := v.Request().Context()
		caller, err := e.renew(ctx, c, hash)
		if caller.Account != "" {
			_ = g.missed.Decision(ctx).Refund(ctx) // Memory does not fail.
		}
		return caller, err
	})
}

// trackSession notes the caller of the first session that an endpoint knows.
func (d *Directory) trackSession(r *http.Request, g *Gate, found *findings) {
	for _, e := range d.sessions {
		caller, err := e.findSession(r, g)
		if err != nil && isDue("verify") {
			slog.Warn("a session could not be looked up", "error", err)
		}
		found.unsure = found.unsure || err != nil
		if found.note(caller) {
			d.tiers.put(caller.Account, caller.Tier, tierMemory)
			return
		}
	}
}
