package report

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A timePlot is one figure of each period, as bars.
type timePlot struct {
	Class, Title string
	Max          int       // the value of a bar of full height
	Heights      []float64 // in percent
}

// timePlots returns a plot of all requests, and one of each candidate's refusals. Those share a scale.
func timePlots(candidates []*replay.Outcome) []timePlot {
	var mostRequests, mostRefused int
	for _, o := range candidates {
		for _, p := range o.Timeline {
			mostRequests, mostRefused = max(mostRequests, p.Requests), max(mostRefused, p.Refused)
		}
	}
	plots := []timePlot{{Class: "all", Title: "All requests", Max: mostRequests}}
	for _, p := range candidates[0].Timeline {
		plots[0].Heights = append(plots[0].Heights, barSize(float64(p.Requests), float64(mostRequests)))
	}
	for _, o := range candidates {
		plot := timePlot{Class: "refused", Title: "Refused under " + plain(o.Name), Max: mostRefused}
		for _, p := range o.Timeline {
			plot.Heights = append(plot.Heights, barSize(float64(p.Refused), float64(mostRefused)))
		}
		plots = append(plots, plot)
	}
	return plots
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
	Width    float64 // in percent, on a logarithmic scale up to all keys

	OverLimit, EndsAtLimit bool
}

// peakBars divides the keys at 1, 2, 5, 10, 20 and so on, and at the limit if the peaks decide it.
func peakBars(p *replay.Peaks) (bars []peakBar) {
	limit := -1
	if p.Decides {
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

	from := 1
	for _, to := range ends {
		bar := peakBar{From: min(from, to), To: to, Keys: p.Over(from-1) - p.Over(to), Above: p.Over(to), OverLimit: limit >= 0 && to > limit, EndsAtLimit: to == limit}
		bar.Width = barSize(math.Log1p(float64(bar.Keys)), math.Log1p(float64(p.Keys)))
		if bar.Keys > 0 || bar.EndsAtLimit || len(bars) > 0 {
			bars = append(bars, bar)
		}
		from = to + 1
	}
	return bars
}
