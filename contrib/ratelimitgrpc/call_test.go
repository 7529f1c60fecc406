package ratelimitgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
)

type serverStream = testpb.TestService_FullDuplexCallServer

func isUnauthorized(status int) bool { return status == http.StatusUnauthorized }

// newGate returns an auth throttle with a single permit, so that a permit that is not released shows at once.
func newGate(failures int) *ratelimit.Rule {
	return newLimiter(ratelimit.Config{FailedAuth: ratelimit.PerHour(failures), MaxVerifications: 1}).FailedAuth()
}

func TestCountIfSeesCodesAsStatuses(t *testing.T) {
	statuses := map[error]int{
		nil: 200, errors.New("plain"): 500, fmt.Errorf("wrapped: %w", errWrongPassword): 401, context.DeadlineExceeded: 504,
	}
	for code, want := range map[codes.Code]int{
		codes.Canceled: 499, codes.Unknown: 500, codes.InvalidArgument: 400, codes.DeadlineExceeded: 504,
		codes.NotFound: 404, codes.AlreadyExists: 409, codes.PermissionDenied: 403, codes.ResourceExhausted: 429,
		codes.FailedPrecondition: 400, codes.Aborted: 409, codes.OutOfRange: 400, codes.Unimplemented: 501,
		codes.Internal: 500, codes.Unavailable: 503, codes.DataLoss: 500, codes.Unauthenticated: 401,
	} {
		statuses[status.Error(code, "failed")] = want
	}
	forBothKinds(t, func(t *testing.T, call caller) {
		results, seen := make(chan error, 1), make(chan int, 1)
		rule := ruleByIP(1).CountIf(func(status int) bool {
			seen <- status
			return false
		})
		conn := serve(t, service{handle: func(context.Context) error { return <-results }}, limit(rule))
		for err, want := range statuses {
			results <- err
			call(t.Context(), conn)
			require.Len(t, seen, 1, "%v", err)
			assert.Equal(t, want, <-seen, "%v", err)
		}
	})
}

func TestGuessingIsStopped(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		for _, rule := range []*ratelimit.Rule{newGate(5), ruleByIP(5).CountIf(isUnauthorized)} {
			conn := serve(t, service{handle: func(context.Context) error { return errWrongPassword }}, limit(rule))
			tally := map[codes.Code]int{}
			for range 20 {
				tally[call(t.Context(), conn).code]++
			}
			assert.Equal(t, map[codes.Code]int{codes.Unauthenticated: 5, codes.ResourceExhausted: 15}, tally)
		}
	})
}

func TestOpenStreamsHoldNoPermitOnceTheyHaveAnswered(t *testing.T) {
	for name, answer := range map[string]func(serverStream) error{
		"message": func(s serverStream) error { return s.Send(&testpb.StreamingOutputCallResponse{}) },
		"header":  func(s serverStream) error { return s.SendHeader(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			conn := serve(t, service{onStream: func(s serverStream) error {
				err := answer(s)
				<-s.Context().Done()
				return err
			}}, limit(newGate(1)), limit(ruleByIP(5)))
			for _, remaining := range []string{"4", "3", "2"} {
				stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(t.Context())
				require.NoError(t, err)
				header, err := stream.Header()
				require.NoError(t, err)
				require.Equal(t, []string{remaining}, header["x-ratelimit-remaining"])
			}
		})
	}
}

func TestStreamsStatusIsDecidedByItsFirstMessageOrItsEnd(t *testing.T) {
	for _, c := range []struct {
		name     string
		serve    func(serverStream) error
		failures int
	}{
		{"nothing sent", func(serverStream) error { return nil }, 0},
		{"fails after the header", func(s serverStream) error { return errors.Join(s.SendHeader(nil), errWrongPassword) }, 1},
		{"fails after a message", func(s serverStream) error {
			return errors.Join(s.Send(&testpb.StreamingOutputCallResponse{}), errWrongPassword)
		}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			gate, logins := newGate(5), ruleByIP(5).CountIf(isUnauthorized)
			r := callStream(t.Context(), serve(t, service{onStream: c.serve}, limit(gate), limit(logins)))
			assert.Equal(t, []string{"4"}, r.header["x-ratelimit-remaining"])
			assert.Equal(t, c.failures, used(t, gate, loopback))
			assert.Equal(t, c.failures, used(t, logins, loopback))
		})
	}
}

func TestPanicKeepsItsChargeAndFreesItsPermit(t *testing.T) {
	recovery := around(func(next func() error) (err error) {
		defer func() {
			if recover() != nil {
				err = status.Error(codes.Internal, "recovered")
			}
		}()
		return next()
	})
	forBothKinds(t, func(t *testing.T, call caller) {
		conn := serve(t, service{handle: func(context.Context) error { panic("a bug") }},
			recovery, limit(newGate(1)), limit(ruleByIP(5).CountIf(isUnauthorized)))
		for _, remaining := range []string{"4", "3"} {
			r := call(t.Context(), conn)
			assert.Equal(t, codes.Internal, r.code)
			assert.Equal(t, []string{remaining}, r.trailer["x-ratelimit-remaining"])
		}
	})
}

func TestLeavingEarnsNoRefundAndHidesNoFailure(t *testing.T) {
	for _, c := range []struct {
		name              string
		call              caller
		result            error
		charged, failures int
	}{
		{"unary gives up", callUnary, context.Canceled, 1, 0},
		{"unary rejects", callUnary, errWrongPassword, 1, 1},
		{"unary replies", callUnary, nil, 0, 0},
		{"stream gives up", callStream, context.Canceled, 1, 0},
		{"stream rejects", callStream, errWrongPassword, 1, 1},
		{"stream ends in silence", callStream, nil, 1, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			handle := func(ctx context.Context) error {
				leave()
				<-ctx.Done()
				return c.result
			}
			s := service{handle: handle, onStream: func(s serverStream) error { return handle(s.Context()) }}
			report, ended := reportEnd()
			gate, logins := newGate(5), ruleByIP(5).CountIf(isUnauthorized)
			c.call(ctx, serve(t, s, report, limit(gate), limit(logins)))
			assert.Equal(t, c.result, <-ended)
			assert.Equal(t, c.failures, used(t, gate, loopback))
			assert.Equal(t, c.charged, used(t, logins, loopback))
		})
	}
}
