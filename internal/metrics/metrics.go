// Package metrics reads a few series from a page of Prometheus metrics.
package metrics

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// pageLimit is far more than the page of an apiserver with thousands of custom resources.
const pageLimit = 256 << 20

// Page holds metric families by name.
type Page map[string]*dto.MetricFamily

// Parse reads the named families from the text format. An apiserver's page has tens of thousands of lines, so only
// those that begin with one of the names reach the parser.
func Parse(page io.Reader, names ...string) (Page, error) {
	var wanted bytes.Buffer
	lines := bufio.NewScanner(io.LimitReader(page, pageLimit))
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		line := bytes.TrimPrefix(lines.Bytes(), []byte("# TYPE "))
		if slices.ContainsFunc(names, func(name string) bool { return bytes.HasPrefix(line, []byte(name)) }) {
			wanted.Write(lines.Bytes())
			wanted.WriteByte('\n')
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("read the metrics: %w", err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, fmt.Errorf("read the metrics: %w", err)
	}
	return families, nil
}

// Series is one combination of labels.
type Series struct {
	Labels map[string]string
	// Value is that of a counter or a gauge.
	Value     float64
	Histogram cluster.Histogram
}

// Series returns those of a family, and none if the page lacks it.
func (p Page) Series(name string) []Series {
	var all []Series
	for _, metric := range p[name].GetMetric() {
		series := Series{
			Labels:    map[string]string{},
			Value:     metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + metric.GetUntyped().GetValue(),
			Histogram: bucketsOf(metric.GetHistogram()),
		}
		for _, label := range metric.GetLabel() {
			series.Labels[label.GetName()] = label.GetValue()
		}
		all = append(all, series)
	}
	return all
}

// First returns a family's only series, or the zero value.
func (p Page) First(name string) Series {
	all := p.Series(name)
	if len(all) == 0 {
		return Series{}
	}
	return all[0]
}

func bucketsOf(histogram *dto.Histogram) cluster.Histogram {
	if histogram == nil {
		return nil
	}
	var buckets cluster.Histogram
	for _, bucket := range histogram.GetBucket() {
		if !math.IsInf(bucket.GetUpperBound(), 1) {
			count := float64(bucket.GetCumulativeCount()) + bucket.GetCumulativeCountFloat()
			buckets = append(buckets, cluster.Bucket{UpTo: bucket.GetUpperBound(), Count: count})
		}
	}
	return append(buckets, cluster.Bucket{Count: float64(histogram.GetSampleCount()) + histogram.GetSampleCountFloat()})
}

// Since returns what a histogram has counted after an earlier reading of it, which may be nil.
func Since(earlier, now cluster.Histogram) cluster.Histogram {
	increase := slices.Clone(now)
	if len(earlier) == len(now) {
		for i := range increase {
			increase[i].Count -= earlier[i].Count
		}
	}
	return increase
}
