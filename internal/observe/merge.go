package observe

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// site is one host with everything that any source says about it.
type site struct {
	name      string
	addresses []string
	object    *corev1.Node
	machine   *capi.Machine
	// pods are the mirror pods in the API, by component.
	pods map[string]*corev1.Pod
	// listed is the host's inventory entry. ssh and facts are nil unless it answered.
	listed *hostFacts
	ssh    *ssh.Host
	facts  *host.Facts
	// node is its entry in the Snapshot, and nil for a spare or an external etcd host.
	node *cluster.Node
}

// spec is a component's pod, from the host's disk if that could be read, else from the API.
func (s *site) spec(component string) *corev1.Pod {
	return cmp.Or(s.facts.StaticPod(component), s.pods[component])
}

func (s *site) learn(addresses ...string) {
	for _, address := range addresses {
		if address != "" && !slices.Contains(s.addresses, address) {
			s.addresses = append(s.addresses, address)
		}
	}
}

func (p *pass) site(name string) *site {
	return p.findSite(func(s *site) bool { return s.name == name })
}

// siteAt returns the host that a URL points at, or nil.
func (p *pass) siteAt(url string) *site {
	return p.findSite(func(s *site) bool { return cluster.PointsAt([]string{url}, append([]string{s.name}, s.addresses...)) })
}

func (p *pass) findSite(match func(*site) bool) *site {
	if i := slices.IndexFunc(p.sites, match); i >= 0 {
		return p.sites[i]
	}
	return nil
}

func (p *pass) ensureSite(name string) *site {
	if p.site(name) == nil {
		p.sites = append(p.sites, &site{name: name, pods: map[string]*corev1.Pod{}})
	}
	return p.site(name)
}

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
		gone := s.object == nil && s.machine == nil && s.facts.StaticPod(kube.APIServer) == nil && p.snapshot.Saw(cluster.SourceNodes)
		if gone {
			clear(s.pods)
		}
		return gone
	})
	p.snapshot.Nodes = make([]cluster.Node, len(nodes))
	for i, s := range nodes {
		p.snapshot.Nodes[i], s.node = s.describe(), &p.snapshot.Nodes[i]
	}
	p.snapshot.Etcd.External = len(machines.ExternalEtcd) > 0 || p.looksExternal()
}

func (s *site) setObject(node *corev1.Node) {
	s.object = node
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			s.learn(address.Address)
		}
	}
}

// fetchUnlabelled gets the Nodes that lack the control-plane label, as one does while it joins.
func (p *pass) fetchUnlabelled(ctx context.Context, nodes []*site) {
	if p.conn == nil || !p.snapshot.Saw(cluster.SourceNodes) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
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
	if _, err := netip.ParseAddr(stated[0]); err != nil && h.facts != nil && len(h.facts.Addresses) == 1 {
		s.learn(h.facts.Addresses[0])
	}
	s.learn(stated...)
	described := cluster.Host{InventoryName: h.Name, SSH: h.answer}
	inv := p.Fleet.Inventory
	described.ControlPlaneGroup, described.WorkerGroup, described.EtcdGroup = slices.Contains(inv.ControlPlane, h.Name), slices.Contains(inv.Workers, h.Name), slices.Contains(inv.Etcd, h.Name)
	if f := h.facts; f != nil {
		s.ssh, described.Renewal = h.ssh, f.Renewal
		described.MachineID, described.CA, described.Joined, described.StaticPods = f.MachineID, f.CA, f.KubeletServer != "", slices.Sorted(maps.Keys(f.Manifests))
		if f.Etcd != nil {
			described.EtcdService = &cluster.EtcdService{Active: f.Etcd.Active, Born: f.Etcd.Born}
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

func (s *site) describe() cluster.Node {
	apiServer, etcd := s.spec(kube.APIServer), s.spec(kube.Etcd)
	// A member or an apiserver may use another interface than the Node reports.
	s.learn(kube.Flag(apiServer, "advertise-address"))
	s.learn(hostsOf(slices.Concat(kube.ListFlag(etcd, "initial-advertise-peer-urls"), kube.ListFlag(etcd, "advertise-client-urls")))...)
	node := cluster.Node{
		Name: s.name, Addresses: s.addresses, APIPort: portOf(apiServer, defaultAPIPort), EtcdServers: kube.ListFlag(apiServer, "etcd-servers"),
		EtcdPod:           describePod(s.pods[kube.Etcd]),
		APIServer:         cluster.Component{Pod: describePod(s.pods[kube.APIServer])},
		ControllerManager: cluster.Component{Pod: describePod(s.pods[kube.ControllerManager])},
		Scheduler:         cluster.Component{Pod: describePod(s.pods[kube.Scheduler])},
	}
	if object := s.object; object != nil {
		node.UID, node.Created, node.Zone = string(object.UID), object.CreationTimestamp.Time, object.Labels[corev1.LabelTopologyZone]
		node.KubeletVersion, node.MachineID = object.Status.NodeInfo.KubeletVersion, object.Status.NodeInfo.MachineID
		node.Cordoned, node.MaxAge = object.Spec.Unschedulable, object.Annotations[rollout.MaxAgeAnnotation]
		_, node.Drained = object.Annotations[lb.DrainedAnnotation]
		node.NotReady, node.Pressure = conditions(object)
	}
	if machine := s.machine; machine != nil {
		node.Machine, node.Created, node.Zone = &machine.Machine, machine.Created, cmp.Or(machine.Zone, node.Zone)
		node.Drained = node.Drained || machine.Drained
	}
	if s.facts != nil {
		node.Certificates = slices.Clone(s.facts.Certificates)
	}
	return node
}

func conditions(node *corev1.Node) (notReady string, pressure []string) {
	notReady = "it has reported no status"
	for _, c := range node.Status.Conditions {
		holds := c.Status == corev1.ConditionTrue
		switch {
		case c.Type == corev1.NodeReady && holds:
			notReady = ""
		case c.Type == corev1.NodeReady:
			notReady = cmp.Or(c.Message, c.Reason, string(c.Status))
		case holds && strings.HasSuffix(string(c.Type), "Pressure"):
			pressure = append(pressure, string(c.Type))
		}
	}
	return notReady, pressure
}

func describePod(pod *corev1.Pod) *cluster.Pod {
	if pod == nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	image, _, _ := strings.Cut(pod.Spec.Containers[0].Image, "@")
	described := &cluster.Pod{Name: pod.Name}
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		described.Version = image[colon+1:]
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name != pod.Spec.Containers[0].Name {
			continue
		}
		described.Ready, described.Restarts = status.Ready, int(status.RestartCount)
		if waiting := status.State.Waiting; waiting != nil {
			described.Waiting = waiting.Reason
		}
		if exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); exit != nil {
			described.LastExit, described.ExitCode = exit.FinishedAt.Time, int(exit.ExitCode)
		}
	}
	return described
}

func portOf(pod *corev1.Pod, fallback int) int {
	if port, err := strconv.Atoi(kube.Flag(pod, "secure-port")); err == nil {
		return port
	}
	return fallback
}
