package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// evictionsScript is sent with a key, so that any client or proxy takes it to that key's server.
// It gives zero where INFO is denied or missing.
const evictionsScript = `local ok, info = pcall(redis.call, 'INFO', 'stats')
return ok and type(info) == 'string' and string.match(info, 'evicted_keys:(%d+)') or '0'`

// evictions returns how many keys the server of the named record has evicted.
func (s *Store) evictions(ctx context.Context, name string) (int64, error) {
	c := &command{Cmd: redis.NewCmd(ctx, "eval", evictionsScript, 1, name)}
	c.SetErr(s.client.Process(ctx, c))
	count, err := c.Int64()
	if err != nil {
		return 0, fmt.Errorf("redisstore: %w", err)
	}
	return count, nil
}
