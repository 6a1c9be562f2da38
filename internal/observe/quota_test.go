package observe

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/etcdservice"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestFindQuota(t *testing.T) {
	pod := func(container corev1.Container) *hostInfo {
		spec := corev1.PodSpec{Containers: []corev1.Container{container}}
		return &hostInfo{pods: map[string]*corev1.Pod{kube.Etcd: {Spec: spec}}}
	}
	flagged := func(flag string) *hostInfo { return pod(corev1.Container{Command: []string{"etcd", flag}}) }
	service := func(env string) *hostInfo {
		return &hostInfo{facts: &hostfacts.Facts{Etcd: &etcdservice.Service{Env: etcdservice.ParseEnv(env)}}}
	}
	variables := []corev1.EnvVar{{Name: quotaVariable, Value: "4096"}}
	const metric = "# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes 8.589934592e+09\n"
	for name, test := range map[string]struct {
		host    *hostInfo
		metrics string
		want    int64
	}{
		"a pod's flag":         {flagged("--quota-backend-bytes=4096"), "", 4096},
		"a pod with no quota":  {flagged("--quota-backend-bytes=-1"), "", -1},
		"a pod that sets none": {flagged("--name=cp1"), "", cluster.DefaultQuota},
		"a pod's variable":     {pod(corev1.Container{Env: variables}), "", 4096},
		"a pod's config file":  {flagged("--config-file=etcd.yaml"), "", 0},
		"a service's variable": {service(quotaVariable + "=4096\n"), "", 4096},
		"a service's unit":     {service("ETCD_NAME=e1\n"), "", 0},
		"an edited file":       {service(quotaVariable + "=4096\n"), metric, 8 << 30},
		"a bare URL":           {nil, metric, 8 << 30},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/metrics" {
				_, _ = io.WriteString(w, test.metrics)
			}
		}))
		address := server.Listener.Addr().String()
		page := &metricsPage{member: &url.URL{Scheme: "http", Host: address}, dial: probe.Direct(address)}
		ob := (&Observer{Clients: &clients.Set{Timeout: time.Minute}}).newObservation(Options{})
		got := ob.findQuota(t.Context(), etcdEndpoint{host: test.host, url: server.URL}, page)
		if got != test.want {
			t.Errorf("%s: %d, want %d", name, got, test.want)
		}
		server.Close()
	}
}
