package apitest

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func is401(status int) bool { return status == http.StatusUnauthorized }

func TestCountIfChargesFirst(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var checks atomic.Int64
		h := newRig(ratelimit.Config{Store: newRemote()}).Rule("login", ratelimit.ByIP(), perMinute(5)).CountIf(is401).
			Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				checks.Add(1)
				time.Sleep(time.Second)
				if _, password, _ := r.BasicAuth(); password != "right" {
					w.WriteHeader(http.StatusUnauthorized)
				}
			}))
		assert.Equal(t, map[int]int{200: 20}, tally(h, 20, basic("alice", "right")))
		checks.Store(0)
		assert.Equal(t, map[int]int{401: 5, 429: 15}, atOnce(20, func(int) *httptest.ResponseRecorder { return send(h, basic("alice", "wrong")) }))
		assert.EqualValues(t, 5, checks.Load())
	})
}

func TestCountIfSeesTheFinalStatus(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for name, c := range map[string]struct {
		serve   func(http.ResponseWriter)
		charged int
	}{
		"early hints": {func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusUnauthorized)
		}, 1},
		"write first": {func(w http.ResponseWriter) { _, _ = w.Write(nil); w.WriteHeader(http.StatusUnauthorized) }, 0},
		"flush first": {func(w http.ResponseWriter) {
			_ = http.NewResponseController(w).Flush()
			w.WriteHeader(http.StatusUnauthorized)
		}, 0},
		"panic":     {func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, 1},
		"cancelled": {func(http.ResponseWriter) { cancel() }, 1},
	} {
		rule := newRig(ratelimit.Config{}).Rule("login", byAccount, perMinute(5))
		func() {
			defer func() { _ = recover() }()
			edits := []edit{as("alice")}
			if name == "cancelled" {
				edits = append(edits, within(ctx))
			}
			send(rule.CountIf(is401).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { c.serve(w) })), edits...)
		}()
		assert.Equal(t, []int{c.charged}, used(t, rule, alice), name)
	}
}

func TestCountIfOnARuleMountedTwice(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(20))
	failures := rule.CountIf(is401)
	for account, c := range map[string]struct {
		outer, inner *ratelimit.Rule
		status, used int
	}{
		"the outer mount frees a higher cost": {failures, rule.Cost(10), 200, 0},
		"both free it":                        {failures, failures.Cost(10), 200, 0},
		"the inner one frees only its own":    {rule, failures.Cost(10), 200, 1},
		"or nothing":                          {rule, failures, 200, 1},
		"both count":                          {rule, failures.Cost(10), 401, 10},
	} {
		send(c.outer.Handler(c.inner.Handler(status(c.status))), as(account))
		assert.Equal(t, []int{c.used}, used(t, rule, ratelimit.AccountKey(account)), account)
	}
}

func TestStreamingAndUpgradesWork(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", ratelimit.ByIP(), perMinute(5)).CountIf(is401)
	read := make(chan struct{})
	server := httptest.NewServer(rule.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		if hijacker, ok := w.(http.Hijacker); ok && r.URL.Path == "/upgrade" {
			conn, _, err := hijacker.Hijack()
			assert.NoError(t, err)
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\nfirst\n")
			<-read
			assert.NoError(t, conn.Close())
		} else if flusher, ok := w.(http.Flusher); ok {
			_, _ = io.WriteString(w, "first\n")
			flusher.Flush()
			<-read
		}
	})))
	defer server.Close()
	for route, want := range map[string]int{"/stream": 200, "/upgrade": 101} {
		resp, err := server.Client().Get(server.URL + route)
		require.NoError(t, err)
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		read <- struct{}{}
		require.NoError(t, err)
		assert.Equal(t, "first\n", line)
		assert.Equal(t, want, resp.StatusCode)
		require.NoError(t, resp.Body.Close())
	}
}

func TestSettle(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{Store: newRemote()}).Rule("tokens", byAccount, perMinute(100))
		costing := func(actual int) *httptest.ResponseRecorder {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			return send(rule.Cost(40).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				time.Sleep(10 * time.Second)
				cancel() // the client has gone
				d := rule.Decision(r.Context())
				assert.ErrorContains(t, d.Settle(r.Context(), -1), "negative")
				assert.NoError(t, d.Settle(r.Context(), actual))
				assert.NoError(t, rule.Decision(r.Context()).Refund(r.Context()), "a second time does nothing")
			})), as("alice"), within(ctx))
		}
		costing(15)
		assert.Equal(t, []int{15}, used(t, rule, alice))
		costing(300)
		assert.Equal(t, []int{315}, used(t, rule, alice))
		assert.Equal(t, [3]string{"100", "0", "60"}, shown(costing(1)), "the debt dates from its settling")
	})
}

func TestRefundAtMostOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rule := newRig(ratelimit.Config{Store: newRemote()}).Rule("api", byAccount, perMinute(3))
		h := rule.Handler(okHandler)
		d, err := rule.Take(t.Context(), alice, 1)
		require.NoError(t, err)
		assert.Equal(t, 2, tally(h, 5, as("alice"))[200])
		atOnce(10, func(int) *httptest.ResponseRecorder {
			assert.NoError(t, d.Refund(t.Context()))
			return httptest.NewRecorder()
		})
		assert.Equal(t, 1, tally(h, 5, as("alice"))[200], "at once, despite the refusal cache")

		refused, err := rule.Take(t.Context(), alice, 1)
		require.NoError(t, err)
		require.NoError(t, refused.Settle(t.Context(), 50))
		assert.Equal(t, []int{3}, used(t, rule, alice), "a refusal has nothing to settle")
	})
}

func TestRefundGoesToTheStoreThatTookIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := newRemote()
		rule := newRig(ratelimit.Config{Store: s}).Rule("api", byAccount, perMinute(10))
		take := func(cost int) ratelimit.Decision {
			d, err := rule.Take(t.Context(), alice, cost)
			require.NoError(t, err)
			require.True(t, d.Allowed, strconv.Itoa(cost))
			return d
		}
		shared := take(2)
		s.fail(errDown)
		local := take(3)
		require.ErrorIs(t, shared.Refund(t.Context()), errDown)
		assert.Equal(t, []int{2 + 3}, used(t, rule, alice))

		s.fail(nil)
		time.Sleep(time.Second)
		require.NoError(t, local.Refund(t.Context()))
		assert.Equal(t, []int{2}, used(t, rule, alice))
		s.fail(errDown)
		assert.Equal(t, []int{2}, used(t, rule, alice))
	})
}

func TestCountIfIsAskedOnce(t *testing.T) {
	var asked []int
	rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(5)).CountIf(func(status int) bool {
		asked = append(asked, status)
		return false
	})
	send(rule.Handler(okHandler))
	assert.Equal(t, []int{200}, asked)
}
