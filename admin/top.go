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
}

// A topCaller has the quota that adds most to the caller's score, and the sum over all their quotas.
type topCaller struct {
	quota
	Total  recent `json:"total"`
	Quotas int    `json:"quotas"` // how many are in the sum
}

// top takes its candidates from this instance's sketches, and their figures from the store.
func (h *handler) top(ctx context.Context, r request) (any, error) {
	rules, only := rulesOf(h.limiter), r.URL.Query().Get("rule")
	if err := rules.check(only); err != nil {
		return nil, err
	}
	weight := func(r recent) float64 { return float64(r.Admitted + r.Refused) } // Units of different rules do not compare.
	if only != "" {
		rules = ruleSet{only: rules[only]}
		weight = func(r recent) float64 { return max(r.Units, float64(r.Admitted)) + float64(r.Refused) }
	}
	recents := h.traffic.recent(rules)
	return topCallers{
		Heaviest:    highest(ctx, rules, recents, weight),
		MostRefused: highest(ctx, rules, recents, func(r recent) float64 { return float64(r.Refused) }),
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
		q.Recent = callers[i].Recent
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
		c.Total = recent{Admitted: c.Total.Admitted + counts.Admitted, Units: c.Total.Units + counts.Units, Refused: c.Total.Refused + counts.Refused}
		c.Quotas++
		if score(counts) > score(c.Recent) {
			c.record, c.Recent = r, counts
		}
	}
	return byKey
}
