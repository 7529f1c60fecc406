package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

// saveLimits replaces the file by a rename, as an editor does.
func saveLimits(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

func TestTwoInstancesFollowTheLimitsFile(t *testing.T) {
	t.Parallel()
	path, url := filepath.Join(t.TempDir(), "limits.yaml"), "redis://"+testserver.Redis(t).Addr
	saveLimits(t, path, "api:\n  tiers:\n    normal: 3/h\npublic: 7/h\n")
	sites := []site{demo(t, "-store", url, "-limits", path), demo(t, "-store", url, "-limits", path)}

	// edit saves the file, and waits until each instance has logged the message once more.
	edit := func(text, message string) {
		before := []int{strings.Count(sites[0].Log(), message), strings.Count(sites[1].Log(), message)}
		saveLimits(t, path, text)
		for i, s := range sites {
			eventually(t, func() bool { return strings.Count(s.Log(), message) > before[i] })
		}
	}
	admitted := func() int { return statuses(atOnce(sites, 20, "GET /api/hello", normalKey))[200] }
	expectLimits := func(api, public string) {
		t.Helper()
		for _, s := range sites {
			assert.Equal(t, api, s.do("GET /api/hello", normalKey).header.Get("X-RateLimit-Limit"))
			assert.Equal(t, public, s.do("GET /public").header.Get("X-RateLimit-Limit"))
		}
	}
	assert.Equal(t, 3, admitted())
	expectLimits("3", "7")

	edit("api:\n  tiers:\n    normal: 8/h\npublic: 9/h\n", "limits file applied")
	assert.Equal(t, 5, admitted(), "the first 3 still count")
	expectLimits("8", "9")

	edit("public: 30/h\napi:\n  tiers:\n    normal: 50/fortnight\n", path+": line 4: api.tiers.normal")
	assert.Zero(t, admitted())
	expectLimits("8", "9")

	edit("api: {overrides: {demo-normal: 12/h}}\n", "limits file applied")
	assert.Equal(t, 4, admitted())
	expectLimits("12", "50") // public is the code's again

	for _, s := range sites {
		assert.NotContains(t, s.do("GET /metrics").body, `degraded="true"`)
	}
}

func TestBadLimitsAtStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	assert.Contains(t, refuses(t, "-limits", path), "-limits: "+path+": no such file")
	saveLimits(t, path, "public: 5/m\nsearch: 1/s\n")
	assert.Contains(t, refuses(t, "-limits", path), path+`: line 2: unknown rule "search"`)
}

func TestTheSampleFileHasTheCodesLimits(t *testing.T) {
	_, limiter, _ := newApp(ratelimit.Config{FailedAuth: ratelimit.PerMinute(20)}, nil)
	policies := func() map[string]string {
		byRule := map[string]string{}
		for _, rule := range limiter.Rules() {
			byRule[rule.Name()] = fmt.Sprint(rule.Policy())
		}
		return byRule
	}
	code := policies()
	require.NoError(t, followLimits(t.Context(), "limits.yaml", limiter))
	assert.Equal(t, code, policies())
}

func TestStartShowsWhatToTry(t *testing.T) {
	s := demo(t)
	eventually(t, func() bool { return strings.Contains(s.Log(), "Listening on") })
	for _, rest := range []string{"/admin/ (user admin, password demo)", "/v1/stream?seconds=5", "/v1/paced"} {
		assert.Contains(t, s.Log(), "http://"+s.Addr+rest)
	}
}
