package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type quota struct {
	Remaining int
	Reset     int64
}

func (s site) quotas(apiKey string) map[string]quota {
	var body struct {
		Rules []struct {
			Rule string
			quota
		}
	}
	require.NoError(s.t, json.Unmarshal([]byte(s.do("GET /v1/quota", apiKey).body), &body))
	byRule := map[string]quota{}
	for _, r := range body.Rules {
		byRule[r.Rule] = r.quota
	}
	return byRule
}

func TestReports(t *testing.T) {
	s := demo(t)
	assert.Equal(t, []int{401, 401, 401}, []int{s.do("POST /v1/reports").status, s.do("GET /v1/quota").status, s.do("GET /v1/other").status})
	assert.Equal(t, map[int]int{200: 2}, s.tally(2, "POST /v1/reports", normalKey))
	assert.Equal(t, map[int]int{200: 1, 429: 19}, statuses(atOnce([]site{s}, 20, "POST /v1/reports", vipKey)))

	quotas, now := s.quotas(vipKey), time.Now().UTC()
	assert.Equal(t, quota{4, time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC).Unix()}, quotas["reports"])
	assert.Zero(t, quotas["team"].Remaining)
	assert.Contains(t, s.do("GET /quota", vipKey).body, `"remaining":100`, "the limits of /api play no part")
}

func TestComplete(t *testing.T) {
	s := demo(t)
	left := func(r reply) [3]any {
		return [3]any{r.status, r.header.Get("X-RateLimit-Remaining-Requests"), r.header.Get("X-RateLimit-Remaining-Tokens")}
	}
	assert.Equal(t, [3]any{200, "59", "9000"}, left(s.do("POST /v1/complete?tokens=250", vipKey)))
	for _, bad := range []string{"-1", "many", "", "1e3", "99999999999999999999"} {
		assert.Equal(t, 400, s.do("POST /v1/complete?tokens="+bad, vipKey).status, bad)
	}
	assert.Equal(t, [3]any{200, "58", "8750"}, left(s.do("POST /v1/complete?tokens=9000", vipKey)))
	assert.Equal(t, [3]any{429, "58", "750"}, left(s.do("POST /v1/complete?tokens=1", vipKey)))
	assert.Equal(t, 750, s.quotas(vipKey)["tokens"].Remaining)
}

// buildRelease returns the path of the demo as it was in a release.
func buildRelease(t *testing.T, released string) string {
	dir := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `git -C ../.. archive "$0" | tar -x -C "$1"`, released, dir).CombinedOutput()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("release %s is not installed in this clone: %s", released, out)
	}
	require.NoError(t, err, "%s", out)
	return build(t, filepath.Join(dir, "_examples", "server"))
}

func TestSlow_TheFirstReleasedDemoSharesAStore(t *testing.T) {
	program := buildRelease(t, "686da26")
	monthly := filepath.Join(t.TempDir(), "monthly.json")
	require.NoError(t, os.WriteFile(monthly, []byte(`{"normal": ["10/m"], "vip": ["100/m", "1000/month"]}`), 0o600))

	for name, start := range sharedStores {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			old, current := serve(t, program, "-timeout", "20s", "-store", url), demo(t, "-store", url)
			both := []site{old, current}
			assert.Equal(t, map[int]int{200: 3, 429: 7}, statuses(atOnce(both[1:], 10, "POST /v1/reports", normalKey)))
			assert.Equal(t, map[int]int{200: 10, 429: 190}, statuses(atOnce(both, 200, "GET /api/hello", normalKey)))
			assert.Equal(t, map[int]int{200: 50, 429: 150}, statuses(atOnce(both, 200, "GET /public")))
			assert.Equal(t, map[int]int{200: 4}, statuses(atOnce(both, 4, "POST /api/payments", vipKey)))
			for _, s := range both {
				assert.Contains(t, s.do("GET /public").body, "blocked")
				assert.NotContains(t, s.do("GET /metrics").body, "ratelimit_store_errors_total{")
			}
			assert.Equal(t, 2, current.quotas(normalKey)["reports"].Remaining)

			// A record that gains a month is beyond the release, which has to leave it alone.
			upgraded := demo(t, "-store", url, "-policy", monthly)
			assert.Equal(t, map[int]int{200: 3}, upgraded.tally(3, "GET /api/hello", vipKey))
			assert.Equal(t, map[int]int{200: 5}, old.tally(5, "GET /api/hello", vipKey))
			assert.Contains(t, old.Log(), "newer format")
			assert.Contains(t, upgraded.do("GET /quota", vipKey).body, `"rate":"1000/month","used":3`)
		})
	}
}

func TestSlow_TheSecondReleasedDemoSharesFormat2AndTheIndex(t *testing.T) {
	program := buildRelease(t, "1d24e7e")
	for name, start := range sharedStores {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			old, current := serve(t, program, "-timeout", "20s", "-store", url), demo(t, "-store", url)
			both := []site{old, current}
			assert.Equal(t, map[int]int{200: 10, 429: 190}, statuses(atOnce(both, 200, "GET /api/hello", normalKey)))
			for _, s := range both {
				assert.Equal(t, 200, s.do("POST /v1/reports", normalKey).status)
			}
			for _, s := range both {
				assert.Equal(t, 3, s.quotas(normalKey)["reports"].Remaining, "each sees the other's charge to the month")
				assert.NotContains(t, s.do("GET /metrics").body, "ratelimit_store_errors_total{")
			}
			if name != "memcached" { // Memcached has no index.
				old.earnBan()
				assert.Contains(t, current.do("GET /admin/bans", adminPassword).body, `"key":"ip:127.0.0.1","rule":"public"`)
			}
		})
	}
}
