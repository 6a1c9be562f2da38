package guard

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type metrics struct {
	registry  *prometheus.Registry
	reviews   *prometheus.HistogramVec
	handovers *prometheus.CounterVec
	uncovered *prometheus.GaugeVec

	leader, active, nearDeadline, longestWait, certificate prometheus.Gauge
}

func newMetrics() *metrics {
	const prefix = "kubectl_cp_guard_"
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	return &metrics{
		registry: registry,
		reviews: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    prefix + "review_seconds",
			Help:    "The time to answer an eviction.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 8),
		}, []string{"answer"}),
		handovers: with.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "handovers_total",
			Help: "Handovers that this replica has ended.",
		}, []string{"result"}),
		uncovered: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: prefix + "budgets_failing",
			Help: "1 for a namespace whose standing budgets cannot be kept up to date.",
		}, []string{"namespace"}),
		leader:       gauge("leader", "1 on the replica that runs the handovers."),
		active:       gauge("handovers", "Handovers under way."),
		nearDeadline: gauge("near_deadline", "Pods whose eviction has waited for four fifths of --drain-deadline."),
		longestWait:  gauge("longest_wait_seconds", "How long the oldest eviction has waited."),
		certificate:  gauge("certificate_expiry_timestamp_seconds", "When the webhook's certificate expires."),
	}
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

func (m *metrics) reviewed(denial *metav1.Status, took time.Duration) {
	answer := "allowed"
	if denial != nil && denial.Code == http.StatusNotFound {
		answer = "gone"
	} else if denial != nil {
		answer = "held"
	}
	m.reviews.WithLabelValues(answer).Observe(took.Seconds())
}

// resetLeaderGauges clears what only a leader knows.
func (m *metrics) resetLeaderGauges() {
	for _, gauge := range []prometheus.Gauge{m.leader, m.active, m.nearDeadline, m.longestWait} {
		gauge.Set(0)
	}
}
