package preflight

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func (c *Check) said() string {
	var all []string
	for _, finding := range c.findings {
		all = append(all, finding.Message)
	}
	return strings.Join(append(all, c.Intent.Notes...), "; ")
}

func TestVersions(t *testing.T) {
	config := &kubeadm.Config{KubernetesVersion: "v1.28.3"}
	check := &Check{Intent: &plan.Intent{}}
	check.checkVersions(plan.Target{}, answers{"kubeadm": {"v1.28.9"}, "kubelet": {"Kubernetes v1.29.0"}, "runtime": {"1.5.2"}}, config)
	if got := check.said(); strings.Contains(got, "has kubeadm") || len(check.findings) != 3 ||
		!strings.Contains(got, "kubelet v1.29.0") || !strings.Contains(got, "as a voter") || !strings.Contains(got, "v1.5.2") {
		t.Error(got)
	}
}

func TestStaticPodsOfPeers(t *testing.T) {
	for _, c := range []struct {
		file    string
		present bool
		refused bool
		want    string
	}{
		{file: "etcd.yaml"},
		{file: "kube-vip.yaml", want: "gets a copy"},
		{file: "haproxy.yaml", refused: true, want: "haproxy.yaml"},
		{file: "haproxy.yaml", present: true},
		{file: "agent.yaml", want: "does not get"},
	} {
		own, peer := &host.Facts{}, &host.Facts{Manifests: map[string]string{c.file: "{}"}}
		if c.present {
			own = peer
		}
		check := &Check{Intent: &plan.Intent{}}
		check.checkCompanions(plan.Target{Name: "cp4"}, own, peer)
		if got := check.said(); (check.verdict() != nil) != c.refused || !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestANewNodeNeedsWhatKubeadmDoesNotMake(t *testing.T) {
	peer := &host.Facts{Manifests: map[string]string{
		"kube-apiserver.yaml": `spec: {containers: [{image: api, command: [--client-ca-file=/etc/kubernetes/pki/ca.crt,
  --encryption-provider-config=/etc/kubernetes/pki/encryption.yaml, --audit-policy-file=/etc/audit.yaml, --audit-log-path=/var/log/audit]}]}`,
		"kube-scheduler.yaml": `spec: {containers: [{image: scheduler, command: [--kubeconfig=/etc/kubernetes/scheduler.conf]}]}`,
		"kube-vip.yaml":       `spec: {containers: [{image: vip, env: [{name: vip_interface, value: bond0}]}]}`,
		"agent.yaml":          `spec: {containers: [{image: agent}]}`,
	}}
	const want = "{[api scheduler vip] [/etc/kubernetes/pki/encryption.yaml /etc/audit.yaml] [/sys/class/net/bond0]}"
	if got := fmt.Sprint(demandsOf(peer, &kubeadm.Config{})); got != want {
		t.Error(got)
	}
}
