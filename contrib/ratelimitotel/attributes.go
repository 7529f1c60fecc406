package ratelimitotel

import (
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
)

const (
	ruleKey       = attribute.Key("ratelimit.rule.name")
	tierKey       = attribute.Key("ratelimit.tier.name")
	outcomeKey    = attribute.Key("ratelimit.decision.outcome")
	reasonKey     = attribute.Key("ratelimit.decision.reason")
	degradedKey   = attribute.Key("ratelimit.decision.degraded")
	penaltyKey    = attribute.Key("ratelimit.penalty.type")
	adjustmentKey = attribute.Key("ratelimit.adjustment.type")
	thresholdKey  = attribute.Key("ratelimit.threshold.share")
	nodeKey       = attribute.Key("ratelimit.store.node.name")
)

// text returns a string attribute. It mends text that is not UTF-8, which OTLP cannot carry.
func text(key attribute.Key, value string) attribute.KeyValue {
	return key.String(strings.ToValidUTF8(value, "\uFFFD"))
}

// with returns the common attributes, and those of own that are not empty.
func (o *observer) with(own ...attribute.KeyValue) metric.MeasurementOption {
	own = slices.DeleteFunc(own, func(a attribute.KeyValue) bool {
		return a.Value.Type() == attribute.STRING && a.Value.AsString() == ""
	})
	return metric.WithAttributeSet(attribute.NewSet(slices.Concat(o.common, own)...))
}

func (o *observer) withRule(d *ratelimit.Decision) metric.MeasurementOption {
	return o.with(ruleKey.String(d.Rule))
}

func (o *observer) withTier(d *ratelimit.Decision) metric.MeasurementOption {
	return o.with(ruleKey.String(d.Rule), text(tierKey, d.Tier))
}

func (o *observer) withPenalty(d *ratelimit.Decision) metric.MeasurementOption {
	return o.with(ruleKey.String(d.Rule), penaltyKey.String(string(d.Reason)))
}

func (o *observer) withAdjustment(e *ratelimit.Event) metric.MeasurementOption {
	return o.with(ruleKey.String(e.Decision.Rule), adjustmentKey.String(string(e.Kind)))
}

func (o *observer) withThreshold(e *ratelimit.Event) metric.MeasurementOption {
	return o.with(ruleKey.String(e.Decision.Rule), text(tierKey, e.Decision.Tier), thresholdKey.Float64(e.Threshold))
}

func (o *observer) withDecision(d *ratelimit.Decision) metric.MeasurementOption {
	outcome := "allowed"
	if d.Reason != "" { // Allowed would not do, as it is always true of a shadow.
		outcome = "refused"
	}
	return o.with(degradedKey.Bool(d.Degraded), outcomeKey.String(outcome), reasonKey.String(string(d.Reason)),
		ruleKey.String(d.Rule), text(tierKey, d.Tier))
}
