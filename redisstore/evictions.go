package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// evictionsScript is sent with a key, so that any client or proxy takes it to that key's server.
// It gives zeros where INFO is denied or missing.
const evictionsScript = `local function find(section, pattern)
  local ok, info = pcall(redis.call, 'INFO', section)
  return ok and type(info) == 'string' and string.match(info, pattern) or '0'
end
return find('stats', 'evicted_keys:(%d+)') .. ' ' .. find('server', 'run_id:(%x+)')`

// evictions returns how many keys the server of the named record has evicted, and which run of it this is.
func (s *Store) evictions(ctx context.Context, name string) (res protocol.Result, _ error) {
	c := &command{Cmd: redis.NewCmd(ctx, "eval", evictionsScript, 1, name)}
	c.SetErr(s.client.Process(ctx, c))
	text, err := c.Text()
	if err == nil {
		_, err = fmt.Sscanf(text, "%d %8x", &res.Evictions, &res.Run)
	}
	if err != nil {
		return res, fmt.Errorf("redisstore: %w", err)
	}
	return res, nil
}
