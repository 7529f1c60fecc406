package calendar

import (
	"archive/zip"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

func at(t *testing.T, text string) int64 {
	parsed, err := time.Parse("2006-01-02 15:04Z07", text)
	require.NoError(t, err)
	return parsed.UnixMilli()
}

func TestPeriods(t *testing.T) {
	day := func(zone string) protocol.Limit {
		return protocol.Limit{Window: protocol.Day, Start: protocol.Start{Zone: zone}}
	}
	from31 := protocol.Limit{Window: protocol.Month, Start: protocol.Start{Day: 31}}
	for name, c := range map[string]struct {
		limit           protocol.Limit
		now, start, end string
	}{
		"25 hours":             {day("America/Los_Angeles"), "2026-11-01 23:00-08", "2026-11-01 07:00Z", "2026-11-02 08:00Z"},
		"23 hours":             {day("America/Los_Angeles"), "2026-03-08 12:00-07", "2026-03-08 08:00Z", "2026-03-09 07:00Z"},
		"no midnight":          {day("America/Santiago"), "2026-09-06 12:00-03", "2026-09-06 01:00-03", "2026-09-07 00:00-03"},
		"the day before that":  {day("America/Santiago"), "2026-09-05 23:30-04", "2026-09-05 00:00-04", "2026-09-06 01:00-03"},
		"two midnights":        {day("America/Havana"), "2026-11-01 00:30-05", "2026-11-01 00:00-04", "2026-11-02 00:00-05"},
		"before a skipped day": {day("Pacific/Apia"), "2011-12-29 12:00-10", "2011-12-29 00:00-10", "2011-12-31 00:00+14"},
		"a leap year's end":    {day("Europe/Berlin"), "2040-12-31 12:00+01", "2040-12-31 00:00+01", "2041-01-01 00:00+01"},
		"a week from Monday":   {protocol.Limit{Window: protocol.Week, Start: protocol.Start{Zone: "Asia/Tokyo"}}, "2027-01-03 23:59+09", "2026-12-28 00:00+09", "2027-01-04 00:00+09"},
		"a month":              {protocol.Limit{Window: protocol.Month}, "2027-01-01 00:00Z", "2027-01-01 00:00Z", "2027-02-01 00:00Z"},
		"from 31 January":      {from31, "2027-02-10 00:00Z", "2027-01-31 00:00Z", "2027-02-28 00:00Z"},
		"then":                 {from31, "2027-02-28 00:00Z", "2027-02-28 00:00Z", "2027-03-31 00:00Z"},
		"and then":             {from31, "2027-04-29 00:00Z", "2027-03-31 00:00Z", "2027-04-30 00:00Z"},
		"in a leap year":       {from31, "2028-02-28 12:00Z", "2028-01-31 00:00Z", "2028-02-29 00:00Z"},
		"a skipped time of day": {
			protocol.Limit{Window: protocol.Month, Start: protocol.Start{Zone: "Europe/Berlin", Day: 28, Time: 150 * time.Minute}},
			"2027-03-01 00:00Z", "2027-02-28 02:30+01", "2027-03-28 03:00+02",
		},
	} {
		start, end := Period(&c.limit, at(t, c.now))
		assert.Equal(t, [2]int64{at(t, c.start), at(t, c.end)}, [2]int64{start, end}, name)
	}
}

// allZones lists the database that comes with Go.
func allZones(t *testing.T) (names []string) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	database, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	require.NoError(t, err)
	defer func() { _ = database.Close() }()
	for _, file := range database.File {
		names = append(names, file.Name)
	}
	require.Greater(t, len(names), 500)
	return names
}

func TestSlow_PeriodsTileTime(t *testing.T) {
	rng := rand.New(rand.NewPCG(13, 1))
	from, to := at(t, "2024-01-01 00:00Z"), at(t, "2034-01-01 00:00Z")
	for _, name := range allZones(t) {
		zone, err := Zone(name)
		require.NoError(t, err)
		anchor := protocol.Start{Zone: name, Day: 1 + rng.IntN(31), Time: time.Duration(rng.IntN(24*2)) * 30 * time.Minute}
		for _, l := range []protocol.Limit{
			{Window: protocol.Day, Start: protocol.Start{Zone: name}}, {Window: protocol.Week, Start: protocol.Start{Zone: name}}, {Window: protocol.Month, Start: anchor},
		} {
			_, previous := Period(&l, from)
			for previous < to {
				start, end := Period(&l, previous)
				length := time.Duration(end-start) * time.Millisecond
				inside := []int64{end - 1, start + rng.Int64N(end-start)}[rng.IntN(2)]
				sameStart, sameEnd := Period(&l, inside)
				startsADay := time.UnixMilli(start).In(zone).Day() != time.UnixMilli(start-1).In(zone).Day()
				if start != previous || sameStart != start || sameEnd != end || length < l.Window*8/10 || length > l.Window*12/10 ||
					l.Window != protocol.Month && !startsADay {
					t.Fatalf("%+v: after %d comes [%d, %d), and %d is in [%d, %d)", l, previous, start, end, inside, sameStart, sameEnd)
				}
				previous = end
			}
		}
	}
}
