package main

import (
	"encoding/json"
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
