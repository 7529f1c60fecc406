// Package ratelimitotel records a limiter's work as OpenTelemetry metrics:
//
//	err := ratelimitotel.Instrument(limiter, otel.GetMeterProvider())
//
// No attribute depends on who is calling. The project's docs/metrics.md lists the metrics.
package ratelimitotel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
)

const scopeName = "github.com/ratelimit/ratelimit/contrib/ratelimitotel"

// Instrument records what limiter does from now on, with a meter from provider.
// Call it once for a limiter, which the provider then keeps alive. The limiter's
// other observers are not affected. After an error, nothing is recorded.
//
// Any attributes go on every measurement, for instance to tell two limiters apart.
func Instrument(limiter *ratelimit.Limiter, provider metric.MeterProvider, attributes ...attribute.KeyValue) error {
	if limiter == nil || provider == nil {
		return errors.New("ratelimitotel: Instrument needs a limiter and a meter provider")
	}
	meter := provider.Meter(scopeName)
	instruments, err := newInstruments(meter)
	if err != nil {
		return fmt.Errorf("ratelimitotel: making the instruments: %w", err)
	}
	o := &observer{instruments, limiter, slices.Clone(attributes)}
	if _, err := meter.RegisterCallback(o.observeNodes, o.nodeUp); err != nil {
		return fmt.Errorf("ratelimitotel: watching the store's nodes: %w", err)
	}
	if _, err := meter.RegisterCallback(o.observeLedger, o.ledgerBacklog, o.ledgerDropped); err != nil {
		return fmt.Errorf("ratelimitotel: watching the ledger: %w", err)
	}
	limiter.Observe(o.observe)
	return nil
}

type observer struct {
	instruments
	limiter *ratelimit.Limiter
	common  []attribute.KeyValue
}

func (o *observer) observeNodes(_ context.Context, out metric.Observer) error {
	for _, node := range o.limiter.Nodes() {
		var up int64
		if node.DownSince.IsZero() {
			up = 1
		}
		out.ObserveInt64(o.nodeUp, up, o.with(text(nodeKey, node.Name)))
	}
	return nil
}

func (o *observer) observeLedger(_ context.Context, out metric.Observer) error {
	if o.limiter.Ledger() != nil {
		waiting, dropped := o.limiter.LedgerBacklog()
		out.ObserveInt64(o.ledgerBacklog, waiting, o.with())
		out.ObserveInt64(o.ledgerDropped, dropped, o.with())
	}
	return nil
}

func (o *observer) observe(ctx context.Context, e ratelimit.Event) {
	// The store and the look-ups do real work for a shadow too.
	switch {
	case e.Kind == ratelimit.EventDecision && e.Latency > 0:
		o.storeDuration.Record(ctx, e.Latency.Seconds(), o.with())
	case e.Kind == ratelimit.EventStoreError:
		o.storeErrors.Add(ctx, 1, o.withRule(&e.Decision))
	case e.Kind == ratelimit.EventLookupError:
		o.lookupErrors.Add(ctx, 1, o.withRule(&e.Decision))
	case e.Kind == ratelimit.EventDataLost:
		o.losses.Add(ctx, 1, o.with())
	case e.Kind == ratelimit.EventEviction:
		o.evictions.Add(ctx, 1, o.withRule(&e.Decision))
	}
	// A trial has the name of its rule, so in the same metrics it would count each request twice.
	if e.Decision.Shadow {
		o.countShadow(ctx, &e)
	} else {
		o.countEnforced(ctx, &e)
	}
}

func (o *observer) countShadow(ctx context.Context, e *ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventDecision:
		o.shadowDecisions.Add(ctx, 1, o.withDecision(&e.Decision))
	case ratelimit.EventPenalty:
		o.shadowPenalties.Add(ctx, 1, o.withPenalty(&e.Decision))
	}
}

func (o *observer) countEnforced(ctx context.Context, e *ratelimit.Event) {
	d := &e.Decision
	switch e.Kind {
	case ratelimit.EventDecision:
		o.decisions.Add(ctx, 1, o.withDecision(d))
		if d.Waited > 0 {
			o.waitDuration.Record(ctx, d.Waited.Seconds(), o.withRule(d))
		}
	case ratelimit.EventPenalty:
		o.penalties.Add(ctx, 1, o.withPenalty(d))
	case ratelimit.EventSettle, ratelimit.EventCharge, ratelimit.EventUnban, ratelimit.EventReset, ratelimit.EventBoost, ratelimit.EventPause:
		o.adjustments.Add(ctx, 1, o.withAdjustment(e))
	case ratelimit.EventGrant:
		o.adjustments.Add(ctx, 1, o.withAdjustment(e))
		o.granted.Add(ctx, int64(d.Cost), o.withTier(d))
	case ratelimit.EventRevoke:
		o.adjustments.Add(ctx, 1, o.withAdjustment(e))
		o.revoked.Add(ctx, int64(d.Cost), o.withTier(d))
	case ratelimit.EventThreshold:
		o.thresholds.Add(ctx, 1, o.withThreshold(e))
	case ratelimit.EventLeaseLost:
		o.lostLeases.Add(ctx, 1, o.withRule(d))
	case ratelimit.EventUsageMissing:
		o.missingUsage.Add(ctx, 1, o.withRule(d))
	}
	// A counter cannot go down, so refunds have their own.
	if e.Units > 0 {
		o.charged.Add(ctx, int64(e.Units), o.withTier(d))
	} else if e.Units < 0 {
		o.refunded.Add(ctx, int64(-e.Units), o.withTier(d))
	}
	if e.Lapsed > 0 {
		o.lapsed.Add(ctx, int64(e.Lapsed), o.withTier(d))
	}
}
