package apitest

import (
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// summed returns each rule's usage as its events tell it.
func (r *rig) summed() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	usage := map[string]int{}
	for _, e := range r.events {
		if usage[e.Decision.Rule] += e.Units; e.Kind == ratelimit.EventReset {
			usage[e.Decision.Rule] = 0
		}
	}
	return usage
}

func TestSettlingIsAnEvent(t *testing.T) {
	l := newRig(ratelimit.Config{})
	rule := l.Rule("tokens", byAccount, perMinute(1000))
	require.NoError(t, take(t, rule, 500).Settle(t.Context(), 90_000))
	assert.Equal(t, 90_000, l.summed()["tokens"])
	assert.Equal(t, 90_000, l.seen(ratelimit.EventSettle)[0].Decision.Cost)
	require.NoError(t, rule.Unban(t.Context(), alice))
	assert.Equal(t, alice, l.seen(ratelimit.EventUnban)[0].Decision.Key)
}

func TestEventsSumToTheUsage(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, down bool) {
		rng := rand.New(rand.NewPCG(3, 13))
		a, b := l.Rule("a", byAccount, ratelimit.Allow(ratelimit.PerHour(300))), l.Rule("b", byAccount, ratelimit.Allow(ratelimit.PerMonth(200)))
		variant := func(r *ratelimit.Rule) *ratelimit.Rule {
			if r = r.Cost(1 + rng.IntN(30)); rng.IntN(4) == 0 {
				return r.CountIf(is401)
			}
			return r
		}
		var build func(depth int) http.Handler
		build = func(depth int) http.Handler {
			rule := []*ratelimit.Rule{a, b}[rng.IntN(2)]
			switch n := rng.IntN(6); {
			case depth == 0:
				return serving(func(r *http.Request) {
					if n < 2 {
						assert.NoError(t, rule.Decision(r.Context()).Settle(r.Context(), rng.IntN(40)))
					}
				})
			case n == 0:
				return ratelimit.All(variant(a), variant(b)).Handler(build(depth - 1))
			case n == 1:
				return serving(func(r *http.Request) {
					send(build(depth-1), as("alice"), within(r.Context()))
					send(build(depth-1), as("alice"), within(r.Context()))
				})
			}
			return variant(rule).Handler(build(depth - 1))
		}
		for i := range 400 {
			switch rule := []*ratelimit.Rule{a, b}[rng.IntN(2)]; {
			case i%20 == 0 && !down:
				require.NoError(t, rule.Reset(t.Context(), alice))
			case i%20 == 1:
				_, err := rule.Charge(t.Context(), alice, 7)
				require.NoError(t, err)
			default:
				send(build(3), as("alice"))
			}
			sums := l.summed()
			require.Equal(t, [2][]int{{sums["a"]}, {sums["b"]}}, [2][]int{used(t, a, alice), used(t, b, alice)}, "step %d", i)
		}
	})
}
