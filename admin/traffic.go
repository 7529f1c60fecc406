package admin

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

// How many routes, and kinds of key, are remembered for each rule.
const (
	maxRoutes = 256
	maxKinds  = 16
)

var hashSeed = maphash.MakeSeed()

// traffic is what this instance has seen of each rule.
type traffic struct {
	rules    sync.Map     // of *ruleTraffic by name
	activeAt atomic.Int64 // the last request, in Unix seconds
}

type ruleTraffic struct {
	mu                sync.Mutex
	chart             chart
	admitted, refused sketch
	routes, kinds     map[string]bool
}

// recent is what the sketches hold of one record. The true figures may be higher.
type recent struct {
	Admitted int64            `json:"admitted"`
	Units    float64          `json:"units"`
	Refused  int64            `json:"refused"`
	Reason   ratelimit.Reason `json:"reason,omitempty"` // of the last refusal

	repeats repeats
}

func (r recent) plus(later recent) recent {
	return recent{r.Admitted + later.Admitted, r.Units + later.Units, r.Refused + later.Refused, cmp.Or(later.Reason, r.Reason), r.repeats.plus(later.repeats)}
}

func (r recent) requests() float64 { return float64(r.Admitted + r.Refused) }
func (r recent) refusals() float64 { return float64(r.Refused) }

// weight compares the callers of one rule, whose units may be more than their requests.
func (r recent) weight() float64 { return max(r.Units, float64(r.Admitted)) + float64(r.Refused) }

func (t *traffic) of(rule string) *ruleTraffic {
	found, ok := t.rules.Load(rule)
	if !ok {
		found, _ = t.rules.LoadOrStore(rule, &ruleTraffic{routes: map[string]bool{}, kinds: map[string]bool{}})
	}
	return found.(*ruleTraffic)
}

func isTraffic(e *ratelimit.Event) bool { return e.Kind == ratelimit.EventDecision || e.Units != 0 }

func (t *traffic) observe(ctx context.Context, e ratelimit.Event) {
	if !isTraffic(&e) {
		return
	}
	now := time.Now()
	if t.activeAt.Load() != now.Unix() { // Requests share this memory, so they write to it only when that changes it.
		t.activeAt.Store(now.Unix())
	}
	t.of(e.Decision.Rule).count(&e, t.repeatsOf(ctx, &e.Decision), now)
}

func (t *ruleTraffic) count(e *ratelimit.Event, repeated repeats, now time.Time) {
	d := &e.Decision
	r := recordOf(d)
	hash, minute := maphash.Comparable(hashSeed, r), now.Unix()/60

	t.mu.Lock()
	defer t.mu.Unlock()
	var newName string
	switch isDecision := e.Kind == ratelimit.EventDecision; {
	case d.Shadow:
		if isDecision && d.Reason != "" {
			t.chart.at(now).shadowRefused++
		}
		return
	case !isDecision:
		newName = t.admitted.add(minute, hash, r, tally{units: float64(e.Units)})
	case d.Allowed:
		t.chart.at(now).admitted++
		newName = t.admitted.add(minute, hash, r, tally{requests: 1, units: float64(e.Units), repeats: repeated})
	default:
		t.chart.at(now).refused++
		newName = t.refused.add(minute, hash, r, tally{requests: 1, reason: d.Reason, repeats: repeated})
	}
	if newName != "" {
		remember(t.kinds, kindOf(newName), maxKinds)
		remember(t.routes, d.Route, maxRoutes)
	}
}

func remember(set map[string]bool, text string, most int) {
	if text != "" && len(set) < most && !set[text] {
		set[strings.Clone(text)] = true
	}
}

func (t *ruleTraffic) series(now time.Time) series {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.chart.series(now)
}

// seen returns the routes and the kinds of key that the rule has counted, in order.
func (t *ruleTraffic) seen() (routes, kinds []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.routes)), slices.Sorted(maps.Keys(t.kinds))
}

// recent returns what the sketches of the rules hold, by the name of each record.
func (t *traffic) recent(rules ruleSet) map[string]recent {
	all, now := map[string]recent{}, time.Now()
	for rule := range rules {
		maps.Copy(all, sumMinutes(t.of(rule).minutes(now)))
	}
	return all
}

// minutes returns what the sketches hold for this minute and for each before it, by the name of each record.
func (t *ruleTraffic) minutes(now time.Time) (minutes [sketchMinutes]map[string]recent) {
	admitted, refused := t.sketches()
	for ago := range minutes {
		minute, counts := now.Unix()/60-int64(ago), map[string]recent{}
		for name, sum := range admitted.tallies(minute) {
			counts[name] = recent{Admitted: sum.requests, Units: sum.units, repeats: sum.repeats}
		}
		for name, sum := range refused.tallies(minute) {
			counts[name] = counts[name].plus(recent{Refused: sum.requests, Reason: sum.reason, repeats: sum.repeats})
		}
		minutes[ago] = counts
	}
	return minutes
}

func sumMinutes(minutes [sketchMinutes]map[string]recent) map[string]recent {
	sums := map[string]recent{}
	for _, counts := range slices.Backward(minutes[:]) {
		for name, r := range counts {
			sums[name] = sums[name].plus(r)
		}
	}
	return sums
}

// sketches returns copies, so that requests do not wait while those are summed.
func (t *ruleTraffic) sketches() (admitted, refused *sketch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return new(t.admitted), new(t.refused)
}
