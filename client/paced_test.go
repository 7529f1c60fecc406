package client_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
	"github.com/ratelimit/ratelimit/memstore"
)

type answerFunc func(*http.Request) (*http.Response, error)

func (f answerFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func vendorRule(c ratelimit.Config, limits ...ratelimit.Limit) *ratelimit.Rule {
	return ratelimit.New(c).Rule("vendor", ratelimit.ExplicitKeys(), ratelimit.Allow(limits...))
}

func usedAtVendor(t *testing.T, rule *ratelimit.Rule) int {
	d, err := rule.Peek(t.Context(), ratelimit.CustomKey("host", "vendor.test"))
	require.NoError(t, err)
	return d.Limits[0].Used
}

func toVendor(ctx context.Context, body io.Reader) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://Vendor.test:80/", body)
	return req
}

func TestFleetSharesAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var served []time.Time
		refused := 0
		vendor := func(rng *rand.Rand) answerFunc {
			return func(*http.Request) (*http.Response, error) {
				time.Sleep(time.Duration(30+rng.IntN(40)) * time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				if n := len(served); n >= 10 && time.Since(served[n-10]) < time.Second {
					refused++
					return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody}, nil
				}
				served = append(served, time.Now())
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		shared := memstore.New()
		var wg sync.WaitGroup
		for instance := range uint64(3) {
			rule := vendorRule(ratelimit.Config{Store: shared}, ratelimit.Per(10, 1050*time.Millisecond))
			for worker := range uint64(8) {
				c := &client.Transport{Base: &client.Paced{Rule: rule, Base: vendor(rand.New(rand.NewPCG(instance, worker)))}}
				wg.Go(func() {
					for {
						resp, err := c.RoundTrip(toVendor(ctx, nil))
						if err != nil {
							return
						}
						assert.NoError(t, resp.Body.Close())
					}
				})
			}
		}
		wg.Wait()
		assert.Zero(t, refused)
		assert.GreaterOrEqual(t, len(served), 570)
	})
}

func TestPacedHoldsAPermitUntilTheResponseEnds(t *testing.T) {
	rule := vendorRule(ratelimit.Config{}, ratelimit.InFlight(1))
	call := func(answer answerFunc) (*http.Response, error) {
		return (&client.Paced{Rule: rule, Base: answer}).RoundTrip(toVendor(t.Context(), nil))
	}
	holding := func(body io.ReadCloser) io.ReadCloser {
		resp, err := call(func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, nil }) //nolint:bodyclose // the caller does
		require.NoError(t, err)
		require.Equal(t, 1, usedAtVendor(t, rule))
		return resp.Body
	}

	require.NoError(t, holding(io.NopCloser(strings.NewReader("text"))).Close())
	assert.Zero(t, usedAtVendor(t, rule), "closed")

	_, err := io.ReadAll(holding(io.NopCloser(strings.NewReader("text"))))
	require.NoError(t, err)
	assert.Zero(t, usedAtVendor(t, rule), "read to the end")

	conn, _ := net.Pipe()
	upgraded := holding(conn)
	assert.Implements(t, (*interface {
		io.Writer
		CloseWrite() error
	})(nil), upgraded)
	require.NoError(t, upgraded.Close())
	assert.Zero(t, usedAtVendor(t, rule), "upgraded")

	_, err = call(func(*http.Request) (*http.Response, error) { return nil, errors.New("broken") }) //nolint:bodyclose // there is none
	assert.EqualError(t, err, "broken")
	assert.Panics(t, func() { _, _ = call(func(*http.Request) (*http.Response, error) { panic("base") }) }) //nolint:bodyclose // likewise
	assert.Zero(t, usedAtVendor(t, rule), "failed")
}

func TestPacedSendsNothingThatIsRefused(t *testing.T) {
	rule := vendorRule(ratelimit.Config{}, ratelimit.PerMinute(5))
	for cause, paced := range map[string]client.Paced{
		"refused":      {Rule: rule, Cost: func(*http.Request) int { return 6 }},
		"key is empty": {Rule: rule, Key: func(*http.Request) ratelimit.Key { return ratelimit.Key{} }},
		"no Rule":      {},
	} {
		paced.Base = answerFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("sent") })
		body, writer := io.Pipe()
		_, err := paced.RoundTrip(toVendor(t.Context(), body)) //nolint:bodyclose // there is none
		assert.ErrorContains(t, err, cause)
		_, err = writer.Write(nil)
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	}
}
