package observe

import (
	"cmp"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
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
	ssh    *host.Host
	facts  *hostfacts.Facts
	// node is its entry in the Snapshot, and nil for a spare or an external etcd host.
	node *cluster.Node
	// up is set once anything on it has answered. lostToPeers is true if a peer cannot connect to it.
	up          atomic.Bool
	lostToPeers bool
}

func (s *site) silentOverSSH() bool {
	return s.listed != nil && s.listed.answer.State == cluster.NoResponse
}

// notReady is the node controller's verdict, for which it waits most of a minute.
func (s *site) notReady() bool { return s.node != nil && s.node.NotReady != "" }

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

func (s *site) setObject(node *corev1.Node) {
	s.object = node
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			s.learn(address.Address)
		}
	}
}
