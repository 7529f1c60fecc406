// Command server is the demo: tiers, penalties and an auth throttle on chi, over any of the stores.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1)
	}
}

func run() error {
	config := ratelimit.Config{Headers: ratelimit.Headers{IETFDraft10: true}}
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	storeURL := flag.String("store", "memory", "memory, or a redis://, memcached://, postgres:// or mysql:// `URL`")
	limitsFile := flag.String("limits", "", "YAML or JSON `file` of any rule's limits, followed as it changes")
	timeout := flag.Duration("timeout", 0, "how long the store may be silent (default 100ms for Redis, 250ms for Memcached, 1s for SQL)")
	flag.Func("trusted-proxy", "`CIDR` or address of a proxy that sets X-Forwarded-For; may be repeated", func(text string) error {
		config.TrustedProxies = append(config.TrustedProxies, text)
		return checkProxy(text)
	})
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *timeout != 0 && *timeout < time.Millisecond {
		return errors.New("-timeout must be at least 1ms")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	store, err := openStore(ctx, *storeURL)
	if err != nil {
		return fmt.Errorf("-store: %w", err)
	}
	config.Store, config.Ledger, config.Timeout = store.Store, store.Ledger, *timeout
	handler, limiter, _ := newApp(config, store.Index)
	if err := followLimits(ctx, *limitsFile, limiter); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	fmt.Print(strings.ReplaceAll(usage, "URL", "http://"+listener.Addr().String()))
	go limiter.ProbeNodes(ctx) // so that a store which is down is logged now, and not at the first request

	requests, endRequests := context.WithCancel(context.Background())
	defer endRequests()
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return requests }}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		slog.Info("stopping")
		// What still runs after 3 s is a stream. It is ended, so that it gives its permit back.
		defer time.AfterFunc(3*time.Second, endRequests).Stop()
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil {
			return err
		}
		if err := limiter.Flush(ctx); err != nil {
			slog.Warn("the latest usage is lost", "error", err)
		}
		return nil
	}
}

// openStore opens a URL as the ratelimit command does. An application knows its store,
// and calls a constructor such as redisstore.New, as ../stdlib does.
func openStore(ctx context.Context, url string) (stores.Store, error) {
	open, err := stores.Parse(url, "")
	if err != nil {
		return stores.Store{}, err
	}
	return open(ctx)
}

// checkProxy turns what would be the limiter's panic into a usage error.
func checkProxy(text string) error {
	if _, err := netip.ParseAddr(text); err == nil {
		return nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return errors.New("neither a CIDR nor an address")
	}
	if prefix.Bits() == 0 {
		return errors.New("trusting every address would let each client choose its own")
	}
	return nil
}

const usage = `Listening on URL. Open that in a browser, or try:

  curl -i URL/public
  curl -i -u demo-normal:demo URL/api/hello
  curl -i -H 'X-API-Key: key-vip' URL/api/export
  curl -i -H 'X-API-Key: key-vip' -X POST URL/api/payments
  curl -u demo-normal:demo URL/quota
  curl -s -o /dev/null -w '%{http_code}\n' -u demo-normal:demo 'URL/api/hello?n=[1-11]'
  curl -i -H 'X-API-Key: key-vip' -X POST URL/v1/reports
  curl -i -H 'X-API-Key: key-vip' -X POST 'URL/v1/complete?tokens=250'
  curl -H 'X-API-Key: key-vip' URL/v1/quota
  curl -N -H 'X-API-Key: key-vip' 'URL/v1/stream?seconds=5'
  curl -s -H 'X-API-Key: key-vip' -w '%{http_code} after %{time_total}s\n' 'URL/v1/paced?n=[1-12]'
  curl -u admin:demo 'URL/admin/usage?format=csv'
  curl URL/metrics

The admin page is at URL/admin/ (user admin, password demo).
The user support, with the same password, can only look.

`
