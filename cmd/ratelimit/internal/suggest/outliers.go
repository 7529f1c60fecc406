package suggest

import (
	"cmp"
	"hash/crc32"
	"slices"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A Conduct is what four in five of a caller's requests have in common. It says how far above the usual peak the caller may go.
type Conduct string

// The conducts. Where several apply, the earlier counts.
const (
	Failing   Conduct = "mostly errors"       // as from guessing passwords, or scanning
	Repeating Conduct = "mostly one path"     // where the site's other callers do not
	Browsing  Conduct = "mostly static files" // as from a browser, which needs many for one page
	Varied    Conduct = ""
)

// tolerance is how many times the usual peak a caller has to exceed to be an outlier.
var tolerance = map[Conduct]float64{Failing: 3, Repeating: 6, Varied: 12, Browsing: 30}

// A record is what one caller did.
type record struct {
	requests, failed, assets uint32

	// These are Boyer and Moore's vote: the hash of the path that leads, and by how many requests.
	path, lead uint32
}

func (r *record) add(e *accesslog.Entry) {
	r.requests++
	if isFailure(e.Status) {
		r.failed++
	}
	if e.IsAsset() {
		r.assets++
	}
	if path := crc32.ChecksumIEEE([]byte(e.Path)); r.lead == 0 || r.path == path {
		r.path, r.lead = path, r.lead+1
	} else {
		r.lead--
	}
}

// isFailure reports whether a status blames the caller. nginx's 499 is a caller who left.
func isFailure(status int) bool { return status >= 400 && status < 499 }

func (r record) mostly(part uint32) bool { return float64(part) >= 0.8*float64(r.requests) }

// conducts returns what tells each caller's conduct.
func conducts(records *replay.Column[record]) func(replay.ID) Conduct {
	var judged, repeating int
	for _, r := range records.All {
		if r.requests >= 3 {
			judged++
			if r.mostly(r.lead) {
				repeating++
			}
		}
	}
	return func(id replay.ID) Conduct {
		switch r := records.At(id); {
		case r.mostly(r.failed):
			return Failing
		case r.mostly(r.lead) && repeating*2 < judged:
			return Repeating
		case r.mostly(r.assets) && !r.mostly(r.lead):
			return Browsing
		}
		return Varied
	}
}

// usualPeak returns the peak that nine ordinary callers in ten stay within, and no less than least.
//
// It starts from the third quartile, which abusers do not move while they are under a quarter of the callers.
// Whoever is within the tolerance of that is ordinary, which gives a better figure, and so on until it stands.
// Callers who mostly fail are left out, or enough scanners would make their own pace the usual one.
func usualPeak(all *replay.Peaks, least int, conductOf func(replay.ID) Conduct) int {
	p := all.Among(func(id replay.ID) bool { return conductOf(id) != Failing })
	if p.Keys == 0 {
		p = all
	}
	// The ranks are rounded down, so that among few callers it is not the busiest one's peak.
	usual := max(p.Quantile((p.Keys-1)*3/4+1), least)
	for {
		ordinary := p.Keys - p.Over(int(tolerance[Varied])*usual)
		next := p.Quantile((ordinary-1)*9/10 + 1)
		if next <= usual {
			return usual
		}
		usual = next
	}
}

// slowPace is the peak per minute of a monitor or a polite crawler. It adds up over a day, but is no load.
const slowPace = 3

// A standing is the dimension in which a caller is furthest above the usual.
type standing struct {
	id      replay.ID
	in      *dimension
	factor  float64
	conduct Conduct
}

// excess is above 1 for an outlier.
func (s standing) excess() float64 { return s.factor / tolerance[s.conduct] }

// rank returns the callers who are above the usual in any dimension, with the outliers first.
func rank(dimensions []dimension, conductOf func(replay.ID) Conduct) (ranked []standing) {
	worst := map[replay.ID]standing{}
	for i, d := range dimensions {
		isHarmless := func(id replay.ID) bool { return d.pace != nil && d.pace.Of(id) <= slowPace && conductOf(id) != Failing }
		for id, peak := range d.peaks.All {
			if factor := float64(peak) / float64(d.usual); factor > 1 && factor > worst[id].factor && !isHarmless(id) {
				worst[id] = standing{id, &dimensions[i], factor, conductOf(id)}
			}
		}
	}
	for _, s := range worst {
		ranked = append(ranked, s)
	}
	slices.SortFunc(ranked, func(a, b standing) int { return cmp.Or(cmp.Compare(b.excess(), a.excess()), cmp.Compare(a.id, b.id)) })
	return ranked
}
