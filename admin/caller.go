package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

const (
	maxSimilar = 12

	// longestRouteLookUp keeps an index that hangs from holding up a caller's page, or an unban.
	longestRouteLookUp = time.Second
)

type callerView struct {
	Key     string   `json:"key"`
	Quotas  []quota  `json:"quotas"`
	Similar []string `json:"similar"` // other keys that may have been meant

	Refusals []refusal `json:"refusals,omitempty"` // of their requests, under any key
	Gaps     []string  `json:"gaps,omitempty"`     // why there may be refusals that this lacks
	Warning  string    `json:"warning,omitempty"`  // about the key itself
}

// caller shows one caller under every rule.
func (h *handler) caller(ctx context.Context, r request) (any, error) {
	key, err := h.keyInQuery(r)
	if err != nil {
		return nil, err
	}
	rules := rulesOf(h.limiter)
	if exact, err := parseKeyText(textInQuery(r)); err == nil && exact != key && len(h.indexedFor(ctx, rules, exact)) > 0 {
		key = exact // It has a penalty from before a change of IPv6Prefix.
	}
	h.limiter.Forget(key) // A cache would hide that the last look-up of the tier failed.
	f, _ := h.surveyAndProbe(ctx)
	recents := f.recent(rules)
	view := callerView{Key: keyText(key), Quotas: []quota{}, Similar: f.similar(ctx, rules, recents, key)}
	for _, q := range rules.peek(ctx, h.recordsOf(ctx, f, rules, key)) {
		name, _ := q.record.name()
		q.CountsOthers, q.UsedUp = f.countsOthers(q.record), q.BannedUntil != 0 && f.isUsedUp(&q)
		q.setRecent(recents[name])
		if q.Route == "" || q.hasHistory() {
			view.Quotas = append(view.Quotas, q)
		}
	}
	view.Refusals, view.Warning = f.recheck(ctx, rules, key), prefixWarning(h.limiter, key)
	view.Gaps = f.gapsIn(partRefusals)
	return view, nil
}

func textInQuery(r request) string { return strings.TrimSpace(r.URL.Query().Get("key")) }

func (h *handler) keyInQuery(r request) (ratelimit.Key, error) {
	if textInQuery(r) == "" {
		return ratelimit.Key{}, badRequest(`Say whom to look up, in "key": an account, an address or a key.`)
	}
	return guessKey(h.limiter, textInQuery(r))
}

// recordsOf returns key's record under each rule, and under each route that the
// fleet has seen or that has a penalty for key in the index.
func (h *handler) recordsOf(ctx context.Context, f *fleet, rules ruleSet, key ratelimit.Key) []record {
	records := h.indexedFor(ctx, rules, key)
	for rule := range rules {
		routes, _ := f.seen(rule)
		for _, route := range append(routes, "") {
			records = append(records, record{key, rule, route})
		}
	}
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(strings.Compare(a.rule, b.rule), strings.Compare(a.route, b.route))
	})
	return slices.Compact(records)
}

func (h *handler) indexedFor(ctx context.Context, rules ruleSet, key ratelimit.Key) (records []record) {
	if h.indexer == nil || len(key.String()) > store.MaxIndexName {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestRouteLookUp)
	defer cancel()
	entries, _ := h.indexer.index.List(ctx, key.String(), store.MaxIndexBatch) // Without it, the routes seen here remain.
	for _, entry := range entries {
		if r, ok := rules.parse(entry.Name); ok && r.key == key {
			records = append(records, r)
		}
	}
	return records
}

// similar returns the recent callers whose keys mention key's id, and then, since a
// bare name is taken for an account, that id under each custom kind where it has usage.
func (f *fleet) similar(ctx context.Context, rules ruleSet, recents map[string]recent, key ratelimit.Key) []string {
	kind, id, _ := strings.Cut(key.String(), ":")
	found := map[string]bool{}
	for name := range recents {
		if !mentions(name, id) {
			continue
		}
		if r, ok := parseName(name); ok && r.key != key {
			found[keyText(r.key)] = true
		}
	}
	if len(found) == 0 && kind == "account" {
		for _, q := range rules.peek(ctx, f.underCustomKinds(rules, id)) {
			if q.hasHistory() {
				found[q.Key] = true
			}
		}
	}
	keys := slices.AppendSeq([]string{}, maps.Keys(found))
	slices.Sort(keys)
	return keys[:min(len(keys), maxSimilar)]
}

// underCustomKinds returns the records that id would have under the custom kinds of key that each rule has seen.
func (f *fleet) underCustomKinds(rules ruleSet, id string) (records []record) {
	for rule := range rules {
		routes, kinds := f.seen(rule)
		for _, kind := range kinds {
			key, err := ratelimit.ParseKey(kind + ":" + id)
			if err != nil || !strings.HasPrefix(kind, "custom.") {
				continue
			}
			records = append(records, record{key, rule, ""})
			for _, route := range routes {
				records = append(records, record{key, rule, route})
			}
		}
	}
	return records
}
