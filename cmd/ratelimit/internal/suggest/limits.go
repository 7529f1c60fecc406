package suggest

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

var windows = []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}

// No limit is suggested below these, however quiet the log is.
const leastLimit, leastLoginLimit = 10, 5

// mostUsualLogins caps what counts as usual on a login, most of whose callers may be guessing passwords.
const mostUsualLogins = 20

// A dimension is one window of one rule, for which a limit has to be chosen.
type dimension struct {
	rule   *replay.Rule
	window int // the index in the rule's peaks
	least  int
	usual  int // a peak that nine callers in ten stay within
}

// dimensionsOf returns the windows of a rule that the log can judge.
func dimensionsOf(rule *replay.Rule, kind Kind, log *accesslog.Summary) (dimensions []dimension) {
	for i, p := range rule.Peaks {
		tooFine := p.Window == time.Second && (log.WholeSeconds || kind == Login || kind == Slow)
		tooLong := p.Window > time.Minute && !log.Covers(p.Window)
		if tooFine || tooLong {
			continue
		}
		d := dimension{rule: rule, window: i, least: leastLimit, usual: usualPeak(p)}
		if kind == Login {
			d.least, d.usual = leastLoginLimit, min(d.usual, mostUsualLogins)
		}
		d.usual = max(d.usual, d.least)
		dimensions = append(dimensions, d)
	}
	return dimensions
}

// usualPeak is the 90th percentile rounded down, so that among few callers it is not the busiest one's.
func usualPeak(p *replay.Peaks) int {
	below := (p.Keys - 1) * 9 / 10
	for _, c := range p.Counts {
		below -= c.Keys
		if below < 0 {
			return c.Peak
		}
	}
	return 0
}

// An Outlier is a caller who is far busier than most.
type Outlier struct {
	Caller  string  `json:"caller"`
	Rule    string  `json:"rule"`  // under which it stands out most
	Peak    string  `json:"peak"`  // such as "900/m"
	Usual   string  `json:"usual"` // which nine callers in ten stay within
	Factor  float64 `json:"factor"`
	Refused int     `json:"refused"` // of its requests, under the suggested rules
}

// A standing is the dimension in which a caller is furthest above the usual.
type standing struct {
	key    ratelimit.Key
	in     *dimension
	peak   int
	factor float64
}

// rank returns the callers who are above the usual in any dimension, the furthest first.
func rank(dimensions []dimension) (ranked []standing) {
	worst := map[ratelimit.Key]standing{}
	for i, d := range dimensions {
		for key, meter := range d.rule.Meters {
			peak := meter.Peak(d.window)
			if factor := float64(peak) / float64(d.usual); factor > max(worst[key].factor, 1) {
				worst[key] = standing{key, &dimensions[i], peak, factor}
			}
		}
	}
	for _, s := range worst {
		ranked = append(ranked, s)
	}
	slices.SortFunc(ranked, func(a, b standing) int {
		if a.factor == b.factor {
			return strings.Compare(a.key.String(), b.key.String())
		}
		return cmp.Compare(b.factor, a.factor)
	})
	return ranked
}

// chooseLimits returns the limits of each rule as text. They are the peaks of all callers but those left out, times the margin.
//
// The same callers are left out of every limit. With a percentile for each, every limit could refuse different ones.
func chooseLimits(dimensions []dimension, leftOut []standing, margin float64) map[string][]string {
	isLeftOut := map[ratelimit.Key]bool{}
	for _, s := range leftOut {
		isLeftOut[s.key] = true
	}
	limits, shorter := map[string][]string{}, map[*replay.Rule]int{}
	for _, d := range dimensions {
		highest := 0
		for key, meter := range d.rule.Meters {
			if !isLeftOut[key] {
				highest = max(highest, meter.Peak(d.window))
			}
		}
		// With no more than the shorter window has, one busy minute would shut a caller out for the hour.
		count := max(roundUp(float64(highest)*margin), d.least, roundUp(2*float64(shorter[d.rule])))
		shorter[d.rule] = count
		limits[d.rule.Name] = append(limits[d.rule.Name], d.rule.Peaks[d.window].Rate(count))
	}
	return limits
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
