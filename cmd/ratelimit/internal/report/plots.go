package report

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A timePlot is one figure of each period, as bars.
type timePlot struct {
	Class, Title string
	Max          int
	Bars         []timeBar
}

type timeBar struct {
	replay.Period
	Height float64 // in percent
}

func timePlots(periods []replay.Period) []timePlot {
	return []timePlot{
		newTimePlot("refused", "Refused requests", periods, func(p replay.Period) int { return p.Refused }),
		newTimePlot("all", "All requests", periods, func(p replay.Period) int { return p.Requests }),
	}
}

func newTimePlot(class, title string, periods []replay.Period, value func(replay.Period) int) timePlot {
	plot := timePlot{Class: class, Title: title}
	for _, p := range periods {
		plot.Max = max(plot.Max, value(p))
	}
	for _, p := range periods {
		plot.Bars = append(plot.Bars, timeBar{p, barSize(float64(value(p)), float64(plot.Max))})
	}
	return plot
}

// barSize is in percent, and keeps the least value above zero in sight.
func barSize(value, longest float64) float64 {
	if value == 0 {
		return 0
	}
	return max(math.Round(1000*value/longest)/10, 2)
}

// A peakBar is the keys whose peak is in one range.
type peakBar struct {
	From, To int
	Keys     int
	Above    int     // the keys whose peak is above To
	Width    float64 // in percent, on a logarithmic scale

	OverLimit, EndsAtLimit bool
}

// peakBars divides the keys at 1, 2, 5, 10, 20 and so on, and at the limit.
func peakBars(p *replay.Peaks) (bars []peakBar) {
	limit := -1
	if p.Limit != (ratelimit.Limit{}) {
		limit = p.Limit.Count()
	}
	ends := []int{1}
	for i := 0; ends[i] < p.Max; i++ {
		ends = append(ends, ends[i]*[]int{4, 5, 4}[i%3]/2)
	}
	if limit >= 0 && !slices.Contains(ends, limit) {
		ends = append(ends, limit)
		slices.Sort(ends)
	}

	from, most := 1, 0
	for _, to := range ends {
		bar := peakBar{From: min(from, to), To: to, Keys: p.Over(from-1) - p.Over(to), Above: p.Over(to), OverLimit: limit >= 0 && to > limit, EndsAtLimit: to == limit}
		if bar.Keys > 0 || bar.EndsAtLimit || len(bars) > 0 {
			bars = append(bars, bar)
		}
		from, most = to+1, max(most, bar.Keys)
	}
	for i := range bars {
		bars[i].Width = barSize(math.Log1p(float64(bars[i].Keys)), math.Log1p(float64(most)))
	}
	return bars
}
