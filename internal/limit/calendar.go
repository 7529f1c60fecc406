package limit

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// PerMonth returns a limit of count units in each calendar month in UTC.
func PerMonth(count int) Limit { return Per(count, protocol.Month).As(protocol.Calendar, 0) }

// In returns l as a calendar limit in a zone.
func (l Limit) In(zone *time.Location) Limit {
	switch s := l.Limit; {
	case zone == nil:
		return l.mistaken("the time zone is nil")
	case s.Start.Day != 0:
		return l.mistaken("In has to come before From, which reads its anchor in the zone")
	case s.Algorithm == protocol.Fixed || s.Algorithm == protocol.Bucket:
		return l.mistaken("a fixed window or a bucket has no time zone")
	case s.Algorithm == protocol.InFlight:
		return l.mistaken("a limit in flight has no time zone")
	case s.Algorithm != protocol.Calendar && s.Window != protocol.Day && s.Window != protocol.Week:
		return l.mistaken("only a day, a week or a month has a time zone")
	}
	name := zone.String()
	if err := checkZone(zone); err != nil {
		return l.mistaken(err.Error())
	}
	if name == "UTC" {
		name = ""
	}
	l.Algorithm, l.Start.Zone = protocol.Calendar, name
	return l
}

// checkZone sees to it that zone is what its name means, since only the name goes to the store.
func checkZone(zone *time.Location) error {
	named, err := calendar.Zone(zone.String())
	if err != nil || named == zone {
		return err
	}
	for _, season := range [...]time.Month{time.January, time.July} {
		moment := time.Date(2025, season, 1, 0, 0, 0, 0, time.UTC)
		_, offset := moment.In(zone).Zone()
		if _, namedOffset := moment.In(named).Zone(); offset != namedOffset {
			return fmt.Errorf("the time zone %q has other offsets than the zone of that name; use time.LoadLocation", zone)
		}
	}
	return nil
}

// From returns a monthly limit whose periods start on anchor's day and time.
func (l Limit) From(anchor time.Time) Limit {
	if anchor.IsZero() {
		return l.mistaken("the billing anchor is the zero time")
	}
	zone, _ := calendar.Zone(l.Start.Zone) // In has checked it
	local := anchor.In(zone)
	hour, minute, second := local.Clock()
	return l.fromDay(local.Day(), time.Duration(3600*hour+60*minute+second)*time.Second)
}

func (l Limit) fromDay(day int, timeOfDay time.Duration) Limit {
	if l.Algorithm != protocol.Calendar || l.Window != protocol.Month {
		return l.mistaken("only a month has a billing anchor")
	}
	l.Start.Day, l.Start.Time = day, timeOfDay
	return l
}
