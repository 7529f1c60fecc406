package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// A faultySite is the demo inside the test's process, where the test can ban
// an account, and delay or replace the replies.
type faultySite struct {
	site
	api *ratelimit.Rule
	app http.Handler

	mu       sync.Mutex
	handlers map[string]http.HandlerFunc // These take the app's place, by path.
	requests map[string]int
}

func newFaultySite(t *testing.T, config ratelimit.Config) *faultySite {
	config.Logger = slog.New(slog.DiscardHandler)
	s := &faultySite{handlers: map[string]http.HandlerFunc{}, requests: map[string]int{}}
	var index store.Index
	if config.Store == nil {
		index = memstore.NewIndex()
	}
	s.app, _, s.api = newApp(config, index)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.site = site{t: t, Process: &testserver.Process{Addr: server.Listener.Addr().String()}}
	return s
}

func (s *faultySite) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests[r.URL.Path]++
	handler := s.handlers[r.URL.Path]
	s.mu.Unlock()
	if handler == nil {
		handler = s.app.ServeHTTP
	}
	handler(w, r)
}

func (s *faultySite) requestsFor(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[path]
}

// replace has the handler answer for the path. Nil gives the path back to the app.
func (s *faultySite) replace(path string, handler http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[path] = handler
}

// answerLate decides the request now, and sends the reply once wait returns.
func (s *faultySite) answerLate(w http.ResponseWriter, r *http.Request, wait func()) {
	recorded := httptest.NewRecorder()
	s.app.ServeHTTP(recorded, r)
	wait()
	maps.Copy(w.Header(), recorded.Header())
	w.WriteHeader(recorded.Code)
	_, _ = w.Write(recorded.Body.Bytes())
}

// delay makes every reply for the path late.
func (s *faultySite) delay(path string, by time.Duration) {
	s.replace(path, func(w http.ResponseWriter, r *http.Request) {
		s.answerLate(w, r, func() { time.Sleep(by) })
	})
}

// A heldReply has been decided, and waits for the test to release it.
type heldReply struct {
	t                 *testing.T
	decided, released chan struct{}
}

// holdNext holds the reply to the next request for the path. Later requests pass it.
func (s *faultySite) holdNext(path string) heldReply {
	held := heldReply{s.t, make(chan struct{}), make(chan struct{})}
	var taken atomic.Bool
	s.replace(path, func(w http.ResponseWriter, r *http.Request) {
		if taken.Swap(true) {
			s.app.ServeHTTP(w, r)
			return
		}
		s.answerLate(w, r, func() {
			close(held.decided)
			select {
			case <-held.released:
			case <-s.t.Context().Done():
			}
		})
	})
	return held
}

func (h heldReply) waitUntilDecided() {
	h.t.Helper()
	select {
	case <-h.decided:
	case <-time.After(pageWait):
		h.t.Fatal("the page did not send the request")
	}
}

func (h heldReply) release() { close(h.released) }

// A faultyStore fails while down is set.
type faultyStore struct {
	*memstore.Store
	down atomic.Bool
}

func newDownStore() *faultyStore {
	s := &faultyStore{Store: memstore.New()}
	s.down.Store(true)
	return s
}

func (s *faultyStore) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if s.down.Load() {
		return store.Result{}, errors.New("the store is down")
	}
	return s.Store.Do(ctx, req)
}
