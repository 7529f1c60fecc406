package ratelimitotel

import (
	"errors"

	"go.opentelemetry.io/otel/metric"
)

type instruments struct {
	decisions, shadowDecisions  metric.Int64Counter
	penalties, shadowPenalties  metric.Int64Counter
	adjustments                 metric.Int64Counter
	charged, refunded, granted  metric.Int64Counter
	revoked, lapsed             metric.Int64Counter
	thresholds                  metric.Int64Counter
	storeErrors, lookupErrors   metric.Int64Counter
	lostLeases, missingUsage    metric.Int64Counter
	losses, evictions           metric.Int64Counter
	storeDuration, waitDuration metric.Float64Histogram
	nodeUp, ledgerBacklog       metric.Int64ObservableGauge
	ledgerDropped               metric.Int64ObservableCounter
}

func newInstruments(meter metric.Meter) (instruments, error) {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	// The SDK's own buckets are meant for milliseconds.
	seconds := func(name, description string, buckets ...float64) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(buckets...))
		errs = append(errs, err)
		return h
	}
	gauge := func(name, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	all := instruments{
		decisions:       counter("ratelimit.decisions", "{decision}", "Requests decided."),
		shadowDecisions: counter("ratelimit.shadow.decisions", "{decision}", "What shadow rules and trials would have decided."),
		penalties:       counter("ratelimit.penalties", "{penalty}", "Blocks, bans and demotions imposed."),
		shadowPenalties: counter("ratelimit.shadow.penalties", "{penalty}", "Penalties that shadow rules and trials would have imposed."),
		adjustments:     counter("ratelimit.adjustments", "{adjustment}", "Settlements, direct charges, grants, revocations, boosts, pauses, unbans and resets."),
		charged:         counter("ratelimit.charged_units", "{unit}", "Units added to callers' usage."),
		refunded:        counter("ratelimit.refunded_units", "{unit}", "Units given back after a charge."),
		granted:         counter("ratelimit.granted_units", "{unit}", "Units added to callers' calendar limits."),
		revoked:         counter("ratelimit.revoked_units", "{unit}", "Granted units that were taken back."),
		lapsed:          counter("ratelimit.lapsed_units", "{unit}", "Units of refunds that the store could not make."),
		thresholds:      counter("ratelimit.thresholds", "{threshold}", "Times that a caller's usage reached a threshold."),
		storeErrors:     counter("ratelimit.store.errors", "{error}", "Calls to the store that failed."),
		lookupErrors:    counter("ratelimit.lookup.errors", "{error}", "Verifiers and tier lookups that failed."),
		lostLeases:      counter("ratelimit.lost_leases", "{lease}", "Permits that were lost while they were held."),
		missingUsage:    counter("ratelimit.missing_usage", "{reply}", "Replies of a language model whose tokens had to be estimated."),
		losses:          counter("ratelimit.store.losses", "{loss}", "Times that the store was found to have lost data."),
		evictions:       counter("ratelimit.store.evictions", "{key}", "Keys that a full memory store forgot, by the rule that needed the room."),

		storeDuration: seconds("ratelimit.store.duration", "Time that decisions waited for the store.",
			0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10),
		waitDuration: seconds("ratelimit.wait.duration", "Time that requests were held back until there was room.",
			0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
		nodeUp:        gauge("ratelimit.store.node.up", "Whether a server of the store is in use (1) or in an outage (0)."),
		ledgerBacklog: gauge("ratelimit.ledger.backlog", "Keys whose latest usage the ledger does not have yet."),
	}
	var err error
	all.ledgerDropped, err = meter.Int64ObservableCounter("ratelimit.ledger.dropped", metric.WithUnit("{key}"),
		metric.WithDescription("Keys that the ledger gets only at their next request, as it was too far behind."))
	return all, errors.Join(append(errs, err)...)
}
