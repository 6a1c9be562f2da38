package inspect

import (
	"fmt"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
)

func TestTheJoinerResolvesTheEndpointAsItsPeersDo(t *testing.T) {
	joiner := nodetemplate.Host{Name: "cp4", Address: "10.0.0.14"}
	for hosts, want := range map[string]string{
		"127.0.0.1 localhost\n":                    "{[] [] false}",
		"10.0.0.10 registry API.local # VIP\r\n":   "{[10.0.0.10] [10.0.0.10] false}",
		"10.0.0.11 api.local\n#10.0.0.9 api.local": "{[10.0.0.11] [10.0.0.14] false}",
		"# kubekey kubernetes control_plane_endpoint BEGIN\n127.0.0.1 api.local\n::1 " +
			"api.local\n": "{[10.0.0.11] [127.0.0.1 ::1] true}",
	} {
		model := kubeadm.Peer{HostsFile: hosts}
		model.Host = nodetemplate.Host{Name: "cp1", Address: "10.0.0.11"}
		got := fmt.Sprint(hostsEntry("api.local", joiner, model))
		if got != want {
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
		got := nodeIP(joiner, model)
		if got != want {
			t.Errorf("%q: got %q, want %q", ofModel, got, want)
		}
	}
}

func TestTheRuntimeOfAHostWithTwoSocketsIsItsPeers(t *testing.T) {
	const docker, containerd = "/var/run/cri-dockerd.sock", "/var/run/containerd/containerd.sock"
	got := chooseCRISocket(docker, Answers{"socket=" + docker: {"yes"}, "socket=" + containerd: {"yes"}})
	if got != docker {
		t.Errorf("of two: %s", got)
	}
	got = chooseCRISocket(docker, Answers{"socket=" + containerd: {"yes"}})
	if got != containerd {
		t.Errorf("of one: %s", got)
	}
}
