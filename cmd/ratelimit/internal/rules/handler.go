package rules

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// maxChains bounds the combinations of rules whose middleware is kept.
const maxChains = 4096

// A selection says which rules apply to a request.
type selection struct {
	bits      [config.MaxRules / 64]uint64
	preflight bool
	page      bool // a refusal is for a browser to show
	account   bool // the request needs one
}

func (s *selection) has(i int) bool { return s.bits[i/64]&(1<<(i%64)) != 0 }
func (s *selection) add(i int)      { s.bits[i/64] |= 1 << (i % 64) }

type handler struct {
	*Set
	next, quota http.Handler

	chains sync.Map // an http.Handler for each selection
	kept   atomic.Int32
}

// Handler returns middleware that finds a request's account, and makes one decision of all the rules that match it.
func (s *Set) Handler(next http.Handler) http.Handler {
	h := &handler{Set: s, next: next}
	if s.config.QuotaPath != "" {
		var shown []*ratelimit.Rule
		for _, name := range s.config.QuotaRules() {
			shown = append(shown, s.Named(name).forRequests)
		}
		h.quota = ratelimit.All(shown...).QuotaHandler()
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	selected := h.matching(r)
	if h.accounts.HasCredential(r) {
		r = h.accounts.Track(r, h.gate)
	} else {
		selected.preflight = routes.IsPreflight(r)
	}
	selected.account = selected.account && !selected.preflight
	selected.page = h.config.Server.ForwardAuth != "nginx" && answer.WantsPage(r) // nginx writes a refusal itself.
	if h.quota != nil && r.URL.Path == h.config.QuotaPath {
		h.showQuota(w, r, selected.account)
		return
	}
	h.chain(selected).ServeHTTP(w, r)
}

func (h *handler) showQuota(w http.ResponseWriter, r *http.Request, needsAccount bool) {
	// Unlike a refusal, a quota is not for a script on any site to read with its visitor's cookies.
	answer.AllowOriginWithoutCookies(w.Header())
	switch {
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Headers", strings.Join(h.accounts.Headers(), ", "))
		w.WriteHeader(http.StatusNoContent)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		answer.Fail(w, r, http.StatusMethodNotAllowed, "bad_method", "The quota can only be read.")
	case needsAccount:
		h.requireAccount(h.quota).ServeHTTP(w, r)
	default:
		h.quota.ServeHTTP(w, r)
	}
}

func (h *handler) requireAccount(next http.Handler) http.Handler {
	return h.limiter.RequireAccount(h.accounts.KeySource(), http.HandlerFunc(unauthorized))(next)
}

func unauthorized(w http.ResponseWriter, r *http.Request) {
	if accounts.IsUnsure(r.Context()) {
		w.Header().Set("Retry-After", "1")
		answer.Fail(w, r, http.StatusServiceUnavailable, string(ratelimit.ReasonUnavailable), "The service cannot check your session now.")
		return
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	answer.Fail(w, r, http.StatusUnauthorized, "unauthorized", "The credentials are missing or wrong.")
}

func (s *Set) matching(r *http.Request) (selected selection) {
	var readings *routes.Readings
	if s.byRoute {
		readings = routes.Read(r)
	}
	for i, rule := range s.rules {
		if (rule.Everywhere || readings.AnyMatches(rule.Match)) && (rule.skipRoutes == nil || !readings.AllMatch(rule.skipRoutes)) {
			selected.add(i)
		}
	}
	required := &s.config.RequireAccount
	selected.account = required.Everywhere || s.byRoute && readings.AnyMatches(required.Match)
	return selected
}

// chain returns the middleware of the selected rules, around the next handler.
func (h *handler) chain(selected selection) http.Handler {
	if known, ok := h.chains.Load(selected); ok {
		return known.(http.Handler)
	}
	a := h.admission(selected)
	chain := h.admit(a)
	for i, group := range slices.Backward(a.groups) {
		chain = group.Handler(chain)
		if i > 0 {
			chain = a.refundUnlessAdmitted(chain)
		}
	}
	if selected.account {
		chain = h.requireAccount(chain)
	}
	if h.kept.Load() < maxChains {
		h.kept.Add(1)
		h.chains.Store(selected, chain)
	}
	return chain
}

// admit returns the handler for a request that all the rules have admitted.
func (h *handler) admit(a *admission) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if admitted, ok := ctx.Value(admittedKey{}).(*bool); ok {
			*admitted = true
		}
		if accounts.HasClaim(ctx) && ratelimit.AccountFrom(ctx) == "" {
			// No rule has needed the account, but the application is told of it. If it cannot be verified now, or the
			// address is throttled, the caller is anonymous. The context is detached, so that this refunds nothing.
			v, _ := h.limiter.CheckAccount(h.accounts.KeySource(), http.Header{}, r.WithContext(ratelimit.Detach(ctx)))
			v.Done()
		}
		h.next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, admissionKey{}, a)))
	})
}

// admission returns what the selected rules ask of a request.
//
// A CORS preflight has no credentials, so a rule by account or by header would hold it to the limits for anonymous
// callers. Those leave it to the rule for preflights. The others count it apart from the requests that it comes before.
func (s *Set) admission(selected selection) *admission {
	a := &admission{preflight: selected.preflight, directory: s.accounts}
	var variants []*ratelimit.Rule
	for i, rule := range s.rules {
		switch {
		case !selected.has(i):
		case !selected.preflight || rule.isForOptions():
			a.rules, variants = append(a.rules, rule), append(variants, rule.forRequests)
		case !rule.NeedsCaller():
			a.rules, variants = append(a.rules, rule), append(variants, rule.forRequests.Route(preflightRoute))
		}
	}
	if selected.preflight && selected.bits != (selection{}).bits {
		variants = append(variants, s.preflights)
	}
	for i := 0; selected.page && i < len(variants); i++ {
		variants[i] = variants[i].OnRefused(s.config.RefusalPage.Refuse)
	}
	// One step of the store has room for only so many rules. Further groups are nested.
	for rules := range slices.Chunk(variants, protocol.MaxMembers) {
		a.groups = append(a.groups, ratelimit.All(rules...))
	}
	return a
}

const preflightRoute = "CORS preflights"

func (r *Rule) isForOptions() bool {
	return slices.ContainsFunc(r.Match, func(p routes.Pattern) bool { return p.Method == http.MethodOptions })
}
