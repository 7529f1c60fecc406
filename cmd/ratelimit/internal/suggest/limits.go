package suggest

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

var windows = []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}

// No limit is suggested below these, however quiet the log is.
const leastLimit, leastLoginLimit = 10, 5

// mostUsualLogins caps what counts as usual on a login, most of whose callers may be guessing passwords.
const mostUsualLogins = 20

// A dimension is one window of one rule, in which callers are compared.
type dimension struct {
	rule    string
	peaks   *replay.Peaks
	pace    *replay.Peaks // those of a minute; nil for a login, where even slow guesses count
	least   int
	usual   int
	limited bool // a limit has to be chosen for it
}

// dimensionsOf returns the windows of a rule that the log can judge.
func dimensionsOf(rule *replay.Rule, kind Kind, log *accesslog.Summary, conductOf func(replay.ID) Conduct) (dimensions []dimension) {
	for _, p := range rule.Peaks {
		if p.Window == time.Second && (log.WholeSeconds || kind == Login || kind == Slow) {
			continue
		}
		// A window that is longer than the log gets no limit, but still shows who keeps going.
		d := dimension{rule: rule.Name, peaks: p, least: leastLimit, limited: rule.Name != allRule && (p.Window <= time.Minute || log.Covers(p.Window))}
		if kind == Login {
			d.least = leastLoginLimit
		} else {
			d.pace = rule.Peaks[slices.Index(windows, time.Minute)]
		}
		d.usual = usualPeak(p, d.least, conductOf)
		if kind == Login {
			d.usual = min(d.usual, mostUsualLogins)
		}
		dimensions = append(dimensions, d)
	}
	return dimensions
}

// chooseLimits returns the limits of each rule as text. They are the peaks of all callers but those left out, times the margin.
//
// The same callers are left out of every limit. With a percentile for each, every limit could refuse different ones.
func chooseLimits(dimensions []dimension, leftOut map[replay.ID]bool, margin float64) map[string][]string {
	limits, shorter := map[string][]string{}, map[string]int{}
	for _, d := range dimensions {
		if !d.limited {
			continue
		}
		highest := 0
		for id, peak := range d.peaks.All {
			if peak > highest && !leftOut[id] {
				highest = peak
			}
		}
		// With no more than the shorter window has, one busy minute would shut a caller out for the hour.
		count := max(roundUp(float64(highest)*margin), d.least, roundUp(2*float64(shorter[d.rule])))
		shorter[d.rule] = count
		limits[d.rule] = append(limits[d.rule], d.peaks.Rate(count))
	}
	return limits
}

// loneSetter returns advice if one caller who is no outlier has made the general limit per minute several times what the others need.
func loneSetter(dimensions []dimension, leftOut map[replay.ID]bool, keys *replay.Keys) string {
	i := slices.IndexFunc(dimensions, func(d dimension) bool { return d.rule == generalRule && d.peaks.Window == time.Minute })
	d := dimensions[i]
	var busiest replay.ID
	highest, next := d.usual, d.usual
	for id, peak := range d.peaks.All {
		switch {
		case leftOut[id]:
		case peak > highest:
			busiest, highest, next = id, peak, highest
		default:
			next = max(next, peak)
		}
	}
	if highest < 3*next {
		return ""
	}
	return fmt.Sprintf("%s alone sets the general limit, with a peak of %s. If it is no real visitor, %s is enough for all the others.",
		keys.Name(busiest), d.peaks.Rate(highest), d.peaks.Rate(roundUp(float64(next)*margins[0])))
}

// roundUp returns the first number from n on that a person would write as a limit.
func roundUp(n float64) int {
	for scale := 1; n > 10; scale *= 10 {
		for _, round := range []int{12, 15, 20, 25, 30, 40, 50, 60, 80, 100} {
			if float64(round*scale) >= n {
				return round * scale
			}
		}
	}
	return int(math.Ceil(n))
}
