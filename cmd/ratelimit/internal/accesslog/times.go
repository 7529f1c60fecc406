package accesslog

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const localTime = "02/Jan/2006:15:04:05 -0700"

// layouts are those of the times that are not numbers. Any may have a fraction of a second.
var layouts = []string{
	localTime, time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 -0700",
	"02/Jan/2006:15:04:05", "2006/01/02 15:04:05", "2006-01-02T15:04:05", time.DateTime,
}

const noteNoZone = "Some of the log's times have no zone, and were taken as UTC. If the server wrote local time, the times here are local too, and a change of its clocks distorts that hour."

// parseTime reads a time in any spelling that cannot be mistaken for another.
func (p *parser) parseTime(stamp string) (time.Time, error) {
	if stamp == p.lastStamp && stamp != "" {
		return p.lastTime, nil
	}
	for i := range layouts {
		n := (p.lastLayout + i) % len(layouts)
		if t, err := time.Parse(layouts[n], stamp); err == nil {
			if !strings.Contains(layouts[n], "07") {
				p.note(noteNoZone)
			}
			p.lastStamp, p.lastTime, p.lastLayout = stamp, t, n
			return t, nil
		} else if i == 0 {
			if t, ok := parseUnixTime(stamp); ok {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("its time is %.40q; want one like %q, RFC 3339 or Unix time", stamp, localTime)
}

// parseUnixTime tells the unit from the size, as only one unit gives a year that a log may have.
func parseUnixTime(stamp string) (time.Time, bool) {
	n, err := strconv.ParseFloat(stamp, 64)
	if valid := err == nil && n >= 0 && n < 1e19; !valid {
		return time.Time{}, false
	}
	hasFraction := n >= maxSeconds || strings.Contains(stamp, ".")
	for n >= maxSeconds {
		n /= 1000
	}
	t := time.UnixMicro(int64(math.Round(n * 1e6)))
	if hasFraction { // A nanosecond keeps a time that happens to end in .000 from being taken for one of whole seconds.
		t = t.Add(time.Nanosecond)
	}
	return t, true
}

// maxSeconds is far beyond any time that a log may have, and fits a time.Duration.
const maxSeconds = 9e9

// parseDuration reads a number of units, to the microsecond. Balancers write -1 for one that they do not know.
func parseDuration(text string, unit time.Duration) (time.Duration, error) {
	n, err := strconv.ParseFloat(text, 64)
	if valid := err == nil && n >= -1 && n*unit.Seconds() < maxSeconds; !valid {
		return 0, fmt.Errorf("it has %.40q for a duration", text)
	}
	return time.Duration(math.Round(max(n, 0)*unit.Seconds()*1e6)) * time.Microsecond, nil
}

// startOf returns when a request began. It keeps a time of whole seconds whole, since its real fraction is unknown.
func startOf(end time.Time, duration time.Duration) time.Time {
	if end.Nanosecond() == 0 {
		duration = duration.Truncate(time.Second)
	}
	return end.Add(-duration)
}
