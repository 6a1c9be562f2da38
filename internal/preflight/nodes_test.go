package preflight

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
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

func TestALocalProxyMustBeOnTheJoinerAlready(t *testing.T) {
	peer := &hostfacts.Facts{Manifests: map[string]string{"haproxy.yaml": "{}", "kube-vip.yaml": "{}"}}
	for own, refused := range map[*hostfacts.Facts]bool{{}: true, {Manifests: map[string]string{"haproxy.yaml": "{}"}}: false} {
		check := &Check{Intent: &plan.Intent{}}
		check.checkLocalProxies(plan.Target{Name: "cp4"}, own, peer)
		if (check.verdict() != nil) != refused {
			t.Errorf("with %v: %s", own.Manifests, check.said())
		}
	}
}

func TestTheJoinerResolvesTheEndpointAsItsPeersDo(t *testing.T) {
	joiner := nodetemplate.Host{Name: "cp4", Address: "10.0.0.14"}
	for hosts, want := range map[string]string{
		"127.0.0.1 localhost\n":                    "{[] [] false}",
		"10.0.0.10 registry API.local # VIP\r\n":   "{[10.0.0.10] [10.0.0.10] false}",
		"10.0.0.11 api.local\n#10.0.0.9 api.local": "{[10.0.0.11] [10.0.0.14] false}",
		"# kubekey kubernetes control_plane_endpoint BEGIN\n127.0.0.1 api.local\n::1 api.local\n": "{[10.0.0.11] [127.0.0.1 ::1] true}",
	} {
		model := kubeadm.Peer{HostsFile: hosts}
		model.Host = nodetemplate.Host{Name: "cp1", Address: "10.0.0.11"}
		if got := fmt.Sprint(hostsEntry("api.local", joiner, model)); got != want {
			t.Errorf("%q: got %s, want %s", hosts, got, want)
		}
	}
}

func TestADualStackNodeGetsBothAddresses(t *testing.T) {
	model := kubeadm.Peer{}
	model.Host = nodetemplate.Host{Name: "cp1", Address: "10.0.0.11", Addresses: []string{"10.0.0.11", "fd00:1::11"}}
	joiner := nodetemplate.Host{Address: "10.0.0.14", Addresses: []string{"10.0.0.14", "fd99::1", "fd00:1::14"}}
	for ofModel, want := range map[string]string{
		"":                     "10.0.0.14",
		"10.0.0.11,fd00:1::11": "10.0.0.14,fd00:1::14",
		"::":                   "::",
	} {
		model.KubeletArgs = map[string]string{"node-ip": ofModel}
		if got := nodeIP(joiner, model); got != want {
			t.Errorf("%q: got %q, want %q", ofModel, got, want)
		}
	}
}

func TestTheRuntimeOfAHostWithTwoSocketsIsItsPeers(t *testing.T) {
	const docker, containerd = "/var/run/cri-dockerd.sock", "/var/run/containerd/containerd.sock"
	if got := chooseCRISocket(docker, answers{"socket=" + docker: {"yes"}, "socket=" + containerd: {"yes"}}); got != docker {
		t.Errorf("of two: %s", got)
	}
	if got := chooseCRISocket(docker, answers{"socket=" + containerd: {"yes"}}); got != containerd {
		t.Errorf("of one: %s", got)
	}
}
