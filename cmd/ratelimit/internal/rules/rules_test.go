package rules

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// parse reads a configuration, and gives it the keys of alice, who has no tier, and of vera, who is a vip.
func parse(t *testing.T, text string) *config.Config {
	path := filepath.Join(t.TempDir(), "keys.yaml")
	keys := config.KeyEntry("alice-key", accounts.Caller{Account: "alice"}) + config.KeyEntry("vera-key", accounts.Caller{Account: "vera", Tier: "vip"})
	require.NoError(t, os.WriteFile(path, []byte(keys), 0o600))
	c, err := config.Parse(fmt.Sprintf("accounts: [{keys: %q}]\n%s", path, text))
	require.NoError(t, err)
	return c
}

func apply(t *testing.T, text string) *Set {
	s, err := Apply(ratelimit.New(ratelimit.Config{}), parse(t, text), nil)
	require.NoError(t, err)
	return s
}

func reload(t *testing.T, old *Set, text string) *Set {
	s, err := Apply(old.limiter, parse(t, text), old)
	require.NoError(t, err)
	return s
}

func request(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	return r
}

// send takes a request to an application that answers with the caller's account and tier.
func send(s *Set, line string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := Caller(r.Context())
		_, _ = fmt.Fprint(w, caller.Account, "/", caller.Tier)
	})).ServeHTTP(w, request(line, headers...))
	return w
}

// admitted returns how many of ten requests pass.
func admitted(s *Set, line string, headers ...string) (n int) {
	for range 10 {
		if send(s, line, headers...).Code == http.StatusOK {
			n++
		}
	}
	return n
}

func TestWhoSharesAQuota(t *testing.T) {
	const alice, vera = "X-API-Key: alice-key", "X-API-Key: vera-key"
	for _, c := range []struct {
		key           string
		first, second []string
		shared        bool
	}{
		{"ip", []string{alice}, []string{vera}, true},
		{"account", []string{alice}, []string{vera}, false},
		{"account", []string{alice}, []string{"Authorization: Bearer alice-key"}, true},
		{"account", nil, []string{"X-API-Key: made-up"}, true},
		{"'header:x-tenant'", []string{"X-Tenant: a"}, []string{"X-Tenant: b"}, false},
		{"[account, 'header:x-tenant']", []string{alice, "X-Tenant: a"}, []string{alice, "X-Tenant: b"}, false},
		{"[account, 'header:x-tenant']", []string{alice, "X-Tenant: a"}, []string{vera, "X-Tenant: a"}, false},
	} {
		s := apply(t, "rules: {api: {limits: 3/h, key: "+c.key+"}}")
		assert.Equal(t, 3, admitted(s, "GET /", c.first...), c)
		assert.Equal(t, c.shared, admitted(s, "GET /", c.second...) == 0, c)
	}
}

func TestARuleAppliesToWhatItMatchesAndDoesNotSkip(t *testing.T) {
	for line, want := range map[string]int{"GET /": 10, "GET /api/a": 3, "GET /api/health": 10, "POST /api/export": 1, "GET /api/export": 3} {
		s := apply(t, "rules: {api: {match: [/api/], skip: [/api/health], limits: 3/h}, export: {match: [POST /api/export], limits: 3/h, cost: 2}}")
		assert.Equal(t, want, admitted(s, line), line)
	}
}

func TestARuleThatLacksACallersTierUsesItsDefault(t *testing.T) {
	s := apply(t, `rules:
  api: {match: [/api], key: account, default: normal, tiers: {normal: 2/h, vip: 5/h}}
  mail: {match: [/mail], key: account, default: small, tiers: {small: 3/h, large: 6/h}}`)
	for header, want := range map[string]string{"X-API-Key: alice-key": "alice/small", "X-API-Key: vera-key": "vera/vip", "X-API-Key: made-up": "/"} {
		assert.Equal(t, want, send(s, "GET /mail", header).Body.String())
	}
	assert.Equal(t, 5, admitted(s, "GET /api", "X-API-Key: vera-key"))
	assert.Equal(t, 2, admitted(s, "GET /mail", "X-API-Key: vera-key"))
}

func TestALookUpOfAnotherAccountUsesThatAccountsTier(t *testing.T) {
	s := apply(t, "rules: {api: {key: account, default: normal, tiers: {normal: 2/h, vip: 5/h}}}")
	for _, c := range []struct{ asker, tier, account, want string }{{"vera", "vip", "alice", "normal"}, {"alice", "normal", "vera", "vip"}} {
		ctx, err := s.WithTier(t.Context(), "api", c.asker, c.tier)
		require.NoError(t, err)
		d, err := s.Named("api").Direct.Peek(ctx, ratelimit.AccountKey(c.account))
		require.NoError(t, err)
		assert.Equal(t, c.want, d.Tier, c)
	}
}

func TestAReloadKeepsUsageAndDropsOldRules(t *testing.T) {
	s := apply(t, "rules: {api: 2/h, old: 100/h}")
	require.Equal(t, 2, admitted(s, "GET /"))
	s = reload(t, s, "rules: {api: 5/h}")
	assert.Equal(t, 3, admitted(s, "GET /"))
	assert.Nil(t, s.Named("old"))
	assert.Error(t, s.limiter.RemoveRule("old"), "it has left the limiter too")
}

func TestStrayTokensAreThrottledAsConfiguredAcrossAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text, right = "failed_auth: 2/h\nrules: {api: {key: account, limits: 100/h}}", "Authorization: Bearer alice-key"
		s := apply(t, text)
		send(s, "GET /", "Authorization: Bearer first-guess")
		send(s, "GET /", "Authorization: Bearer second-guess")
		assert.Equal(t, "/", send(s, "GET /", right).Body.String())
		s = reload(t, s, text)
		assert.Equal(t, "/", send(s, "GET /", right).Body.String())
		time.Sleep(2 * time.Hour)
		assert.Equal(t, "alice/", send(s, "GET /", right).Body.String())
	})
}

func TestOnlyAWholeNumberSettlesACost(t *testing.T) {
	for cost, want := range map[string]int{"7": 3, "0": 10, "": 8, "-1": 8, "1.5": 8} {
		s := apply(t, "rules: {api: {key: everyone, limits: 10/h, cost: 2, settle: X-Cost}}")
		s.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			Settle(r.Context(), &http.Response{Header: http.Header{"X-Cost": {cost}}})
		})).ServeHTTP(httptest.NewRecorder(), request("GET /"))
		d, err := s.Named("api").Direct.Peek(t.Context(), ratelimit.EveryoneKey())
		require.NoError(t, err)
		assert.Equal(t, want, d.Remaining, cost)
	}
}

func TestALoggedRequestThatAnInnerGroupRefusesChargesNoOuterOne(t *testing.T) {
	var text strings.Builder
	for i := range protocol.MaxMembers {
		fmt.Fprintf(&text, "wide%d: 10/h, ", i)
	}
	c := parse(t, "rules: {"+text.String()+"narrow: {match: [/narrow], limits: 1/h}}")
	l, err := ForLog(ratelimit.New(ratelimit.Config{}), c, accounts.Offline(c.Accounts))
	require.NoError(t, err)

	remaining := map[int]int{}
	decide := func(line string) bool {
		return l.Decide(request(line), http.StatusOK, func(rule int, d *ratelimit.Decision) { remaining[rule] = d.Remaining })
	}
	assert.Equal(t, []bool{true, false, false, true}, []bool{decide("GET /narrow"), decide("GET /narrow"), decide("GET /narrow"), decide("GET /")})
	assert.Equal(t, 8, remaining[0])
}
