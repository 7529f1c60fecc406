package stress

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// A caller who leaves is refunded, which must never give back what another was charged.
func TestStressCallersLeave(t *testing.T) {
	needAll(t)
	const count = 500
	for _, kind := range []string{"redis", "memcached", "postgres", "mysql"} {
		t.Run(kind, func(t *testing.T) {
			backend := scenario{store: kind}.startStore(t).backend
			var admitted, left atomic.Int64
			var wg sync.WaitGroup
			for range 3 {
				s, timeout, err := backend.open(t.Cleanup)
				require.NoError(t, err)
				limiter := ratelimit.New(ratelimit.Config{Store: s, Timeout: timeout, Outage: ratelimit.OutageRefuse()})
				rule := limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(count)))
				for range 8 {
					wg.Go(func() {
						for start := time.Now(); time.Since(start) < 4*time.Second; {
							ctx, cancel := context.WithTimeout(t.Context(), rand.N(time.Duration(1)<<(18+rand.N(8))))
							if d, err := rule.Take(ctx, ratelimit.AccountKey("alice"), 1); err != nil {
								left.Add(1)
							} else if d.Allowed {
								admitted.Add(1)
							}
							cancel()
						}
					})
				}
			}
			wg.Wait()
			assert.LessOrEqual(t, admitted.Load(), int64(count))
			assert.Positive(t, admitted.Load())
			assert.Positive(t, left.Load())
			fmt.Printf("callers leave, %s: %d of %d admitted, and %d left\n", kind, admitted.Load(), count, left.Load())
		})
	}
}
