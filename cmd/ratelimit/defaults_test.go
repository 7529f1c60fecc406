package main

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

func TestARequestThatNeverReachedTheApplicationUsesNoQuota(t *testing.T) {
	upstream := testserver.FreeAddr(t)
	addr := serve(t, "--upstream", "http://"+upstream, "--limit", "10/month").Addr
	assert.Equal(t, map[int]int{502: 15}, tally(t, 15, addr, "GET /"))
	testserver.Start(t, upstream, self(t), beBareProxy, upstream, app(t, showCaller))
	assert.Equal(t, map[int]int{200: 10, 429: 1}, tally(t, 11, addr, "GET /"))

	noTLS := serve(t, "--upstream", "https://"+upstream, "--limit", "1/month").Addr
	assert.Equal(t, map[int]int{502: 3}, tally(t, 3, noTLS, "GET /"))

	crashing := serve(t, "--upstream", app(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "--limit", "1/month").Addr
	assert.Equal(t, map[int]int{502: 1, 429: 2}, tally(t, 3, crashing, "POST /"), "this one has reached it")
}

// The application's timeout always wins the race here: it drops a request that comes on a connection which has been idle for that long.
func TestAPostIsNotSentOnAConnectionThatMayBeClosing(t *testing.T) {
	const keepAlive = 200 * time.Millisecond
	var lastUsed sync.Map
	var served atomic.Int64
	addr := serve(t, "--limit", "1000/m", "--upstream", app(t, func(_ http.ResponseWriter, r *http.Request) {
		if last, reused := lastUsed.Swap(r.RemoteAddr, time.Now()); reused && time.Since(last.(time.Time)) >= keepAlive {
			panic(http.ErrAbortHandler)
		}
		served.Add(1)
	})).Addr
	for range 4 {
		assert.Equal(t, http.StatusOK, sendBody(t, addr, "POST /", "a").status)
		assert.Equal(t, http.StatusOK, send(t, addr, "GET /").status)
		time.Sleep(keepAlive)
	}
	assert.EqualValues(t, 8, served.Load(), "none was served twice")
}

func TestSlow_ASlowDownloadCompletesAndAStalledOneEnds(t *testing.T) {
	const size = 40 << 20
	addr := serve(t, "--limit", "10/m", "--upstream", app(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) })).Addr
	open := func() io.Reader {
		resp, err := http.Get("http://" + addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
		return resp.Body
	}
	slow, stalled := open(), open()
	const seconds, perSecond = 70, 8 << 10
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range seconds {
			if _, err := io.CopyN(io.Discard, slow, perSecond); !assert.NoError(t, err) {
				return
			}
			time.Sleep(time.Second)
		}
		rest, err := io.Copy(io.Discard, slow)
		assert.NoError(t, err)
		assert.EqualValues(t, size, seconds*perSecond+rest)
	}()
	t.Parallel() // This comes late so that the download goes on while the other tests run.
	<-done
	_, err := io.Copy(io.Discard, stalled)
	assert.Error(t, err)
}

func TestPreflights(t *testing.T) {
	upstream := app(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/page" { // It takes no notice of the method.
			_, _ = io.WriteString(w, strings.Repeat("a page ", 10))
			return
		}
		w.Header().Set("Access-Control-Allow-Origin", "*")
	})
	preflight := []string{"Origin: https://app.example", "Access-Control-Request-Method: GET", "Access-Control-Request-Headers: x-api-key"}
	const accounts = "upstream: %s\naccounts: [{keys: keys.yaml}]\nrules: {api: {key: account, default: normal, tiers: {normal: 3/m, vip: 100/m}}}"

	addr := serve(t, "-c", configFile(t, accounts, upstream)).Addr
	assert.Equal(t, map[int]int{200: 5}, tally(t, 5, addr, "OPTIONS /", preflight...))
	admitted := send(t, addr, "GET /", preflight[0], "X-API-Key: vera-key")
	assert.Equal(t, []string{"*"}, admitted.header.Values("Access-Control-Allow-Origin"))
	assert.Empty(t, admitted.header.Values("Access-Control-Allow-Credentials"))
	assert.Contains(t, admitted.header.Get("Access-Control-Expose-Headers"), "X-RateLimit-Remaining")
	assert.Empty(t, send(t, addr, "OPTIONS /page", preflight...).body, "it is no way to get pages")
	assert.Equal(t, map[int]int{200: 3, 429: 1}, tally(t, 4, addr, "OPTIONS /", append(preflight, "Cookie: a=b")...), "no browser sends that")
	assert.Equal(t, map[int]int{200: 594, 429: 6}, tally(t, 600, addr, "OPTIONS /", preflight...))

	byAddress := serve(t, "--upstream", upstream, "--limit", "3/m").Addr
	assert.Equal(t, map[int]int{200: 10}, tally(t, 10, byAddress, "OPTIONS /", preflight...))
	assert.Equal(t, map[int]int{200: 3, 429: 2}, tally(t, 5, byAddress, "OPTIONS /page", preflight...))
	assert.Equal(t, map[int]int{200: 3, 429: 1}, tally(t, 4, byAddress, "GET /"))
}

// guess sends n different credentials, each made of the start and a number.
func guess(t *testing.T, n int, client, addr, start string) map[int]int {
	statuses := map[int]int{}
	for i := range n {
		statuses[sendFrom(t, client, addr, "GET /", "", fmt.Sprint(start, i)).status]++
	}
	return statuses
}

func TestNetworksThatAreExemptFromARuleOrFromTheThrottle(t *testing.T) {
	const rules = "upstream: %s\naccounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 100/m, skip: [127.0.9.0/24]}}\n"
	addr := serve(t, "-c", configFile(t, rules, app(t, showCaller))).Addr
	assert.Equal(t, map[int]int{200: 23}, guess(t, 23, "127.0.9.1", addr, "X-API-Key: "))
	assert.Equal(t, map[int]int{200: 20, 429: 3}, guess(t, 23, "127.0.8.1", addr, "X-API-Key: "))

	addr = serve(t, "-c", configFile(t, rules+"failed_auth: {limits: 2/m, skip: [127.0.8.0/24]}", app(t, showCaller))).Addr
	assert.Equal(t, map[int]int{200: 23}, guess(t, 23, "127.0.8.1", addr, "X-API-Key: "))
	assert.Equal(t, "caller=alice/", sendFrom(t, "127.0.8.1", addr, "GET /", "", "X-API-Key: alice-key").body)
	assert.Equal(t, map[int]int{200: 2, 429: 1}, guess(t, 3, "127.0.7.1", addr, "X-API-Key: "))
}

func TestAThrottledCredentialRefundsNothing(t *testing.T) {
	addr := serve(t, "-c", configFile(t, "upstream: %s\naccounts: [{keys: keys.yaml}]\nfailed_auth: 1/m\nrules: {all: {key: everyone, limits: 5/m}}", app(t, showCaller))).Addr
	assert.Equal(t, map[int]int{200: 5, 429: 5}, guess(t, 10, "127.0.0.1", addr, "X-API-Key: "))
}

func TestTheApplicationsOwnBearerTokensAreNoGuesses(t *testing.T) {
	path := configFile(t, "upstream: %s\naccounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 1000/m}}", app(t, showCaller))
	entry, key, _ := run(t, "key", "nora")
	write(t, filepath.Dir(path), "keys.yaml", entry+keysOf("old"))
	addr := serve(t, "-c", path).Addr
	caller := func(header string) string { return send(t, addr, "GET /", header).body }
	made, imported := "Authorization: Bearer "+strings.TrimSpace(key), "Authorization: Bearer key-old"

	assert.Equal(t, map[int]int{200: 50}, guess(t, 50, "127.0.0.1", addr, "Authorization: Bearer eyJ.claims."))
	assert.Equal(t, "caller=old/", caller(imported))
	assert.Equal(t, map[int]int{200: 50}, guess(t, 50, "127.0.0.1", addr, "Authorization: Bearer session-"))
	assert.Equal(t, "caller=nora/", caller(made))
	assert.Equal(t, "caller=old/", caller("X-API-Key: key-old"))
	assert.Equal(t, "caller=/", caller(imported), "the tokens may have been guesses, so the right one is not found either")

	assert.Equal(t, map[int]int{200: 20, 429: 5}, guess(t, 25, "127.0.0.1", addr, "Authorization: Bearer rl_"))
	assert.Equal(t, http.StatusTooManyRequests, send(t, addr, "GET /", made).status)
}

func TestSlow_AMillionKeysFitIn300MB(t *testing.T) {
	admin := testserver.FreeAddr(t)
	path := configFile(t, "upstream: %s\nadmin: {listen: %s}\naccounts: [{keys: keys.yaml}]\nrules: {api: 5/m}", app(t, showCaller), admin)
	keys := manyKeys(1_000_000)
	write(t, filepath.Dir(path), "keys.yaml", keys)
	addr := serve(t, "-c", path).Addr
	assert.Equal(t, "caller=customer-number-999999/", send(t, addr, "GET /", "X-API-Key: key-customer-number-999999").body)
	assert.Less(t, peakMegabytes(t, admin), 300.)

	write(t, filepath.Dir(path), "keys.yaml", keys+"- {sha256: [\n")
	_, stderr, _ := run(t, "check", path)
	assert.Contains(t, stderr, "keys.yaml: line 1000001: ")
}

// peakMegabytes returns the memory that the command has taken. Go never lowers this figure.
func peakMegabytes(t *testing.T, admin string) float64 {
	bytes, err := strconv.ParseFloat(regexp.MustCompile(`\ngo_memstats_sys_bytes (.*)`).FindStringSubmatch(send(t, admin, "GET /metrics").body)[1], 64)
	require.NoError(t, err)
	return bytes / (1 << 20)
}
