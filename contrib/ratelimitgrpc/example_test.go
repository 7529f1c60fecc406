package ratelimitgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitgrpc"
)

func Example() {
	limiter := ratelimit.New(ratelimit.Config{})
	rule := limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(1)))
	client, stop := serveHealth(grpc.NewServer(
		grpc.ChainUnaryInterceptor(ratelimitgrpc.UnaryServerInterceptor(rule)),
		grpc.ChainStreamInterceptor(ratelimitgrpc.StreamServerInterceptor(rule)),
	))
	defer stop()

	for range 2 {
		_, err := client.Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err))
		for _, detail := range status.Convert(err).Details() {
			if retry, ok := detail.(*errdetails.RetryInfo); ok {
				fmt.Println("retry in", retry.GetRetryDelay().AsDuration().Round(time.Minute))
			}
		}
	}
	// Output:
	// OK
	// ResourceExhausted
	// retry in 1m0s
}

// A rule applies to only some methods if it skips the others.
func Example_someMethods() {
	limiter := ratelimit.New(ratelimit.Config{})
	list := limiter.Rule("list", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(1))).
		Skip(func(r *http.Request) bool { return r.URL.Path != healthpb.Health_List_FullMethodName })
	client, stop := serveHealth(grpc.NewServer(grpc.ChainUnaryInterceptor(ratelimitgrpc.UnaryServerInterceptor(list))))
	defer stop()

	for range 2 {
		_, listErr := client.List(context.Background(), &healthpb.HealthListRequest{})
		_, checkErr := client.Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(listErr), status.Code(checkErr))
	}
	// Output:
	// OK OK
	// ResourceExhausted OK
}

// A watcher gets one update an hour. With a Delay on the rule, updates would wait for room instead.
func ExampleStreamMessageInterceptor() {
	updates := ratelimit.New(ratelimit.Config{}).Rule("updates", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1)))
	client, stop := serveHealth(grpc.NewServer(
		grpc.ChainStreamInterceptor(ratelimitgrpc.StreamMessageInterceptor(updates, ratelimitgrpc.Sent)),
	))
	defer stop()

	for range 2 {
		stream, err := client.Watch(context.Background(), &healthpb.HealthCheckRequest{})
		if err == nil {
			_, err = stream.Recv()
		}
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// ResourceExhausted
}

func ExampleUnaryRequireAccount() {
	limiter := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(2)})
	account := ratelimit.ByBearer(func(_ context.Context, token string) (string, bool, error) {
		return "alice", token == "right", nil
	})
	api := limiter.Rule("api", account, ratelimit.Allow(ratelimit.PerMinute(100)))
	client, stop := serveHealth(grpc.NewServer(grpc.ChainUnaryInterceptor(
		ratelimitgrpc.UnaryRequireAccount(limiter, account),
		ratelimitgrpc.UnaryServerInterceptor(api),
	)))
	defer stop()

	for _, token := range []string{"right", "guess-1", "guess-2", "guess-3"} {
		ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)
		_, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
		fmt.Println(token, status.Code(err))
	}
	// Output:
	// right OK
	// guess-1 Unauthenticated
	// guess-2 Unauthenticated
	// guess-3 ResourceExhausted
}

// serveHealth runs gRPC's health service on server, and returns a client of it.
func serveHealth(server *grpc.Server) (client healthpb.HealthClient, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	return healthpb.NewHealthClient(conn), func() {
		_ = conn.Close()
		server.Stop()
	}
}
