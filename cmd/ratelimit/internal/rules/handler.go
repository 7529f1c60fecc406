package rules

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/store"
)

// maxChains bounds the combinations of rules whose middleware is kept.
const maxChains = 4096

// A ruleBits has a bit for each rule that applies to a request.
type ruleBits [config.MaxRules / 64]uint64

func (b ruleBits) has(i int) bool { return b[i/64]&(1<<(i%64)) != 0 }

type handler struct {
	*Set
	next http.Handler

	chains sync.Map // an http.Handler for each ruleBits
	kept   atomic.Int32
}

// Handler returns middleware that finds a request's account, and makes one decision of all the rules that match it.
func (s *Set) Handler(next http.Handler) http.Handler { return &handler{Set: s, next: next} }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bits := h.matching(r)
	if h.accounts.HasCredential(r) {
		refusal := http.Header{}
		v, _ := h.limiter.CheckAccount(h.accounts.KeySource(), refusal, r.WithContext(accounts.Track(r.Context())))
		defer v.Done()
		// A credential that cannot be verified now leaves the caller anonymous, and the application decides about
		// them. So does one from a throttled address, unless a rule needs the account: it may be the application's own.
		if d, refused := v.Refusal(); !refused || d.Reason == ratelimit.ReasonUnavailable {
			r = v.Request()
		} else if h.needsAccount(bits) {
			maps.Copy(w.Header(), refusal)
			v.Refuse(w)
			return
		}
	}
	h.chain(bits).ServeHTTP(w, r)
}

func (h *handler) needsAccount(bits ruleBits) bool {
	for i, rule := range h.rules {
		if bits.has(i) && slices.Contains(rule.Key, config.KeyAccount) {
			return true
		}
	}
	return false
}

func (s *Set) matching(r *http.Request) (bits ruleBits) {
	var readings routes.Readings
	if s.byRoute {
		readings = routes.Read(r)
	}
	for i, rule := range s.rules {
		if (rule.Everywhere || readings.AnyMatches(rule.Match)) && (rule.skipRoutes == nil || !readings.AllMatch(rule.skipRoutes)) {
			bits[i/64] |= 1 << (i % 64)
		}
	}
	return bits
}

// groups returns some rules as one group, if one step of the store has room for them all.
// Further groups are to be nested in it, so that a refusal still refunds the rules before it, except for charges to an address.
func (s *Set) groups(bits ruleBits) (groups []*ratelimit.Group) {
	var all []*ratelimit.Rule
	for i, rule := range s.rules {
		if bits.has(i) {
			all = append(all, rule.forRequests)
		}
	}
	for rules := range slices.Chunk(all, store.MaxMembers) {
		groups = append(groups, ratelimit.All(rules...))
	}
	return groups
}

func (h *handler) chain(bits ruleBits) http.Handler {
	if known, ok := h.chains.Load(bits); ok {
		return known.(http.Handler)
	}
	var settling []*Rule
	for i, rule := range h.rules {
		if bits.has(i) && rule.Settle != "" {
			settling = append(settling, rule)
		}
	}

	chain := h.next
	if settling != nil {
		chain = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), settlingKey{}, settling)))
		})
	}
	for _, group := range slices.Backward(h.groups(bits)) {
		chain = group.Handler(chain)
	}
	if h.kept.Load() < maxChains {
		h.kept.Add(1)
		h.chains.Store(bits, chain)
	}
	return chain
}

type settlingKey struct{}

// Settle replaces the costs of the request with this context by those that the response's headers state.
func Settle(ctx context.Context, response http.Header) {
	settling, _ := ctx.Value(settlingKey{}).([]*Rule)
	for _, rule := range settling {
		text := response.Get(rule.Settle)
		if cost, err := strconv.Atoi(text); err == nil && cost >= 0 {
			_ = rule.forRequests.Decision(ctx).Settle(ctx, cost) // The limiter logs a store that fails.
		} else if text != "" && !rule.warned.Swap(true) {
			slog.Warn("a response's cost is no whole number, so the estimate stands", "rule", rule.Name, "header", rule.Settle)
		}
	}
}

// RefundEstimates gives back the costs that a response would have settled, for a request that never reached the application.
func RefundEstimates(ctx context.Context) {
	settling, _ := ctx.Value(settlingKey{}).([]*Rule)
	for _, rule := range settling {
		_ = rule.forRequests.Decision(ctx).Refund(ctx) // The limiter logs a store that fails.
	}
}
