package admin

import (
	"context"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const minFactor = 1.001

func (h *handler) boost(ctx context.Context, r request) (any, error) {
	var body struct {
		target
		term
		Factor float64 `json:"factor"`
	}
	if err := readBody(r, &body); err != nil {
		return nil, err
	}
	duration, err := body.length()
	switch {
	case body.Rule == "":
		return nil, badRequest(`A boost needs a "rule".`)
	case body.Factor < minFactor || body.Factor > protocol.MaxFactor:
		return nil, badRequest(`"factor" must be from %v to %d.`, minFactor, protocol.MaxFactor)
	case err != nil || duration == ratelimit.Forever:
		return nil, badRequest(`A boost needs either a "duration", such as "24h", or an "until" in Unix seconds, and lasts from a second to ten years.`)
	}
	c, err := h.newChange(ctx, r, body.target)
	if err != nil {
		return nil, err
	}
	boost := func(r record) error { return c.rules.of(r).Boost(ctx, r.key, body.Factor, duration) }
	report, err := h.apply(ctx, c, edit{action: "boost", do: boost}, "factor", body.Factor, body.logAttr())
	if err != nil {
		return nil, err
	}
	for i, q := range c.rules.peek(ctx, c.records) {
		if warning := c.fleet.noEffectWarning("boost", c, &q); warning != "" {
			report.Results[i].warn(warning)
		} else if q.Reason != "" && q.confirmed() {
			report.Results[i].warn("The caller is still refused there.")
		}
	}
	return report, nil
}

func (h *handler) unboost(ctx context.Context, r request) (any, error) {
	_, report, err := h.applyToTarget(ctx, r, "unboost", (*ratelimit.Rule).EndBoost)
	return report, err
}
