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

func TestHostedOrBroken(t *testing.T) {
	worker := &corev1.Node{}
	for name, test := range map[string]struct {
		signs
		want cluster.DistributionName
	}{
		"a provider with no worker yet": {signs{leader: "ip-10-0-1-7"}, cluster.Hosted},
		"a provider that hides Leases":  {signs{anyNode: worker}, cluster.Hosted},
		"EKS behind a proxy":            {signs{gitVersion: "v1.34.1-eks-113cf36"}, cluster.EKS},
		"k3s without agents":            {signs{gitVersion: "v1.34.1+k3s1"}, cluster.K3s},
		"Kamaji": {
			signs{leader: "tenant-00-5d78c9869d-x7k2p", kubeadmLogin: true, mayHaveKubeadmConfig: true}, cluster.Hosted,
		},
		"an empty database":                 {signs{}, ""},
		"kubeadm without its Nodes":         {signs{leader: "cp1", anyNode: worker, mayHaveKubeadmConfig: true}, ""},
		"kubeadm that has lost its data":    {signs{leader: "prod-8vq2x-x7k2p", kubeadmLogin: true}, ""},
		"EKS Distro that has lost its data": {signs{gitVersion: "v1.31.2-eks-7f9249a", kubeadmLogin: true}, ""},
	} {
		if got := test.distribution(); got != test.want {
			t.Errorf("%s is %q, want %q", name, got, test.want)
		}
	}
}
