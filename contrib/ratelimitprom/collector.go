// Package ratelimitprom exposes a limiter's work as Prometheus metrics:
//
//	prometheus.MustRegister(ratelimitprom.NewCollector(limiter))
//
// No label depends on who is calling. The project's docs/metrics.md lists the metrics.
package ratelimitprom

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// NewCollector returns a collector of what limiter does from now on. The
// limiter's other observers are not affected. It panics if limiter is nil.
//
// To register the collectors of several limiters in one registry, tell them
// apart with [prometheus.WrapRegistererWith].
func NewCollector(limiter *ratelimit.Limiter) prometheus.Collector {
	if limiter == nil {
		panic("ratelimitprom: NewCollector needs a limiter")
	}
	c := newCollector(limiter)
	limiter.Observe(c.observe)
	return c
}

type collector struct {
	limiter *ratelimit.Limiter
	scopes  *boundedSet[scope]
	shares  *boundedSet[string]

	decisions, shadowDecisions   *prometheus.CounterVec
	penalties, shadowPenalties   *prometheus.CounterVec
	adjustments                  *prometheus.CounterVec
	charged, refunded, granted   *prometheus.CounterVec
	revoked, lapsed              *prometheus.CounterVec
	thresholds                   *prometheus.CounterVec
	storeErrors, lookupErrors    *prometheus.CounterVec
	lostLeases, missingUsage     *prometheus.CounterVec
	evictions                    *prometheus.CounterVec
	losses                       prometheus.Counter
	storeLatency                 prometheus.Histogram
	waits                        *prometheus.HistogramVec
	nodeUp                       *prometheus.Desc
	ledgerBacklog, ledgerDropped *prometheus.Desc
}

func newCollector(limiter *ratelimit.Limiter) *collector {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	decisionLabels := []string{"rule", "tier", "outcome", "reason", "degraded"}
	return &collector{
		limiter: limiter,
		scopes:  newBoundedSet(maxScopes, scope{rule: other}),
		shares:  newBoundedSet(maxShares, other),

		decisions:       counter("ratelimit_decisions_total", "Requests decided.", decisionLabels...),
		shadowDecisions: counter("ratelimit_shadow_decisions_total", "What shadow rules and trials would have decided.", decisionLabels...),
		penalties:       counter("ratelimit_penalties_total", "Blocks, bans and demotions imposed.", "rule", "penalty"),
		shadowPenalties: counter("ratelimit_shadow_penalties_total", "Penalties that shadow rules and trials would have imposed.", "rule", "penalty"),
		adjustments:     counter("ratelimit_adjustments_total", "Settlements, direct charges, grants, revocations, boosts, pauses, unbans and resets.", "rule", "adjustment"),
		charged:         counter("ratelimit_charged_units_total", "Units added to callers' usage.", "rule", "tier"),
		refunded:        counter("ratelimit_refunded_units_total", "Units given back after a charge.", "rule", "tier"),
		granted:         counter("ratelimit_granted_units_total", "Units added to callers' calendar limits.", "rule", "tier"),
		revoked:         counter("ratelimit_revoked_units_total", "Granted units that were taken back.", "rule", "tier"),
		lapsed:          counter("ratelimit_lapsed_units_total", "Units of refunds that the store could not make.", "rule", "tier"),
		thresholds:      counter("ratelimit_thresholds_total", "Times that a caller's usage reached a threshold.", "rule", "tier", "threshold"),
		storeErrors:     counter("ratelimit_store_errors_total", "Calls to the store that failed.", "rule"),
		lookupErrors:    counter("ratelimit_lookup_errors_total", "Verifiers and tier lookups that failed.", "rule"),
		lostLeases:      counter("ratelimit_lost_leases_total", "Permits that were lost while they were held.", "rule"),
		missingUsage:    counter("ratelimit_missing_usage_total", "Replies of a language model whose tokens had to be estimated.", "rule"),
		evictions:       counter("ratelimit_store_evictions_total", "Keys that a full memory store forgot, by the rule that needed the room.", "rule"),
		losses:          prometheus.NewCounter(prometheus.CounterOpts{Name: "ratelimit_store_losses_total", Help: "Times that the store was found to have lost data."}),

		storeLatency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "ratelimit_store_latency_seconds", Help: "Time that decisions waited for the store.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
		}),
		waits: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ratelimit_wait_duration_seconds", Help: "Time that requests were held back until there was room.",
			Buckets: []float64{0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60},
		}, []string{"rule"}),
		nodeUp:        prometheus.NewDesc("ratelimit_store_node_up", "Whether a server of the store is in use (1) or in an outage (0).", []string{"node"}, nil),
		ledgerBacklog: prometheus.NewDesc("ratelimit_ledger_backlog_keys", "Keys whose latest usage the ledger does not have yet.", nil, nil),
		ledgerDropped: prometheus.NewDesc("ratelimit_ledger_dropped_keys_total", "Keys that the ledger gets only at their next request, as it was too far behind.", nil, nil),
	}
}

// fromEvents returns the metrics that observe keeps up to date.
func (c *collector) fromEvents() []prometheus.Collector {
	return []prometheus.Collector{
		c.decisions, c.shadowDecisions, c.penalties, c.shadowPenalties, c.adjustments, c.charged, c.refunded, c.granted,
		c.revoked, c.lapsed, c.thresholds, c.storeErrors, c.lookupErrors, c.lostLeases, c.missingUsage, c.evictions, c.losses, c.storeLatency, c.waits,
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, metric := range c.fromEvents() {
		metric.Describe(out)
	}
	out <- c.nodeUp
	out <- c.ledgerBacklog
	out <- c.ledgerDropped
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, metric := range c.fromEvents() {
		metric.Collect(out)
	}
	if c.limiter.Ledger() != nil {
		waiting, dropped := c.limiter.LedgerBacklog()
		out <- prometheus.MustNewConstMetric(c.ledgerBacklog, prometheus.GaugeValue, float64(waiting))
		out <- prometheus.MustNewConstMetric(c.ledgerDropped, prometheus.CounterValue, float64(dropped))
	}
	for _, node := range c.limiter.Nodes() {
		var up float64
		if node.DownSince.IsZero() {
			up = 1
		}
		out <- prometheus.MustNewConstMetric(c.nodeUp, prometheus.GaugeValue, up, labelValue(node.Name))
	}
}

func (c *collector) observe(_ context.Context, e ratelimit.Event) {
	if e.Kind == ratelimit.EventDataLost { // which is about no rule
		c.losses.Inc()
		return
	}
	d := &e.Decision
	s := c.scopes.admit(scope{d.Rule, labelValue(d.Tier)})

	// The store and the look-ups do real work for a shadow too.
	switch {
	case e.Kind == ratelimit.EventDecision && e.Latency > 0:
		c.storeLatency.Observe(e.Latency.Seconds())
	case e.Kind == ratelimit.EventStoreError:
		c.storeErrors.WithLabelValues(s.rule).Inc()
	case e.Kind == ratelimit.EventLookupError:
		c.lookupErrors.WithLabelValues(s.rule).Inc()
	case e.Kind == ratelimit.EventEviction:
		c.evictions.WithLabelValues(s.rule).Inc()
	}
	// A trial has the name of its rule, so in the same metrics it would count each request twice.
	if d.Shadow {
		c.countShadow(s, &e)
	} else {
		c.countEnforced(s, &e)
	}
}

func (c *collector) countShadow(s scope, e *ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventDecision:
		countDecision(c.shadowDecisions, s, &e.Decision)
	case ratelimit.EventPenalty:
		c.shadowPenalties.WithLabelValues(s.rule, string(e.Decision.Reason)).Inc()
	}
}

func (c *collector) countEnforced(s scope, e *ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventDecision:
		countDecision(c.decisions, s, &e.Decision)
		if waited := e.Decision.Waited; waited > 0 {
			c.waits.WithLabelValues(s.rule).Observe(waited.Seconds())
		}
	case ratelimit.EventPenalty:
		c.penalties.WithLabelValues(s.rule, string(e.Decision.Reason)).Inc()
	case ratelimit.EventSettle, ratelimit.EventCharge, ratelimit.EventUnban, ratelimit.EventReset, ratelimit.EventBoost, ratelimit.EventPause:
		c.adjustments.WithLabelValues(s.rule, string(e.Kind)).Inc()
	case ratelimit.EventGrant:
		c.adjustments.WithLabelValues(s.rule, string(e.Kind)).Inc()
		c.granted.WithLabelValues(s.rule, s.tier).Add(float64(e.Decision.Cost))
	case ratelimit.EventRevoke:
		c.adjustments.WithLabelValues(s.rule, string(e.Kind)).Inc()
		c.revoked.WithLabelValues(s.rule, s.tier).Add(float64(e.Decision.Cost))
	case ratelimit.EventThreshold:
		c.thresholds.WithLabelValues(s.rule, s.tier, c.shares.admit(strconv.FormatFloat(e.Threshold, 'f', -1, 64))).Inc()
	case ratelimit.EventLeaseLost:
		c.lostLeases.WithLabelValues(s.rule).Inc()
	case ratelimit.EventUsageMissing:
		c.missingUsage.WithLabelValues(s.rule).Inc()
	}
	// A counter cannot go down, so refunds have their own.
	if e.Units > 0 {
		c.charged.WithLabelValues(s.rule, s.tier).Add(float64(e.Units))
	} else if e.Units < 0 {
		c.refunded.WithLabelValues(s.rule, s.tier).Add(float64(-e.Units))
	}
	if e.Lapsed > 0 {
		c.lapsed.WithLabelValues(s.rule, s.tier).Add(float64(e.Lapsed))
	}
}

func countDecision(counter *prometheus.CounterVec, s scope, d *ratelimit.Decision) {
	outcome := "allowed"
	if d.Reason != "" { // Allowed would not do, as it is always true of a shadow.
		outcome = "refused"
	}
	counter.WithLabelValues(s.rule, s.tier, outcome, string(d.Reason), strconv.FormatBool(d.Degraded)).Inc()
}
