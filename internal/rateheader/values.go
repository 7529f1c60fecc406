package rateheader

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	// Numbers and delays are cut to these, so that no sum of them overflows.
	largestNumber = 999_999_999_999_999 // An IETF field can hold no more.
	longestDelay  = 10 * 365 * 24 * time.Hour

	// A reset has no standard unit, so its size has to tell: seconds from now,
	// then Unix seconds (from 1979), then Unix milliseconds (from 1973).
	firstUnixSecond      = float64(longestDelay / time.Second)
	firstUnixMillisecond = 1e11
)

// decimal leaves out what else ParseFloat accepts: a minus sign, NaN, Inf and hexadecimal.
var decimal = regexp.MustCompile(`^\+?[\d.]+([eE][+-]?\d+)?$`)

// parseNumber reads a number that is not negative.
func parseNumber(text string) (n float64, ok bool) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimal.MatchString(text) {
		return 0, false
	}
	return min(n, largestNumber), true
}

// parseCount rounds a fraction down. Some services write -1 for no limit, which is Unknown here.
func parseCount(text string) int64 {
	if n, ok := parseNumber(text); ok {
		return int64(n)
	}
	return Unknown
}

func seconds(n float64) time.Duration {
	return time.Duration(math.Round(min(n, longestDelay.Seconds()) * float64(time.Second)))
}

// A TimeForm is the way in which a server wrote a time.
type TimeForm int

// These are the forms of a time.
const (
	AsDelay    TimeForm = iota // It is seconds, such as 0.25, or a duration, such as 6m0s.
	AsUnixTime                 // It is rounded up, as a rule.
	AsDate                     // It is an HTTP date or an RFC 3339 time.
)

// parseTime reads a time in any form. It returns the zero time if the text is none.
func parseTime(text string, now time.Time) (time.Time, TimeForm) {
	switch n, isNumber := parseNumber(text); {
	case n >= firstUnixMillisecond:
		return time.UnixMilli(int64(math.Ceil(n))), AsUnixTime
	case n >= firstUnixSecond:
		return time.UnixMilli(int64(math.Ceil(n * 1000))), AsUnixTime
	case isNumber:
		return now.Add(seconds(n)), AsDelay
	}
	if delay, err := time.ParseDuration(text); err == nil && delay >= 0 {
		return now.Add(min(delay, longestDelay)), AsDelay
	}
	if at, err := http.ParseTime(text); err == nil {
		return at, AsDate
	}
	at, _ := time.Parse(time.RFC3339, text)
	return at, AsDate
}
