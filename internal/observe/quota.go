package observe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	quotaVariable = "ETCD_QUOTA_BACKEND_BYTES"
	quotaMetric   = "etcd_server_quota_backend_bytes"
	// quotaTTL is how long a quota from the metrics is kept. Only a restart of the member changes it.
	quotaTTL = 10 * time.Second
)

// findQuota is for a member whose status has no quota, as before etcd 3.6. It returns 0 if nothing tells.
func (ob *observation) findQuota(ctx context.Context, ep etcdEndpoint, page *metricsPage) int64 {
	if ep.host != nil && !ob.snapshot.Etcd.External {
		quota := quotaOfPod(ep.host.spec(kube.Etcd))
		if quota != 0 {
			return quota
		}
	}
	// The metric comes before the service's file, which a flag in the unit or an edit since the start may contradict.
	if page != nil {
		ctx, cancel := context.WithTimeout(ctx, ob.timeoutFor(ep.key())/3)
		defer cancel()
		quota := page.cachedQuota(ctx, ob.Conns.Host(ep.key()))
		if quota != 0 {
			return quota
		}
	}
	h := ep.host
	if h != nil && h.facts != nil && h.facts.Etcd != nil {
		return parseQuota(h.facts.Etcd.Env.Get(quotaVariable))
	}
	return 0
}

// quotaOfPod returns 0 if the pod is nil, or has settings that its spec does not show.
func quotaOfPod(pod *corev1.Pod) int64 {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return 0
	}
	container := pod.Spec.Containers[0]
	variables := map[string]string{}
	for _, variable := range container.Env {
		variables[variable.Name] = variable.Value
	}
	// With a configuration file, etcd ignores its flags and its environment.
	_, hasConfigFile := variables["ETCD_CONFIG_FILE"]
	if hasConfigFile || kube.Flag(pod, "config-file") != "" {
		return 0
	}
	value := kube.Flag(pod, "quota-backend-bytes")
	if value != "" {
		return parseQuota(value)
	}
	value, set := variables[quotaVariable]
	if set {
		return parseQuota(value)
	}
	if len(container.EnvFrom) > 0 {
		return 0
	}
	return cluster.DefaultQuota
}

// parseQuota reads a setting as etcd does, to which 0 means the default. It returns 0 if it is not a number.
func parseQuota(setting string) int64 {
	quota, err := strconv.ParseInt(setting, 0, 64)
	switch {
	case err != nil:
		return 0
	case quota == 0:
		return cluster.DefaultQuota
	}
	return quota
}

// metricsPage is the route to the metrics that a member serves on its client port.
type metricsPage struct {
	member *url.URL
	dial   probe.DialFunc
	tls    *tls.Config
}

func (m *metricsPage) cachedQuota(ctx context.Context, conns *clients.HostConns) int64 {
	sample := conns.EtcdQuota.Load()
	if sample == nil || time.Since(sample.ReadAt) >= quotaTTL {
		sample = &clients.QuotaSample{Bytes: m.quota(ctx), ReadAt: time.Now()}
		conns.EtcdQuota.Store(sample)
	}
	return sample.Bytes
}

// quota returns 0 if the page cannot be read or lacks the metric.
func (m *metricsPage) quota(ctx context.Context) int64 {
	page, _ := m.read(ctx, quotaMetric)
	return int64(page.First(quotaMetric).Value)
}

func (m *metricsPage) read(ctx context.Context, names ...string) (metrics.Page, error) {
	page, err := m.open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = page.Close() }()
	return metrics.Parse(page, names...)
}

func (m *metricsPage) open(ctx context.Context) (io.ReadCloser, error) {
	address := url.URL{Scheme: m.member.Scheme, Host: m.member.Host, Path: "/metrics"}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		TLSClientConfig:   m.tls.Clone(),
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return m.dial(ctx) },
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, errors.New("/metrics: " + response.Status)
	}
	return response.Body, nil
}
