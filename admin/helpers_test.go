package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

var (
	alice = ratelimit.AccountKey("alice")
	bob   = ratelimit.AccountKey("bob")
	staff = ratelimit.AccountKey("staff") // on the unlimited tier
	quiet = slog.New(slog.DiscardHandler)
)

func asSam(http.ResponseWriter, *http.Request) (string, bool) { return "sam", true }

// An instance is a limiter with its admin handler.
type instance struct {
	t            testing.TB
	limiter      *ratelimit.Limiter
	api, reports *ratelimit.Rule
	handler      http.Handler
	log          *syncBuffer
}

func newInstance(t testing.TB, s store.Store, c Config) *instance {
	in := &instance{t: t, limiter: ratelimit.New(ratelimit.Config{Store: s, Logger: quiet}), log: &syncBuffer{}}
	in.api = in.limiter.Rule("api", ratelimit.ByIP(), ratelimit.Tiers{
		Of: func(_ context.Context, key ratelimit.Key) (string, error) {
			return map[ratelimit.Key]string{staff: "staff", bob: "pro"}[key], nil
		},
		Default: "free",
		Policies: map[string]ratelimit.Policy{
			"free":  ratelimit.Allow(ratelimit.PerMinute(2)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour}),
			"pro":   ratelimit.Allow(ratelimit.PerMinute(4)).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour, Share: 0.5}),
			"staff": ratelimit.Unlimited(),
		},
	})
	in.reports = in.limiter.Rule("reports", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMonth(5), ratelimit.InFlight(2)))
	c.Logger = slog.New(slog.NewTextHandler(in.log, nil))
	in.handler = New(in.limiter, asSam, c)
	return in
}

func newIndexed(t testing.TB) *instance {
	return newInstance(t, nil, Config{Index: memstore.NewIndex()})
}

// take sends n requests, and returns how many were admitted.
func (in *instance) take(rule *ratelimit.Rule, key ratelimit.Key, n int) (admitted int) {
	for range n {
		d, err := rule.Take(in.t.Context(), key, 1)
		require.NoError(in.t, err)
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

func (in *instance) ban(key ratelimit.Key, duration time.Duration) {
	require.NoError(in.t, in.api.Ban(in.t.Context(), key, duration))
}

func (in *instance) isBanned(rule *ratelimit.Rule, key ratelimit.Key) bool {
	d, err := rule.Peek(in.t.Context(), key)
	require.NoError(in.t, err)
	return !d.BannedUntil.IsZero()
}

// send serves a request such as "POST /ban", with headers such as "A: b".
func send(h http.Handler, request, body string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, target, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	h.ServeHTTP(w, r)
	return w
}

func decode[T any](t testing.TB, w *httptest.ResponseRecorder) (answer T) {
	t.Helper()
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &answer))
	return answer
}

func (in *instance) caller(text string) callerView {
	in.t.Helper()
	return decode[callerView](in.t, send(in.handler, "GET /caller?key="+url.QueryEscape(text), ""))
}

func (in *instance) bans(query string) banPage {
	in.t.Helper()
	return decode[banPage](in.t, send(in.handler, "GET /bans?"+query, ""))
}

// listed returns each penalty on the first page, as "key rule".
func (in *instance) listed() []string {
	in.t.Helper()
	lines := []string{}
	for _, b := range in.bans("").Bans {
		lines = append(lines, strings.TrimSpace(b.Key+" "+b.Rule+" "+b.Route))
	}
	return lines
}

func (in *instance) overview() overview {
	in.t.Helper()
	return decode[overview](in.t, send(in.handler, "GET /overview", ""))
}

func (in *instance) post(action, body string) changeReport {
	in.t.Helper()
	return decode[changeReport](in.t, send(in.handler, "POST /"+action, body))
}

// postFailing sends a change that has to fail with the status.
func (in *instance) postFailing(status int, action, body string) (f failure) {
	in.t.Helper()
	w := send(in.handler, "POST /"+action, body)
	require.Equal(in.t, status, w.Code, w.Body.String())
	require.NoError(in.t, json.Unmarshal(w.Body.Bytes(), &f))
	return f
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

var errDown = errors.New("it is down")

// A sharedStore is one that can be down, lose its replies, or be written against the first release.
type sharedStore struct {
	store.Store
	down, refusing, losing atomic.Bool
}

func newSharedStore() *sharedStore { return &sharedStore{Store: memstore.New()} }

func (s *sharedStore) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if s.down.Load() {
		return store.Result{}, errDown
	}
	if s.refusing.Load() {
		return store.Result{}, fmt.Errorf("%w: %w", errDown, store.ErrNotApplied)
	}
	result, err := s.Store.Do(ctx, req)
	if req.Op != protocol.Peek && req.Op != protocol.Restore && req.Key.Role == protocol.Enforced && s.losing.Swap(false) {
		return store.Result{}, errDown
	}
	return result, err
}

// A hookedIndex runs a function ahead of each call, whose error it returns instead.
type hookedIndex struct {
	store.Index
	hook atomic.Pointer[func(ctx context.Context, method string) error]
}

func newHookedIndex() *hookedIndex {
	x := &hookedIndex{Index: memstore.NewIndex()}
	x.mend()
	return x
}

func (x *hookedIndex) before(hook func(ctx context.Context, method string) error) {
	x.hook.Store(&hook)
}
func (x *hookedIndex) mend() { x.before(func(context.Context, string) error { return nil }) }
func (x *hookedIndex) fail() { x.before(func(context.Context, string) error { return errDown }) }

func (x *hookedIndex) Add(ctx context.Context, entries []store.IndexEntry) error {
	if err := (*x.hook.Load())(ctx, "Add"); err != nil {
		return err
	}
	return x.Index.Add(ctx, entries)
}

func (x *hookedIndex) Remove(ctx context.Context, names []string) (int, error) {
	if err := (*x.hook.Load())(ctx, "Remove"); err != nil {
		return 0, err
	}
	return x.Index.Remove(ctx, names)
}

func (x *hookedIndex) List(ctx context.Context, after string, limit int) ([]store.IndexEntry, error) {
	if err := (*x.hook.Load())(ctx, "List"); err != nil {
		return nil, err
	}
	return x.Index.List(ctx, after, limit)
}

// size counts the entries without trimming any that last.
func size(t testing.TB, index store.Index) int {
	n, err := index.Trim(t.Context(), 1<<30)
	require.NoError(t, err)
	return n
}
