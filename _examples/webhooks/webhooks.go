// Package webhooks sends webhooks with a limit for each destination, so that a
// slow or overloaded receiver holds up only its own.
package webhooks

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// NewClient returns a client that sends each host five requests a second and two at once,
// over all the instances that share the limiter's store. A host's 429 pauses them all.
func NewClient(limiter *ratelimit.Limiter) *http.Client {
	perHost := ratelimit.Allow(ratelimit.PerSecond(5).Burst(1), ratelimit.InFlight(2))
	rule := limiter.Rule("webhooks", ratelimit.ExplicitKeys(), perHost)
	return &http.Client{Transport: &client.Transport{Base: &client.Paced{Rule: rule}}, Timeout: time.Minute}
}

// Send delivers one event. After an error, put the event back in your queue.
// If customers choose the URL, check first that it does not lead into your own network.
func Send(ctx context.Context, c *http.Client, url string, event []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(event))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	_ = resp.Body.Close() // This releases the permit.
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s answered %s", req.URL.Host, resp.Status)
	}
	return nil
}
