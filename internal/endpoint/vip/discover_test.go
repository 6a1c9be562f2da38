package vip

import (
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const kubeVIPManifest = `metadata: {name: kube-vip, namespace: kube-system}
spec:
  containers:
  - image: ghcr.io/kube-vip/kube-vip:v1.0.0
    env:
    - {name: vip_arp, value: "true"}
    - {name: cp_enable, value: "true"}
    - {name: address, value: 10.0.0.200}
`

func TestDiscover(t *testing.T) {
	keepalived := func(endpoint string, resolved ...string) func(*hostfacts.Facts) {
		return func(f *hostfacts.Facts) {
			f.VIP = hostWith("", guide, "").Facts.VIP
			f.VIP.Endpoint = endpoint
			f.VIP.EndpointAddresses = resolved
			f.VIP.ListeningPorts = []string{"22", "8443"}
		}
	}
	manifest := func(text string) func(*hostfacts.Facts) {
		return func(f *hostfacts.Facts) {
			f.VIP.Manifests = map[string]string{"/etc/kubernetes/manifests/vip.yml": text}
		}
	}
	for name, c := range map[string]struct {
		setUp func(*hostfacts.Facts)
		want  string
	}{
		"neither": {func(f *hostfacts.Facts) { f.VIP.EndpointAddresses = []string{"10.0.0.200"} }, "none"},
		"keepalived and a proxy": {
			keepalived("https://10.0.0.200:8443"),
			"keepalived 10.0.0.200:8443 proxied=true [cp2] Service running=true listening=true",
		},
		"keepalived alone, by a name": {
			keepalived("https://api.example:6443", "10.0.0.200"),
			"keepalived 10.0.0.200:6443 proxied=false [cp2] Service running=true listening=false",
		},
		"a proxy on the apiserver's port": {
			func(f *hostfacts.Facts) {
				keepalived("https://10.0.0.200:6443")(f)
				f.Manifests = map[string]string{
					"kube-apiserver.yaml": "spec: {containers: [{command: [--bind-address=10.0.0.11]}]}",
				}
			},
			"keepalived 10.0.0.200:6443 proxied=true [cp2] Service running=true listening=false",
		},
		"keepalived as a pod": {
			func(f *hostfacts.Facts) {
				keepalived("https://10.0.0.200:8443")(f)
				manifest("spec: {containers: [{image: osixia/keepalived}]}")(f)
			},
			"keepalived 10.0.0.200:8443 proxied=true [cp2] StaticPod running=true listening=true",
		},
		"keepalived for something else": {keepalived("https://10.0.0.20:6443"), "none"},
		"kube-vip that has crashed": {
			manifest(kubeVIPManifest),
			"kube-vip 10.0.0.200:6443 proxied=false [cp2] StaticPod running=false listening=false",
		},
		"kube-vip as a DaemonSet": {
			func(f *hostfacts.Facts) {
				f.VIP.KubeVIPEnv = map[string]string{"vip_arp": "true", "cp_enable": "true", "address": "10.0.0.200"}
			},
			"kube-vip 10.0.0.200:6443 proxied=false [cp2] DaemonSet running=true listening=false",
		},
		"kube-vip with BGP":     {manifest(strings.Replace(kubeVIPManifest, "vip_arp", "bgp_enable", 1)), "none"},
		"kube-vip for Services": {manifest(strings.Replace(kubeVIPManifest, "cp_enable", "svc_enable", 1)), "none"},
	} {
		s := &cluster.Snapshot{}
		facts := map[string]*hostfacts.Facts{"cp1": nil, "cp2": {Addresses: []string{"10.0.0.200"}}, "cp3": {}}
		for _, node := range []string{"cp1", "cp2", "cp3"} {
			s.Nodes = append(s.Nodes, cluster.Node{Name: node, APIPort: 6443})
		}
		c.setUp(facts["cp3"])
		got := "none"
		v := Discover(s, facts)
		if v != nil {
			own := v.Candidate("cp3")
			got = fmt.Sprintf("%s %s:%d proxied=%t %v %s running=%t listening=%t",
				v.Manager, v.Address, v.Port, v.Proxied, v.Holders, own.RunsAs, own.Running, own.Listening)
		}
		if got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestALeaseThatIsNoLongerRenewedShowsNoVirtualIP(t *testing.T) {
	renewed := time.Now()
	client := fake.NewClientset(podRunning(kubeVIPManifest, cluster.KubeVIP), &corev1.Pod{}, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: defaultLease},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("cp2"), RenewTime: &metav1.MicroTime{Time: renewed}},
	})
	current := FromLease(t.Context(), client, renewed.Add(time.Second))
	if !current.HeldBy("cp2") || current.Address != "10.0.0.200" {
		t.Errorf("a current Lease gives %+v", current)
	}
	stale := FromLease(t.Context(), client, renewed.Add(time.Hour))
	if stale != nil {
		t.Errorf("a stale Lease gives %+v", stale)
	}
}
