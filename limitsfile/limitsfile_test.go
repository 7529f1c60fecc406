package limitsfile_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func sample(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestSamples(t *testing.T) {
	for _, name := range []string{"limits.yaml", "limits.json"} {
		a := newApp(t)
		a.apply(sample(t, name))
		const ban = " (penalties, in periods of 1m: strike 5 bans for 1d)"
		assert.Equal(t, "5/s; 1000/d"+ban, a.tier("free"))
		assert.Equal(t, "20/s; 100000/month; 10 in flight"+ban, a.tier("pro"))
		assert.Equal(t, "unlimited", a.tier("staff"))
		assert.Empty(t, a.limits(a.api, "acme"))
		assert.Equal(t, "7/m", a.limits(a.api, "café"))
		assert.Equal(t, "5/m"+codeBan, fmt.Sprint(a.login.Policy()))
	}
}

func TestCheckChangesNothing(t *testing.T) {
	a := newApp(t)
	before := a.state()
	require.NoError(t, a.Check(strings.NewReader(sample(t, "limits.yaml"))))
	assert.Equal(t, before, a.state())
}

func TestUsageIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t)
		a.admits(a.api, "pro-a", 8)
		for _, step := range []struct {
			file string
			room int
		}{
			{"api: {tiers: {pro: 12/m}}", 4},
			{"api: 5/m", 0},
			{"api: {overrides: {pro-a: 15/m}}", 3},
			{"{}", 85},
		} {
			a.apply(step.file)
			admitted, _ := a.admits(a.api, "pro-a", 200)
			assert.Equal(t, step.room, admitted, step.file)
		}
	})
}

func TestWhatTheFileLeavesOutIsTheCodes(t *testing.T) {
	a := newApp(t)
	code := a.state()
	a.apply("api: {default: pro, tiers: {pro: 200/m, team: 50/month}}\nlogin: 9/m\ncontract: 6/m")
	assert.Equal(t, "200/m", a.limits(a.api, "nobody"))
	assert.Equal(t, "10/m"+codeBan, a.tier("free"))
	assert.Equal(t, "50/month"+codeBan, a.tier("team"), "a new tier has the penalties of the code's default")
	assert.Equal(t, "50/month from day 15", a.limits(a.api, "team-a"), "Anchor")
	assert.Equal(t, "77/m", a.limits(a.api, "signed"), "Override")
	assert.Equal(t, "77/m", a.limits(a.contract, "signed"), "PerKey.Of")
	assert.Equal(t, "6/m", a.limits(a.contract, "other"))

	a.apply("api: {tiers: {free: 1/m}}")
	assert.Equal(t, "100/m", a.tier("pro"), "not the last file's")
	assert.Empty(t, a.tier("team"))
	assert.Equal(t, "3/m", a.limits(a.login, "a"))

	a.apply("{}")
	assert.Equal(t, code, a.state())

	require.NoError(t, a.login.SetPolicy(perMinute(8)))
	a.apply("login: 1/m")
	a.apply("{}")
	assert.Equal(t, "8/m", a.limits(a.login, "a"), "the code may change a rule that the file does not name")
}

func TestOneLimitForEveryTier(t *testing.T) {
	a := newApp(t)
	a.apply("api: 2/m")
	assert.Equal(t, []string{"2/m" + codeBan, "2/m", "2/m"}, []string{a.tier("free"), a.tier("pro"), a.tier("staff")})
	_, d := a.admits(a.api, "pro-a", 1)
	assert.Equal(t, "pro", d.Tier)
}

func TestAnUnchangedRuleKeepsItsCache(t *testing.T) {
	a := newApp(t)
	lookUpsAfter := func(file string) int {
		a.apply(file)
		a.limits(a.api, "a")
		return int(a.lookUps.Swap(0))
	}
	assert.Equal(t, 1, lookUpsAfter("api: {tiers: {free: 5/s; 9/m, pro: 9/s}, overrides: {b: 1/s}}"))
	assert.Zero(t, lookUpsAfter("login: 1/m\napi:\n  overrides: {'account:b': 1/S}\n  tiers: {pro: 9 per second, free: [5/sec, 9/min]}"))
	assert.Equal(t, 1, lookUpsAfter("api: {tiers: {free: 5/s; 9/m, pro: 9/s}, overrides: {b: 2/s}}"))
	assert.Equal(t, 1, lookUpsAfter("login: 1/m"))
	assert.Zero(t, lookUpsAfter("login: 2/m"))
}

func TestOverrideKeys(t *testing.T) {
	a := newApp(t)
	overrides := `
  overrides:
    acme: 1/s
    007: 2/s
    no: 3/s
    account:org:1: 4/s
    ip:192.0.2.1: 5/s
    ip:2001:db8::/64: 6/s
    custom.team:acme: 7/s
    joined:account=acme&ip=192.0.2.1: 8/s
    signed: 9/s
`
	a.apply("api:" + overrides + "login:" + overrides + "contract:" + overrides)
	ip := func(text string) ratelimit.Key { return a.limiter.IPKey(netip.MustParseAddr(text)) }
	acme := ratelimit.AccountKey("acme")
	for rule, usual := range map[*ratelimit.Rule]string{a.api: "10/m", a.login: "3/m", a.contract: "4/m"} {
		for key, want := range map[ratelimit.Key]string{
			acme: "1/s",
			ratelimit.JoinKeys(acme, ip("192.0.2.2")): "1/s",
			ratelimit.AccountKey("007"):               "2/s",
			ratelimit.AccountKey("no"):                "3/s",
			ratelimit.AccountKey("org:1"):             "4/s",
			ip("192.0.2.1"):                           "5/s",
			ip("2001:db8::5"):                         "6/s",
			ratelimit.CustomKey("team", "acme"):       "7/s",
			ratelimit.JoinKeys(acme, ip("192.0.2.1")): "8/s",
			ratelimit.AccountKey("signed"):            "9/s",
			ratelimit.AccountKey("Acme"):              usual,
			ratelimit.AccountKey("7"):                 usual,
			ratelimit.AccountKey("192.0.2.1"):         usual,
			ratelimit.CustomKey("org", "acme"):        usual,
		} {
			assert.Equal(t, want, a.limitsOfKey(rule, key), "%s %v", rule.Name(), key)
		}
	}
	a.apply("api: {overrides: {acme: 1/s}}\ncontract: {overrides: {acme: 1/s}}")
	assert.Equal(t, "77/m", a.limits(a.api, "signed"))
	assert.Equal(t, "77/m", a.limits(a.contract, "signed"))
}

func TestPenalties(t *testing.T) {
	a := newApp(t)
	for file, want := range map[string]string{
		"login: {}":                             "3/m" + codeBan,
		"login: 5/m":                            "5/m" + codeBan,
		"login: unlimited":                      "unlimited",
		"login: {penalties: None}":              "3/m",
		"login: {limits: 5/m, penalties: none}": "5/m",
		"login: {penalties: {period: 1 Hour, steps: {strikes: 2, ban: 7d}}}": "3/m (penalties, in periods of 1h: strike 2 bans for 7d)",
		"login: {limits: 5/m, penalties: {period: 90s, steps: [{strikes: 9, ban: Forever}, " +
			"{strikes: 2, demote: 10m, share: 50%}, {strikes: 3, demote: 1h, share: 0.1}]}}": "5/m (penalties, in periods of 90s: " +
			"strike 2 leaves 50% for 10m, strike 3 leaves 10% for 1h, strike 9 bans for ever)",
	} {
		a.apply(file)
		assert.Equal(t, want, fmt.Sprint(a.login.Policy()), file)
	}
}

func TestAnOverrideHasTheRulesPenalties(t *testing.T) {
	for penalties, ban := range map[string]time.Duration{"": time.Hour, ", penalties: {period: 1m, steps: {strikes: 1, ban: 2h}}": 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			a := newApp(t)
			a.apply(fmt.Sprintf("api: &same {overrides: {acme: 1/m}%s}\nlogin: *same", penalties))
			for _, rule := range []*ratelimit.Rule{a.api, a.login} {
				admitted, last := a.admits(rule, "acme", 2)
				assert.Equal(t, 1, admitted)
				assert.Equal(t, ban, last.RetryAfter)
			}
		})
	}
}

func TestShadowIsOnlyReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t)
		wouldRefuse := map[string]int{}
		a.limiter.Observe(func(_ context.Context, e ratelimit.Event) {
			if d := e.Decision; e.Kind == ratelimit.EventDecision && d.Shadow && d.Reason != "" {
				wouldRefuse[d.Key.Account()]++
			}
		})
		a.apply("api: {shadow: {free: 1/m}}\nlogin: {shadow: 2/m}")
		for account, rule := range map[string]*ratelimit.Rule{"free-a": a.api, "pro-a": a.api, "b": a.login} {
			admitted, _ := a.admits(rule, account, 3)
			assert.Equal(t, 3, admitted)
		}
		assert.Equal(t, map[string]int{"free-a": 2, "b": 1}, wouldRefuse)
	})
}

func TestAliasesAndMerges(t *testing.T) {
	a := newApp(t)
	a.apply("login: &base {limits: &few 2/m, penalties: none}\napi: {<<: *base, limits: 6/m, overrides: {acme: [*few, 9/h]}}")
	assert.Equal(t, "6/m", a.tier("free"))
	assert.Equal(t, "2/m; 9/h", a.limits(a.api, "acme"))
}

func TestAPolicyOfAnotherType(t *testing.T) {
	a := newApp(t)
	require.NoError(t, a.login.SetPolicy(struct{ ratelimit.Policy }{perMinute(1)}))
	assert.ErrorContains(t, a.Apply(strings.NewReader("login: 5/m")), "line 1: login: the code's policy is a struct")
}

func TestFilesAppliedAtOnceDoNotMix(t *testing.T) {
	a := newApp(t)
	code := a.state()
	var wg sync.WaitGroup
	for n := range 20 {
		wg.Go(func() {
			assert.NoError(t, a.Apply(strings.NewReader(fmt.Sprintf("api: %d/h\nlogin: %[1]d/h", n))))
			_, err := a.api.Take(t.Context(), ratelimit.AccountKey("a"), 1)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Equal(t, a.limits(a.api, "b"), a.limits(a.login, "b"))
	a.apply("{}")
	assert.Equal(t, code, a.state())
}

func TestStartingAndEndingATrial(t *testing.T) {
	a := newApp(t)
	tried := 0
	a.limiter.Observe(func(_ context.Context, e ratelimit.Event) {
		if e.Kind == ratelimit.EventDecision && e.Decision.Shadow {
			tried++
		}
	})
	const file = "api:\n  shadow:\n    staff: 1/m\n" // whose real policy is unlimited
	a.apply(file)
	a.admits(a.api, "staff-a", 2)
	assert.Equal(t, 2, tried)

	a.apply(strings.Replace(file, "staff", "# staff", 1))
	a.admits(a.api, "staff-a", 2)
	assert.Equal(t, 2, tried, "commenting out the last tier ends the trial")
}

func TestAnOverrideNeedsNoLookUp(t *testing.T) {
	a := newApp(t)
	a.apply("api: {overrides: {nosuchtier-acme: 0/s}}")
	d, err := a.api.Take(t.Context(), ratelimit.AccountKey("nosuchtier-acme"), 1)
	require.NoError(t, err)
	assert.False(t, d.Allowed)
}

func TestRulesThatTheCodeReplacesOrRemoves(t *testing.T) {
	a := newApp(t)
	a.apply("login: 9/m\ncontract: 9/m")
	_, err := a.limiter.ReplaceRule("login", ratelimit.ByIP(), perMinute(5))
	require.NoError(t, err)
	require.NoError(t, a.limiter.RemoveRule("contract"))

	a.apply("login: 9/m")
	assert.Equal(t, "9/m", a.limits(a.login, "alice"), "the same settings are applied again")
	a.apply("api: 1/m")
	assert.Equal(t, "5/m", a.limits(a.login, "alice"), "the code's policy is the new one")
}
