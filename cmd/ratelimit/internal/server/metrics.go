package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/gateway"
	release "github.com/ratelimit/ratelimit/internal/version"
)

// metrics are those of the command itself.
type metrics struct {
	build          prometheus.Gauge
	failedReloads  prometheus.Counter
	isCurrent      prometheus.Gauge
	upstreamErrors *prometheus.CounterVec
}

func newMetrics() metrics {
	m := metrics{
		build: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ratelimit_build_info", Help: "Always 1, with the command's version.", ConstLabels: prometheus.Labels{"version": release.Number},
		}),
		failedReloads: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_config_reload_failures_total", Help: "Changes to the configuration that were refused.",
		}),
		isCurrent: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ratelimit_config_last_reload_successful", Help: "Whether the configuration in force is the one in the files.",
		}),
		upstreamErrors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_upstream_errors_total", Help: "Requests that got no response from the application.",
		}, []string{"reason"}),
	}
	m.build.Set(1)
	m.isCurrent.Set(1)
	for _, reason := range gateway.FailureReasons { // A series that starts at 1 shows no increase.
		m.upstreamErrors.WithLabelValues(reason)
	}
	return m
}

func (m metrics) collectors() []prometheus.Collector {
	return []prometheus.Collector{m.build, m.failedReloads, m.isCurrent, m.upstreamErrors}
}
