package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A grantChange gives units or takes them back.
type grantChange struct {
	change
	units    int
	oldTotal *int  // the total that the sender has seen, with which the change is safe to repeat
	before   quota // the change's only record
}

func (h *handler) grant(ctx context.Context, r request) (any, error) {
	g, err := h.readGrant(ctx, r)
	if err != nil {
		return nil, err
	}
	if g.oldTotal == nil {
		return h.addToGrant(ctx, &g)
	}
	if int64(*g.oldTotal)+int64(g.units) > protocol.MaxCount {
		return nil, badRequest("The total granted cannot be over 10^15.")
	}
	return h.replaceGrant(ctx, &g, "grant", *g.oldTotal+g.units)
}

func (h *handler) revoke(ctx context.Context, r request) (any, error) {
	g, err := h.readGrant(ctx, r)
	if err != nil {
		return nil, err
	}
	if g.oldTotal == nil {
		return nil, badRequest(`Taking units back needs "old_total", which is the "granted" of the caller's quota.`)
	}
	report, err := h.replaceGrant(ctx, &g, "revoke", max(*g.oldTotal-g.units, 0))
	if err == nil && g.rules.peek(ctx, g.records)[0].Reason == ratelimit.ReasonLimit {
		report.Results[0].warn("The caller has used up what remains, and is now refused.")
	}
	return report, err
}

func (h *handler) readGrant(ctx context.Context, r request) (g grantChange, err error) {
	var body struct {
		target
		Units    int  `json:"units"`
		OldTotal *int `json:"old_total"`
	}
	switch err := readBody(r, &body); {
	case err != nil:
		return g, err
	case body.Rule == "":
		return g, badRequest(`A grant needs a "rule".`)
	case body.Units < 1 || int64(body.Units) > protocol.MaxCount:
		return g, badRequest(`"units" must be a whole number from 1 to 10^15.`)
	case body.OldTotal != nil && (*body.OldTotal < 0 || int64(*body.OldTotal) > protocol.MaxCount):
		return g, badRequest(`"old_total" must be a whole number from 0 to 10^15.`)
	}
	if body.Route == nil {
		body.Route = new("") // The units are given once, not to each route.
	}
	if g.change, err = h.newChange(ctx, r, body.target); err != nil {
		return g, err
	}
	h.limiter.Forget(g.records[0].key) // A cache would hide that the last look-up of the tier failed.
	g.units, g.oldTotal, g.before = body.Units, body.OldTotal, g.rules.peek(ctx, g.records)[0]
	if g.before.confirmed() && !slices.ContainsFunc(g.before.Limits, func(u usage) bool { return u.Calendar }) {
		return g, failf(http.StatusConflict, "Units can be granted only on a calendar quota, such as a monthly one, and this caller has none under %s.", body.Rule)
	}
	return g, nil
}

// addToGrant makes a grant that adds its units each time it is sent.
func (h *handler) addToGrant(ctx context.Context, g *grantChange) (changeReport, error) {
	report, err := h.apply(ctx, g.change, edit{
		action: "grant",
		do:     func(r record) error { return g.explain(g.rules.of(r).Grant(ctx, r.key, g.units)) },
		redo:   func(record) error { return errNotRepeated },
	}, "units", g.units)

	switch f, failed := errors.AsType[*failure](err); {
	case !failed:
		if after := g.rules.peek(ctx, g.records)[0]; after.confirmed() {
			report.Results[0].NewTotal = &after.Granted
		}
	case f.Outcome != notConfirmed || f.Results[0].Final: // A retry does not know the total from before the first try.
	case g.before.confirmed():
		f.Results[0].OldTotal = &g.before.Granted
		f.Message += fmt.Sprintf(` To try again without granting twice, add "old_total": %d.`, g.before.Granted)
	default:
		f.Message += " Look at the caller's total before you try again."
	}
	return report, err
}

// replaceGrant moves the total from the one that the sender has seen to newTotal. If it is there already, a
// request without an id is taken for a retry. With an id, only an earlier try can have put it there for this sender.
func (h *handler) replaceGrant(ctx context.Context, g *grantChange, action string, newTotal int) (changeReport, error) {
	var moved atomic.Bool
	replace := func(r record) error {
		return g.explain(g.rules.of(r).ReplaceGrant(context.WithValue(ctx, grantMovedKey{}, &moved), r.key, *g.oldTotal, newTotal))
	}
	first := func(r record) error {
		err := replace(r)
		if err == nil && g.ID != "" && !moved.Load() && newTotal != *g.oldTotal {
			return fault.NotApplied(fmt.Errorf("%w, and is now %d", ratelimit.ErrGrantChanged, newTotal))
		}
		return err
	}
	report, err := h.apply(ctx, g.change, edit{action, first, replace}, "units", g.units, "old_total", *g.oldTotal, "new_total", newTotal)
	switch {
	case err != nil:
	case !report.Results[0].Repeat:
		report.Results[0].NewTotal = &newTotal
	case g.before.confirmed():
		report.Results[0].NewTotal = &g.before.Granted
	}
	return report, err
}

type grantMovedKey struct{}

// noteGrant is the observer that tells replaceGrant that its own call has moved the total.
func noteGrant(ctx context.Context, e ratelimit.Event) {
	if e.Kind != ratelimit.EventGrant && e.Kind != ratelimit.EventRevoke {
		return
	}
	if moved, ok := ctx.Value(grantMovedKey{}).(*atomic.Bool); ok {
		moved.Store(true)
	}
}

// explain marks an error that a failed look-up has caused, which the limiter's error says only in its text.
func (g *grantChange) explain(err error) error {
	if errors.Is(err, store.ErrNotApplied) && g.before.LookupError != "" {
		return fmt.Errorf("%w: %w", errTierUnknown, err)
	}
	return err
}
