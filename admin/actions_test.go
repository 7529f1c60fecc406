package admin

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

func TestEachChangeIsMadeAndLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.api, alice, 1)
		in.take(in.reports, bob, 1)

		in.post("ban", `{"key":"account:alice","rule":"reports","duration":"90m"}`)
		assert.Equal(t, []string{"account:alice reports"}, in.listed())
		assert.Equal(t, time.Now().Add(90*time.Minute).Unix(), in.bans("").Bans[0].Until)

		report := in.post("ban", `{"key":"account:alice","duration":"forever"}`)
		assert.Equal(t, []result{{Rule: "api", Outcome: done}, {Rule: "reports", Outcome: done}}, report.Results)
		assert.Equal(t, 9999, time.Unix(in.bans("").Bans[0].Until, 0).UTC().Year())

		in.post("unban", `{"key":"account:alice","rule":"api"}`)
		assert.Equal(t, []string{"account:alice reports"}, in.listed())
		assert.Equal(t, 1, in.take(in.api, alice, 3), "the usage stays")

		in.post("reset", `{"key":"account:alice"}`)
		assert.Empty(t, in.listed())
		assert.Equal(t, 2, in.take(in.api, alice, 2))

		in.post("grant", `{"key":"account:alice","rule":"reports","units":3}`)
		assert.Equal(t, 8, in.take(in.reports, alice, 10))

		for _, line := range []string{
			"action=ban user=sam key=account:alice rule=reports duration=90m",
			"action=ban user=sam key=account:alice rule=* duration=forever",
			"action=unban user=sam key=account:alice rule=api",
			"action=reset user=sam key=account:alice rule=*",
			"action=grant user=sam key=account:alice rule=reports units=3",
		} {
			assert.Contains(t, in.log.String(), `change made" `+line+"\n")
		}
	})
}

func TestABanSaysWhenItMayNotDoWhatWasMeant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.api, alice, 1)
		in.ban(bob, ratelimit.Forever)
		warning := func(key string) string {
			return in.post("ban", `{"key":"`+key+`","rule":"api","duration":"1h"}`).Results[0].Warning
		}
		assert.Empty(t, warning("account:alice"))
		assert.Contains(t, warning("account:bob"), "A longer ban")
		assert.Contains(t, warning("ip:192.0.2.1"), "seen only account keys")
		assert.Contains(t, warning("account:staff"), "no effect while this caller is unlimited")

		assert.True(t, in.bans("q=staff").Bans[0].Unlimited, "it is listed, since it applies once the tier changes")
		in.post("unban", `{"key":"account:staff"}`)
		assert.Empty(t, in.bans("q=staff").Bans)
	})
}

func TestAnUnbanSaysWhenTheQuotaIsStillUsedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.take(in.api, alice, 3)
		in.take(in.reports, alice, 1)
		results := in.post("unban", `{"key":"account:alice"}`).Results
		assert.Contains(t, results[0].Warning, "still used up")
		assert.Empty(t, results[1].Warning)
	})
}

func TestQuotasPerRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := memstore.New(), Config{Index: memstore.NewIndex()}
		in, other := newInstance(t, s, c), newInstance(t, s, c)
		items, users := in.api.Route("/items/{id}"), in.api.Route("/users")
		in.take(items, alice, 3)
		in.take(users, bob, 1)
		synctest.Wait()

		quotas := other.caller("alice").Quotas
		require.Len(t, quotas, 3, "an instance that never served the route finds it in the index")
		assert.Equal(t, "/items/{id}", quotas[1].Route)
		assert.Len(t, in.caller("alice").Quotas, 3, "a route that she has not used is left out")
		other.post("unban", `{"key":"account:alice"}`)
		assert.False(t, in.isBanned(items, alice))

		report := in.post("ban", `{"key":"account:alice","rule":"api","duration":"1h"}`)
		assert.Contains(t, report.Results[0].Warning, "Each route has its own quota")
		in.post("unban", `{"key":"account:alice","rule":"api","route":""}`)
		in.post("unban", `{"key":"account:alice","rule":"api","route":"/users"}`)
		assert.Equal(t, []string{"account:alice api /items/{id}"}, in.listed())
	})
}

func TestWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newSharedStore(), Config{Index: memstore.NewIndex()}
		newInstance(t, s, c).ban(alice, time.Hour)
		synctest.Wait()
		in := newInstance(t, s, c)
		assert.Equal(t, []node{{Name: "memory"}}, in.overview().Nodes)

		s.down.Store(true)
		w := send(in.handler, "POST /unban", `{"key":"account:alice"}`)
		assert.Equal(t, 503, w.Code)
		assert.Contains(t, w.Body.String(), "2 of 2 changes were not confirmed")
		assert.Contains(t, in.log.String(), `change failed" action=unban user=sam`)
		assert.NotEmpty(t, in.caller("alice").Quotas[0].Unchecked)
		assert.NotEmpty(t, in.bans("").Bans[0].Unchecked)
		assert.Equal(t, time.Now().Unix(), in.overview().Nodes[0].DownSince)

		s.down.Store(false)
		time.Sleep(time.Minute)
		assert.Zero(t, in.overview().Nodes[0].DownSince)
		assert.NotZero(t, in.bans("").Bans[0].BannedUntil, "a ban that could not be checked was not dropped")
	})
}

func TestAChangeSaysWhenItMayMissARoute(t *testing.T) {
	for action, fields := range map[string]string{"ban": `,"duration":"1h"`, "unban": "", "reset": ""} {
		in := newInstance(t, nil, Config{})
		pages := in.limiter.Rule("pages", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(2))).PerRoute()
		warning := func(route string) string {
			return in.post(action, `{"key":"account:alice","rule":"pages"`+route+fields+`}`).Results[0].Warning
		}
		assert.Contains(t, warning(""), "counted no request there yet", action)
		assert.Contains(t, warning(`,"route":"/a"`), "never seen that route", action)

		in.take(pages.Route("/a"), bob, 1)
		assert.Contains(t, warning(""), "only the routes that this instance has seen", action)
		assert.Contains(t, warning(`,"route":""`), "for none of them", action)
		assert.Contains(t, warning(`,"route":"/b"`), "never seen that route", action)
		assert.Empty(t, warning(`,"route":"/a"`), action)
	}
}

func TestABanOnAPrefixThatNoRequestHasIsRefused(t *testing.T) {
	in := newIndexed(t)
	for _, key := range []string{"ip:2001:db8::/48", "ip:2001:db8::/128", "joined:ip=2001%3Adb8%3A%3A%2F48&account=alice"} {
		w := send(in.handler, "POST /ban", `{"key":"`+key+`","duration":"1h"}`)
		assert.Equal(t, 400, w.Code, key)
		assert.Regexp(t, "would never apply.*ip:2001:db8::/64", w.Body.String())
		in.post("unban", `{"key":"`+key+`"}`) // It may be from before a change of IPv6Prefix.
	}
	in.post("ban", `{"key":"ip:2001:db8::/64","rule":"api","duration":"1h"}`)
	assert.Equal(t, []string{"ip:2001:db8::/64 api"}, in.listed())
}

func TestBanDurations(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"1h30m": 90 * time.Minute, "7d": 7 * day, "1d12h": 36 * time.Hour, "2w": 14 * day,
		"": 0, "0d": 0, "-1d": 0, "4000d": 0, "month": 0, "1d burst 5": 0, "1d in UTC": 0,
	} {
		got, err := parseBanDuration(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == 0, err != nil, text)
	}
}

func TestAChangeToEveryRuleWarnsOnlyOfThoseThatCanApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.limiter.Rule("unused", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(1)))
		in.take(in.api, alice, 1)
		in.take(in.reports.Route("/a"), ratelimit.CustomKey("team", "acme"), 1)
		for _, r := range in.post("ban", `{"key":"account:alice","duration":"1h"}`).Results {
			assert.Empty(t, r.Warning, r.Rule)
		}
		assert.True(t, in.caller("alice").Quotas[1].CountsOthers)
	})
}

func TestListedQuotasAreTheOnlyOnesChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		in.post("ban", `{"key":"account:alice","duration":"1h"}`)
		require.NoError(t, in.api.Route("/a").Ban(t.Context(), alice, time.Hour))
		in.post("unban", `{"key":"account:alice","quotas":[{"rule":"api","route":"/a"},{"rule":"reports"}]}`)
		assert.Equal(t, []string{"account:alice api"}, in.listed())
		assert.Contains(t, in.log.String(), "action=unban user=sam key=account:alice rule=api,reports route=/a,")
	})
}

func TestBoostsAndPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		end := time.Now().Unix() + 3600
		for range 2 { // The second try leaves the end where it is.
			in.post("boost", fmt.Sprintf(`{"key":"account:alice","rule":"api","factor":3,"until":%d}`, end))
			in.post("ban", fmt.Sprintf(`{"key":"account:bob","rule":"api","until":%d}`, end))
			time.Sleep(time.Minute)
		}
		q := in.caller("alice").Quotas[0]
		assert.Equal(t, []any{3.0, end, 6}, []any{q.Boost, q.BoostedUntil, *q.Limits[0].Limit})
		assert.Equal(t, end, in.caller("bob").Quotas[0].BannedUntil)
		in.post("unboost", `{"key":"account:alice"}`)
		assert.Zero(t, in.caller("alice").Quotas[0].Boost)

		assert.Contains(t, in.post("boost", `{"key":"account:bob","rule":"api","factor":1.001,"duration":"1d"}`).Results[0].Warning, "still refused")
		assert.Contains(t, in.post("boost", `{"key":"account:staff","rule":"api","factor":2,"duration":"1d"}`).Results[0].Warning, "no effect")

		require.NoError(t, in.api.Pause(t.Context(), alice, time.Hour))
		assert.Equal(t, time.Now().Unix()+3600, in.caller("alice").Quotas[0].PausedUntil)
		in.post("resume", `{"key":"account:alice","rule":"api"}`)
		assert.Equal(t, 1, in.take(in.api, alice, 1))
	})
}

func TestAChangeThatTheStoreDidNotTakeIsNotDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSharedStore()
		in := newInstance(t, s, Config{})
		in.ban(alice, time.Hour)
		in.take(in.api, alice, 1)

		s.refusing.Store(true)
		assert.NotEmpty(t, in.overview().Nodes[0].Error, "an instance without requests notices")
		for action, fields := range map[string]string{
			"unban": "", "reset": "", "resume": "", "unboost": "", "ban": `,"duration":"1h"`, "boost": `,"rule":"api","factor":2,"duration":"1h"`,
			"grant": `,"rule":"reports","units":1`, "revoke": `,"rule":"reports","units":1,"old_total":1`,
		} {
			f := in.postFailing(503, action, `{"key":"account:alice"`+fields+`}`)
			assert.Equal(t, notDone, f.Outcome, action)
			assert.Equal(t, "Not done, and nothing has changed. The store is down or too busy.", f.Message, action)
		}
		assert.Zero(t, in.take(in.api, alice, 1))
	})
}

func TestAChangeThatIsPartlyMadeIsNeitherDoneNorNotDone(t *testing.T) {
	results := make([]result, 2)
	results[0].setOutcome(nil)
	results[1].setOutcome(store.ErrNotApplied)
	f := changeFailure(results, store.ErrNotApplied)
	assert.Equal(t, notConfirmed, f.Outcome)
	assert.Contains(t, f.Message, "1 of 2 changes were not done, and the others were.")
}

func TestABanWhoseReplyWasLostIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSharedStore()
		in := newInstance(t, s, Config{Index: memstore.NewIndex()})
		s.losing.Store(true)
		assert.Equal(t, notConfirmed, in.postFailing(503, "ban", `{"key":"account:alice","rule":"api","duration":"forever"}`).Outcome)
		assert.Equal(t, []string{"account:alice api"}, in.listed())
	})
}
