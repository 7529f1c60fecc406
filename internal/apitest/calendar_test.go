package apitest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func zone(t *testing.T, name string) *time.Location {
	z, err := time.LoadLocation(name)
	require.NoError(t, err)
	return z
}

func sleepUntil(t time.Time) { time.Sleep(time.Until(t)) }

func take(t *testing.T, rule *ratelimit.Rule, cost int) ratelimit.Decision {
	t.Helper()
	d, err := rule.Take(t.Context(), alice, cost)
	require.NoError(t, err)
	return d
}

func TestADayInLosAngeles(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		la := zone(t, "America/Los_Angeles")
		rule := l.Rule("api", byAccount, ratelimit.Allow(ratelimit.PerDay(300).In(la)))
		sleepUntil(time.Date(2026, time.November, 1, 15, 0, 0, 0, la))
		assert.True(t, take(t, rule, 300).Allowed)
		sleepUntil(time.Date(2026, time.November, 1, 23, 0, 0, 0, la))
		d := take(t, rule, 300)
		assert.False(t, d.Allowed)
		assert.Equal(t, time.Date(2026, time.November, 2, 8, 0, 0, 0, time.UTC), d.Reset.UTC())
		time.Sleep(d.RetryAfter)
		assert.True(t, take(t, rule, 300).Allowed)
	})
}

func TestAMonthFromAnAnchor(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		anchor := time.Date(2027, time.January, 31, 0, 0, 0, 0, time.UTC)
		rule := l.Rule("api", byAccount, ratelimit.Allow(ratelimit.PerMonth(1).From(anchor)))
		sleepUntil(anchor)
		for _, want := range []string{"2027-02-28", "2027-03-31", "2027-04-30"} {
			d := take(t, rule, 1)
			assert.True(t, d.Allowed)
			assert.Equal(t, want+" 00:00:00", d.Reset.UTC().Format(time.DateTime))
			sleepUntil(d.Reset)
		}
	})
}

func TestCalendarLimitsAsText(t *testing.T) {
	tokyo := zone(t, "Asia/Tokyo")
	for want, texts := range map[ratelimit.Limit][]string{
		ratelimit.PerMonth(10_000):                                               {"10000/month", "10000 per Month", "10000/mo in utc", "10000/1month"},
		ratelimit.PerDay(300).In(zone(t, "America/Los_Angeles")):                 {"300/d in America/Los_Angeles", "300 PER DAY IN AMERICA/LOS_ANGELES", "300/24h  in\tamerica/los_angeles"},
		ratelimit.PerWeek(5).In(time.UTC):                                        {"5/w in UTC", "5/7d in utc"},
		ratelimit.PerDay(1).In(zone(t, "Antarctica/McMurdo")):                    {"1/d in Antarctica/McMurdo"},
		ratelimit.PerMonth(5).From(time.Date(2027, 1, 31, 0, 0, 0, 0, time.UTC)): {"5/month from day 31", "5/month from 2027-01-31"},
		ratelimit.PerMonth(5).In(tokyo).From(time.Date(2027, 1, 14, 23, 30, 15, 999, time.UTC)): {
			"5/month in Asia/Tokyo from day 15 at 08:30:15", "5/month from 2027-01-14t23:30:15z in Asia/Tokyo",
		},
	} {
		assert.Equal(t, texts[0], want.String())
		for _, text := range texts {
			got, err := ratelimit.ParseLimit(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
			p, err := ratelimit.ParsePolicy("5/s, " + text + "; 9/m")
			require.NoError(t, err)
			assert.Equal(t, "5/s; "+texts[0]+"; 9/m", p.String())
		}
	}
	for text, want := range map[string]string{
		"5/d in Mars/Olympus":     `unknown time zone "Mars/Olympus"`,
		"5/d in Local":            "differ between instances",
		"5/d in localtime":        "differ between instances",
		"5/d in a/../../passwd":   "unknown time zone",
		"5/h in Asia/Tokyo":       "only a day, a week or a month",
		"5/d burst 2 in UTC":      "has no time zone",
		"5/month from day 32":     `anchor "day 32"`,
		"5/month from 2027-02-30": `anchor "2027-02-30"`,
		"5/month from 01/02/2027": `anchor "01/02/2027"`,
		"5/d from day 3":          "only a month has a billing anchor",
		"5/month burst 3":         "no options",
		"0.5/month":               "whole count",
		"5/3months":               "ambiguous",
	} {
		_, err := ratelimit.ParseLimit(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestABadCalendarChangesNothing(t *testing.T) {
	rule := newRig(ratelimit.Config{}).Rule("api", byAccount, perMinute(7))
	month := ratelimit.PerMonth(5)
	for want, limit := range map[string]ratelimit.Limit{
		"zone is nil":               month.In(nil),
		`"Local"`:                   month.In(time.Local),
		`unknown time zone "UTC+9"`: month.In(time.FixedZone("UTC+9", 9*3600)),
		`"CET" has other offsets`:   month.In(time.FixedZone("CET", 3600)),
		"anchor is the zero time":   month.From(time.Time{}),
		"before From":               month.From(time.Now()).In(time.UTC),
		"cannot be a bucket":        month.Burst(3),
	} {
		require.ErrorContains(t, ratelimit.CheckPolicy(ratelimit.Allow(limit)), want)
		require.ErrorContains(t, rule.SetPolicy(ratelimit.Allow(limit)), want)
	}
	assert.Equal(t, 7, take(t, rule, 1).Limit)
	assert.NoError(t, ratelimit.CheckPolicy(ratelimit.Allow(month)))
}

func TestGrant(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var down error
		a := newSharedRule(ratelimit.Config{}, ratelimit.Tiers{
			Of: func(_ context.Context, key ratelimit.Key) (string, error) { return key.Account(), down }, Default: "alice",
			Policies: map[string]ratelimit.Policy{"alice": ratelimit.Allow(ratelimit.PerMonth(2), ratelimit.PerMinute(100)), "bob": perMinute(5)},
		})
		require.Equal(t, 2, tally(a, 5, as("alice"))[200])
		require.ErrorContains(t, a.Grant(t.Context(), alice, 0), "the grant is 0")
		require.ErrorContains(t, a.Grant(t.Context(), ratelimit.AccountKey("bob"), 5), "no calendar limit")
		down = errDown
		require.ErrorContains(t, a.Grant(t.Context(), alice, 5), "could not be looked up")
		_, err := a.Charge(t.Context(), alice, 5)
		require.ErrorContains(t, err, "could not be looked up")
		down = nil

		require.NoError(t, a.Grant(t.Context(), alice, 10))
		assert.Equal(t, [3]string{"12", "9", ""}, shown(send(a, as("alice"))), "at once, despite the refusal cache")
		assert.Len(t, a.rig.seen(ratelimit.EventGrant), 1)

		a.cut()
		assert.True(t, take(t, a.Rule, 5).Allowed, "it holds in an outage")
		assert.Equal(t, 4, tally(a, 10, as("alice"))[200])
		require.ErrorIs(t, a.Grant(t.Context(), alice, 10), errDown)
		a.mend()
		assert.Equal(t, 12, used(t, a.Rule, alice)[0])
		time.Sleep(protocol.Month)
		assert.Equal(t, 2, tally(a, 5, as("alice"))[200])
	})
}

func TestCharge(t *testing.T) {
	eachStore(t, func(t *testing.T, l *rig, _ bool) {
		rule := l.Rule("tokens", byAccount, perMinute(100))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, left := range []int{60, 20, 0} {
			d, err := rule.Charge(ctx, alice, 40)
			require.NoError(t, err)
			assert.Equal(t, left, d.Remaining)
		}
		_, err := rule.Charge(ctx, alice, -1)
		require.ErrorContains(t, err, "the charge is -1")
		assert.Equal(t, []int{120}, used(t, rule, alice))
	})
}
