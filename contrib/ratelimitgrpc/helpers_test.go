package ratelimitgrpc_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitgrpc"
)

var errWrongPassword = status.Error(codes.Unauthenticated, "wrong password")

func newLimiter(c ratelimit.Config) *ratelimit.Limiter {
	c.Logger = slog.New(slog.DiscardHandler)
	return ratelimit.New(c)
}

func perHour(count int) ratelimit.Policy { return ratelimit.Allow(ratelimit.PerHour(count)) }

func ruleByIP(count int) *ratelimit.Rule {
	return newLimiter(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), perHour(count))
}

var loopback = newLimiter(ratelimit.Config{}).IPKey(netip.MustParseAddr("127.0.0.1"))

func used(t *testing.T, rule *ratelimit.Rule, key ratelimit.Key) int {
	t.Helper()
	d, err := rule.Peek(t.Context(), key)
	require.NoError(t, err)
	return d.Limits[0].Used
}

// accountForToken knows alice and bob by their names, and fails for the token "broken".
func accountForToken(_ context.Context, token string) (string, bool, error) {
	if token == "broken" {
		return "", false, errors.New("the database is down")
	}
	return token, token == "alice" || token == "bob", nil
}

// A service runs handle for every call, and then answers with one message
// unless that failed. If onStream is set, it serves the streams instead.
type service struct {
	testpb.UnimplementedTestServiceServer
	handle   func(context.Context) error
	onStream func(testpb.TestService_FullDuplexCallServer) error
}

func (s service) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	if s.handle == nil {
		return &testpb.Empty{}, nil
	}
	return &testpb.Empty{}, s.handle(ctx)
}

func (s service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	if s.onStream != nil {
		return s.onStream(stream)
	}
	if _, err := s.EmptyCall(stream.Context(), nil); err != nil {
		return err
	}
	return stream.Send(&testpb.StreamingOutputCallResponse{})
}

// A layer is an interceptor of each kind.
type layer struct {
	unary  grpc.UnaryServerInterceptor
	stream grpc.StreamServerInterceptor
}

func limit(c ratelimitgrpc.Checker) layer {
	return layer{ratelimitgrpc.UnaryServerInterceptor(c), ratelimitgrpc.StreamServerInterceptor(c)}
}

func requireAccount(l *ratelimit.Limiter, source ratelimit.KeySource) layer {
	return layer{ratelimitgrpc.UnaryRequireAccount(l, source), ratelimitgrpc.StreamRequireAccount(l, source)}
}

// around returns a layer in which wrap runs the rest of the chain.
func around(wrap func(next func() error) error) layer {
	return layer{
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			return &testpb.Empty{}, wrap(func() error {
				_, err := handler(ctx, request)
				return err
			})
		},
		func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return wrap(func() error { return handler(service, stream) })
		},
	}
}

// reportEnd returns a layer that sends each call's error to the channel.
func reportEnd() (layer, <-chan error) {
	ended := make(chan error, 16)
	return around(func(next func() error) error {
		err := next()
		ended <- err
		return err
	}), ended
}

func chain(layers ...layer) (options []grpc.ServerOption) {
	for _, l := range layers {
		options = append(options, grpc.ChainUnaryInterceptor(l.unary), grpc.ChainStreamInterceptor(l.stream))
	}
	return options
}

// listen starts a server, and returns its address as a target to dial.
func listen(t *testing.T, network, address string, s service, options ...grpc.ServerOption) string {
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	server := grpc.NewServer(options...)
	testpb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	if network == "unix" {
		return "unix://" + address
	}
	return listener.Addr().String()
}

func dial(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	plain := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	conn, err := grpc.NewClient(target, append(plain, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func serve(t *testing.T, s service, layers ...layer) *grpc.ClientConn {
	return dial(t, listen(t, "tcp", "127.0.0.1:0", s, chain(layers...)...))
}

// A result is what the client saw of a call.
type result struct {
	code            codes.Code
	header, trailer metadata.MD
	reason, message string
	retry           *errdetails.RetryInfo
}

func newResult(err error, header, trailer metadata.MD) result {
	r := result{code: status.Code(err), message: status.Convert(err).Message(), header: header, trailer: trailer}
	for _, detail := range status.Convert(err).Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			r.reason = detail.GetReason()
		case *errdetails.RetryInfo:
			r.retry = detail
		}
	}
	return r
}

// A caller makes a whole call, with pairs of names and values as its metadata.
type caller func(ctx context.Context, conn *grpc.ClientConn, pairs ...string) result

func callUnary(ctx context.Context, conn *grpc.ClientConn, pairs ...string) result {
	var header, trailer metadata.MD
	ctx = metadata.AppendToOutgoingContext(ctx, pairs...)
	_, err := testpb.NewTestServiceClient(conn).EmptyCall(ctx, &testpb.Empty{}, grpc.Header(&header), grpc.Trailer(&trailer))
	return newResult(err, header, trailer)
}

func callStream(ctx context.Context, conn *grpc.ClientConn, pairs ...string) result {
	stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(metadata.AppendToOutgoingContext(ctx, pairs...))
	if err != nil {
		return newResult(err, nil, nil)
	}
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	header, _ := stream.Header()
	return newResult(err, header, stream.Trailer())
}

func forBothKinds(t *testing.T, test func(*testing.T, caller)) {
	t.Run("unary", func(t *testing.T) { test(t, callUnary) })
	t.Run("stream", func(t *testing.T) { test(t, callStream) })
}
