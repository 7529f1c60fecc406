package webhooks

import (
	"io"
	"net/http"
	"net/http/httptest"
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

// receivers stands in for the network. The host busy.test refuses its first webhook, and broken.test fails.
type receivers struct {
	start time.Time

	mu       sync.Mutex
	arrivals map[string][]time.Duration
}

func (r *receivers) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	host, w := req.URL.Host, httptest.NewRecorder()
	r.arrivals[host] = append(r.arrivals[host], time.Since(r.start))
	if event, _ := io.ReadAll(req.Body); string(event) != "{}" || host == "broken.test" {
		w.WriteHeader(http.StatusInternalServerError)
	} else if host == "busy.test" && len(r.arrivals[host]) == 1 {
		w.Header().Set("Retry-After", "10")
		w.WriteHeader(http.StatusTooManyRequests)
	}
	return w.Result(), req.Body.Close()
}

func TestEachDestinationHasItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &receivers{start: time.Now(), arrivals: map[string][]time.Duration{}}
		shared := memstore.New()
		var wg sync.WaitGroup
		for range 2 {
			c := NewClient(ratelimit.New(ratelimit.Config{Store: shared}))
			c.Transport.(*client.Transport).Base.(*client.Paced).Base = network
			for range 5 {
				wg.Go(func() { assert.NoError(t, Send(t.Context(), c, "http://busy.test/hook", []byte("{}"))) })
				wg.Go(func() { assert.NoError(t, Send(t.Context(), c, "http://calm.test/hook", []byte("{}"))) })
			}
			wg.Go(func() { assert.ErrorContains(t, Send(t.Context(), c, "http://broken.test/hook", []byte("{}")), "500") })
		}
		wg.Wait()

		busy, calm := network.arrivals["busy.test"], network.arrivals["calm.test"]
		require.Len(t, busy, 11)
		require.Len(t, calm, 10)
		assert.GreaterOrEqual(t, busy[1], 10*time.Second, "both instances wait out the refusal")
		assert.Less(t, calm[9], 5*time.Second, "the other host is not held up")
		for _, arrivals := range [][]time.Duration{busy, calm} {
			for i := 1; i < len(arrivals); i++ {
				assert.GreaterOrEqual(t, arrivals[i]-arrivals[i-1], 200*time.Millisecond)
			}
		}
	})
}
