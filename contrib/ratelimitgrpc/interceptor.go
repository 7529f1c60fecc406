// Package ratelimitgrpc applies the rules of package ratelimit to a gRPC server.
//
// A rule sees a call as a POST request. Its path and its route are the full
// method name, such as "/shop.Orders/Get", its headers are the incoming
// metadata, and it has no body. A stream is one request, decided when it opens.
// [StreamMessageInterceptor] limits its messages.
//
// A refused call fails with ResourceExhausted, or with Unavailable if the limiter
// could not decide or is shedding load. The status has an ErrorInfo with the reason, and a
// RetryInfo unless waiting will not help. [ratelimit.Config.OnRefused] is not used.
//
// The response headers become header metadata. If the call fails before it has
// sent anything, as on a refusal, they become trailer metadata instead.
//
// [ratelimit.Rule.CountIf] and [ratelimit.Limiter.FailedAuth] see the HTTP status
// that corresponds to the call's code, such as 401 for Unauthenticated. A stream
// has the status 200 once it sends a message, however it ends.
package ratelimitgrpc

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
)

// A Checker decides requests. A [*ratelimit.Rule] is one, and so is a [*ratelimit.Group].
type Checker interface {
	Check(http.Header, *http.Request) *ratelimit.Visit
}

// UnaryServerInterceptor limits unary calls. Chained interceptors act as one,
// like the nested rules of [ratelimit.Rule.Handler]. It panics if checker is nil.
func UnaryServerInterceptor(checker Checker) grpc.UnaryServerInterceptor {
	return checkRule(checker).interceptUnary
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. It counts the
// opening of a stream, and not its messages. For those, see [StreamMessageInterceptor].
func StreamServerInterceptor(checker Checker) grpc.StreamServerInterceptor {
	return checkRule(checker).interceptStream
}

// UnaryRequireAccount is [ratelimit.Limiter.RequireAccount] for unary calls. A
// call fails with Unauthenticated if source finds no account, and with Unavailable
// if a verifier fails. It panics if source can never find an account.
func UnaryRequireAccount(limiter *ratelimit.Limiter, source ratelimit.KeySource) grpc.UnaryServerInterceptor {
	return checkAccount(limiter, source).interceptUnary
}

// StreamRequireAccount is [UnaryRequireAccount] for streams.
func StreamRequireAccount(limiter *ratelimit.Limiter, source ratelimit.KeySource) grpc.StreamServerInterceptor {
	return checkAccount(limiter, source).interceptStream
}

// A check decides a call. It returns the visit, and the error that the call
// fails with if it may not go on.
type check func(http.Header, *http.Request) (*ratelimit.Visit, error)

func checkRule(checker Checker) check {
	if checker == nil || checker == (*ratelimit.Rule)(nil) || checker == (*ratelimit.Group)(nil) {
		panic("ratelimitgrpc: the checker is nil")
	}
	return func(h http.Header, r *http.Request) (*ratelimit.Visit, error) {
		visit := checker.Check(h, r)
		return visit, refusalOf(visit)
	}
}

func checkAccount(limiter *ratelimit.Limiter, source ratelimit.KeySource) check {
	if limiter == nil {
		panic("ratelimitgrpc: the limiter is nil")
	}
	// The middleware is not needed, but making it panics if the source is a mistake.
	limiter.RequireAccount(source, http.NotFoundHandler())

	return func(h http.Header, r *http.Request) (*ratelimit.Visit, error) {
		visit, account := limiter.CheckAccount(source, h, r)
		err := refusalOf(visit)
		if err == nil && account == "" {
			err = status.Error(codes.Unauthenticated, "the credentials are missing or wrong")
		}
		return visit, err
	}
}

func (check check) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c, err := startCall(ctx, check, info.FullMethod, info.FullMethod)
	defer c.done()
	if err != nil {
		return nil, err
	}

	reply, err := handler(c.ctx, request)
	if err == nil {
		c.answering()
	} else {
		c.ended(err)
	}
	return reply, err
}

func (check check) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	c, err := startCall(stream.Context(), check, info.FullMethod, streamRoute(service, info))
	defer c.done()
	if err != nil {
		return err
	}

	err = handler(service, &watchedStream{ServerStream: stream, call: c})
	c.ended(err)
	return err
}

// streamRoute returns the route of a stream. Under grpc.UnknownServiceHandler there is no service,
// and the client can make up the method. If that were the route, each new name would get a new quota.
func streamRoute(service any, info *grpc.StreamServerInfo) string {
	if service == nil {
		return ""
	}
	return info.FullMethod
}
