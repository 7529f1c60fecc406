package limit

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/calendar"
)

var (
	monthWindow = regexp.MustCompile(`^(?:1 ?)?(?:mo|mon|months?)$`)

	// The two may come in either order. A zone starts with a letter, unlike the 5 of "10 in 5 minutes".
	zoneClause   = regexp.MustCompile(`(?i)^(.+(?:/|per).+?) in ([a-z]\S*)((?: from .+)?)$`)
	anchorClause = regexp.MustCompile(`(?i)^(.+?) from (.+)$`)

	dayAnchor = regexp.MustCompile(`^day (\d{1,2})(?: at (\d{1,2}):(\d\d)(?::(\d\d))?)?$`)
	zoneWord  = regexp.MustCompile(`[a-z]+`)
)

// parseZone reads a zone's name in any letter case, as far as its usual case can be
// told. It tries that first, since some file systems would open any spelling.
func parseZone(text string) (*time.Location, error) {
	capitalised := zoneWord.ReplaceAllStringFunc(strings.ToLower(text), func(word string) string {
		switch word {
		case "of", "es", "au":
			return word
		case "utc", "gmt", "us":
			return strings.ToUpper(word)
		}
		return strings.ToUpper(word[:1]) + word[1:]
	})
	if text == strings.ToLower(text) || text == strings.ToUpper(text) {
		if zone, err := calendar.Zone(capitalised); err == nil {
			return zone, nil
		}
	}
	zone, err := calendar.Zone(text)
	if err != nil {
		if zone, otherErr := calendar.Zone(capitalised); otherErr == nil {
			return zone, nil
		}
	}
	return zone, err
}

// withAnchor reads "day 15", "day 15 at 09:30", a date, or an RFC 3339 time.
func withAnchor(l Limit, text string) (Limit, error) {
	if m := dayAnchor.FindStringSubmatch(strings.ToLower(text)); m != nil {
		number := func(i int) int {
			n, _ := strconv.Atoi(cmp.Or(m[i], "0")) // it has two digits at most
			return n
		}
		if day, hour, minute, second := number(1), number(2), number(3), number(4); day >= 1 && day <= 31 && hour < 24 && minute < 60 && second < 60 {
			return l.fromDay(day, time.Duration(3600*hour+60*minute+second)*time.Second), nil
		}
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return l.fromDay(date.Day(), 0), nil
	}
	if anchor, err := time.Parse(time.RFC3339, strings.ToUpper(text)); err == nil {
		return l.From(anchor), nil
	}
	return Limit{}, fmt.Errorf(`the billing anchor %q is no day of a month; write "day 15", "day 15 at 09:30" or "2027-01-15"`, text)
}
