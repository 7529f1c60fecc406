package admin

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// An outcome is what is known to have come of a change.
type outcome string

const (
	done         outcome = "done"
	notDone      outcome = "not_done"      // nothing has changed
	notConfirmed outcome = "not_confirmed" // the store may or may not have the change
)

type changeReport struct {
	Key     string   `json:"key"`
	Outcome outcome  `json:"outcome"`
	Results []result `json:"results"` // one for each record
}

type result struct {
	Rule    string  `json:"rule"`
	Route   string  `json:"route,omitempty"`
	Outcome outcome `json:"outcome"`
	Warning string  `json:"warning,omitempty"`
	Error   string  `json:"error,omitempty"`  // in plain words
	Detail  string  `json:"detail,omitempty"` // the underlying error, for an engineer

	Final    bool `json:"final,omitempty"`     // another request with the same id would end in the same way
	Repeat   bool `json:"repeat,omitempty"`    // an earlier request with the same id has made the change
	UsedUp   bool `json:"used_up,omitempty"`   // after an unban: the caller needs a reset to get in
	OldTotal *int `json:"old_total,omitempty"` // after an unconfirmed grant: what makes a second try safe
	NewTotal *int `json:"new_total,omitempty"` // the units granted in this period, after a grant or a revocation
}

func (r *result) warn(warning string) { r.Warning = strings.TrimSpace(warning + " " + r.Warning) }

// errTierUnknown stops a change that depends on the caller's own limits.
var errTierUnknown = fmt.Errorf("the policy could not be looked up: %w", store.ErrNotApplied)

// setOutcome describes how the call that returned err has ended.
func (r *result) setOutcome(err error) {
	if err == nil {
		r.Outcome = done
		return
	}
	r.Outcome, r.Detail = notDone, err.Error()
	switch {
	case errors.Is(err, errNotRepeated):
		r.Outcome, r.Final = notConfirmed, true
		r.Error = "The earlier try may have been made, so it is not made again. Look at the caller, and start a new change if they still need one."
	case !errors.Is(err, store.ErrNotApplied):
		r.Outcome, r.Error = notConfirmed, "The store did not answer, so it may or may not have the change."
	case errors.Is(err, ratelimit.ErrGrantChanged):
		r.Error = "The total granted has changed since you looked. Check it, and start again."
	case errors.Is(err, errTierUnknown):
		r.Error = "The caller's limits could not be looked up."
	case errors.Is(err, store.ErrNewerFormat):
		r.Error = "A newer release has written this caller's record, and this instance cannot change it."
	case whyRefusing(err) != "":
		r.Error = "The store " + whyRefusing(err) + "."
	default:
		r.Error = "The store is down or too busy."
	}
}

// changeFailure sums up results of which at least one has failed, the first with err.
// The change as a whole is not done only if no part of it can have been made.
func changeFailure(results []result, err error) *failure {
	counts := map[outcome]int{}
	for _, r := range results {
		counts[r.Outcome]++
	}
	f := &failure{status: http.StatusServiceUnavailable, Outcome: notConfirmed, Results: results}
	why := func(o outcome) string {
		return results[slices.IndexFunc(results, func(r result) bool { return r.Outcome == o })].Error
	}
	switch {
	case counts[notConfirmed] > 0:
		f.Message = fmt.Sprintf("%d of %d changes were not confirmed. %s", counts[notConfirmed], len(results), why(notConfirmed))
	case counts[done] > 0:
		f.Message = fmt.Sprintf("%d of %d changes were not done, and the others were. %s", counts[notDone], len(results), why(notDone))
	default:
		f.Outcome, f.Message = notDone, "Not done, and nothing has changed. "+why(notDone)
		if errors.Is(err, ratelimit.ErrGrantChanged) {
			f.status = http.StatusConflict
		}
	}
	return f
}
