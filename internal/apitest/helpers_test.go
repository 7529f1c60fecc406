package apitest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// bubble runs f on a fake clock that starts off any round figure.
func bubble(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(17*time.Second + 337*time.Millisecond)
		f(t)
	})
}

var okHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
}

// An edit changes a request, which starts as GET / from 192.0.2.1.
type edit func(*http.Request)

func from(addr string) edit          { return func(r *http.Request) { r.RemoteAddr = addr } }
func header(name, value string) edit { return func(r *http.Request) { r.Header.Add(name, value) } }
func as(account string) edit         { return header("Account", account) }
func path(p string) edit             { return func(r *http.Request) { r.URL.Path = p } }
func basic(user, password string) edit {
	return func(r *http.Request) { r.SetBasicAuth(user, password) }
}

func within(ctx context.Context) edit { return func(r *http.Request) { *r = *r.WithContext(ctx) } }

func send(h http.Handler, edits ...edit) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	for _, e := range edits {
		e(r)
	}
	h.ServeHTTP(w, r)
	return w
}

// each sends one request per edit, and returns the statuses.
func each(h http.Handler, edits ...edit) (statuses []int) {
	for _, e := range edits {
		statuses = append(statuses, send(h, e).Code)
	}
	return statuses
}

// tally sends n requests in turn, and counts the statuses.
func tally(h http.Handler, n int, edits ...edit) map[int]int {
	counts := map[int]int{}
	for range n {
		counts[send(h, edits...).Code]++
	}
	return counts
}

// atOnce is tally in parallel.
func atOnce(n int, request func(i int) *httptest.ResponseRecorder) map[int]int {
	counts := map[int]int{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			code := request(i).Code
			mu.Lock()
			defer mu.Unlock()
			counts[code]++
		})
	}
	wg.Wait()
	return counts
}

// shown returns every value of Limit, Remaining and Retry-After.
func shown(w *httptest.ResponseRecorder) [3]string {
	all := func(name string) string { return strings.Join(w.Header().Values(name), "+") }
	return [3]string{all("X-RateLimit-Limit"), all("X-RateLimit-Remaining"), all("Retry-After")}
}

var (
	byAccount = ratelimit.ByAccount(func(r *http.Request) string { return r.Header.Get("Account") })
	alice     = ratelimit.AccountKey("alice")
	errDown   = errors.New("secret-host is down")
)

func perMinute(n int) ratelimit.Policy { return ratelimit.Allow(ratelimit.PerMinute(n)) }

// A rig is a limiter whose events and log can be read.
type rig struct {
	*ratelimit.Limiter
	mu     sync.Mutex
	events []ratelimit.Event
	log    bytes.Buffer
}

func newRig(c ratelimit.Config) *rig {
	r := new(rig)
	c.Logger = slog.New(slog.NewTextHandler(r, nil))
	c.Observer = func(_ context.Context, e ratelimit.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}
	r.Limiter = ratelimit.New(c)
	return r
}

func (r *rig) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(b)
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) seen(kind ratelimit.EventKind) (events []ratelimit.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// remote is a store that the limiter treats as shared, and that a test can break.
type remote struct {
	*memstore.Store
	instead store.Store  // has the records, if it is set
	calls   atomic.Int64 // for a record, other than probes and upkeep
	before  atomic.Pointer[func(store.Request) error]

	upkeep    atomic.Int64
	upkeepErr atomic.Pointer[error]
}

func newRemote() *remote { return &remote{Store: memstore.New()} }

// intercept has f run ahead of each request but those for upkeep, during which a test may end.
func (s *remote) intercept(f func(store.Request) error) {
	s.before.Store(&f)
	s.upkeepErr.Store(nil)
}

func (s *remote) fail(err error) {
	s.intercept(func(store.Request) error { return err })
	s.upkeepErr.Store(&err)
}

// freeze makes every call fail at its deadline.
func (s *remote) freeze() {
	s.intercept(func(req store.Request) error {
		time.Sleep(req.Timeout)
		return errDown
	})
	s.upkeepErr.Store(&errDown)
}

// isUpkeep reports whether the limiter has sent req by itself, to count the fleet or to guard against a loss.
func isUpkeep(req store.Request) bool {
	return req.Key.Role == protocol.Fleet || req.Key.Role == protocol.Witness || req.Op == protocol.Restore
}

func (s *remote) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if req.Op == protocol.Describe {
		return s.Store.Do(ctx, req)
	}
	if isUpkeep(req) {
		s.upkeep.Add(1)
		if err := s.upkeepErr.Load(); err != nil && *err != nil {
			return store.Result{}, *err
		}
		return s.records().Do(ctx, req)
	}
	if req.Op != protocol.Probe {
		s.calls.Add(1)
	}
	if f := s.before.Load(); f != nil {
		if err := (*f)(req); err != nil {
			return store.Result{}, err
		}
	}
	return s.records().Do(ctx, req)
}

func (s *remote) records() store.Store { return cmp.Or(s.instead, store.Store(s.Store)) }

// used returns key's usage of each limit.
func used(t *testing.T, rule *ratelimit.Rule, key ratelimit.Key) (units []int) {
	t.Helper()
	d, err := rule.Peek(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	for _, u := range d.Limits {
		units = append(units, u.Used)
	}
	return units
}

// heap returns the bytes that are in use.
func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// serving returns a handler that only looks at the request.
func serving(f func(r *http.Request)) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { f(r) })
}
