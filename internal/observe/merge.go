package observe

import (
	"cmp"
	"context"
	"maps"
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
func (p *pass) merge(ctx context.Context, objects survey, machines capi.State, hosts []hostFacts) {
	for i := range objects.nodes {
		p.ensureSite(objects.nodes[i].Name).setObject(&objects.nodes[i])
	}
	for i := range objects.pods {
		if pod := &objects.pods[i]; pod.Annotations[corev1.MirrorPodAnnotationKey] != "" && pod.Spec.NodeName != "" {
			p.ensureSite(pod.Spec.NodeName).pods[pod.Labels["component"]] = pod
		}
	}
	for i := range machines.Machines {
		machine := &machines.Machines[i]
		s := p.findSite(func(s *site) bool { // The controller sets nodeRef a moment after the Node registers.
			return machine.Node == "" && machine.ProviderID != "" && s.object != nil && s.object.Spec.ProviderID == machine.ProviderID
		})
		if s == nil {
			s = p.ensureSite(cmp.Or(machine.Node, machine.Name))
		}
		s.machine = machine
		s.learn(machine.Addresses...)
	}
	isNode := map[*site]bool{}
	for _, s := range p.sites {
		isNode[s] = true
	}
	for i := range hosts {
		s := p.attachHost(&hosts[i])
		foreign := p.snapshot.API != nil && len(p.snapshot.API.CAs) > 0 && s.facts != nil && !slices.Contains(p.snapshot.API.CAs, s.facts.CA)
		isNode[s] = isNode[s] || s.facts.StaticPod(kube.APIServer) != nil && !foreign
	}
	slices.SortFunc(p.sites, func(a, b *site) int { return cmp.Compare(a.name, b.name) })

	nodes := slices.DeleteFunc(slices.Clone(p.sites), func(s *site) bool { return !isNode[s] })
	p.fetchUnlabelled(ctx, nodes)
	// A deleted Node's mirror pods linger for a minute, and prove nothing.
	nodes = slices.DeleteFunc(nodes, func(s *site) bool {
		gone := s.object == nil && s.machine == nil && s.facts.StaticPod(kube.APIServer) == nil && p.snapshot.Observed(cluster.SourceNodes)
		if gone {
			clear(s.pods)
		}
		return gone
	})
	p.snapshot.Nodes = make([]cluster.Node, len(nodes))
	for i, s := range nodes {
		p.snapshot.Nodes[i], s.node = s.describe(usualAPIPort(nodes)), &p.snapshot.Nodes[i]
	}
	p.snapshot.Etcd.External = len(machines.ExternalEtcd) > 0 || p.looksExternal()
}

// fetchUnlabelled gets the Nodes that lack the control-plane label, as one does while it joins.
func (p *pass) fetchUnlabelled(ctx context.Context, nodes []*site) {
	if p.conn == nil || !p.snapshot.Observed(cluster.SourceNodes) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.deadline)
	defer cancel()
	var all sync.WaitGroup
	for _, s := range nodes {
		if s.object != nil {
			continue
		}
		all.Go(func() {
			if node, err := p.conn.CoreV1().Nodes().Get(ctx, s.name, metav1.GetOptions{}); err == nil {
				s.setObject(node)
			} else if !apierrors.IsNotFound(err) {
				p.gap(cluster.SourceNodes, err)
			}
		})
	}
	all.Wait()
}

// attachHost finds an inventory host's Node by address, and failing that by name.
func (p *pass) attachHost(h *hostFacts) *site {
	var stated []string
	for _, address := range h.InternalAddresses {
		stated = append(stated, address.String())
	}
	stated = append(stated, h.SSH.Address)
	name, owned := h.Name, stated
	if h.facts != nil {
		owned = append(slices.Clone(stated), h.facts.Addresses...)
		if h.facts.Etcd == nil || len(h.facts.Manifests) > 0 { // kubeadm names a Node after its host.
			name = strings.ToLower(h.facts.Hostname)
		}
	}
	s := p.findSite(func(s *site) bool {
		return s.listed == nil && slices.ContainsFunc(s.addresses, func(a string) bool { return slices.Contains(owned, a) })
	})
	if s == nil {
		if taken := p.site(name); taken != nil && (taken.listed != nil || h.facts != nil && len(taken.addresses) > 0) {
			name = h.Name + "@" + h.SSH.Address // A namesake at another address is another machine.
		}
		s = p.ensureSite(name)
	}
	s.listed, s.facts = h, h.facts
	s.heard(h.answer)
	if _, err := netip.ParseAddr(stated[0]); err != nil && h.facts != nil && len(h.facts.Addresses) == 1 {
		s.learn(h.facts.Addresses[0])
	}
	s.learn(stated...)
	described := cluster.Host{InventoryName: h.Name, SSH: h.answer}
	inv := p.Hosts.Inventory
	described.ControlPlaneGroup, described.WorkerGroup, described.EtcdGroup = slices.Contains(inv.ControlPlane, h.Name), slices.Contains(inv.Workers, h.Name), slices.Contains(inv.Etcd, h.Name)
	if f := h.facts; f != nil {
		s.ssh, described.Renewal = h.ssh, f.Renewal
		described.APIServerStopped = f.APIServerStopped
		described.MachineID, described.CA, described.Joined, described.StaticPods = f.MachineID, f.CA, f.KubeletServer != "", slices.Sorted(maps.Keys(f.Manifests))
		if f.Etcd != nil {
			described.EtcdService = &cluster.EtcdService{Active: f.Etcd.Active, CreatedAt: f.Etcd.CreatedAt}
			s.learn(hostsOf(slices.Concat(f.Etcd.PeerURLs(), f.Etcd.ClientURLs()))...)
		}
	}
	described.Name, described.Addresses = s.name, slices.Clone(s.addresses)
	p.snapshot.Hosts = append(p.snapshot.Hosts, described)
	return s
}

func hostsOf(urls []string) []string {
	var hosts []string
	for _, raw := range urls {
		if u, err := url.Parse(raw); err == nil && !cluster.IsLoopback(raw) {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}

func (p *pass) looksExternal() bool {
	external := len(p.snapshot.Nodes) == 0 && len(p.EtcdEndpoints) > 0
	for _, s := range p.sites {
		if s.node != nil && s.spec(kube.Etcd) != nil {
			return false
		}
		external = external || s.facts != nil && s.facts.Etcd != nil && s.facts.Etcd.Active || s.node != nil && len(hostsOf(s.node.EtcdServers)) > 0
	}
	return external
}
