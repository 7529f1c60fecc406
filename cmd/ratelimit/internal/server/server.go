// Package server runs the listeners, follows the configuration, and drains when it is told to stop.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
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

// Together these stay under the 30 s after which Kubernetes kills a pod.
const (
	drainTimeout = 20 * time.Second
	flushTimeout = 5 * time.Second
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
	go s.limiter.ProbeNodes(ctx) // so that a store which is down is logged now, and not at the first request

	defer s.stop(public)
	return s.follow(ctx, failed)
}

// build makes the limiter, and returns the handler of the public listener.
func (s *server) build(store stores.Store) http.Handler {
	c := ratelimit.Config{Store: store.Store, Ledger: store.Ledger, LedgerMonths: s.settings.LedgerMonths, TrustedProxies: s.settings.TrustedProxies}
	if s.settings.ForwardAuth == "nginx" {
		c.OnRefused = gateway.RefuseForNginx
	}
	s.limiter = ratelimit.New(c)
	limited := gateway.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.current.Load().handler.ServeHTTP(w, r) }))
	if s.settings.ForwardAuth != "" {
		s.admitted = http.HandlerFunc(gateway.Admit)
		return gateway.ForwardAuth(&s.settings, limited)
	}
	s.admitted = gateway.NewProxy(&s.settings)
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
		before, after := s.files.ReloadKeys(s.current.Load().config)
		slog.Error("the configuration was refused, and the old one stays in force, but for its keys", "error", err, "keys_before", before, "keys_now", after)
		return
	}
	if fields := s.settings.Differences(&c.Server); fields != nil {
		slog.Warn("these fields have changed, and need a restart", "fields", strings.Join(fields, ", "))
	}
	slog.Info("reloaded", "rules", len(c.Rules))
}

func (s *server) stop(public *listener) {
	slog.Info("draining")
	if cut := public.drain(drainTimeout); cut > 0 {
		slog.Warn("requests were still under way, and have been cut off", "requests", cut)
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := s.limiter.Flush(ctx); err != nil {
		slog.Warn("usage is lost, as it cannot be written", "error", err)
	}
	slog.Info("stopped")
}
