package client_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

func refusal(retryAfter string) *http.Response {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {retryAfter}}, Body: http.NoBody}
}

// A strictVendor answers after 50 ms, and refuses the first request for 30 s.
type strictVendor struct {
	elapsed func() float64

	mu       sync.Mutex
	arrivals []float64
}

func (v *strictVendor) RoundTrip(*http.Request) (*http.Response, error) {
	v.mu.Lock()
	v.arrivals = append(v.arrivals, v.elapsed())
	first := len(v.arrivals) == 1
	v.mu.Unlock()
	time.Sleep(50 * time.Millisecond)
	if first {
		return refusal("30"), nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// pausedFor returns what is left of the pause of a.test.
func pausedFor(t *testing.T, rule *ratelimit.Rule) time.Duration {
	d, err := rule.Peek(t.Context(), ratelimit.CustomKey("host", "a.test"))
	require.NoError(t, err)
	return max(time.Until(d.PausedUntil), 0)
}

func TestARefusalPausesEveryInstanceAndItsWaiters(t *testing.T) {
	for name, c := range map[string]struct {
		instances int
		limit     ratelimit.Limit
		spacing   float64
	}{
		"one instance":  {1, ratelimit.PerSecond(1), 1},
		"two instances": {2, ratelimit.PerSecond(1), 1},
		"a bucket":      {2, ratelimit.PerSecond(4).Burst(1), 0.25},
		"in flight":     {2, ratelimit.InFlight(1), 0.05},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			vendor, shared := &strictVendor{elapsed: elapsed}, memstore.New()
			var wg sync.WaitGroup
			for range c.instances {
				rt := &client.Transport{Base: &client.Paced{Rule: vendorRule(ratelimit.Config{Store: shared}, c.limit), Base: vendor}}
				for range 8 / c.instances {
					wg.Go(func() { assert.Equal(t, 200, get(t, rt)) })
				}
			}
			wg.Wait()

			require.Len(t, vendor.arrivals, 9)
			assert.InDelta(t, 30.55, vendor.arrivals[1], 0.501)
			for i := 2; i < 9; i++ {
				assert.GreaterOrEqual(t, vendor.arrivals[i]-vendor.arrivals[i-1], c.spacing-0.001, "they resume at the rule's pace")
			}
		})
	}
}

func TestWhatIsPausedAndForHowLong(t *testing.T) {
	const year = "Retry-After: 31536000"
	for name, c := range map[string]struct {
		status         int
		headers        string
		maxPause, want time.Duration
	}{
		"429":                 {429, "Retry-After: 4", 0, 4 * time.Second},
		"503":                 {503, "Retry-After: 4", 0, 4 * time.Second},
		"403":                 {403, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 7", 0, 7 * time.Second},
		"403 with quota left": {403, "X-RateLimit-Remaining: 5\nX-RateLimit-Reset: 7", 0, 0},
		"no tokens":           {429, noTokens + "3s", 0, 3 * time.Second},
		"no requests":         {429, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 7", 0, 7 * time.Second},
		"a microsecond":       {429, "Retry-After-Ms: 0.001", 0, time.Millisecond},
		"429 with no wait":    {429, "", 0, 0},
		"503 with no wait":    {503, noTokens + "3s", 0, 0},
		"no refusal":          {202, "Retry-After: 4", 0, 0},
		"the default cap":     {429, year, 0, 5 * time.Minute},
		"a cap of its own":    {429, year, time.Hour, time.Hour},
		"the limiter's cap":   {429, year, ratelimit.Forever, ratelimit.MaxPause},
		"turned off":          {429, year, -1, 0},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			rule := vendorRule(ratelimit.Config{}, ratelimit.PerSecond(10))
			rt := &client.Paced{Rule: rule, MaxPause: c.maxPause, Base: saying(c.status, c.headers)}
			assert.Equal(t, c.status, get(t, rt))
			assert.Equal(t, c.want, pausedFor(t, rule))

			status, _ := send(t, rt, "http://b.test/", nil)
			assert.Equal(t, 200, status)
			assert.Less(t, elapsed(), 0.03, "other keys go on")
		})
	}
}

// A storeFunc is a store that is not known to be in memory.
type storeFunc func(context.Context, store.Request) (store.Result, error)

func (f storeFunc) Do(ctx context.Context, req store.Request) (store.Result, error) {
	return f(ctx, req)
}

func (storeFunc) Node(store.Key) string { return "remote" }

func TestAPauseIsStoredAfterItsCallerHasLeft(t *testing.T) {
	bubble(t, "", func(t *testing.T, _ func() float64) {
		shared := memstore.New()
		remote := storeFunc(func(ctx context.Context, req store.Request) (store.Result, error) {
			if err := ctx.Err(); err != nil {
				return store.Result{}, err
			}
			return shared.Do(ctx, req)
		})
		ctx, cancel := context.WithCancel(t.Context())
		rt := &client.Paced{
			Rule: vendorRule(ratelimit.Config{Store: remote}, ratelimit.PerSecond(1)),
			Key:  func(*http.Request) ratelimit.Key { return ratelimit.CustomKey("host", "a.test") },
			Base: answerFunc(func(*http.Request) (*http.Response, error) {
				cancel()
				return refusal("4"), nil
			}),
		}
		_, err := rt.RoundTrip(toVendor(ctx, nil))
		require.NoError(t, err)
		assert.Equal(t, 4*time.Second, pausedFor(t, vendorRule(ratelimit.Config{Store: shared}, ratelimit.PerSecond(1))))
	})
}

func TestAPauseHoldsWhileTheStoreIsDown(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		down := storeFunc(func(context.Context, store.Request) (store.Result, error) { return store.Result{}, errors.New("down") })
		rule := vendorRule(ratelimit.Config{Store: down, Logger: slog.New(slog.DiscardHandler)}, ratelimit.PerSecond(10))
		rt := &client.Paced{Rule: rule, Base: saying(429, "Retry-After: 4")}
		assert.Equal(t, []int{429, 200}, []int{get(t, rt), get(t, rt)})
		assert.InDelta(t, 4, elapsed(), 0.1)
		time.Sleep(time.Hour) // The limiter gives up on what it could not write.
	})
}

func TestThePermitIsHeldUntilThePauseIsStored(t *testing.T) {
	var rule *ratelimit.Rule
	rule = vendorRule(ratelimit.Config{Observer: func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventPause {
			assert.Equal(t, 1, usedAtVendor(t, rule))
			panic("observer")
		}
	}}, ratelimit.InFlight(1))
	rt := &client.Paced{Rule: rule, Base: saying(429, "Retry-After: 4")}
	assert.Panics(t, func() { _, _ = rt.RoundTrip(toVendor(t.Context(), nil)) })
	assert.Zero(t, usedAtVendor(t, rule))
}
