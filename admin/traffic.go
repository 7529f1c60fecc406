package admin

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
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
	rules sync.Map // of *ruleTraffic by name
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
}

func (t *traffic) of(rule string) *ruleTraffic {
	found, ok := t.rules.Load(rule)
	if !ok {
		found, _ = t.rules.LoadOrStore(rule, &ruleTraffic{routes: map[string]bool{}, kinds: map[string]bool{}})
	}
	return found.(*ruleTraffic)
}

func (t *traffic) observe(_ context.Context, e ratelimit.Event) {
	if e.Kind == ratelimit.EventDecision || e.Units != 0 {
		t.of(e.Decision.Rule).count(&e)
	}
}

func (t *ruleTraffic) count(e *ratelimit.Event) {
	d, now := &e.Decision, time.Now()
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
		newName = t.admitted.add(minute, hash, r, tally{requests: 1, units: float64(e.Units)})
	default:
		t.chart.at(now).refused++
		newName = t.refused.add(minute, hash, r, tally{requests: 1, reason: d.Reason})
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
	all, minute := map[string]recent{}, time.Now().Unix()/60
	for rule := range rules {
		admitted, refused := t.of(rule).sketches()
		for name, sum := range admitted.tallies(minute) {
			all[name] = recent{Admitted: sum.requests, Units: max(sum.units, 0)}
		}
		for name, sum := range refused.tallies(minute) {
			all[name] = recent{all[name].Admitted, all[name].Units, sum.requests, sum.reason}
		}
	}
	return all
}

// sketches returns copies, so that requests do not wait while those are summed.
func (t *ruleTraffic) sketches() (admitted, refused *sketch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return new(t.admitted), new(t.refused)
}
