package observe

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// merge gathers candidates from every source, so that a node which one of them has lost is still asked.
func (ob *observation) merge(ctx context.Context, objects apiObjects, machines capi.State, hosts []inventoryHost) {
	ob.addAPIHosts(objects, machines)
	isNode := map[*hostInfo]bool{}
	for _, h := range ob.allHosts {
		isNode[h] = true
	}
	for i := range hosts {
		h := ob.attachHost(&hosts[i])
		if h.facts.StaticPod(kube.APIServer) != nil && !ob.hasForeignCA(h) {
			isNode[h] = true
		}
	}
	slices.SortFunc(ob.allHosts, func(a, b *hostInfo) int { return cmp.Compare(a.name, b.name) })

	var nodes []*hostInfo
	for _, h := range ob.allHosts {
		if isNode[h] {
			nodes = append(nodes, h)
		}
	}
	ob.fetchUnlabelled(ctx, nodes)
	// A deleted Node's mirror pods linger for a minute, and prove nothing.
	nodes = slices.DeleteFunc(nodes, func(h *hostInfo) bool {
		onlyPods := h.object == nil && h.machine == nil && h.facts.StaticPod(kube.APIServer) == nil
		gone := onlyPods && ob.snapshot.Observed(cluster.SourceNodes)
		if gone {
			clear(h.pods)
		}
		return gone
	})
	ob.snapshot.Nodes = make([]cluster.Node, len(nodes))
	for i, h := range nodes {
		ob.snapshot.Nodes[i] = h.describe(peersAPIPort(nodes))
		h.node = &ob.snapshot.Nodes[i]
	}
	ob.snapshot.Etcd.External = len(machines.ExternalEtcd) > 0 || ob.looksExternal()
}

// addAPIHosts adds the hosts that a Node, a mirror pod or a Machine names.
func (ob *observation) addAPIHosts(objects apiObjects, machines capi.State) {
	for i := range objects.nodes {
		ob.ensureHost(objects.nodes[i].Name).setObject(&objects.nodes[i])
	}
	for i := range objects.pods {
		pod := &objects.pods[i]
		isStatic := pod.Annotations[corev1.MirrorPodAnnotationKey] != "" && pod.Spec.NodeName != ""
		if isStatic && !holdsOverrides(pod, objects.pods) {
			ob.ensureHost(pod.Spec.NodeName).pods[pod.Labels["component"]] = pod
		}
	}
	for i := range machines.Machines {
		machine := &machines.Machines[i]
		h := ob.findHost(func(h *hostInfo) bool { // The controller sets nodeRef a moment after the Node registers.
			awaitsNodeRef := machine.Node == "" && machine.ProviderID != ""
			return awaitsNodeRef && h.object != nil && h.object.Spec.ProviderID == machine.ProviderID
		})
		if h == nil {
			h = ob.ensureHost(cmp.Or(machine.Node, machine.Name))
		}
		h.machine = machine
		h.addAddresses(machine.Addresses...)
	}
}

// hasForeignCA reports whether the CA on a host that was read belongs to another cluster than the kubeconfig's.
func (ob *observation) hasForeignCA(h *hostInfo) bool {
	api := ob.snapshot.API
	return api != nil && len(api.CAs) > 0 && !slices.Contains(api.CAs, h.facts.CA)
}

// fetchUnlabelled gets the Nodes that lack the control-plane label, as one does while it joins.
func (ob *observation) fetchUnlabelled(ctx context.Context, nodes []*hostInfo) {
	if ob.conn == nil || !ob.snapshot.Observed(cluster.SourceNodes) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	var all sync.WaitGroup
	for _, h := range nodes {
		if h.object != nil {
			continue
		}
		all.Go(func() {
			if node, err := ob.conn.CoreV1().Nodes().Get(ctx, h.name, metav1.GetOptions{}); err == nil {
				h.setObject(node)
			} else if !apierrors.IsNotFound(err) {
				ob.addReadError(cluster.SourceNodes, err)
			}
		})
	}
	all.Wait()
}

// attachHost finds an inventory host's Node by address, and failing that by name.
func (ob *observation) attachHost(entry *inventoryHost) *hostInfo {
	var stated []string
	for _, address := range entry.InternalAddresses {
		stated = append(stated, address.String())
	}
	stated = append(stated, entry.SSH.Address)
	name := entry.Name
	owned := stated
	if entry.facts != nil {
		owned = append(slices.Clone(stated), entry.facts.Addresses...)
		// kubeadm names a Node after its host. Without a file, an etcd host has no better name either.
		isEtcdOnly := entry.facts.Etcd != nil && len(entry.facts.Manifests) == 0
		if !isEtcdOnly || entry.Unlisted {
			name = strings.ToLower(entry.facts.Hostname)
		}
	}
	h := ob.findHost(func(h *hostInfo) bool {
		isOwned := func(address string) bool { return slices.Contains(owned, address) }
		return h.listed == nil && slices.ContainsFunc(h.addresses, isOwned)
	})
	if h == nil {
		taken := ob.hostNamed(name)
		if taken != nil && (taken.listed != nil || entry.facts != nil && len(taken.addresses) > 0) {
			// A host of the same name at another address is another machine.
			name = entry.Name + "@" + entry.SSH.Address
		}
		h = ob.ensureHost(name)
	}
	h.listed, h.facts = entry, entry.facts
	h.recordResult(entry.result)
	_, err := netip.ParseAddr(stated[0])
	if err != nil && entry.facts != nil && len(entry.facts.Addresses) == 1 {
		h.addAddresses(entry.facts.Addresses[0])
	}
	h.addAddresses(stated...)
	if entry.facts != nil {
		h.ssh = entry.ssh
	}
	if entry.facts != nil && entry.facts.Etcd != nil {
		h.addAddresses(hostsOf(slices.Concat(entry.facts.Etcd.PeerURLs(), entry.facts.Etcd.ClientURLs()))...)
	}
	ob.snapshot.Hosts = append(ob.snapshot.Hosts, h.describeHost(ob.Hosts.Inventory))
	return h
}

func hostsOf(urls []string) []string {
	var hosts []string
	for _, raw := range urls {
		u, err := url.Parse(raw)
		if err == nil && !cluster.IsLoopback(raw) {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}

func (ob *observation) looksExternal() bool {
	external := len(ob.snapshot.Nodes) == 0 && len(ob.EtcdEndpoints) > 0
	for _, h := range ob.allHosts {
		if h.node != nil && h.spec(kube.Etcd) != nil {
			return false
		}
		external = external || h.runsEtcdService() || h.node != nil && len(hostsOf(h.node.EtcdServers)) > 0
	}
	return external
}
