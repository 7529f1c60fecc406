package admin

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

func (h *handler) unban(ctx context.Context, r request) (any, error) {
	c, report, err := h.applyToTarget(ctx, r, "unban", (*ratelimit.Rule).Unban)
	if err != nil {
		return nil, err
	}
	for i, q := range c.rules.peek(ctx, c.records) {
		if c.fleet.isUsedUp(&q) {
			report.Results[i].UsedUp = true
			report.Results[i].warn("The quota is still used up, so the next request will be refused, and may earn a new penalty. To let them in now, reset the usage.")
		}
	}
	return report, nil
}

func (h *handler) reset(ctx context.Context, r request) (any, error) {
	c, err := h.readTarget(ctx, r)
	if err != nil {
		return nil, err
	}
	return h.apply(ctx, c, edit{
		action: "reset",
		do:     func(r record) error { return c.rules.of(r).Reset(ctx, r.key) },
		redo: func(r record) error { // Any usage may be from after the earlier try, and then has to stay.
			if q := c.rules.peek(ctx, []record{r})[0]; !q.surelyClear() || q.hasUsage() {
				return errNotRepeated
			}
			return nil
		},
	})
}

func (h *handler) resume(ctx context.Context, r request) (any, error) {
	_, report, err := h.applyToTarget(ctx, r, "resume", (*ratelimit.Rule).Resume)
	return report, err
}

func (h *handler) ban(ctx context.Context, r request) (any, error) {
	var body struct {
		target
		term
	}
	if err := readBody(r, &body); err != nil {
		return nil, err
	}
	duration, err := body.length()
	if err != nil {
		return nil, err
	}
	c, err := h.newChange(ctx, r, body.target)
	if err != nil {
		return nil, err
	}
	if warning := prefixWarning(h.limiter, c.records[0].key); warning != "" {
		return nil, badRequest("The ban would never apply. %s", warning)
	}
	start := time.Now()
	ban := func(r record) error { return c.rules.of(r).Ban(ctx, r.key, duration) }
	report, err := h.apply(ctx, c, edit{action: "ban", do: ban}, body.logAttr())
	if err != nil {
		h.indexUnconfirmed(c, report, start.Add(duration))
		return nil, err
	}
	for i, q := range c.rules.peek(ctx, c.records) {
		outlasts := q.BannedUntil != 0 && duration != ratelimit.Forever && time.Unix(q.BannedUntil, 0).Sub(start) > duration+time.Minute
		if warning := c.fleet.noEffectWarning("ban", c, &q); warning != "" {
			report.Results[i].warn(warning)
		} else if outlasts && !c.fleet.isBeside(c, q.record) {
			report.Results[i].warn("A longer ban was there already, and stays. To shorten it, lift it first.")
		}
	}
	return report, nil
}

// indexUnconfirmed lists the bans that the store may have, for which the limiter
// raises no event. A listing removes any that turn out not to exist.
func (h *handler) indexUnconfirmed(c change, report changeReport, end time.Time) {
	for i, res := range report.Results {
		if h.indexer != nil && res.Outcome == notConfirmed {
			h.indexer.add(c.records[i], end)
		}
	}
}
