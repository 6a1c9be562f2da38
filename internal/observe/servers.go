package observe

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/distribution"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// readServers returns the machines of a distribution's control plane, from its Nodes, its Leases and its hosts.
func (ob *observation) readServers(
	ctx context.Context, name cluster.DistributionName, objects apiObjects, hosts []inventoryHost,
) []cluster.Server {
	nodes, pods := objects.nodes, objects.pods
	if ob.conn != nil {
		nodes = ob.withOtherRole(ctx, name, nodes)
	}
	if ob.conn != nil && name == cluster.OpenShift {
		pods = ob.readOpenShiftPods(ctx)
	}
	servers := inParallel(nodes, func(node corev1.Node) cluster.Server { return ob.readServer(ctx, name, &node, pods) })
	if ob.conn != nil && name == cluster.K0s {
		servers = ob.withK0sControllers(ctx, servers)
	}
	for _, h := range hosts {
		if h.facts != nil && h.facts.Service != nil {
			serverOf(&servers, strings.ToLower(h.facts.Hostname), h.facts.Addresses...).Service = h.facts.Service
		}
	}
	slices.SortFunc(servers, func(a, b cluster.Server) int { return cmp.Compare(a.Name, b.Name) })
	return servers
}

// serverOf finds a server by its name or by one of its addresses, and adds it if there is none.
func serverOf(servers *[]cluster.Server, name string, addresses ...string) *cluster.Server {
	at := slices.IndexFunc(*servers, func(s cluster.Server) bool {
		return s.Name == name || len(s.Addresses) > 0 && slices.Contains(addresses, s.Addresses[0])
	})
	if at < 0 {
		at = len(*servers)
		*servers = append(*servers, cluster.Server{Node: cluster.Node{Name: name}, RunsAPIServer: true})
	}
	return &(*servers)[at]
}

func (ob *observation) withOtherRole(
	ctx context.Context, name cluster.DistributionName, nodes []corev1.Node,
) []corev1.Node {
	role := distribution.OtherRole(name)
	if role == "" {
		return nodes
	}
	ob.tryRead(ctx, "the Nodes labelled "+role, func(ctx context.Context) error {
		options := metav1.ListOptions{LabelSelector: role + ",!" + kube.ControlPlaneRole, ResourceVersion: "0"}
		list, err := ob.conn.CoreV1().Nodes().List(ctx, options)
		if err == nil {
			nodes = slices.Concat(nodes, list.Items)
		}
		return err
	})
	return nodes
}

// readOpenShiftPods labels the pods as kubeadm would.
func (ob *observation) readOpenShiftPods(ctx context.Context) []corev1.Pod {
	components := []string{kube.Etcd, kube.APIServer, kube.ControllerManager, kube.Scheduler}
	lists := make([][]corev1.Pod, len(components))
	var all sync.WaitGroup
	for i, component := range components {
		all.Go(func() {
			ob.tryRead(ctx, "the pods of "+component, func(ctx context.Context) (err error) {
				lists[i], err = distribution.OpenShiftPods(ctx, ob.conn, component)
				return err
			})
			for j := range lists[i] {
				metav1.SetMetaDataLabel(&lists[i][j].ObjectMeta, "component", component)
			}
		})
	}
	all.Wait()
	return slices.Concat(lists...)
}

func (ob *observation) readServer(
	ctx context.Context, name cluster.DistributionName, node *corev1.Node, pods []corev1.Pod,
) cluster.Server {
	h := &hostInfo{name: node.Name, pods: map[string]*corev1.Pod{}}
	h.setObject(node)
	for i, pod := range pods {
		if pod.Spec.NodeName == node.Name && pod.Annotations[corev1.MirrorPodAnnotationKey] != "" {
			h.pods[pod.Labels["component"]] = &pods[i]
		}
	}
	server := cluster.Server{
		Node:          h.describe(defaultAPIPort),
		RunsAPIServer: name == cluster.OpenShift || metav1.HasLabel(node.ObjectMeta, kube.ControlPlaneRole),
		RunsEtcd:      name == cluster.OpenShift || metav1.HasLabel(node.ObjectMeta, distribution.EtcdRole),
		Member:        distribution.MemberOf(node),
	}
	if ob.conn == nil {
		return server
	}
	h.node = &server.Node
	var all sync.WaitGroup
	all.Go(func() {
		server.Kubelet = ob.askServer(ctx, func(ctx context.Context) cluster.ProbeResult {
			return ob.conn.KubeletHealthz(ctx, node.Name)
		})
		ob.tryRead(ctx, "the servers' Leases", func(ctx context.Context) (err error) {
			server.Heartbeat, err = ob.getLease(ctx, corev1.NamespaceNodeLease, node.Name)
			return err
		})
	})
	// RKE2 and Talos run their static pods as kubeadm does, so a port-forward reaches them in the same way.
	if name != cluster.OpenShift && h.pods[kube.APIServer] != nil {
		all.Go(func() { ob.probeServerPods(ctx, h) })
	}
	all.Wait()
	return server
}

func (ob *observation) probeServerPods(ctx context.Context, h *hostInfo) {
	var all sync.WaitGroup
	ask := func(component string, result *cluster.ProbeResult, probe func(context.Context) cluster.ProbeResult) {
		if h.pods[component] != nil {
			all.Go(func() { *result = ob.askServer(ctx, probe) })
		}
	}
	ask(kube.APIServer, &h.node.APIServer.Probe, func(ctx context.Context) cluster.ProbeResult {
		return ob.probeAPIServer(ctx, h).result
	})
	for component, result := range map[string]*cluster.ProbeResult{
		kube.ControllerManager: &h.node.ControllerManager.Probe,
		kube.Scheduler:         &h.node.Scheduler.Probe,
	} {
		ask(component, result, func(ctx context.Context) cluster.ProbeResult {
			answer, _ := ob.probeComponent(ctx, h, component)
			return answer
		})
	}
	all.Wait()
}

// askServer repeats a probe that failed with an answer. One that got none is not repeated, since the checks do not
// hold silence against a server unless its Lease bears it out.
func (ob *observation) askServer(
	ctx context.Context, probe func(context.Context) cluster.ProbeResult,
) cluster.ProbeResult {
	result := within(ctx, ob.deadline, probe)
	if result.Responded() && !result.OK() {
		return within(ctx, ob.deadline, probe)
	}
	return result
}

// withK0sControllers adds the controllers, which are no Nodes unless they also run pods.
func (ob *observation) withK0sControllers(ctx context.Context, servers []cluster.Server) []cluster.Server {
	var joined map[string]bool
	ob.tryRead(ctx, "the EtcdMembers", func(ctx context.Context) (err error) {
		joined, err = distribution.K0sMembers(ctx, ob.conn)
		return err
	})
	ob.tryRead(ctx, "the controllers' Leases", func(ctx context.Context) error {
		asked := ob.API.Now()
		list, err := ob.conn.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for i := range list.Items {
			name, isController := strings.CutPrefix(list.Items[i].Name, distribution.K0sLeasePrefix)
			isMember, listed := joined[name]
			lease := describeLease(&list.Items[i])
			if !isController || lease == nil || listed && !isMember { // One that has left keeps its Lease.
				continue
			}
			lease.Read = asked
			server := serverOf(&servers, name)
			server.Controller = lease
			if isMember {
				server.RunsEtcd, server.Member = true, &cluster.Condition{State: cluster.MemberVoter}
			}
		}
		return nil
	})
	return servers
}
