package stress

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// Each request reserves 5 units, and settles at 0 to 6. Redis freezes while the keys are crossing their thresholds.
func TestEventsAddUpThroughAFreeze(t *testing.T) {
	const instances, keys, requestsPerKey, callers = 4, 100, 70, 16
	server := testserver.Redis(t)
	policy := ratelimit.Allow(ratelimit.PerMonth(100).Soft(ratelimit.NoCap).Notify(0.8, 1))
	account := ratelimit.ByAccount(func(r *http.Request) string { return r.Header.Get("Account") })

	var mu sync.Mutex
	units, thresholds, degraded := map[ratelimit.Key]int{}, map[ratelimit.Key][]float64{}, 0
	var handlers []http.Handler
	for range instances {
		l := connect(t, server.Addr, ratelimit.OutageLocal(1))
		l.Observe(func(_ context.Context, e ratelimit.Event) {
			mu.Lock()
			defer mu.Unlock()
			if units[e.Decision.Key] += e.Units; e.Kind == ratelimit.EventThreshold {
				thresholds[e.Decision.Key] = append(thresholds[e.Decision.Key], e.Threshold)
			} else if e.Kind == ratelimit.EventDecision && e.Decision.Degraded {
				degraded++
			}
		})
		rule := l.Rule("api", account, policy).Cost(5)
		handlers = append(handlers, rule.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(5 * time.Millisecond)
			_ = rule.Decision(r.Context()).Settle(r.Context(), rand.IntN(7)) // One that is in doubt fails, and is still reported.
		})))
	}

	var sent atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for n := int(sent.Add(1)); n <= keys*requestsPerKey; n = int(sent.Add(1)) {
				if n == keys*26 {
					server.Freeze()
					time.AfterFunc(700*time.Millisecond, server.Thaw)
				}
				r := httptest.NewRequest(http.MethodGet, "/", nil)
				r.Header.Set("Account", strconv.Itoa(n%keys))
				handlers[rand.IntN(instances)].ServeHTTP(httptest.NewRecorder(), r)
			}
		})
	}
	wg.Wait()

	auditor := connect(t, server.Addr, ratelimit.OutageRefuse()).Rule("api", account, policy)
	check := func(c *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		for i := range keys {
			key := ratelimit.AccountKey(strconv.Itoa(i))
			d, err := auditor.Peek(t.Context(), key)
			require.NoError(c, err)
			require.Len(c, d.Limits, 1)
			assert.Equal(c, d.Limits[0].Used, units[key], key)
			assert.ElementsMatch(c, []float64{0.8, 1}, thresholds[key], key)
		}
	}
	require.EventuallyWithT(t, check, 20*time.Second, 500*time.Millisecond)
	time.Sleep(3 * time.Second) // for any second event to come
	require.EventuallyWithT(t, check, time.Second, 100*time.Millisecond)
	assert.Positive(t, degraded, "the freeze was an outage")
	t.Logf("%d of %d requests were decided without Redis", degraded, keys*requestsPerKey)
}
