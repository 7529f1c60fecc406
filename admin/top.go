package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
)

const topSize = 10

type topCallers struct {
	Heaviest    []topCaller `json:"heaviest"`
	MostRefused []topCaller `json:"most_refused"`
	Gaps        []string    `json:"gaps,omitempty"` // why the lists may be incomplete
}

// A topCaller has the quota that adds most to the caller's score, and the sum over all their quotas.
type topCaller struct {
	quota
	Total  recent `json:"total"`
	Quotas int    `json:"quotas"` // how many are in the sum
}

// top takes its candidates from the sketches of all instances, and their figures from the store.
func (h *handler) top(ctx context.Context, r request) (any, error) {
	rules, only := rulesOf(h.limiter), r.URL.Query().Get("rule")
	if err := rules.check(only); err != nil {
		return nil, err
	}
	weight := recent.requests // Units of different rules do not compare.
	if only != "" {
		rules, weight = ruleSet{only: rules[only]}, recent.weight
	}
	f, _ := h.surveyAndProbe(ctx)
	recents := f.recent(rules)
	return topCallers{
		Heaviest:    highest(ctx, rules, recents, weight),
		MostRefused: highest(ctx, rules, recents, recent.refusals),
		Gaps:        f.gapsIn(partCallers),
	}, nil
}

func highest(ctx context.Context, rules ruleSet, recents map[string]recent, score func(recent) float64) []topCaller {
	byKey := sumByCaller(rules, recents, score)
	keys := slices.SortedFunc(maps.Keys(byKey), func(a, b string) int {
		return cmp.Or(cmp.Compare(score(byKey[b].Total), score(byKey[a].Total)), strings.Compare(a, b))
	})
	callers := []topCaller{}
	var records []record
	for _, key := range keys[:min(len(keys), topSize)] {
		callers, records = append(callers, *byKey[key]), append(records, byKey[key].record)
	}
	for i, q := range rules.peek(ctx, records) {
		q.setRecent(callers[i].Recent)
		callers[i].quota = q
	}
	return callers
}

// sumByCaller returns the callers with a score, by key. Their quotas have only a record and its counts.
func sumByCaller(rules ruleSet, recents map[string]recent, score func(recent) float64) map[string]*topCaller {
	byKey := map[string]*topCaller{}
	for _, name := range slices.Sorted(maps.Keys(recents)) {
		r, ok := rules.parse(name)
		counts := recents[name]
		if !ok || score(counts) <= 0 {
			continue
		}
		key := r.key.String()
		if byKey[key] == nil {
			byKey[key] = new(topCaller)
		}
		c := byKey[key]
		c.Total = c.Total.plus(counts)
		c.Quotas++
		if score(counts) > score(c.Recent) {
			c.record, c.Recent = r, counts
		}
	}
	for _, c := range byKey {
		c.Total = withoutRepeats(c.Total, c.Recent)
	}
	return byKey
}

// withoutRepeats counts each request once. That is never less than one quota has counted, even if the sum lacks the others.
func withoutRepeats(sum, one recent) recent {
	refused := max(sum.Refused-sum.repeats.refusals, one.Refused)
	requests := max(sum.Admitted+sum.Refused-sum.repeats.requests, one.Admitted+one.Refused, refused)
	return recent{Admitted: requests - refused, Units: sum.Units, Refused: refused}
}
