package distribution

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestOfControlPlane(t *testing.T) {
	for _, test := range []struct {
		kubelet, os string
		want        cluster.DistributionName
	}{
		{"v1.34.3", "Debian GNU/Linux 12 (bookworm)", ""},
		{"v1.33.5+k3s1", "Ubuntu 24.04.1 LTS", cluster.K3s},
		{"v1.33.5+rke2r1", "SUSE Linux Enterprise Server 15 SP6", cluster.RKE2},
		{"v1.33.4+k0s", "Ubuntu 24.04.1 LTS", cluster.K0s},
		{"v1.34.1", "Talos (v1.11.2)", cluster.Talos},
		// kubeadm installs these builds, on control-plane Nodes of its own.
		{"v1.31.2-eks-7f9249a", "Bottlerocket OS 1.26.1", ""},
		{"v1.30.6-gke.300", "Ubuntu 22.04.5 LTS", ""},
		{"v1.29.7+vmware.1", "VMware Photon OS/Linux", ""},
	} {
		info := corev1.NodeSystemInfo{KubeletVersion: test.kubelet, OSImage: test.os}
		got := OfControlPlane([]corev1.Node{{Status: corev1.NodeStatus{NodeInfo: info}}})
		if got != test.want {
			t.Errorf("%s on %s is %q, want %q", test.kubelet, test.os, got, test.want)
		}
	}
}

func TestOfServer(t *testing.T) {
	for server, want := range map[string]cluster.DistributionName{
		"https://0123ABCD.gr7.eu-west-1.eks.amazonaws.com":   cluster.EKS,
		"https://prod-dns-abc.hcp.westeurope.azmk8s.io:443":  cluster.AKS,
		"https://gke-0123abcd-42.europe-west1.gke.goog":      cluster.GKE,
		"https://prod-apiserver.eu-west-1.elb.amazonaws.com": "",
		"https://eks.amazonaws.com.example.org/.azmk8s.io":   "",
		"://": "",
	} {
		if got := OfServer(server); got != want {
			t.Errorf("%s is %q, want %q", server, got, want)
		}
	}
}
