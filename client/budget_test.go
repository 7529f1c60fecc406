package client_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

var vendorKey = ratelimit.CustomKey("host", "vendor.test")

// usedUp returns a rule that has no room for vendor.test, under a limit of one.
func usedUp(t *testing.T, limit ratelimit.Limit) *ratelimit.Rule {
	rule := vendorRule(ratelimit.Config{}, limit)
	d, err := rule.Acquire(t.Context(), vendorKey, 1)
	require.NoError(t, err)
	t.Cleanup(d.Release)
	return rule
}

// callVendor gives up after a day, so that a wait without a bound fails the test.
func callVendor(t *testing.T, rt http.RoundTripper) error {
	ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
	defer cancel()
	resp, err := rt.RoundTrip(toVendor(ctx, nil))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestMaxWaitBoundsTheWaitInPaced(t *testing.T) {
	for name, c := range map[string]struct {
		limit          ratelimit.Limit
		maxWait, delay time.Duration
		seconds        float64
	}{
		"a rate":              {ratelimit.PerMinute(1), 5 * time.Second, 0, 0},
		"a rate, by default":  {ratelimit.PerHour(1), 0, 0, 0},
		"a permit":            {ratelimit.InFlight(1), 5 * time.Second, 0, 5},
		"a permit by default": {ratelimit.InFlight(1), 0, 0, 60},
		"a longer Delay":      {ratelimit.InFlight(1), 5 * time.Second, time.Hour, 5},
		"a shorter Delay":     {ratelimit.InFlight(1), 5 * time.Second, time.Second, 1},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			rule, s := usedUp(t, c.limit), answering(200)
			if c.delay > 0 {
				rule = rule.Delay(c.delay)
			}
			paced := &client.Paced{Rule: rule, Base: s}
			between := roundTripFunc(func(r *http.Request) (*http.Response, error) { return paced.RoundTrip(r.Clone(r.Context())) })

			err := callVendor(t, &client.Transport{Base: between, MaxWait: c.maxWait})
			assert.ErrorIs(t, err, ratelimit.ErrRefused)
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			assert.InDelta(t, c.seconds, elapsed(), 0.03)
			assert.Zero(t, s.requests.Load())
		})
	}
}

func TestMaxWaitBoundsTheWaitForAPause(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s := saying(429, "Retry-After: 120")
		rt := &client.Transport{Base: &client.Paced{Rule: vendorRule(ratelimit.Config{}, ratelimit.PerSecond(10)), Base: s}}
		assert.NoError(t, callVendor(t, rt))
		assert.ErrorIs(t, callVendor(t, rt), ratelimit.ErrRefused)
		assert.EqualValues(t, 1, s.requests.Load())
		assert.Less(t, elapsed(), 0.03)
	})
}

func TestAllWaitsOfARequestShareMaxWait(t *testing.T) {
	bubble(t, "over its attempts", func(t *testing.T, elapsed func() float64) {
		s := always(429, "Retry-After: 1")
		paced := &client.Paced{Rule: usedUp(t, ratelimit.Per(1, 4*time.Second)), Base: s}
		assert.ErrorIs(t, callVendor(t, &client.Transport{Base: paced, MaxWait: 10 * time.Second}), ratelimit.ErrRefused)
		assert.EqualValues(t, 2, s.requests.Load())
		assert.InDelta(t, 9, elapsed(), 0.1)
	})
	bubble(t, "over two of Paced", func(t *testing.T, elapsed func() float64) {
		inner := &client.Paced{Rule: usedUp(t, ratelimit.InFlight(1)), Base: answering(200)}
		outer := &client.Paced{Rule: usedUp(t, ratelimit.Per(1, 4*time.Second)), Base: inner}
		assert.ErrorIs(t, callVendor(t, &client.Transport{Base: outer, MaxWait: 10 * time.Second}), ratelimit.ErrRefused)
		assert.InDelta(t, 10, elapsed(), 0.1)
	})
}

func TestMaxWaitDoesNotCutOffAResponse(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		streaming := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			body, w := io.Pipe()
			time.AfterFunc(time.Minute, func() {
				_, _ = io.WriteString(w, "late")
				_ = w.CloseWithError(r.Context().Err())
			})
			return &http.Response{StatusCode: http.StatusOK, Body: body}, r.Context().Err()
		})
		paced := &client.Paced{Rule: usedUp(t, ratelimit.Per(1, 2*time.Second)), Base: streaming}
		_, text := send(t, &client.Transport{Base: paced, MaxWait: 3 * time.Second}, "http://vendor.test/", nil)
		assert.Equal(t, "late", text)
		assert.InDelta(t, 122, elapsed(), 0.1)
	})
}

func TestARequestThatHasRoomNeedsNoTimeToWait(t *testing.T) {
	bubble(t, "", func(t *testing.T, _ func() float64) {
		shared := memstore.New()
		remote := storeFunc(func(ctx context.Context, req store.Request) (store.Result, error) {
			select {
			case <-time.After(5 * time.Millisecond):
				return shared.Do(ctx, req)
			case <-ctx.Done():
				return store.Result{}, ctx.Err()
			}
		})
		paced := &client.Paced{Rule: vendorRule(ratelimit.Config{Store: remote}, ratelimit.PerMinute(1)), Base: answering(200)}
		rt := &client.Transport{Base: paced, MaxWait: time.Millisecond}
		assert.NoError(t, callVendor(t, rt))
		assert.ErrorIs(t, callVendor(t, rt), ratelimit.ErrRefused)
	})
}

func TestTheCallerCanEndTheWaitInPaced(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		rt := &client.Transport{Base: &client.Paced{Rule: usedUp(t, ratelimit.InFlight(1)), Base: answering(200)}}
		_, err := rt.RoundTrip(toVendor(ctx, nil))
		assert.ErrorIs(t, err, context.Canceled)
		assert.InDelta(t, 1, elapsed(), 0.03)
	})
}

func TestAWaitInPacedDoesNotOutdateTheAnswer(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		rule := vendorRule(ratelimit.Config{}, ratelimit.PerSecond(10))
		require.NoError(t, rule.Pause(t.Context(), vendorKey, 40*time.Second))
		rt := &client.Transport{Base: &client.Paced{Rule: rule, Base: saying(200, `RateLimit: "api";r=0;t=30`)}}
		assert.NoError(t, callVendor(t, rt))
		assert.NoError(t, callVendor(t, rt))
		assert.InDelta(t, 70, elapsed(), 0.1)
	})
}
