package observe

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const serviceCheck = "the endpoints of the Service kubernetes"

// probeService costs one request while the Service lists what the nodes advertise, and looks closer otherwise.
func (ob *observation) probeService(ctx context.Context) *cluster.KubernetesService {
	byHand := ob.findHost(func(h *hostInfo) bool {
		return kube.Flag(h.spec(kube.APIServer), "endpoint-reconciler-type") == "none"
	})
	if byHand != nil {
		ob.notChecked(serviceCheck, cluster.ProbeResult{Cause: "the apiservers do not manage them"})
		return nil
	}
	service, _ := read(ctx, ob, serviceCheck, ob.readService)
	<-ob.componentsProbed
	if service != nil && !ob.listsReadyAPIServers(service) && clock.Sleep(ctx, secondTryPause) {
		service, _ = read(ctx, ob, serviceCheck, ob.readService)
		if service != nil {
			service.Identities, _ = read(ctx, ob, "the apiservers' identity Leases", ob.readIdentities)
		}
	}
	if service != nil {
		service.Unreachable = ob.unreachableAmong(ctx, service)
		service.OtherPort = ob.closedAt(ctx, service.Port)
		service.Etcdctl = ob.etcdctlInPod()
	}
	return service
}

func (ob *observation) etcdctlInPod() []string {
	h := ob.findHost(func(h *hostInfo) bool { return kube.Flag(h.pods[kube.Etcd], "cert-file") != "" })
	if h == nil {
		return nil
	}
	pod := h.pods[kube.Etcd]
	return []string{
		pod.Name,
		"--endpoints=" + ownEndpoint(h).url,
		"--cacert=" + kube.Flag(pod, "trusted-ca-file"),
		"--cert=" + kube.Flag(pod, "cert-file"),
		"--key=" + kube.Flag(pod, "key-file"),
	}
}

// closedAt names the nodes with a ready apiserver on another port, unless a proxy there has this one.
func (ob *observation) closedAt(ctx context.Context, port int) (nodes []string) {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	for i := range ob.snapshot.Nodes {
		node := &ob.snapshot.Nodes[i]
		differs := port != 0 && node.APIPort != port && node.APIServer.Pod != nil && node.APIServer.Probe.OK()
		if differs && ob.conn.NodeReadyz(ctx, node.Name, port).State == cluster.Refused {
			nodes = append(nodes, node.Name)
		}
	}
	return nodes
}

func (ob *observation) readService(ctx context.Context) (*cluster.KubernetesService, error) {
	api := ob.conn.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	slice, err := api.Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	service := &cluster.KubernetesService{Changed: lastWritten(&slice.ObjectMeta, slice.CreationTimestamp.Time)}
	for _, endpoint := range slice.Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			service.Addresses = append(service.Addresses, endpoint.Addresses...)
		}
	}
	if len(slice.Ports) > 0 {
		service.Port = int(ptr.Deref(slice.Ports[0].Port, 0))
	}
	return service, nil
}

func (ob *observation) listsReadyAPIServers(service *cluster.KubernetesService) bool {
	if len(ob.snapshot.Nodes) == 0 {
		return len(service.Addresses) > 0
	}
	ready := 0
	for i := range ob.snapshot.Nodes {
		node := &ob.snapshot.Nodes[i]
		if !node.APIServer.Probe.OK() {
			continue
		}
		ready++
		if !slices.ContainsFunc(node.Addresses, func(a string) bool { return slices.Contains(service.Addresses, a) }) {
			return false
		}
	}
	return ready == len(service.Addresses)
}

func (ob *observation) readIdentities(ctx context.Context) (renewed []time.Time, err error) {
	options := metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity=" + kube.APIServer}
	var list *coordinationv1.LeaseList
	if list, err = ob.conn.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, options); err != nil {
		return nil, err
	}
	for _, lease := range list.Items {
		if lease.Spec.RenewTime != nil {
			renewed = append(renewed, lease.Spec.RenewTime.Time)
		}
	}
	return renewed, nil
}

// unreachableAmong connects to the listed addresses that a ready apiserver advertises and its Node does not report.
// Such an address is another interface's, or a mistake. It counts as unreachable only if the others can be reached.
func (ob *observation) unreachableAmong(ctx context.Context, service *cluster.KubernetesService) []string {
	var advertised, unreachable []string
	doubtful := false
	for _, h := range ob.allHosts {
		address := kube.Flag(h.spec(kube.APIServer), "advertise-address")
		ready := h.node != nil && h.object != nil && h.node.APIServer.Probe.OK()
		if !ready || !slices.Contains(service.Addresses, address) {
			continue
		}
		advertised = append(advertised, address)
		reported := func(a corev1.NodeAddress) bool { return a.Address == address }
		doubtful = doubtful || !slices.ContainsFunc(h.object.Status.Addresses, reported)
	}
	via := ob.findHost(func(h *hostInfo) bool { return h.ssh != nil && h.node != nil })
	if !doubtful || len(advertised) < 2 || via == nil && ob.observer.NoDirectDial {
		return nil
	}
	connects := func(address string) bool {
		dial := probe.Direct(hostPort(address, service.Port))
		if via != nil {
			dial = host.DialFrom(via.ssh, hostPort(address, service.Port))
		}
		ctx, cancel := context.WithTimeout(ctx, ob.deadline/3)
		defer cancel()
		conn, err := dial(ctx)
		if err == nil {
			_ = conn.Close()
		}
		return err == nil
	}
	first := inParallel(advertised, connects)
	if !slices.Contains(first, true) || !slices.Contains(first, false) {
		return nil
	}
	second := inParallel(advertised, connects)
	for i, address := range advertised {
		if !first[i] && !second[i] && slices.Contains(second, true) && !ob.busy() {
			unreachable = append(unreachable, address)
		}
	}
	return unreachable
}
