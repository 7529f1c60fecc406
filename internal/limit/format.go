package limit

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// String returns the limit in the form that [Parse] reads, such as "100/m".
func (l Limit) String() string {
	if l.Algorithm == protocol.InFlight {
		return l.inFlightText() + l.billingText()
	}
	text := strconv.FormatInt(l.Included(), 10) + "/" + l.Shape()
	if l.Algorithm == protocol.Bucket {
		text += " " + strconv.FormatInt(l.Burst, 10)
	}
	return text + l.billingText()
}

// Shape names the window and the algorithm, which is what usage belongs to.
func (l Limit) Shape() string {
	if l.Algorithm == protocol.Calendar {
		return l.calendarShape()
	}
	if l.Algorithm == protocol.InFlight {
		return "in flight"
	}
	window := l.Window.String()
	if n, unit := InLargestUnit(l.Window); n == 1 {
		window = unit
	} else if n > 1 {
		window = strconv.FormatInt(n, 10) + unit
	}
	return window + [...]string{protocol.Fixed: " fixed", protocol.Aligned: " aligned", protocol.Bucket: " burst"}[l.Algorithm]
}

// InLargestUnit returns d as a number of the largest unit that divides it, such
// as 90 and "m". The number is 0 if d is not a valid window.
func InLargestUnit(d time.Duration) (n int64, unit string) {
	for _, u := range timeUnits {
		if d > 0 && d%u.size == 0 {
			unit, _, _ = strings.Cut(u.names, " ")
			return int64(d / u.size), unit
		}
	}
	return 0, ""
}

// calendarShape is [Limit.Shape] for a calendar limit.
func (l Limit) calendarShape() string {
	start := l.Start
	if l.Window != protocol.Month {
		return map[time.Duration]string{protocol.Day: "d", protocol.Week: "w"}[l.Window] + " in " + cmp.Or(start.Zone, "UTC")
	}
	text := "month"
	if start.Zone != "" {
		text += " in " + start.Zone
	}
	if start.Day != 0 {
		text += " from day " + strconv.Itoa(start.Day)
	}
	if start.Time != 0 {
		text += " at " + strings.TrimSuffix(time.Time{}.Add(start.Time).Format(time.TimeOnly), ":00")
	}
	return text
}

func (l Limit) inFlightText() string {
	text := strconv.FormatInt(l.Count, 10) + " in flight"
	if l.Window == defaultLease {
		return text
	}
	if n, unit := InLargestUnit(l.Window); n > 0 {
		return text + " lease " + strconv.FormatInt(n, 10) + unit
	}
	return text + " lease " + l.Window.String()
}
