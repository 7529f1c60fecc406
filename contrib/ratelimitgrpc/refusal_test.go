package ratelimitgrpc_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/ratelimit/ratelimit"
)

const pushback = "grpc-retry-pushback-ms"

var withRetries = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
	"retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]}}]}`)

func TestRefusal(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		conn := serve(t, service{}, limit(ruleByIP(1)))
		require.Equal(t, codes.OK, call(t.Context(), conn).code)

		r := call(t.Context(), conn)
		assert.Equal(t, codes.ResourceExhausted, r.code)
		assert.Equal(t, "LIMIT_EXCEEDED", r.reason)
		wait := r.retry.GetRetryDelay().AsDuration()
		assert.InDelta(t, 3600, wait.Seconds(), 30)
		assert.Equal(t, []string{strconv.FormatInt(wait.Milliseconds(), 10)}, r.trailer[pushback])
		assert.Equal(t, []string{"0"}, r.trailer["x-ratelimit-remaining"])
		assert.Len(t, r.trailer["retry-after"], 1)
		assert.Empty(t, r.header)
	})
}

func TestWaitThatNeverEnds(t *testing.T) {
	banned := ruleByIP(1)
	require.NoError(t, banned.Ban(t.Context(), loopback, ratelimit.Forever))
	for reason, rule := range map[string]*ratelimit.Rule{"BANNED": banned, "COST_EXCEEDS_LIMIT": ruleByIP(1).Cost(2)} {
		r := callUnary(t.Context(), serve(t, service{}, limit(rule)))
		assert.Equal(t, codes.ResourceExhausted, r.code)
		assert.Equal(t, reason, r.reason)
		assert.Nil(t, r.retry)
		assert.Equal(t, []string{"-1"}, r.trailer[pushback])
		assert.NotContains(t, r.trailer, "retry-after")
	}
}

func TestUndecidedRefusal(t *testing.T) {
	conn := serve(t, service{}, requireAccount(newLimiter(ratelimit.Config{}), ratelimit.ByBearer(accountForToken)))
	r := callUnary(t.Context(), conn, "authorization", "Bearer broken")
	assert.Equal(t, codes.Unavailable, r.code)
	assert.Equal(t, "UNAVAILABLE", r.reason)
	assert.Equal(t, time.Second, r.retry.GetRetryDelay().AsDuration())
	assert.Equal(t, []string{"1000"}, r.trailer[pushback])
}

func TestRefusalsThatAreNotTheCallersFault(t *testing.T) {
	paused := ruleByIP(1)
	require.NoError(t, paused.Pause(t.Context(), loopback, time.Minute))
	unknownTier := newLimiter(ratelimit.Config{}).Rule("api", ratelimit.ByBearer(accountForToken), ratelimit.Tiers{
		Of:       func(context.Context, ratelimit.Key) (string, error) { return "", errors.New("the database is down") },
		Default:  "free",
		Policies: map[string]ratelimit.Policy{"free": perHour(1)},
	})
	for reason, c := range map[string]struct {
		rule    *ratelimit.Rule
		code    codes.Code
		message string
	}{
		"PAUSED":        {paused, codes.ResourceExhausted, "paused for now"},
		"RESERVED":      {ruleByIP(2).Reserve(0.5), codes.Unavailable, "too busy"},
		"LOOKUP_FAILED": {unknownTier, codes.ResourceExhausted, "cannot look up"},
	} {
		conn := serve(t, service{}, limit(c.rule))
		callUnary(t.Context(), conn, "authorization", "Bearer alice")
		r := callUnary(t.Context(), conn, "authorization", "Bearer alice")
		assert.Equal(t, []any{c.code, reason}, []any{r.code, r.reason})
		assert.Contains(t, r.message, c.message)
		assert.Positive(t, r.retry.GetRetryDelay().AsDuration(), reason)
	}
}

func TestNoRetryAfterLeavesOnlyRetryInfo(t *testing.T) {
	l := newLimiter(ratelimit.Config{Headers: ratelimit.Headers{NoRetryAfter: true}})
	conn := serve(t, service{}, limit(l.Rule("api", ratelimit.ByIP(), perHour(1))))
	callUnary(t.Context(), conn)
	r := callUnary(t.Context(), conn)
	assert.NotNil(t, r.retry)
	assert.NotContains(t, r.trailer, "retry-after")
	assert.NotContains(t, r.trailer, pushback)
}

func TestRetryPolicyWaitsOutARefusal(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		rule := newLimiter(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.Per(1, 300*time.Millisecond)))
		conn := dial(t, listen(t, "tcp", "127.0.0.1:0", service{}, chain(limit(rule))...), withRetries)
		for range 3 {
			assert.Equal(t, codes.OK, call(t.Context(), conn).code)
		}
	})
}

func TestCallThatEndsWhileWaitingAtTheGate(t *testing.T) {
	entered := make(chan struct{})
	report, ended := reportEnd()
	l := newLimiter(ratelimit.Config{FailedAuth: ratelimit.PerHour(5), MaxVerifications: 1})
	conn := serve(t, service{handle: func(ctx context.Context) error {
		close(entered)
		<-ctx.Done()
		return ctx.Err()
	}}, report, limit(l.FailedAuth()))
	go callUnary(t.Context(), conn)
	<-entered

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	callUnary(ctx, conn)
	// The client's cancellation races with the server's copy of the deadline.
	assert.Contains(t, []codes.Code{codes.Canceled, codes.DeadlineExceeded}, newResult(<-ended, nil, nil).code)
}
