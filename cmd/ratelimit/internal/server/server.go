// Package server runs the listeners, follows the configuration, and drains when it is told to stop.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/control"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/state"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

const (
	// With the default shutdown_timeout, this stays under the 30 s after which Kubernetes kills a pod.
	flushTimeout = 5 * time.Second

	// Until the store has accepted a write, it is tried this often.
	awaitEvery = 250 * time.Millisecond
)

// A Source is where the configuration comes from.
type Source struct {
	Path   string // empty if there are only flags
	Flags  config.Flags
	Reload <-chan os.Signal
}

type server struct {
	Source
	files    config.Files
	settings config.Server // as at the start

	file     *state.File // may be nil
	stateErr error       // why there is none, if the default one cannot be written

	limiter  *ratelimit.Limiter
	admitted http.Handler
	log      eventLog
	metrics  metrics
	started  atomic.Bool // the store has accepted a write
	current  atomic.Pointer[version]
}

// A version is the rules in force, and their middleware.
type version struct {
	config  *config.Config
	rules   *rules.Set
	handler http.Handler
}

// Run serves until ctx ends, and then until the requests under way have.
func Run(ctx context.Context, source Source) error {
	s := &server{Source: source}
	c, err := s.load()
	if err != nil {
		return err
	}
	s.settings = c.Server
	store, err := openStore(ctx, s.settings.Store, s.settings.StorePassword)
	if err != nil {
		return err
	}
	if store.Ledger, err = s.openLedger(ctx, c, store); err != nil {
		return err
	}
	if s.file != nil {
		defer func() { _ = s.file.Close() }() // That only gives up a lock.
	}
	handler := s.build(store)
	if err := s.apply(c); err != nil {
		return err
	}
	if err := s.restore(ctx); err != nil {
		return err
	}

	failed := make(chan error, 2)
	// The public address opens last, so whoever waits for it finds the admin listener open too.
	var private *listener
	if s.settings.Admin.Listen != "" {
		private, err = listen(s.settings.Admin.Listen, s.settings.TLS, control.New(control.Config{
			Admin: s.settings.Admin, TrustedProxies: s.settings.TrustedProxies, Limiter: s.limiter, Index: store.Index,
			Rules: func() *rules.Set { return s.current.Load().rules }, Draining: func() bool { return ctx.Err() != nil },
			Started: s.started.Load, Metrics: s.metrics.collectors(),
		}), false)
		if err != nil {
			return err
		}
		defer private.close()
	} else if !stores.IsMemory(s.settings.Store) {
		// The page is never served here. But it is what tells the pages of other instances about this one.
		admin.New(s.limiter, func(http.ResponseWriter, *http.Request) (string, bool) { return "", false }, admin.Config{Index: store.Index})
	}
	public, err := listen(s.settings.Listen, s.settings.TLS, handler, s.settings.Upstream != "")
	if err != nil {
		return err
	}
	if private != nil {
		go private.serve(failed)
		slog.Info("the admin listener is up", "address", private.Addr().String())
	}
	go public.serve(failed)
	slog.Info("listening", "address", public.Addr().String(), "rules", len(c.Rules))
	go s.awaitStore(ctx)

	err = s.follow(ctx, failed)
	return errors.Join(err, s.stop(public))
}

// awaitStore also has a store that is down logged now, and not at the first request.
func (s *server) awaitStore(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(awaitEvery) {
		if slices.ContainsFunc(s.limiter.ProbeNodes(ctx), func(n ratelimit.Node) bool { return n.Err == nil }) {
			s.started.Store(true)
			return
		}
	}
}

// build makes the limiter, and returns the handler of the public listener.
func (s *server) build(store stores.Store) http.Handler {
	c := ratelimit.Config{Store: store.Store, Ledger: store.Ledger, LedgerMonths: s.settings.LedgerMonths, TrustedProxies: s.settings.TrustedProxies}
	if s.settings.ForwardAuth == "nginx" {
		c.OnRefused = gateway.RefuseForNginx
	}
	s.limiter, s.metrics = ratelimit.New(c), newMetrics()
	s.started.Store(stores.IsMemory(s.settings.Store))
	limited := gateway.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.current.Load().handler.ServeHTTP(w, r) }))
	if s.settings.ForwardAuth != "" {
		s.admitted = http.HandlerFunc(gateway.Admit)
		return gateway.ForwardAuth(&s.settings, limited)
	}
	s.admitted = gateway.NewProxy(&s.settings, func(reason string) { s.metrics.upstreamErrors.WithLabelValues(reason).Inc() })
	return limited
}

func (s *server) load() (c *config.Config, err error) {
	if s.Path != "" {
		if c, err = config.Load(&s.files, s.Path); err != nil {
			return nil, err
		}
	}
	return s.Flags.Apply(c)
}

// apply puts c's rules in force. A request that has begun goes on with the handler that it has.
func (s *server) apply(c *config.Config) error {
	if err := s.checkLedger(c); err != nil {
		return err
	}
	var old *rules.Set
	if v := s.current.Load(); v != nil {
		old = v.rules
	}
	set, err := rules.Apply(s.limiter, c, old)
	if err == nil {
		s.current.Store(&version{c, set, set.Handler(s.admitted)})
		s.log.watch(s.limiter, c)
	}
	return err
}

// follow reloads the configuration as it changes, until ctx ends or a listener fails.
func (s *server) follow(ctx context.Context, failed <-chan error) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-s.Reload:
			s.files = config.Files{}
			s.reload()
		case <-time.After(configfile.PollEvery):
			if s.files.Poll() {
				s.reload()
			}
		}
	}
}

func (s *server) reload() {
	c, err := s.load()
	if err == nil && (c.Server.ForwardAuth == "") != (s.settings.ForwardAuth == "") { // The rules may not work in the mode that is running.
		err = errors.New(`to change between "upstream" and "forward_auth" needs a restart`)
	}
	if err == nil {
		err = s.apply(c)
	}
	if err != nil {
		s.metrics.failedReloads.Inc()
		s.metrics.isCurrent.Set(0)
		before, after := s.files.ReloadKeys(s.current.Load().config)
		slog.Error("the configuration was refused, and the old one stays in force, but for its keys", "error", err, "keys_before", before, "keys_now", after)
		return
	}
	s.metrics.isCurrent.Set(1)
	if fields := s.settings.Differences(&c.Server); fields != nil {
		slog.Warn("these fields have changed, and need a restart", "fields", strings.Join(fields, ", "))
	}
	slog.Info("reloaded", "rules", len(c.Rules))
}

func (s *server) stop(public *listener) error {
	slog.Info("draining")
	// A balancer needs time to see that /readyz fails. Meanwhile each response tells its client to hang up.
	public.draining.Store(true)
	time.Sleep(s.settings.ShutdownDelay)
	if cut := public.drain(s.settings.ShutdownTimeout); cut > 0 {
		slog.Warn("requests were still under way, and have been cut off", "requests", cut)
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	defer slog.Info("stopped")
	if err := s.limiter.Flush(ctx); err != nil {
		slog.Warn("usage is lost, as it cannot be written", "error", err)
		return errors.New("some usage could not be written")
	}
	return nil
}
