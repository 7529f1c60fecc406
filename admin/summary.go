package admin

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
)

// summaryFormat changes only when an earlier release would misread a summary. New fields do not change it.
const summaryFormat = 1

// A summary is what an instance tells the others, as docs/format.md describes it. Its times are in Unix seconds, by the sender's clock.
type summary struct {
	summaryHeader
	Busy   bool    `json:"busy,omitempty"` // another summary is due in a few seconds
	Ledger backlog `json:"ledger,omitzero"`

	Refusals []sharedRefusal `json:"refusals,omitempty"`
	Callers  []sharedCaller  `json:"callers,omitempty"`
	Seen     []sharedSeen    `json:"seen,omitempty"`
	Charts   []sharedChart   `json:"charts,omitempty"`
	Cut      []part          `json:"cut,omitempty"` // those that lack something for want of room
}

// A summaryHeader has the fields that every format keeps.
type summaryHeader struct {
	Format int `json:"format"`
	identity
	Now      int64 `json:"now"`
	ActiveAt int64 `json:"active_at,omitempty"` // its last request
}

// A part is one of a summary's lists.
type part string

const (
	partRefusals part = "refusals"
	partCallers  part = "callers"
	partSeen     part = "seen"
	partCharts   part = "charts"
)

// A sharedRecord is a record whose key is as [keyText] returns it.
type sharedRecord struct {
	Key   string `json:"key"`
	Rule  string `json:"rule"`
	Route string `json:"route,omitempty"`
}

func shareRecord(name string) sharedRecord {
	key, rule, route := splitName(name)
	return sharedRecord{quoteIfUnclear(key), rule, route}
}

func (s sharedRecord) name() (name string, ok bool) {
	key, err := parseKeyText(s.Key)
	name, fits := record{key, s.Rule, s.Route}.name()
	return name, err == nil && fits
}

type sharedRefusal struct {
	sharedRecord
	Caller string           `json:"caller"` // as [digestOf] returns it
	At     int64            `json:"at"`
	Cost   int              `json:"cost"`
	Reason ratelimit.Reason `json:"reason"`
}

type sharedCaller struct {
	sharedRecord
	Minutes []sharedMinute   `json:"minutes"`
	Reason  ratelimit.Reason `json:"reason,omitempty"`
}

// A sharedMinute is a [recent] for one minute, so that it can lapse while its instance is silent. Its names are short to save room.
type sharedMinute struct {
	Ago            int64   `json:"m,omitempty"` // minutes before that of the summary
	Admitted       int64   `json:"a,omitempty"`
	Units          float64 `json:"u,omitempty"`
	Refused        int64   `json:"r,omitempty"`
	RepeatRequests int64   `json:"dq,omitempty"`
	RepeatRefusals int64   `json:"dr,omitempty"`
}

type sharedSeen struct {
	Rule   string   `json:"rule"`
	Kinds  []string `json:"kinds"`
	Routes []string `json:"routes,omitempty"`
}

// A sharedChart's counts end with the step of the summary, and leave out the zeros at their start.
type sharedChart struct {
	Rule          string  `json:"rule"`
	Admitted      []int64 `json:"admitted,omitempty"`
	Refused       []int64 `json:"refused,omitempty"`
	ShadowRefused []int64 `json:"shadow_refused,omitempty"`
}

// The most bytes that a part may take. The charts have all that is left.
const (
	headerRoom   = 4_000
	refusalsRoom = 16_000
	callersRoom  = 18_000
	seenRoom     = 10_000

	callersPerRule = 3 * topSize // A caller may lead the fleet without leading on any instance.
)

// summarize returns what this instance has seen, in at most [board.MaxNote] bytes of JSON.
func (h *handler) summarize(busy bool) summary {
	now := time.Now()
	s := summary{summaryHeader: summaryHeader{summaryFormat, thisProcess(), now.Unix(), h.traffic.activeAt.Load()}, Busy: busy, Ledger: h.backlog()}
	var seen []sharedSeen
	var charts []sharedChart
	var rankings [][]sharedCaller
	for _, rule := range h.limiter.Rules() {
		t := h.traffic.of(rule.Name())
		if routes, kinds := t.seen(); len(kinds) > 0 {
			seen = append(seen, sharedSeen{rule.Name(), kinds, routes})
		}
		if c := t.series(now); c != (series{}) {
			charts = append(charts, sharedChart{rule.Name(), fromFirstCount(c.Admitted[:]), fromFirstCount(c.Refused[:]), fromFirstCount(c.ShadowRefused[:])})
		}
		rankings = append(rankings, rankCallers(t.minutes(now)))
	}
	slices.SortStableFunc(seen, func(a, b sharedSeen) int { return len(a.Routes) - len(b.Routes) })
	refusals, telling := h.refusals.shared()
	callers, leading := inTurns(rankings)

	room := board.MaxNote - headerRoom
	s.Refusals = fit(refusals, &room, refusalsRoom)
	s.Callers = fit(callers, &room, callersRoom)
	s.Seen = fit(seen, &room, seenRoom)
	s.Charts = fit(charts, &room, room)
	s.noteCut(partRefusals, len(s.Refusals) < telling || h.refusals.hasForgottenAny())
	s.noteCut(partCallers, len(s.Callers) < leading)
	s.noteCut(partSeen, len(s.Seen) < len(seen))
	s.noteCut(partCharts, len(s.Charts) < len(charts))
	return s
}

func (s *summary) noteCut(p part, isCut bool) {
	if isCut {
		s.Cut = append(s.Cut, p)
	}
}

// fit returns as many of the first items as fit in most bytes of JSON, and takes their size off the room.
func fit[T any](items []T, room *int, most int) []T {
	for i, item := range items {
		text, _ := json.Marshal(item) // No item has anything that JSON lacks.
		size := len(text) + len(",")
		if size > most {
			return items[:i]
		}
		most, *room = most-size, *room-size
	}
	return items
}

func fromFirstCount(counts []int64) []int64 {
	for len(counts) > 0 && counts[0] == 0 {
		counts = counts[1:]
	}
	return counts
}

// rankCallers returns one rule's heaviest and most refused records, taking from each ranking in turn.
func rankCallers(minutes [sketchMinutes]map[string]recent) (ranked []sharedCaller) {
	sums := sumMinutes(minutes)
	rankBy := func(score func(recent) float64) []string {
		return slices.SortedFunc(maps.Keys(sums), func(a, b string) int { return cmp.Compare(score(sums[b]), score(sums[a])) })
	}
	names, _ := inTurns([][]string{rankBy(recent.refusals), rankBy(recent.weight)})
	for _, name := range names {
		sum, isNew := sums[name]
		if !isNew || len(ranked) == callersPerRule {
			continue
		}
		delete(sums, name)
		c := sharedCaller{sharedRecord: shareRecord(name), Reason: sum.Reason}
		for ago, recents := range minutes {
			if r, found := recents[name]; found {
				c.Minutes = append(c.Minutes, sharedMinute{int64(ago), r.Admitted, r.Units, r.Refused, r.repeats.requests, r.repeats.refusals})
			}
		}
		ranked = append(ranked, c)
	}
	return ranked
}

// inTurns returns the first of each ranking, then the second of each, and so on. It also says how many are in the top of theirs.
func inTurns[T any](rankings [][]T) (all []T, leading int) {
	for rank, before := 0, -1; len(all) > before; rank++ {
		before = len(all)
		for _, ranking := range rankings {
			if rank < len(ranking) {
				all = append(all, ranking[rank])
			}
		}
		if rank < topSize {
			leading = len(all)
		}
	}
	return all, leading
}
