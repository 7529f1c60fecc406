package replay

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// exactHits is up to how many moments of a window are kept apart. Beyond it, hits in the same 1/256 of
// the window are merged, as the limiter merges them. That bounds a meter, and can only overstate a peak.
const exactHits = 256

// A Meter finds the most units that one key asked for in any span of each of some lengths, whether it got them or not.
type Meter []gauge

// Peak returns the peak for the i-th length.
func (m Meter) Peak(i int) int { return m[i].peak }

type gauge struct {
	hits      []hit // those of the span that ends now, oldest first
	sum, peak int
}

type hit struct {
	at    int64 // in Unix milliseconds
	units int
}

func (g *gauge) add(now, window int64, units int) {
	g.expire(now, window)
	slot := max(window/exactHits, 1)
	if last := len(g.hits) - 1; last >= 0 && (g.hits[last].at == now || last+1 >= exactHits && g.hits[last].at/slot == now/slot) {
		g.hits[last] = hit{now, g.hits[last].units + units}
	} else {
		g.hits = append(g.hits, hit{now, units})
	}
	g.sum += units
	g.peak = max(g.peak, g.sum)
}

func (g *gauge) expire(now, window int64) {
	for len(g.hits) > 0 && g.hits[0].at <= now-window {
		g.sum -= g.hits[0].units
		g.hits = g.hits[1:]
	}
	if len(g.hits) == 0 {
		g.hits = nil
	}
}

// Peaks describes the peaks of all of a rule's keys, for one length of window.
type Peaks struct {
	Window time.Duration `json:"-"`
	Per    string        `json:"per"` // the window as limits spell it, such as "m"

	// Limit is the rule's limit for this window, if it has one. Only under a sliding
	// window are the keys whose peak is over the limit just those that it refuses.
	Limit   ratelimit.Limit `json:"limit,omitzero"`
	Sliding bool            `json:"sliding"`

	Keys int `json:"keys"`
	P50  int `json:"p50"`
	P90  int `json:"p90"`
	P99  int `json:"p99"`
	P999 int `json:"p999"`
	Max  int `json:"max"`

	Counts  []PeakCount `json:"counts"`  // how many keys had each peak, lowest first
	Busiest []KeyPeak   `json:"busiest"` // highest first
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

func newPeaks(window time.Duration) *Peaks {
	_, per, _ := strings.Cut(ratelimit.Per(1, window).String(), "/")
	return &Peaks{Window: window, Per: per}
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

// summarize fills p in from the i-th gauge of each meter.
func (p *Peaks) summarize(meters map[ratelimit.Key]Meter, i int) {
	p.Keys, p.Counts, p.Busiest = len(meters), []PeakCount{}, []KeyPeak{}
	if p.Keys == 0 {
		return
	}
	peaks := make([]int, 0, len(meters))
	for _, m := range meters {
		peaks = append(peaks, m.Peak(i))
	}
	slices.Sort(peaks)
	percentile := func(share float64) int { return peaks[int(math.Ceil(share*float64(len(peaks))))-1] }
	p.P50, p.P90, p.P99, p.P999, p.Max = percentile(0.5), percentile(0.9), percentile(0.99), percentile(0.999), percentile(1)
	for n, peak := range peaks {
		if n == 0 || peak != peaks[n-1] {
			p.Counts = append(p.Counts, PeakCount{Peak: peak})
		}
		p.Counts[len(p.Counts)-1].Keys++
	}

	least := peaks[max(len(peaks)-maxBusiest, 0)]
	for key, m := range meters {
		if m.Peak(i) >= least {
			p.Busiest = append(p.Busiest, KeyPeak{NameOf(key), m.Peak(i)})
		}
	}
	slices.SortFunc(p.Busiest, func(a, b KeyPeak) int { return cmp.Or(b.Peak-a.Peak, strings.Compare(a.Key, b.Key)) })
	p.Busiest = slices.Clone(p.Busiest[:min(len(p.Busiest), maxBusiest)])
}
