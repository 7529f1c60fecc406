package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestLongWaitOnOneRouteDoesNotHurryAnother(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s := &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", r.URL.Path[1:])
			w.WriteHeader(http.StatusTooManyRequests)
		})}
		rt := &client.Transport{Base: s, MaxWait: 35 * time.Second}
		send(t, rt, "http://a.test/86400", nil)
		status, _ := send(t, rt, "http://a.test/10", nil)
		assert.Equal(t, 429, status)
		assert.EqualValues(t, 1+4, s.requests.Load())
		assert.InDelta(t, 30, elapsed(), 0.1)
	})
}

func TestTinyWaitsDoNotSpin(t *testing.T) {
	bubble(t, "", func(t *testing.T, _ func() float64) {
		s := &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After-Ms", "0.001")
			w.WriteHeader(http.StatusTooManyRequests)
		})}
		assert.Equal(t, 429, get(t, &client.Transport{Base: s, MaxWait: 5500 * time.Millisecond}))
		assert.EqualValues(t, 4+5, s.requests.Load())
	})
}

func TestStalledRefusalDoesNotHoldTheRetry(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s := answering(429, "Retry-After", "2")
		stalling := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := s.RoundTrip(r)
			if resp.StatusCode == http.StatusTooManyRequests {
				resp.Body, _ = io.Pipe()
			}
			return resp, err
		})
		assert.Equal(t, 200, get(t, &client.Transport{Base: stalling}))
		assert.InDelta(t, 2, elapsed(), 0.1)
	})
}

func TestContextEndsEveryKindOfWait(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s := answering(429, "Retry-After", "30")
		rt := &client.Transport{Base: s}
		var wg sync.WaitGroup
		// The first waits to retry, the second is first in line, and the third is behind it.
		for _, timeout := range []time.Duration{time.Second, 2 * time.Second, time.Second} {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test/", nil)
				start := time.Now()
				_, err := rt.RoundTrip(req)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, timeout, time.Since(start))
			})
			time.Sleep(100 * time.Millisecond)
		}
		wg.Wait()
		assert.EqualValues(t, 1, s.requests.Load())
		assert.Equal(t, 200, get(t, rt))
		assert.InDelta(t, 30, elapsed(), 0.1)
	})
}

func TestBaseMayWaitBeforeEachAttempt(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s, calls := answering(429, "Retry-After", "2"), 0
		waiting := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			calls++
			time.Sleep(10 * time.Second)
			return s.RoundTrip(r)
		})
		assert.Equal(t, 200, get(t, &client.Transport{Base: waiting, MaxWait: 3 * time.Second}))
		assert.Equal(t, 2, calls)
		assert.InDelta(t, 22, elapsed(), 0.1)
	})
}

// An erratic server gives one request a random answer at each attempt, and
// checks that no attempt comes earlier than it said.
type erratic struct {
	t         *testing.T
	random    *rand.Rand
	stubborn  bool // It refuses every time, with a tiny wait.
	attempts  int
	busy      time.Duration
	notBefore time.Time
	final     bool // The last answer was not one to retry.
}

func pick[T comparable](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (e *erratic) answer(r *http.Request) (*http.Response, error) {
	e.attempts++
	assert.False(e.t, time.Now().Before(e.notBefore), "a retry came early")
	assert.False(e.t, e.final, "a final answer was retried")
	body, _ := io.ReadAll(r.Body)
	assert.Equal(e.t, "body", string(body))

	takes := pick(e.random, 0, 0, 30*time.Millisecond, 800*time.Millisecond, 4*time.Second)
	time.Sleep(takes)
	e.busy += takes
	if e.final = e.random.IntN(30) == 0; e.final || e.attempts > 100 {
		return nil, errors.ErrUnsupported
	}

	clock := time.Now().Add(pick(e.random, 0, -time.Hour, time.Hour)).UTC()
	h := http.Header{"Date": {clock.Format(http.TimeFormat)}}
	if remaining := pick(e.random, "", "0", "0", "1", "9", "-1", "NaN", "1e30"); remaining != "" {
		h.Set("X-RateLimit-Limit", pick(e.random, "0", "1", "10"))
		h.Set("X-RateLimit-Remaining", remaining)
		h.Set("X-RateLimit-Reset", pick(e.random, "0", "0.2", "3", "86400", "1e300", strconv.FormatInt(clock.Unix()+2, 10)))
	}
	status := pick(e.random, 200, 500, 503, 429, 429, 429, 429, 429, 429, 429)
	e.final = status == 200 || status == 500

	wait := pick(e.random, 0, time.Microsecond, time.Millisecond, time.Millisecond, 300*time.Millisecond, time.Second, 7*time.Second, 24*time.Hour)
	if e.stubborn {
		status, wait, e.final = 429, time.Millisecond, false
	}
	switch e.random.IntN(3) {
	case 0:
		h.Set("Retry-After", fmt.Sprint(wait.Seconds()))
	case 1:
		h.Set("Retry-After-Ms", fmt.Sprint(wait.Seconds()*1000))
	case 2:
		wait = wait.Truncate(time.Second)
		h.Set("Retry-After", clock.Add(wait).Format(http.TimeFormat))
	}
	e.notBefore = time.Now().Add(wait)
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody}, nil
}

func TestAttemptsAreBoundedNeverEarlyAndEndByMaxWait(t *testing.T) {
	for seed := range uint64(200) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T, _ func() float64) {
			random := rand.New(rand.NewPCG(seed, 0))
			servers := make([]*erratic, 1+random.IntN(30))
			rt := &client.Transport{
				MaxWait:       pick(random, time.Millisecond, time.Second, 5*time.Second, time.Minute),
				RetryStatuses: []int{503},
				Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
					i, _ := strconv.Atoi(r.URL.Path[1:])
					return servers[i].answer(r)
				}),
			}
			var wg sync.WaitGroup
			for i := range servers {
				e := &erratic{t: t, random: rand.New(rand.NewPCG(seed, uint64(i+1))), stubborn: random.IntN(5) == 0}
				servers[i] = e
				wg.Go(func() {
					start := time.Now()
					resp, err := (&http.Client{Transport: rt}).Post(fmt.Sprint("http://a.test/", i), "text/plain", strings.NewReader("body"))
					if err == nil {
						err = resp.Body.Close()
					}
					assert.True(t, err == nil || errors.Is(err, errors.ErrUnsupported), err)
					assert.Positive(t, e.attempts)
					assert.LessOrEqual(t, e.attempts, 4+int(rt.MaxWait/time.Second))
					assert.LessOrEqual(t, time.Since(start)-e.busy, rt.MaxWait)
				})
				time.Sleep(pick(random, 0, 0, 10*time.Millisecond, 2*time.Second))
			}
			wg.Wait()
		})
	}
}

// always gives every answer with the status and the header lines in text.
func always(status int, text string) *server {
	return &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		saying(status, text).ServeHTTP(w, r)
	})}
}

func TestAForbiddenRetryIsNotSent(t *testing.T) {
	for _, header := range []string{"X-Should-Retry: false", "x-should-retry: False", "X-Should-Retry: true, false", "Stripe-Should-Retry: false"} {
		for _, status := range []int{429, 503} {
			bubble(t, fmt.Sprint(status, " ", header), func(t *testing.T, elapsed func() float64) {
				s := always(status, "Retry-After: 1\n"+header)
				assert.Equal(t, status, get(t, &client.Transport{Base: s, RetryStatuses: []int{503}}))
				assert.EqualValues(t, 1, s.requests.Load())
				assert.Less(t, elapsed(), 0.03)
			})
		}
	}
}

func TestAnEncouragedRetryChangesNothing(t *testing.T) {
	for status, want := range map[int]int{429: 200, 500: 500} {
		bubble(t, strconv.Itoa(status), func(t *testing.T, _ func() float64) {
			assert.Equal(t, want, get(t, &client.Transport{Base: saying(status, "Retry-After: 1\nX-Should-Retry: true")}))
		})
	}
}

func TestRequestsAfterAForbiddenRetryWaitOnlyForTheQuota(t *testing.T) {
	for headers, wait := range map[string]time.Duration{
		"":               0,
		"Retry-After: 7": 7 * time.Second,
		noTokens + "3s":  3 * time.Second,
		"x-ratelimit-remaining-tokens: 120\nx-ratelimit-reset-tokens: 20s": 0,
	} {
		headers = "X-Should-Retry: false\n" + headers
		bubble(t, "Transport "+headers, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: saying(429, headers)}
			assert.Equal(t, []int{429, 200}, []int{get(t, rt), get(t, rt)})
			assert.InDelta(t, wait.Seconds(), elapsed(), 0.03)
		})
		bubble(t, "Paced "+headers, func(t *testing.T, _ func() float64) {
			rule := vendorRule(ratelimit.Config{}, ratelimit.PerSecond(10))
			assert.Equal(t, 429, get(t, &client.Transport{Base: &client.Paced{Rule: rule, Base: saying(429, headers)}}))
			assert.Equal(t, wait, pausedFor(t, rule))
		})
	}
}
