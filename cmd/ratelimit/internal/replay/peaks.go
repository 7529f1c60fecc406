package replay

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Peaks describes the peaks of all of a rule's keys, for one length of window.
type Peaks struct {
	Window time.Duration `json:"-"`
	Per    string        `json:"per"` // the window as limits spell it, such as "m"

	Limit   ratelimit.Limit `json:"limit,omitzero"` // the rule's for this window, if it has one
	Sliding bool            `json:"sliding"`

	// Decides says that the callers who are refused are just those whose peak is over
	// the limit, and would be for any other count. That takes one plain sliding limit for each caller.
	Decides bool `json:"decides"`

	Keys int `json:"keys"`
	P50  int `json:"p50"`
	P90  int `json:"p90"`
	P99  int `json:"p99"`
	P999 int `json:"p999"`
	Max  int `json:"max"`

	Counts  []PeakCount `json:"counts"`  // how many keys had each peak, lowest first
	Busiest []KeyPeak   `json:"busiest"` // highest first

	meter *meter
	cost  int // of each request
}

// A PeakCount is how many keys had one peak.
type PeakCount struct {
	Peak int `json:"peak"`
	Keys int `json:"keys"`
}

// A KeyPeak is the peak of one key.
type KeyPeak struct {
	Key  string `json:"key"`
	Peak int    `json:"peak"`
}

const maxBusiest = 20

func newPeaks(window time.Duration, cost int) *Peaks {
	_, per, _ := strings.Cut(ratelimit.Per(1, window).String(), "/")
	return &Peaks{Window: window, Per: per, meter: newMeter(window.Milliseconds()), cost: cost}
}

// Rate spells a count as a limit for this window, such as "60/m".
func (p *Peaks) Rate(count int) string { return strconv.Itoa(count) + "/" + p.Per }

// Over returns how many keys had a peak above count.
func (p *Peaks) Over(count int) (keys int) {
	for _, c := range p.Counts {
		if c.Peak > count {
			keys += c.Keys
		}
	}
	return keys
}

// Of returns the peak of a key, in units of cost.
func (p *Peaks) Of(id ID) int { return int(p.meter.gauges.At(id).peak) * p.cost }

// All yields each key that has a peak, and that peak.
func (p *Peaks) All(yield func(ID, int) bool) {
	for id, g := range p.meter.gauges.All {
		if g.peak > 0 && !yield(id, int(g.peak)*p.cost) {
			return
		}
	}
}

// Among returns the counts of the peaks of only some keys.
func (p *Peaks) Among(include func(ID) bool) *Peaks {
	some, counts := new(Peaks), map[int]int{}
	for id, peak := range p.All {
		if include(id) {
			some.Keys++
			counts[peak]++
		}
	}
	some.Counts = sortedCounts(counts)
	return some
}

func sortedCounts(keysByPeak map[int]int) []PeakCount {
	counts := []PeakCount{}
	for _, peak := range slices.Sorted(maps.Keys(keysByPeak)) {
		counts = append(counts, PeakCount{peak, keysByPeak[peak]})
	}
	return counts
}

// Quantile returns the peak that so many keys stay within.
func (p *Peaks) Quantile(keys int) int {
	for _, c := range p.Counts {
		keys -= c.Keys
		if keys <= 0 {
			return c.Peak
		}
	}
	return 0
}

// summarize fills p in once the meter has seen every request.
func (p *Peaks) summarize(keys *Keys) {
	p.meter = &meter{gauges: p.meter.gauges} // The hits can go.
	p.Busiest = []KeyPeak{}
	counts, busiest := map[int]int{}, podium{size: maxBusiest}
	for id, peak := range p.All {
		p.Keys++
		counts[peak]++
		busiest.offer(id, peak)
	}
	p.Counts = sortedCounts(counts)
	for _, b := range busiest.places {
		p.Busiest = append(p.Busiest, KeyPeak{keys.Name(b.id), b.score})
	}
	percentile := func(share float64) int { return p.Quantile(int(math.Ceil(share * float64(p.Keys)))) }
	p.P50, p.P90, p.P99, p.P999, p.Max = percentile(0.5), percentile(0.9), percentile(0.99), percentile(0.999), percentile(1)
}
