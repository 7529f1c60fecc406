// Package calendar finds the day, week or month that a moment is in.
package calendar

import (
	"fmt"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// zones holds only names that have loaded, so the zone database bounds it.
var zones sync.Map

// Zone returns the zone with an IANA name. An empty name is UTC.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if name == "Local" || name == "localtime" {
		return nil, fmt.Errorf(`the time zone %q may differ between instances; name one, such as "Europe/Berlin"`, name)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf(`unknown time zone %.64q; want a name such as "Europe/Berlin", and on a system without zones, import time/tzdata`, name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// Period returns the start and the end of the period of l that holds now, all in
// Unix milliseconds. The limit's zone has been found to exist.
func Period(l *protocol.Limit, now int64) (start, end int64) {
	zone, _ := Zone(l.Start.Zone)
	year, month, day := time.UnixMilli(now).In(zone).Date()
	today := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)

	// boundary returns the nth start from one near today. Each comes straight from
	// the limit, so a short month does not move those after it.
	boundary := func(n int) int64 {
		switch l.Window {
		case protocol.Day:
			return firstInstant(today.AddDate(0, 0, n), zone)
		case protocol.Week:
			sinceMonday := (int(today.Weekday()) + 6) % 7
			return firstInstant(today.AddDate(0, 0, 7*n-sinceMonday), zone)
		}
		first := time.Date(year, month+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
		days := first.AddDate(0, 1, -1).Day()
		return firstInstant(first.AddDate(0, 0, min(max(l.Start.Day, 1), days)-1).Add(l.Start.Time), zone)
	}

	n := 0
	for start = boundary(n); start > now; start = boundary(n) {
		n--
	}
	for end = boundary(n + 1); end <= now; end = boundary(n + 1) {
		start, n = end, n+1
	}
	return start, end
}

// firstInstant returns when the clocks in zone first show local, which is
// written as if in UTC, or jump past it. time.Date leaves open which side of a
// change of clocks it picks.
func firstInstant(local time.Time, zone *time.Location) int64 {
	const widest = 24 * time.Hour // no zone is further than this from UTC
	t := local.Add(-widest).In(zone)
	for {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		shown := local.Add(-time.Duration(offset) * time.Second)
		switch {
		case shown.Before(t): // the clocks have just jumped past it
			return t.UnixMilli()
		case change.IsZero() || shown.Before(change):
			return shown.UnixMilli()
		case !change.After(t):
			// Go ends a zone's computed rules with each year, and takes every year for 365 days.
			change = t.Add(time.Hour)
			if shown.Before(change) {
				return shown.UnixMilli()
			}
		}
		t = change
	}
}
