package observe

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// hostInfo is one host, with everything that any source says about it.
type hostInfo struct {
	name      string
	addresses []string
	object    *corev1.Node
	machine   *capi.Machine
	// pods are the mirror pods in the API, by component.
	pods map[string]*corev1.Pod
	// listed is the host's inventory entry. ssh and facts are nil unless it answered.
	listed *inventoryHost
	ssh    *host.Host
	facts  *hostfacts.Facts
	// node is its entry in the Snapshot, and nil for a spare or an external etcd host.
	node *cluster.Node
	// up is set once anything on it has responded.
	up atomic.Bool
	// silentToPeer is true if a peer cannot connect to it, and peerReachesOthers if that peer can to the other hosts.
	silentToPeer, peerReachesOthers bool
	// handshake is the probe that has seen its apiserver's certificate, if any has.
	handshake atomic.Pointer[kube.Probe]
	// These call the processes on the connections by which they answered. apiServer has the kubeconfig's credentials.
	apiServer, controllerManager, scheduler *kube.Caller
	// livePods are the pods as the kubelet lists them.
	livePods     []corev1.Pod
	readLivePods sync.Once
}

func (h *hostInfo) sshTimedOut() bool {
	return h.listed != nil && h.listed.result.State == cluster.NoResponse
}

func (h *hostInfo) runsEtcdService() bool {
	return h.facts != nil && h.facts.Etcd != nil && h.facts.Etcd.Active
}

// notReady is the node controller's verdict, for which it waits most of a minute.
func (h *hostInfo) notReady() bool { return h.node != nil && h.node.NotReady != "" }

// spec is a component's pod, from the host's disk if that could be read, else from the API.
func (h *hostInfo) spec(component string) *corev1.Pod {
	return cmp.Or(h.facts.StaticPod(component), h.pods[component])
}

func (h *hostInfo) addAddresses(addresses ...string) {
	for _, address := range addresses {
		if address != "" && !slices.Contains(h.addresses, address) {
			h.addresses = append(h.addresses, address)
		}
	}
}

func (ob *observation) hostNamed(name string) *hostInfo {
	return ob.findHost(func(h *hostInfo) bool { return h.name == name })
}

// hostAt returns the host that a URL points at, or nil.
func (ob *observation) hostAt(url string) *hostInfo {
	return ob.findHost(func(h *hostInfo) bool {
		return cluster.PointsAt([]string{url}, append([]string{h.name}, h.addresses...))
	})
}

func (ob *observation) findHost(match func(*hostInfo) bool) *hostInfo {
	i := slices.IndexFunc(ob.allHosts, match)
	if i >= 0 {
		return ob.allHosts[i]
	}
	return nil
}

func (ob *observation) ensureHost(name string) *hostInfo {
	if ob.hostNamed(name) == nil {
		ob.allHosts = append(ob.allHosts, &hostInfo{name: name, pods: map[string]*corev1.Pod{}})
	}
	return ob.hostNamed(name)
}

func (h *hostInfo) setObject(node *corev1.Node) {
	h.object = node
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			h.addAddresses(address.Address)
		}
	}
}
