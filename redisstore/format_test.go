package redisstore

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/formattest"
)

// The limiter names these two rules itself. Under another name, they would lose their records.
func TestTrialsAndFailedCredentialsKeepTheirNames(t *testing.T) {
	_, client := start(t)
	l := ratelimit.New(ratelimit.Config{Store: New(client), Timeout: time.Minute, FailedAuth: ratelimit.PerHour(5)})
	api := l.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(5)).Shadow(ratelimit.Allow(ratelimit.PerHour(1))))
	for _, rule := range []*ratelimit.Rule{api, l.FailedAuth()} {
		_, err := rule.Take(t.Context(), l.IPKey(netip.MustParseAddr("192.0.2.1")), 1)
		require.NoError(t, err)
	}
	assert.ElementsMatch(t, []string{
		"rl:api:p20bzWW7ie2jzU1cTjxGAQ", "rl:api~trial:p20bzWW7ie2jzU1cTjxGAQ", "rl:failed-auth:p20bzWW7ie2jzU1cTjxGAQ",
	}, client.Keys(t.Context(), "*").Val())
}

// A limit finds its usage only while its zone and its anchor reach the store as they did in the release.
func TestLimitsFindTheUsageThatAReleaseStored(t *testing.T) {
	zone := func(name string) *time.Location {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		return zone
	}
	records, anchor := formattest.AllRecords(t), time.Date(2033, time.January, 31, 14, 0, 0, 0, time.UTC)
	for about, limit := range map[string]ratelimit.Limit{
		"a day of 25 hours in Los Angeles":           ratelimit.PerDay(1000).In(zone("America/Los_Angeles")),
		"a week in UTC that is used up":              ratelimit.PerWeek(500).In(time.UTC),
		"a week in Kathmandu":                        ratelimit.PerWeek(500).In(zone("Asia/Kathmandu")),
		"a month after a refund of part of a charge": ratelimit.PerMonth(100),
		"a month in Berlin, in debt":                 ratelimit.PerMonth(100).In(zone("Europe/Berlin")),

		"a month from the 31st at 09:00 in New York, which ends on 30 June": ratelimit.PerMonth(100).In(zone("America/New_York")).From(anchor),
		"every place taken, with the least and the greatest id":             ratelimit.InFlight(3),
	} {
		server, client := start(t) // A limiter goes on looking at its store, with its own clock.
		r := records[slices.IndexFunc(records, func(r formattest.Record) bool { return r.About == about })]
		require.NoError(t, client.Set(t.Context(), "rl:"+r.Name, r.Data, 0).Err())
		s := openAt(t, server.Addr, func() time.Time { return time.UnixMilli(r.At) })
		rule := ratelimit.New(ratelimit.Config{Store: s, Timeout: time.Minute}).Rule("api", ratelimit.ByIP(), ratelimit.Allow(limit))
		d, err := rule.Peek(t.Context(), ratelimit.AccountKey("alice"))
		require.NoError(t, err)
		assert.EqualValues(t, r.Usage[0].Used, d.Limits[0].Used, about)
	}
}
