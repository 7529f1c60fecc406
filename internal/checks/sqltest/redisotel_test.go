package sqltest

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/redisstore"
)

// This test is here because the library must not depend on OpenTelemetry.
func TestALoneRedisCallIsInItsRequestsTrace(t *testing.T) {
	server := testserver.Redis(t)
	_, addrs := testserver.RedisCluster(t, 1)
	for name, client := range map[string]redis.UniversalClient{
		"default":          redis.NewClient(&redis.Options{Addr: server.Addr}),
		"context timeouts": redis.NewClient(&redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true}),
		"cluster":          redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}),
	} {
		t.Run(name, func(t *testing.T) {
			defer func() { _ = client.Close() }()
			spans, keys := tracetest.NewSpanRecorder(), new(keyHook)
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
			require.NoError(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(provider)))
			client.AddHook(keys)
			rule := ratelimit.New(ratelimit.Config{Store: redisstore.New(client), Timeout: faulttest.Timeout}).
				Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(3)))

			for i := range 40 { // enough for a lone call to go inline
				spans.Reset()
				account := name + strconv.Itoa(i)
				ctx, request := provider.Tracer("app").Start(t.Context(), "request")
				d, err := rule.Take(ctx, ratelimit.AccountKey(account), 1)
				require.NoError(t, err)
				require.False(t, d.Degraded)

				key, calls := "rl:"+faulttest.Name(account), 0
				for _, span := range spans.Ended() {
					if span.Name() == "evalsha" {
						calls++
						assert.Equal(t, request.SpanContext(), span.Parent())
						attributes := attribute.NewSet(span.Attributes()...)
						statement, _ := attributes.Value("db.statement")
						assert.Contains(t, statement.AsString(), key)
					}
				}
				require.Equal(t, 1, calls)
				_, seen := keys.Load(key)
				require.True(t, seen, "a hook sees the key as a string")
			}
		})
	}
}

// A keyHook collects the first key of each script call, in the type that it has there.
type keyHook struct{ sync.Map }

func (*keyHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*keyHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *keyHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			h.Store(cmd.Args()[3], true)
		}
		return next(ctx, cmd)
	}
}
