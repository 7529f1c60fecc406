package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// An inlineClient is for calls that are made in the request's own goroutine. Those
// have to end at their context's deadline, which go-redis by default does not
// apply to a socket. So they use a clone of the client that does, on the same connections.
type inlineClient struct {
	original *redis.Client
	latest   atomic.Pointer[clone]
}

type clone struct {
	client *redis.Client // Embedding it would have the compiler spend seconds on wrappers for its methods.
	made   time.Time
}

// cloneLife is short because a clone lacks the hooks that the original gets later.
const cloneLife = 10 * time.Millisecond

// newInlineClient returns nil for a client whose user has turned off socket deadlines.
func newInlineClient(c *redis.Client) *inlineClient {
	if o := c.Options(); o.ReadTimeout < 0 || o.WriteTimeout < 0 {
		return nil
	}
	return &inlineClient{original: c}
}

func (c *inlineClient) get() *redis.Client {
	o := c.original.Options()
	if o.ContextTimeoutEnabled {
		return c.original
	}
	latest := c.latest.Load()
	if latest == nil || time.Since(latest.made) > cloneLife {
		latest = &clone{c.original.WithTimeout(o.ReadTimeout), time.Now()}
		latest.client.Options().ContextTimeoutEnabled = true // These are the clone's own options.
		c.latest.Store(latest)
	}
	return latest.client
}
