package admin

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// lastCost returns the cost of the last request that r has refused, or else 1.
func (f *fleet) lastCost(r record) int {
	name, _ := r.name()
	for _, entry := range f.refusalsOf(r.key) {
		if entry.name == name {
			return entry.cost
		}
	}
	return 1
}

// A refusal is a request that was refused. Its quota, whose key may not be the caller's, says what the same request would be told now.
type refusal struct {
	quota
	Cost       int              `json:"cost"`
	LastAt     int64            `json:"last_at"`
	LastReason ratelimit.Reason `json:"last_reason"`
}

// recheck tries key's refused requests again, without using quota. For each record,
// it returns the latest that would still be refused, or else the latest of all. What it cannot try is a gap.
func (f *fleet) recheck(ctx context.Context, rules ruleSet, key ratelimit.Key) []refusal {
	var logged []loggedRefusal
	var records []record
	for _, entry := range f.refusalsOf(key) {
		if r, ok := rules.parse(entry.name); ok {
			logged, records = append(logged, entry), append(records, r)
		} else if f.now.Sub(entry.at) < recentWindow {
			f.addGap(partRefusals, "They have been refused under %s, a rule that this instance does not have.", clip(r.rule))
		}
	}
	if f.refusals.setOf(key).hasForgotten() {
		f.addGap(partRefusals, "This instance has refused more callers than it can remember.")
	}
	refusals := []refusal{}
	for i, q := range rules.peekAtCost(ctx, records, func(i int) int { return logged[i].cost }) {
		q.dropOwnFailure(logged[i].reason)
		found := refusal{q, logged[i].cost, logged[i].at.Unix(), logged[i].reason}
		if j := slices.IndexFunc(refusals, func(r refusal) bool { return r.record == q.record }); j < 0 {
			refusals = append(refusals, found)
		} else if refusals[j].Reason == "" && q.Reason != "" {
			refusals[j] = found
		}
	}
	return refusals
}
