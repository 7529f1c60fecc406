package ratelimitgrpc_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitgrpc"
)

const bothWays = ratelimitgrpc.Received | ratelimitgrpc.Sent

// answerTwice sends two replies to each message. Like many handlers, it takes any error for the end of the stream.
func answerTwice(stream testpb.TestService_FullDuplexCallServer) error {
	for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
		for range 2 {
			_ = stream.Send(&testpb.StreamingOutputCallResponse{})
		}
	}
	return nil
}

// converse sends messages as alice to answerTwice behind the interceptors, and counts the replies.
func converse(t *testing.T, messages int, interceptors ...grpc.StreamServerInterceptor) (replies int, _ result) {
	conn := dial(t, listen(t, "tcp", "127.0.0.1:0", service{onStream: answerTwice}, grpc.ChainStreamInterceptor(interceptors...)))
	stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer alice"))
	require.NoError(t, err)
	for range messages {
		_ = stream.Send(&testpb.StreamingOutputCallRequest{}) // If the stream has ended, Recv says why.
	}
	require.NoError(t, stream.CloseSend())
	for _, err = stream.Recv(); err == nil; _, err = stream.Recv() {
		replies++
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return replies, newResult(err, nil, stream.Trailer())
}

func TestOnlyTheCountedDirectionIsCharged(t *testing.T) {
	for counted, want := range map[ratelimitgrpc.Direction]int{ratelimitgrpc.Received: 3, ratelimitgrpc.Sent: 6, bothWays: 9} {
		rule := ruleByIP(want)
		replies, r := converse(t, 3, ratelimitgrpc.StreamMessageInterceptor(rule, counted))
		assert.Equal(t, []any{6, codes.OK, want}, []any{replies, r.code, used(t, rule, loopback)})
	}
}

func TestARefusedMessageEndsTheStream(t *testing.T) {
	for counted, want := range map[ratelimitgrpc.Direction]int{ratelimitgrpc.Received: 6, ratelimitgrpc.Sent: 3, bothWays: 2} {
		replies, r := converse(t, 10, ratelimitgrpc.StreamMessageInterceptor(ruleByIP(3), counted))
		assert.Equal(t, []any{want, codes.ResourceExhausted, "LIMIT_EXCEEDED"}, []any{replies, r.code, r.reason})
		assert.InDelta(t, 3600, r.retry.GetRetryDelay().AsDuration().Seconds(), 30)
		assert.Len(t, r.trailer[pushback], 1)
		assert.Len(t, r.trailer["retry-after"], 1)
	}
}

func TestAStreamAndItsMessagesUnderOneRule(t *testing.T) {
	rule := ruleByIP(4)
	replies, r := converse(t, 10, ratelimitgrpc.StreamServerInterceptor(rule), ratelimitgrpc.StreamMessageInterceptor(rule, ratelimitgrpc.Received))
	assert.Equal(t, []any{6, codes.ResourceExhausted}, []any{replies, r.code})
	assert.Equal(t, 4, used(t, rule, loopback), "the refusal refunds nothing that went before it")
}

func TestMessagesShareOneVerificationAndHoldNoPermit(t *testing.T) {
	var verified atomic.Int64
	account := ratelimit.ByBearer(func(ctx context.Context, token string) (string, bool, error) {
		verified.Add(1)
		return accountForToken(ctx, token)
	})
	rule := newLimiter(ratelimit.Config{}).Rule("api", account, ratelimit.Allow(ratelimit.PerHour(100), ratelimit.InFlight(1)))
	_, r := converse(t, 5, ratelimitgrpc.StreamMessageInterceptor(rule, bothWays))
	assert.Equal(t, codes.OK, r.code)
	assert.Equal(t, 15, used(t, rule, ratelimit.AccountKey("alice")))
	assert.EqualValues(t, 1, verified.Load())
}

func TestMessagesOfASkippedMethod(t *testing.T) {
	rule := ruleByIP(1).Skip(func(r *http.Request) bool { return r.URL.Path == testpb.TestService_FullDuplexCall_FullMethodName })
	replies, r := converse(t, 5, ratelimitgrpc.StreamMessageInterceptor(rule, bothWays))
	assert.Equal(t, []any{10, codes.OK}, []any{replies, r.code})
}

// An eagerStream always has a message to receive, and room to send one. It needs no network, so it runs on a fake clock.
type eagerStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s eagerStream) Context() context.Context { return s.ctx }
func (eagerStream) RecvMsg(any) error          { return nil }
func (eagerStream) SendMsg(any) error          { return nil }
func (eagerStream) SetTrailer(metadata.MD)     {}

// runDelayed runs handle on a stream whose messages are limited to one a second, and may wait for the given time.
func runDelayed(ctx context.Context, delay time.Duration, handle func(grpc.ServerStream)) error {
	rule := newLimiter(ratelimit.Config{}).Rule("api", ratelimit.Everyone(), ratelimit.Allow(ratelimit.PerSecond(1))).Delay(delay)
	intercept := ratelimitgrpc.StreamMessageInterceptor(rule, bothWays)
	return intercept(service{}, eagerStream{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: "/a.B/C"}, func(_ any, s grpc.ServerStream) error {
		handle(s)
		return nil
	})
}

func TestMessagesWaitUnderDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		require.NoError(t, runDelayed(t.Context(), 5*time.Second, func(s grpc.ServerStream) {
			var wg sync.WaitGroup
			for _, transfer := range []func(any) error{s.RecvMsg, s.SendMsg} {
				wg.Go(func() {
					for range 10 {
						assert.NoError(t, transfer(nil))
					}
				})
			}
			wg.Wait()
		}))
		assert.InDelta(t, 19, time.Since(start).Seconds(), 0.1)
	})
}

func TestAMessageThatCannotWaitEndsTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := runDelayed(t.Context(), time.Millisecond, func(s grpc.ServerStream) {
			require.NoError(t, s.SendMsg(nil))
			refusal := s.SendMsg(nil)
			assert.Equal(t, refusal, context.Cause(s.Context()))
			time.Sleep(time.Minute)
			assert.Equal(t, refusal, s.RecvMsg(nil), "the stream does not go on with a message missing")
		})
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	})
}

func TestAWaitingMessageEndsWithItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(300*time.Millisecond, cancel)
		err := runDelayed(ctx, time.Minute, func(s grpc.ServerStream) {
			assert.NoError(t, s.RecvMsg(nil))
			assert.Error(t, s.RecvMsg(nil))
		})
		assert.Equal(t, codes.Canceled, status.Code(err))
	})
}

func TestMistakesInAMessageInterceptor(t *testing.T) {
	assert.Panics(t, func() { ratelimitgrpc.StreamMessageInterceptor(nil, bothWays) })
	assert.Panics(t, func() { ratelimitgrpc.StreamMessageInterceptor((*ratelimit.Group)(nil), bothWays) })
	assert.Panics(t, func() { ratelimitgrpc.StreamMessageInterceptor(ruleByIP(1), 0) })
	assert.Panics(t, func() { ratelimitgrpc.StreamMessageInterceptor(ruleByIP(1), 4) })
}
