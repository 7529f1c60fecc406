package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

const (
	maxBody        = 1 << 20
	maxListed      = 500           // quotas in one change
	failedAuthRule = "failed-auth" // that of Config.FailedAuth, which has no routes
)

// A target is the part of a change's body that says which records it is for.
type target struct {
	Key   string  `json:"key"`
	Rule  string  `json:"rule"`  // "" for every rule
	Route *string `json:"route"` // absent for every route that is known, and "" for the rule's own quota

	ID string `json:"id"` // the same in each try at one change; "" if every request is a change of its own
}

// A change is something to do to some records of one caller.
type change struct {
	target
	user    string
	rules   ruleSet
	fleet   *fleet
	records []record // at least one
	listed  bool     // the body named each of them, in "quotas"
}

// readBody takes only JSON, which a form on another site cannot send even from a browser too old to name its origin.
func readBody(r request, body any) error {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return failf(http.StatusUnsupportedMediaType, "Send the body as application/json.")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	decoder.DisallowUnknownFields() // A misspelt "rule" would otherwise mean every rule.
	err := decoder.Decode(body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return failf(http.StatusRequestEntityTooLarge, "The body is over 1 MB.")
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return badRequest("Bad body: %q cannot be a JSON %.100s.", wrong.Field, wrong.Value)
	}
	if err != nil {
		return badRequest(`Bad body (%.200v). Send an object such as {"key": "account:alice"}.`, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return badRequest("Bad body: there is more after the object.")
	}
	return nil
}

// newChange finds the records that t means.
func (h *handler) newChange(ctx context.Context, r request, t target) (change, error) {
	c := change{target: t, user: r.user, rules: rulesOf(h.limiter)}
	key, err := parseKeyText(t.Key)
	if err != nil {
		// A change is not made on a guess, but the guess is the likely mend.
		if guess, guessErr := guessKey(h.limiter, strings.TrimSpace(t.Key)); guessErr == nil && guess != (ratelimit.Key{}) {
			return c, badRequest("%v A change needs the full key: did you mean %.200q?", err, guess)
		}
		return c, err
	}
	if err := c.rules.check(t.Rule); err != nil {
		return c, err
	}
	c.fleet = h.survey(ctx)
	switch {
	case len(t.ID) > maxID:
		return c, badRequest(`"id" must be at most %d bytes.`, maxID)
	case len(c.rules) == 0:
		return c, badRequest("The limiter has no rules.")
	case t.Route != nil && t.Rule == "":
		return c, badRequest(`A "route" needs a "rule".`)
	case t.Route != nil:
		c.records = []record{{key, t.Rule, *t.Route}}
	default:
		c.records = slices.DeleteFunc(h.recordsOf(ctx, c.fleet, c.rules, key), func(r record) bool { return t.Rule != "" && r.rule != t.Rule })
	}
	return c, nil
}

// readTarget reads a change whose body says nothing but which records it is for.
// In place of a rule and a route, the body may list the caller's quotas one by one.
func (h *handler) readTarget(ctx context.Context, r request) (change, error) {
	var body struct {
		target
		Quotas []quotaName `json:"quotas"`
	}
	if err := readBody(r, &body); err != nil {
		return change{}, err
	}
	if body.Quotas == nil {
		return h.newChange(ctx, r, body.target)
	}
	return h.newListedChange(ctx, r, body.target, body.Quotas)
}

// applyToTarget makes such a change, which has to be harmless to repeat.
func (h *handler) applyToTarget(ctx context.Context, r request, action string, do func(*ratelimit.Rule, context.Context, ratelimit.Key) error) (c change, report changeReport, err error) {
	if c, err = h.readTarget(ctx, r); err == nil {
		report, err = h.apply(ctx, c, edit{action: action, do: func(r record) error { return do(c.rules.of(r), ctx, r.key) }})
	}
	return c, report, err
}

type quotaName struct {
	Rule  string `json:"rule"`
	Route string `json:"route"`
}

func (h *handler) newListedChange(ctx context.Context, r request, t target, names []quotaName) (change, error) {
	unnamed := slices.ContainsFunc(names, func(n quotaName) bool { return n.Rule == "" })
	if t.Rule != "" || t.Route != nil || len(names) == 0 || len(names) > maxListed || unnamed {
		return change{}, badRequest(`"quotas" takes the place of "rule" and "route", and has 1 to %d objects, each with a "rule".`, maxListed)
	}
	c, err := h.newChange(ctx, r, target{t.Key, names[0].Rule, &names[0].Route, t.ID})
	if err != nil {
		return c, err
	}
	c.listed = true
	for _, name := range names[1:] {
		if err := c.rules.check(name.Rule); err != nil {
			return c, err
		}
		c.records = append(c.records, record{c.records[0].key, name.Rule, name.Route})
	}
	return c, nil
}

// apply makes the edit to each of the change's records, and logs that with the details.
// If any call fails, the others stand, and the error is a [failure] with each result.
func (h *handler) apply(ctx context.Context, c change, e edit, details ...any) (changeReport, error) {
	report := changeReport{Key: keyText(c.records[0].key), Outcome: done}
	var failed []error
	repeated := make([]bool, len(c.records))
	errs := inParallel(len(c.records), func(i int) (err error) {
		repeated[i], err = h.once(ctx, c.ID, e, c.records[i])
		return err
	})
	for i, err := range errs {
		res := result{Rule: c.records[i].rule, Route: c.records[i].route, Repeat: repeated[i], Warning: c.fleet.routeWarning(c, c.records[i])}
		if res.setOutcome(err); err != nil {
			failed = append(failed, err)
		}
		report.Results = append(report.Results, res)
	}

	logger := h.logger().With("action", e.action, "user", c.user, "key", fmt.Sprintf("%.512s", report.Key)).With(c.scopeAttrs()...).With(details...)
	if len(failed) > 0 {
		f := changeFailure(report.Results, failed[0])
		logger.WarnContext(ctx, "ratelimit: admin: change failed", "outcome", string(f.Outcome), "failed", len(failed), "of", len(c.records), "error", failed[0])
		return report, f
	}
	if !slices.Contains(repeated, false) {
		logger.InfoContext(ctx, "ratelimit: admin: change was made already")
		return report, nil
	}
	logger.InfoContext(ctx, "ratelimit: admin: change made")
	if h.indexer != nil {
		h.indexer.catchUp(ctx) // so that any instance lists it from now on
	}
	return report, nil
}

// scopeAttrs returns the change's rules and routes for the log.
func (c change) scopeAttrs() []any {
	var rules, routes []string
	switch {
	case c.listed:
		for _, r := range c.records {
			rules, routes = append(rules, r.rule), append(routes, r.route)
		}
	case c.Route != nil:
		routes = []string{*c.Route}
	}
	attrs := []any{"rule", cmp.Or(strings.Join(rules, ","), c.Rule, "*")}
	if strings.Join(routes, "") != "" {
		attrs = append(attrs, "route", fmt.Sprintf("%.512s", strings.Join(routes, ",")))
	}
	if c.ID != "" {
		attrs = append(attrs, "id", c.ID)
	}
	return attrs
}
