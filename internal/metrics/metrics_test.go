package metrics

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
)

func TestAHistogramIsReadAsPrometheusWritesIt(t *testing.T) {
	fsync := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "fsync_seconds", Help: "Some help.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(fsync)
	read := func(durations ...float64) Series {
		for _, seconds := range durations {
			fsync.Observe(seconds)
		}
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		text := bytes.NewBufferString("not a metric, and not asked for\n")
		if _, err := expfmt.MetricFamilyToText(text, families[0]); err != nil {
			t.Fatal(err)
		}
		page, err := Parse(text, "fsync_seconds")
		if err != nil {
			t.Fatal(err)
		}
		return page.First("fsync_seconds")
	}
	earlier := read(0.002, 0.9)
	now := read(0.002, 0.002, 0.7, 60)
	if above, total := Since(earlier.Histogram, now.Histogram).Above(500 * time.Millisecond); above != 2 || total != 4 {
		t.Errorf("%v of %v are slow, want 2 of 4", above, total)
	}
}

func TestABrokenPageIsAnError(t *testing.T) {
	if _, err := Parse(strings.NewReader("up{ 1\n"), "up"); err == nil {
		t.Error("it was accepted")
	}
}
