package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// server answers in-process, 5 ms away, and counts what it sees.
type server struct {
	http.Handler
	requests, refusals atomic.Int64
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(5 * time.Millisecond)
	w := httptest.NewRecorder()
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	s.ServeHTTP(w, r)
	s.requests.Add(1)
	if w.Code == http.StatusTooManyRequests {
		s.refusals.Add(1)
	}
	time.Sleep(5 * time.Millisecond)
	return w.Result(), nil
}

func limited(headers ratelimit.Headers, limit ratelimit.Limit) *server {
	caller := ratelimit.ByAccount(func(r *http.Request) string { return r.Host + r.Header.Get("X-API-Key") + r.Header.Get("Token") })
	rule := ratelimit.New(ratelimit.Config{Headers: headers}).Rule("api", caller, ratelimit.Allow(limit))
	return &server{Handler: rule.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Body != nil {
			_, _ = io.Copy(w, r.Body)
		}
	}))}
}

// answering gives its first answer, and then 200.
func answering(status int, header ...string) *server {
	var done atomic.Bool
	return &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !done.Swap(true) {
			for i := 0; i < len(header); i += 2 {
				w.Header().Set(header[i], header[i+1])
			}
			w.WriteHeader(status)
		}
	})}
}

func send(t *testing.T, rt http.RoundTripper, url string, body io.Reader, header ...string) (status int, echo string) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, body)
	if !assert.NoError(t, err) {
		return 0, ""
	}
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	resp, err := rt.RoundTrip(req)
	if !assert.NoError(t, err) {
		return 0, ""
	}
	defer func() { assert.NoError(t, resp.Body.Close()) }()
	b, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return resp.StatusCode, string(b)
}

func get(t *testing.T, rt http.RoundTripper, header ...string) int {
	status, _ := send(t, rt, "http://a.test/", nil, header...)
	return status
}

func bubble(t *testing.T, name string, f func(t *testing.T, elapsed func() float64)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(337 * time.Millisecond)
			start := time.Now()
			f(t, func() float64 { return time.Since(start).Seconds() })
		})
	})
}

func TestThirtyRequestsAtFivePerSecond(t *testing.T) {
	for name, headers := range map[string]ratelimit.Headers{
		"X-RateLimit": {}, "IETF": {NoXRateLimit: true, IETFDraft10: true}, "both": {IETFDraft10: true},
	} {
		bubble(t, name+" in turn", func(t *testing.T, elapsed func() float64) {
			s := limited(headers, ratelimit.PerSecond(5))
			rt := &client.Transport{Base: s}
			for range 30 {
				require.Equal(t, 200, get(t, rt))
			}
			assert.InDelta(t, 5.25, elapsed(), 0.25)
			assert.Zero(t, s.refusals.Load())
		})
		bubble(t, name+" at once", func(t *testing.T, elapsed func() float64) {
			s := limited(headers, ratelimit.PerSecond(5))
			rt := &client.Transport{Base: s}
			var wg sync.WaitGroup
			for range 30 {
				wg.Go(func() { assert.Equal(t, 200, get(t, rt)) })
			}
			wg.Wait()
			assert.InDelta(t, 5.25, elapsed(), 0.25)
			assert.EqualValues(t, 25, s.refusals.Load(), "only the first wave knew nothing")
		})
	}
}

func TestNeverEarly(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerMinute(7), ratelimit.Per(3, 2*time.Second), ratelimit.PerSecond(2).Burst(4), ratelimit.PerMinute(5).Aligned()} {
		bubble(t, limit.String(), func(t *testing.T, _ func() float64) {
			s := limited(ratelimit.Headers{}, limit)
			rt := &client.Transport{Base: s, MaxWait: time.Hour}
			for i := range 100 {
				time.Sleep(time.Duration(i*137%400) * time.Millisecond)
				require.Equal(t, 200, get(t, rt))
			}
			assert.Zero(t, s.refusals.Load())
		})
	}
}

func TestHeaderForms(t *testing.T) {
	skewed := time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return skewed.Add(d).Format(http.TimeFormat) }
	for name, c := range map[string]struct {
		server   *server
		statuses [2]int
		seconds  float64
	}{
		"Retry-After in seconds":   {answering(429, "Retry-After", "7"), [2]int{200, 200}, 7},
		"Retry-After as a date":    {answering(429, "Date", date(0), "Retry-After", date(9*time.Second)), [2]int{200, 200}, 9},
		"Retry-After of zero":      {answering(429, "Retry-After", "0"), [2]int{200, 200}, 1},
		"no Retry-After":           {answering(429), [2]int{429, 200}, 0},
		"bad Retry-After":          {answering(429, "Retry-After", "-3"), [2]int{429, 200}, 0},
		"Retry-After past MaxWait": {answering(429, "Retry-After", "9223372036854775807"), [2]int{429, 200}, 0},
		"503":                      {answering(503, "Retry-After", "1"), [2]int{503, 200}, 0},
		"relative reset":           {answering(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "4"), [2]int{200, 200}, 4},
		"reset on a skewed clock": {
			answering(200, "Date", date(0), "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(skewed.Unix()+20, 10)), [2]int{200, 200}, 20,
		},
		"quota left":    {answering(200, "X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "4"), [2]int{200, 200}, 0},
		"several items": {answering(200, "RateLimit", `"a,b;r=0;t=50";r=3;t=40, "c";r=0;t=2, "d";r=0;t=6;pk=:YQ==:`), [2]int{200, 200}, 6},
		"nonsense":      {answering(200, "RateLimit", `;;r=x,"`, "X-RateLimit-Remaining", "soon"), [2]int{200, 200}, 0},
	} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: c.server}
			assert.Equal(t, c.statuses, [2]int{get(t, rt), get(t, rt)})
			assert.InDelta(t, c.seconds, elapsed(), 0.1)
		})
	}
}

func TestScopesAreApart(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		rt := &client.Transport{Base: limited(ratelimit.Headers{}, ratelimit.Per(1, 30*time.Second)), Scope: func(r *http.Request) string { return r.Header.Get("Token") }}
		other, _ := send(t, rt, "http://b.test/", nil)
		assert.Equal(t, []int{200, 200, 200, 200, 200}, []int{other, get(t, rt), get(t, rt, "X-API-Key", "1"), get(t, rt, "X-API-Key", "2"), get(t, rt, "Token", "3")})
		assert.Less(t, elapsed(), 0.1)
		for i := range 200 { // other scopes, which must keep the waits
			get(t, rt, "Token", "t"+strconv.Itoa(i))
		}
		assert.Equal(t, 200, get(t, rt, "X-API-Key", "1"))
		assert.InDelta(t, 31, elapsed(), 1)
	})
}

func TestCredentialsAreApartByDefault(t *testing.T) {
	for _, name := range []string{"Authorization", "Cookie", "X-API-Key", "api-key", "x-goog-api-key", "PRIVATE-TOKEN"} {
		bubble(t, name, func(t *testing.T, elapsed func() float64) {
			rt := &client.Transport{Base: saying(200, `RateLimit: "api";r=0;t=30`)}
			get(t, rt, name, "1")
			get(t, rt, name, "2")
			assert.Less(t, elapsed(), 0.03)
			get(t, rt, name, "1")
			assert.InDelta(t, 30, elapsed(), 0.03)
		})
	}
}

func TestBodies(t *testing.T) {
	bubble(t, "", func(t *testing.T, _ func() float64) {
		s := limited(ratelimit.Headers{}, ratelimit.PerSecond(1))
		get(t, s)
		status, _ := send(t, &client.Transport{Base: s}, "http://a.test/", io.MultiReader(strings.NewReader("once")))
		assert.Equal(t, 429, status)
		assert.EqualValues(t, 2, s.requests.Load())

		status, echo := send(t, &client.Transport{Base: s}, "http://a.test/", strings.NewReader("again"))
		assert.Equal(t, 200, status)
		assert.Equal(t, "again", echo)
	})
}

func TestMaxWaitCoversAllAttempts(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		s := &server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		})}
		assert.Equal(t, 429, get(t, &client.Transport{Base: s, MaxWait: 5 * time.Second}))
		assert.InDelta(t, 4, elapsed(), 0.1)
	})
}

type closer struct {
	io.Reader
	closed bool
}

func (c *closer) Close() error {
	c.closed = true
	return nil
}

func TestContextEndsTheWait(t *testing.T) {
	bubble(t, "", func(t *testing.T, elapsed func() float64) {
		rt := &client.Transport{Base: limited(ratelimit.Headers{}, ratelimit.Per(1, 30*time.Second))}
		get(t, rt)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		body := &closer{Reader: strings.NewReader("x")}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://a.test/", body)
		require.NoError(t, err)
		_, err = rt.RoundTrip(req)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.InDelta(t, 1, elapsed(), 0.1)
		assert.True(t, body.closed)
	})
}

type broken struct{}

func (broken) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.ErrUnsupported }

func TestErrorsPassThrough(t *testing.T) {
	_, err := (&http.Client{Transport: &client.Transport{Base: broken{}}}).Get("http://a.test/")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
