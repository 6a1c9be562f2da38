package preflight

import (
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func (c *checker) said() string {
	var all []string
	for _, finding := range c.findings {
		all = append(all, finding.Message)
	}
	return strings.Join(append(all, c.notes...), "; ")
}

func TestVersions(t *testing.T) {
	config := &kubeadm.Config{KubernetesVersion: "v1.28.3"}
	check := &checker{}
	check.checkVersions(plan.Target{},
		inspect.Answers{"kubeadm": {"v1.28.9"}, "kubelet": {"Kubernetes v1.29.0"}, "runtime": {"1.5.2"}}, config)
	got := check.said()
	if strings.Contains(got, "has kubeadm") || len(check.findings) != 3 ||
		!strings.Contains(got, "kubelet v1.29.0") || !strings.Contains(got, "as a voter") ||
		!strings.Contains(got, "v1.5.2") {
		t.Error(got)
	}
}

func TestALocalProxyMustBeOnTheJoinerAlready(t *testing.T) {
	peer := &hostfacts.Facts{Manifests: map[string]string{"haproxy.yaml": "{}", "kube-vip.yaml": "{}"}}
	for own, refused := range map[*hostfacts.Facts]bool{{}: true,
		{Manifests: map[string]string{"haproxy.yaml": "{}"}}: false} {
		check := &checker{}
		check.checkLocalProxies(plan.Target{Name: "cp4"}, own, peer, nil)
		if (check.verdict() != nil) != refused {
			t.Errorf("with %v: %s", own.Manifests, check.said())
		}
	}
}
