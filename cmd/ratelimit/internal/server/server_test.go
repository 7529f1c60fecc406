package server

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
)

// captureLog collects what is logged until the test ends.
func captureLog(t *testing.T) *strings.Builder {
	log, usual := new(strings.Builder), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(usual) })
	return log
}

func TestAReloadCannotChangeTheMode(t *testing.T) {
	log, path := captureLog(t), filepath.Join(t.TempDir(), "ratelimit.yaml")
	require.NoError(t, os.WriteFile(path, []byte("forward_auth: nginx\nrules: {old: 1/h}"), 0o600))
	s := &server{Source: Source{Path: path}}
	c, err := s.load()
	require.NoError(t, err)
	s.settings = c.Server
	s.build(stores.Store{})
	require.NoError(t, s.apply(c))

	require.NoError(t, os.WriteFile(path, []byte("upstream: http://127.0.0.1:1\nrules: {new: 1 in flight}"), 0o600))
	s.files = config.Files{}
	s.reload()
	assert.Regexp(t, "the old one stays in force.*needs a restart", log.String())
	assert.Same(t, c, s.current.Load().config)
}

func TestRunFailsIfItsAddressIsTaken(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = taken.Close() })
	err = Run(t.Context(), Source{Flags: config.Flags{Listen: taken.Addr().String(), ForwardAuth: "nginx", Limits: []string{"1/h"}}})
	assert.ErrorContains(t, err, "listen tcp "+taken.Addr().String())
}

func TestFailedLookUpsAreLoggedEveryTenSeconds(t *testing.T) {
	log := captureLog(t)
	synctest.Test(t, func(t *testing.T) {
		var events eventLog
		for range 25 {
			events.observe(t.Context(), ratelimit.Event{Kind: ratelimit.EventLookupError, Err: errors.New("no answer")})
			time.Sleep(time.Second)
		}
	})
	assert.Equal(t, 3, strings.Count(log.String(), "no answer"))
}

func TestAThresholdIsLoggedOnceAfterReloads(t *testing.T) {
	log, limiter := captureLog(t), ratelimit.New(ratelimit.Config{})
	c, err := config.FromLimit("10/month notify 50%")
	require.NoError(t, err)
	var events eventLog
	events.watch(limiter, c)
	events.watch(limiter, c)

	rule := limiter.Rule("mail", ratelimit.Everyone(), c.Rules[0].Policies)
	for range 10 {
		_, err := rule.Take(t.Context(), ratelimit.EveryoneKey(), 1)
		require.NoError(t, err)
	}
	assert.Equal(t, 1, strings.Count(log.String(), `"threshold reached" rule=mail`))
}
